# A crowd of texts of mixed lengths gets ONNX Runtime's lone answers.
. .ci/lib.sh
if [ -z "${TENSORD_SHARED:-}" ]; then
	echo "skipped: TENSORD_SHARED is not set"
	exit
fi
start_server --device cpu
for name in bert bert-legacy gpt2; do
	curl -fsS -o /dev/null -T "$TENSORD_SHARED/models/$name/model.onnx" "$TENSORD_URL/v1/models/$name"
done
"$PYTHON" e2e/cases/mixed_lengths.py --url "$TENSORD_URL" "$TENSORD_SHARED"/models/{bert,bert-legacy,gpt2}/model.onnx --requests 100
