#!/usr/bin/env bash
# Uploads a layer's weights once, runs a chain of operators on them, and downloads only the result.
set -euo pipefail

call() {
	curl -sS --fail-with-body -H "X-Session: chain-$$" "${TENSORD_URL:-http://127.0.0.1:8000}$1" "${@:2}"
}

call /v1/tensors/weights -X PUT -d '[[1, -1, 0], [2, 0, -3]]'
call /v1/tensors/bias -X PUT -d '[0.5, 0.5, 0.5]'

# The four steps compile as one graph. "hidden" stays on the device, and only "best" is answered.
call /v1/run -d '{
  "inputs": {"x": [[1, 2], [-3, 1]]},
  "steps": [{"op": "matmul", "inputs": ["x", "weights"], "outputs": ["product"]},
            {"op": "add", "inputs": ["product", "bias"], "outputs": ["biased"]},
            {"op": "relu", "inputs": ["biased"], "outputs": ["hidden"]},
            {"op": "argmax", "inputs": ["hidden"], "attrs": {"axis": 1}, "outputs": ["best"]}],
  "store": ["hidden"], "fetch": ["best"]}'

call '/v1/tensors/hidden/data?format=csv'
call "/v1/sessions/chain-$$" -X DELETE
