# The tokenizer gives the ids, offsets and texts of Python's tokenizers, on a sample. It downloads 15 MB from the Hub.
. .ci/lib.sh

PYTHONPATH=$(pip_folder --no-deps tokenizers==0.23.3)
PYTHONPATH=$PYTHONPATH TENSORD_TOKENIZERS_PYTHON=$PYTHON go test -count 1 -run TestEqualsReference ./internal/text
