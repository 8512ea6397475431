# Trained models from the Hub give their libraries' results, through the clients of OpenAI, LangChain, Cohere and Hugging Face.
. .ci/lib.sh

clients=$(pip_folder openai langchain-openai cohere huggingface_hub)
TENSORD_TEST_HUB=1 HF_HUB_DISABLE_TELEMETRY=1 PYTHONPATH=$clients "$PYTHON" -m pytest -q e2e/test_clients.py e2e/test_manual.py
