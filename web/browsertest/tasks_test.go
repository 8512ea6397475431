package browsertest

import (
	"encoding/json"
	"io"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/tensord/tensord/internal/testing/hubtest"
	"github.com/tensord/tensord/internal/testing/tinymodels"
)

// tinyFiles returns a tiny model's folder. The llama gets a chat template.
func tinyFiles(t *testing.T, name string) map[string][]byte {
	files := tinymodels.Files(t, name)
	if name == "llama" {
		files["tokenizer_config.json"] = []byte(`{"chat_template": "{% for m in messages %}{{ m.content[:9] }} {% endfor %}"}`)
		files["generation_config.json"] = []byte(`{"do_sample": false}`)
	}
	return files
}

// publish puts a tiny model on a hub.
func publish(t *testing.T, hub *hubtest.Hub, id, tiny string) {
	files := map[string]string{}
	for name, content := range tinyFiles(t, tiny) {
		files[name] = string(content)
	}
	hub.Put(id, files)
}

func TestAModelIsAddedFromTheHub(t *testing.T) {
	hub := hubtest.New(t)
	publish(t, hub, "owner/embedder", "bert")
	release := make(chan struct{})
	free := sync.OnceFunc(func() { close(release) })
	defer free()
	hub.Intercept(func(w http.ResponseWriter, _ *http.Request, content string) bool {
		w.Header().Set("Content-Length", strconv.Itoa(len(content)))
		_, _ = io.WriteString(w, content[:len(content)/2])
		_ = http.NewResponseController(w).Flush()
		<-release
		_, _ = io.WriteString(w, content[len(content)/2:])
		return true
	})
	p := openPage(t, startServer(t), "status of 404")
	p.visit("models")
	p.press("Add from the Hub")
	p.set(".upload .hub", "owner/nothing")
	p.click(".upload form button")
	p.see(".upload .notice", "owner/nothing")
	p.set(".upload .hub", "https://huggingface.co/owner/embedder/tree/main")
	p.click(".upload form button")
	p.holds(`((share) => share > 0.3 && share < 1)(document.querySelector("progress").position)`)
	free()
	p.see(".details", "embedder", "Task embed", "Hub owner/embedder@", "packed Requests of any length")
}

// chat takes two turns. The second answer must be the one to the whole conversation.
func chat(p *page, s *server) {
	type message struct {
		Role    string `json:"role"`
		Content string `json:"content"`
	}
	var messages []message
	for _, text := range []string{"a cat", markup} {
		p.set(".trial textarea", text)
		p.press("Send")
		p.see(".message.user", text)
		p.see(".trial:not([aria-busy])")
		replies := run(p, chromedp.Evaluate[[]string](`[...document.querySelectorAll(".message.assistant")].map((e) => e.textContent)`))
		messages = append(messages, message{"user", text})
		body, err := json.Marshal(map[string]any{"model": "llama", "messages": messages, "max_tokens": 4})
		check(p.t, err)
		var answer struct{ Choices []struct{ Message message } }
		check(p.t, json.Unmarshal([]byte(s.do("POST /v1/chat/completions", string(body))), &answer))
		shown, start := replies[len(replies)-1], answer.Choices[0].Message.Content
		if start == "" || !strings.HasPrefix(shown, start) {
			p.t.Errorf("the page shows %q, and the server starts with %q", shown, start)
		}
		messages = append(messages, message{"assistant", shown})
	}
	p.see(".details", "continuous")
}

// tryEach tries each kind of model as its task suggests, and calls after with the name of each trial.
func tryEach(t *testing.T, after func(p *page, trial string)) {
	var flags []string
	for _, tiny := range []string{"bert", "bert-reranker", "modernbert-classifier", "vit", "dinov2", "llama", "gpt2"} {
		flags = append(flags, "--model", tinymodels.Write(t, tiny, tinyFiles(t, tiny)))
	}
	s := startServer(t, flags...)
	s.do("PUT /v1/models/area", `{"inputs": {"width": {"dtype": "float32", "shape": [-1]}, "height": {"dtype": "float32", "shape": [-1]}},
		"steps": [{"op": "mul", "inputs": ["width", "height"], "outputs": ["area"]}]}`)
	image := writeFile(t, "my cat.png", string(tinymodels.Image(t, 40, 60)))
	p := openPage(t, s)
	for _, trial := range []struct {
		model, tab string
		act        func()
		shows      string
	}{
		{"bert", "Compare sentences", func() { p.set(".trial textarea", markup+"\nThe kitten sounds happy."); p.press("Compare") }, "The kitten sounds happy. 1.000 " + markup},
		{"bert-reranker", "Rank passages", func() { p.press("Rank") }, "A dog barks at the postman. 0."},
		{"modernbert-classifier", "Classify a text", func() { p.press("Classify") }, " 0."},
		{"vit", "Image", func() { p.drop(image) }, " 0."},
		{"dinov2", "Image", func() { p.drop(image) }, "Std. dev."},
		{"gpt2", "Continue a text", func() { p.press("Continue") }, "Once upon a time"},
		{"llama", "Chat", func() { chat(p, s) }, "It was stopped at"},
		{"area", "Table", func() { p.set(".trial textarea", "height\twidth\n2\t3\n4\t5,5"); p.press("Predict") }, "area 6 22"},
	} {
		p.visit("models/" + trial.model)
		p.see(".details h2", trial.model)
		p.see("[role=tab][aria-selected=true]", trial.tab)
		trial.act()
		p.see(".answer", trial.shows, "Ran on cpu")
		p.lacks(".uploads", "cat")
		shell(t, "cd "+filepath.Dir(image)+"; "+p.command(".trial"))
		after(p, trial.model)
	}
}

func TestEachTaskIsTried(t *testing.T) { tryEach(t, func(*page, string) {}) }
