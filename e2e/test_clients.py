"""Trained models, loaded by name, through other people's clients. .ci/checks/25-clients.sh installs those."""

import json
import os

import numpy as np
import pytest
from cases import trained
from cases.trained import KEPT, QUERY, TEXTS

import tensord

pytestmark = pytest.mark.skipif(not os.environ.get("TENSORD_TEST_HUB"), reason="downloads models; set TENSORD_TEST_HUB=1")
EXPECTED = json.loads(trained.FILE.read_text())

# The answers are those of transformers, in float32.
DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = {"model": DECODER, "messages": [{"role": "user", "content": "What is the capital of France?"}], "temperature": 0}
ANSWER, USAGE, FIRST_LOGPROB = "The capital of France is Paris.", (37, 8), -0.1849


@pytest.fixture(scope="module")
def server(start_module_server):
    models = trained.EMBEDDER, trained.RERANKER, trained.CLASSIFIER, trained.VISION
    return start_module_server("--device=cpu", *(f"--model={model}" for model in models))


def check_vectors(vectors):
    np.testing.assert_allclose(np.array(vectors)[:, :KEPT], EXPECTED["vectors"][: len(vectors)], atol=1e-4)


def test_openai(server):
    import openai

    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused")
    check_vectors([item.embedding for item in client.embeddings.create(model=trained.EMBEDDER, input=TEXTS).data])
    short = client.embeddings.create(model="all-MiniLM-L6-v2", input=TEXTS[0], dimensions=64, encoding_format="float")
    assert (len(short.data[0].embedding), short.usage.prompt_tokens) == (64, 9)
    assert "all-MiniLM-L6-v2" in [model.id for model in client.models.list()]
    assert client.models.retrieve("dinov2-small").owned_by == "facebook"
    with pytest.raises(openai.NotFoundError) as refusal:
        client.embeddings.create(model="text-embedding-3-small", input="a")
    assert refusal.value.code == "model_not_found"


@pytest.fixture(scope="module")
def writer(start_module_server):
    import openai

    served = start_module_server("--device=cpu", f"--model={DECODER}")
    return openai.OpenAI(base_url=f"{served.url}/v1", api_key="unused", max_retries=0)


def test_openai_chat(writer):
    raw = writer.chat.completions.with_raw_response.create(**CHAT, logprobs=True, top_logprobs=2)
    answer = raw.parse()
    choice = answer.choices[0]
    assert (choice.message.content, choice.finish_reason, raw.headers["X-Backend-Executed"]) == (ANSWER, "stop", "cpu")
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == USAGE
    assert bytes(b for token in choice.logprobs.content for b in token.bytes).decode() == ANSWER
    assert choice.logprobs.content[0].logprob == pytest.approx(FIRST_LOGPROB, abs=1e-3)

    messages = [*CHAT["messages"], choice.message, {"role": "user", "content": "And of Italy?"}]
    later = writer.chat.completions.create(**CHAT | {"messages": messages, "max_tokens": 10})
    assert "Rome" in later.choices[0].message.content and later.usage.prompt_tokens_details.cached_tokens == 32


def test_openai_streams(writer):
    with writer.chat.completions.stream(**CHAT, n=2, stop=" is Pa", stream_options={"include_usage": True}) as stream:
        answer = stream.get_final_completion()
    assert [choice.message.content for choice in answer.choices] == ["The capital of France"] * 2
    assert answer.usage.prompt_tokens == USAGE[0]

    chunks = list(writer.completions.create(model=DECODER, prompt="🦊" * 6, max_tokens=12, temperature=0, logprobs=0, stream=True))
    assert "".join(chunk.choices[0].text for chunk in chunks) == "🦊" * 4
    assert len(chunks) < sum(len(chunk.choices[0].logprobs.tokens) for chunk in chunks) == 12  # so characters span tokens


def test_openai_refusals(writer):
    import openai

    tool = {"type": "function", "function": {"name": "weather"}}
    for more, why in ({"tools": [tool]}, "tool calls"), ({"response_format": {"type": "json_object"}}, "constrained output"):
        with pytest.raises(openai.BadRequestError, match=why):
            writer.chat.completions.create(**CHAT, **more)
    with pytest.raises(openai.BadRequestError, match="maximum context length is 8192"):
        writer.completions.create(model=DECODER, prompt="word " * 9000, stream=True)


