package browsertest

import (
	"io"
	"net/http"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/tensord/tensord/internal/testing/hubtest"
	"github.com/tensord/tensord/internal/testing/tinymodels"
)

// publish puts a tiny model on a hub.
func publish(t *testing.T, hub *hubtest.Hub, id, tiny string) {
	files := map[string]string{}
	for name, content := range tinymodels.Files(t, tiny) {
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

// tryEach tries each kind of model as its task suggests, and calls after with the name of each trial.
func tryEach(t *testing.T, after func(p *page, trial string)) {
	var flags []string
	for _, tiny := range []string{"bert", "bert-reranker", "modernbert-classifier", "vit", "dinov2"} {
		flags = append(flags, "--model", tinymodels.Folder(t, tiny))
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
