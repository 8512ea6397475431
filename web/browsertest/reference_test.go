package browsertest

import (
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/tensord/tensord/internal/testing/hubtest"
)

func TestTheReferenceIsSearchedByParameters(t *testing.T) {
	p := openPage(t, startServer(t))
	p.visit("api")
	for _, word := range []string{"ttl", "csv", "upload"} {
		p.set("[type=search]", word)
		p.see(".operation", "PUT /v1/tensors/{name}")
		p.lacks(".operation", "/metrics")
	}
}

func TestEachExampleOfTheReferenceRunsAsShown(t *testing.T) {
	hub := hubtest.New(t)
	for id, standIn := range map[string]string{
		"sentence-transformers/all-MiniLM-L6-v2":                     "bert",
		"cross-encoder/ms-marco-MiniLM-L6-v2":                        "bert-reranker",
		"distilbert/distilbert-base-uncased-finetuned-sst-2-english": "modernbert-classifier",
		"HuggingFaceTB/SmolLM2-135M-Instruct":                        "llama",
	} {
		publish(t, hub, id, standIn)
	}
	p := openPage(t, startServer(t, "--api-keys", writeFile(t, "keys", "admin secret\n")), "status of 401")
	t.Setenv("TENSORD_API_KEY", "secret")
	p.see(".key-form")
	p.visit("api")
	p.see(".operation")
	p.holds(`[...document.querySelectorAll(".operation")].every((row) => (row.open = true) && row.querySelector(".stack"))`)
	commands := run(p, chromedp.Evaluate[[]string](`[...document.querySelectorAll(".operation .code:first-of-type pre")].map((code) => code.textContent)`))
	if len(commands) < 50 {
		t.Fatalf("there are only %d examples", len(commands))
	}
	for _, command := range commands {
		shell(t, command)
	}
}

func TestAReadKeyIsOfferedOnlyWhatItCanDo(t *testing.T) {
	s := startServer(t, "--api-keys", writeFile(t, "keys", "read reader\nadmin secret\n"))
	s.key = "secret"
	s.do("PUT /v1/models/net", onnxModel("Neg", "x"))
	s.do("PUT /v1/tensors/a", "[1]")
	p := openPage(t, s, "status of 401")
	p.see(".key-form")
	p.do(chromedp.SendKeys(chromedp.CSS("[name=key]"), "reader"+kb.Enter))
	p.see(".role", "read")
	for view, buttons := range map[string][]string{
		"playground": {"Plan", "Run"}, "tensors/a": {"Upload", "Download", "Delete"}, "models/net": {"Upload", "Hub", "Delete"},
	} {
		p.visit(view)
		p.see("button:disabled", buttons...)
		p.lacks("button:enabled", buttons...)
	}
}
