# Requests that schemathesis makes up from openapi.yaml, valid and not, never get a 500.
. .ci/lib.sh
tool=$(pip_folder schemathesis==4.32.5)
folder=$(mktemp -d)
mkdir "$folder/models"
echo '{"inputs": {"x": {"shape": [-1]}}, "steps": [{"op": "mul", "inputs": ["x", 2], "outputs": ["y"]}]}' >"$folder/models/double.json"
HF_HUB_OFFLINE=1 HF_HOME=$folder/hub start_server --device cpu --data "$folder/data" --models "$folder/models" --memory-limit 256MiB --max-run-time 2s
trap 'stop_servers; rm -rf "$folder"' EXIT
curl -fsS -o /dev/null -X PUT "$TENSORD_URL/v1/tensors/a" -d '[[1, 2], [3, 4]]'

root=$PWD
cd "$folder" # it leaves a cache where it runs
PYTHONPATH=$tool "$PYTHON" -m schemathesis.cli --config-file "$root/.ci/schemathesis.toml" run "$root/openapi.yaml" \
	--url "$TENSORD_URL" --phases examples,fuzzing "$@"
