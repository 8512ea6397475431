# Trained decoders give transformers' greedy tokens: alone, in a crowd, with a shared prefix and in a full cache.
# It downloads 630 MB from the Hub, of which the clients' check shares 270.
. .ci/lib.sh

decoders=$(mktemp -d)
trap 'rm -rf "$decoders"' EXIT
for model in distilbert/distilgpt2 HuggingFaceTB/SmolLM2-135M-Instruct; do
	folder=$(bin/tensord pull "$model")
	ln -s "$folder" "$decoders/${model#*/}"
done
TENSORD_DECODERS=$decoders go test -count 1 -run TestTrainedModels ./internal/generate