def test_the_python_client_generates(writer):
    client = tensord.connect(str(writer.base_url).removesuffix("/v1/"))
    model, question = client.model(DECODER), CHAT["messages"][0]["content"]
    answer = model.chat(question, temperature=0)
    assert (answer, answer.finish_reason, answer.usage["completion_tokens"], client.last.executed) == (ANSWER, "stop", USAGE[1], "cpu")
    pieces = list(model.chat(CHAT["messages"], temperature=0, stream=True))
    assert "".join(pieces) == ANSWER and len(pieces) > 2 and [piece.finish_reason for piece in pieces[-2:]] == [None, "stop"]
    assert model.complete("🦊" * 6, max_tokens=12, temperature=0) == "🦊" * 4
    assert next(model.complete("🦊" * 6, max_tokens=5000, temperature=0, ignore_eos=True, stream=True)) == "🦊"
    assert client.model(DECODER.split("/")[1]).task("generate", [question], temperature=0).numpy().tolist() == [ANSWER]
    with pytest.raises(tensord.InvalidRequest, match="min_p"):
        next(model.chat(question, min_p=0.5, stream=True))


def test_langchain(server, monkeypatch):
    import openai
    import tiktoken
    from langchain_openai import OpenAIEmbeddings

    settings = {"model": trained.EMBEDDER, "base_url": f"{server.url}/v1", "api_key": "unused"}
    embeddings = OpenAIEmbeddings(**settings, check_embedding_ctx_length=False)
    check_vectors(embeddings.embed_documents(TEXTS))
    check_vectors([embeddings.embed_query(TEXTS[0])])

    # tiktoken would download OpenAI's vocabulary.
    of_bytes = tiktoken.Encoding("bytes", pat_str=".", mergeable_ranks={bytes([i]): i for i in range(256)}, special_tokens={})
    monkeypatch.setattr(tiktoken, "get_encoding", lambda _: of_bytes)
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        OpenAIEmbeddings(**settings).embed_documents(TEXTS)


def test_cohere(server):
    import cohere

    results = cohere.ClientV2("unused", base_url=server.url).rerank(model=trained.RERANKER, query=QUERY, documents=TEXTS).results
    assert [result.index for result in results] == np.argsort(EXPECTED["relevance"])[::-1].tolist()
    np.testing.assert_allclose([result.relevance_score for result in results], sorted(EXPECTED["relevance"])[::-1], rtol=1e-3)
    documents = [{"text": text} for text in TEXTS]
    older = cohere.Client("unused", base_url=server.url).rerank(query=QUERY, documents=documents, top_n=1, return_documents=True)
    assert [result.document.text for result in older.results] == [TEXTS[1]]


def test_huggingface_hub(server):
    from huggingface_hub import InferenceClient

    embedder = InferenceClient(f"{server.url}?model={trained.EMBEDDER}", token="unused")
    check_vectors(embedder.feature_extraction(TEXTS[0], truncate=True))
    same, other = embedder.sentence_similarity(TEXTS[0], TEXTS[:2])
    assert same == pytest.approx(1) and other < 0.5
    labels = InferenceClient(f"{server.url}?model={trained.CLASSIFIER}", token="unused").text_classification(TEXTS[0])
    assert {got.label: got.score for got in labels} == pytest.approx({want["label"]: want["score"] for want in EXPECTED["labels"]}, abs=1e-4)


def test_an_image(server):
    vector = server.request("POST", "/embed", trained.png()).json()[0]
    np.testing.assert_allclose(vector[:KEPT], EXPECTED["image"], atol=5e-3)


def test_an_onnx_export_that_is_put_by_name_and_kept(start_server, tmp_path):
    first = start_server("--device=cpu", "--data", tmp_path)
    assert first.request("PUT", "/v1/models/exported", {"hub": "Xenova/all-MiniLM-L6-v2"}).json()["platform"] == "onnxruntime_onnx"
    first.stop()
    second = start_server("--device=cpu", "--data", tmp_path, env={"HF_HUB_OFFLINE": "1"})
    check_vectors(second.request("POST", "/embed", {"inputs": TEXTS[:2], "normalize": True}).json())


def test_the_python_client(server):
    client = tensord.connect(server.url)
    embedder, classifier = client.model(trained.EMBEDDER), client.model(trained.CLASSIFIER)
    check_vectors(embedder.embed(TEXTS))
    check_vectors([embedder.embed(TEXTS[0])])
    check_vectors(client.model("all-MiniLM-L6-v2").task("embed", TEXTS).store("vectors").numpy())
    assert embedder.embed(["word " * 1000], dimensions=8).shape == (1, 8) and client.last.truncated == 1
    np.testing.assert_allclose(client.model(trained.VISION).embed(trained.png())[:KEPT], EXPECTED["image"], atol=5e-3)
    ranking = client.model(trained.RERANKER).rerank(QUERY, TEXTS, top_n=2)
    assert [ranked["index"] for ranked in ranking] == np.argsort(EXPECTED["relevance"])[::-1][:2].tolist()
    for labels in classifier.classify(TEXTS[0]), classifier.classify(TEXTS[:2])[0], classifier.classify([TEXTS[0], ("a", "b")])[0]:
        assert labels == [{**want, "score": pytest.approx(want["score"], abs=1e-4)} for want in EXPECTED["labels"]]
    with pytest.raises(tensord.NotFound):
        client.model("missing").embed("a")
