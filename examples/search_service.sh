#!/usr/bin/env bash
# A search service as one saved graph: text in, ranked texts out. A second graph includes it, and answers from those texts.
# Start the server with
#   tensord serve --model sentence-transformers/all-MiniLM-L6-v2 --model cross-encoder/ms-marco-MiniLM-L6-v2 \
#     --model HuggingFaceTB/SmolLM2-135M-Instruct
set -euo pipefail

call() {
	curl -sS --fail-with-body -H "X-Session: search-$$" "${TENSORD_URL:-http://127.0.0.1:8000}$1" "${@:2}"
}

# An input that is left out is empty, and the steps that depend on it drop out of the plan.
# The three tensors are stored together or not at all.
change() {
	call /v1/run -d '{"inputs": '"$1"', "steps": [{"model": "search-service"}], "store": ["texts", "tags", "vectors"]}' >/dev/null
}

search() {
	call /v1/run -d '{"inputs": '"$1"', "steps": [{"model": "search-service"}], "fetch": ["results", "scores"]}'
}

{
	call /v1/tensors/texts -X PUT -d '{"dtype": "string", "data": []}'
	call /v1/tensors/tags -X PUT -d '{"dtype": "string", "data": []}'
	call /v1/tensors/vectors -X PUT -d '{"dtype": "float16", "shape": [0, 384], "data": []}'
	call /v1/models/search-service -T "$(dirname "$0")/search_service.json"
	call /v1/models/answer-service -T "$(dirname "$0")/answer_service.json"
} >/dev/null

change '{"add": [["Cats purr when they are content.", "pets"], ["Dogs need a walk every day.", "pets"],
                 ["A well-tuned engine purrs.", "cars"], ["Change the oil once a year.", "cars"]]}'
search '{"query": ["Why does my cat purr?"]}'
search '{"query": ["Why does my cat purr?"], "tag": ["cars"]}'
call /v1/run -d '{"inputs": {"query": ["How often should I change the oil?"]}, "steps": [{"model": "answer-service"}], "fetch": ["answer"]}'
change '{"delete": ["Cats purr when they are content."]}'
search '{"query": ["Why does my cat purr?"], "tag": ["pets"]}'

call /v1/models/answer-service -X DELETE
call /v1/models/search-service -X DELETE
call "/v1/sessions/search-$$" -X DELETE
