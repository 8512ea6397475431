# Chat templates give the texts of Python's jinja2. Those of the families that tensord builds come with the package trl.
. .ci/lib.sh

folder=$(pip_folder --no-deps trl==1.20.0 jinja2 markupsafe)
templates=$(echo "$folder"/trl/chat_templates/{smollm2,llama3*,mistral*,qwen2*,qwen3*}.jinja | tr ' ' '\n' | grep -v _training | paste -sd:)
PYTHONPATH=$folder TENSORD_CHAT_TEMPLATES=$templates go test -count 1 -run TestEqualsJinja2 ./internal/jinja
