package browsertest

import (
	"cmp"
	"net/http"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
)

func TestModelsMemoryIsShown(t *testing.T) {
	s := startServer(t, "--device", "cpu")
	s.do("PUT /v1/models/dense", onnxModel("Add", "x", strings.Repeat("1234", 1024)))
	s.do("POST /v2/models/dense/infer", `{"inputs": [{"name": "x", "datatype": "FP32", "shape": [2], "data": [1, 2]}]}`)
	p := openPage(t, s)
	p.visit("models/dense")
	p.see(".details", "Resident 4 KiB on cpu")
	p.visit("models")
	p.see("tbody", "cpu, 4 KiB")
}

func TestTheOfferedCallsCountAndTheirLatencyStays(t *testing.T) {
	s := startServer(t)
	s.do("PUT /v1/models/net", onnxModel("Neg", "it's $x"))
	p := openPage(t, s, "willReadFrequently")
	p.visit("models/net")
	if answer := shell(t, p.command(".trial")); !strings.Contains(answer, "[-1,-1]") {
		t.Errorf("the request answers %s", answer)
	}
	p.see(".details", "Requests 1 ")
	// The latency's one sample has no neighbour, so only a dot can colour its chart.
	p.holds(`[...document.querySelectorAll(".details canvas")].slice(1, 2).some((canvas) =>
		new Uint32Array(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer).includes(0xff82760a))`)
	p.press("Try it")
	p.see(".editor", `"model": "net"`)
	p.press("Run")
	p.see(".values", "-1 -1")
	p.visit("models/net")
	p.see(".details", "Requests 2 ")
	figures := regexp.MustCompile(`Mean latency [\d.]+ .?s overall [\d.]+ .?s`)
	text, _ := p.text(".chart")
	before := figures.FindString(text)
	p.do(chromedp.Reload())
	p.see(".chart", cmp.Or(before, "a latency"))
}

func TestSizesStartAtValuesThatRun(t *testing.T) {
	s := startServer(t)
	p := openPage(t, s, "status of 400")
	for _, folder := range []string{"real-models/silero_vad", "models/llama-step", "real-models/yunet"} {
		name := path.Base(folder)
		s.do("PUT /v1/models/"+name, shared(t, folder+"/model.onnx"))
		p.visit("models/" + name)
		p.see(".trial", "/"+name+"/infer")
		shell(t, p.command(".trial"))
		p.press("Show")
		p.see(".plan")
		p.press("Try it")
		p.see(".editor", `"model": "`+name)
		p.press("Run")
		p.see(".result:not([aria-busy])", "Ran on cpu")
	}
	p.visit("models/yunet")
	p.set(".sizes .field:last-child input", "64")
	p.press("Try it")
	p.see(".editor", "[1, 3, 32, 64]")
}

func TestAStoredModelThatIsNotReadyIsAskedAboutAndCanBeDeleted(t *testing.T) {
	s := startServer(t)
	s.do("PUT /v1/models/net", onnxModel("Neg", "x"))
	s.do("POST /v2/repository/models/net/unload", "{}")
	p := openPage(t, s)
	p.visit("models/net")
	p.upload(writeFile(t, "net.onnx", onnxModel("Abs", "x")))
	p.see(".upload", "named “net” already", "Replace")
	p.click(".upload .icon-button")
	p.press("Delete")
	p.see("dialog", "deleted for good")
	p.press("Delete")
	p.see(".empty", "No models yet")
}

func TestAnUploadIsCancelledOrItIsTooLate(t *testing.T) {
	release := make(chan struct{})
	s := startServer(t)
	p := openPage(t, s.through(func(r *http.Request) {
		if r.Method == http.MethodPut {
			<-release
		}
	}))
	free := sync.OnceFunc(func() { close(release) })
	defer free()
	p.visit("models")
	p.drop(writeFile(t, "late.onnx", onnxModel("Neg", "x")))
	p.set(".upload [name=precision]", "fp16")
	p.click(".upload form button")
	p.see(".upload", "the server is reading it")
	p.drop(writeFile(t, "waiting.onnx", onnxModel("Neg", "x")))
	p.click(".upload:last-child form button")
	p.click(".upload:last-child .icon-button")
	p.click(".upload .icon-button")
	p.see(".upload", "too late to cancel")
	free()
	p.see(".details", "late", "Precision on a GPU fp16")
	p.holds(`!document.querySelector(".upload")`)
	p.lacks("tbody", "waiting")
}

func TestAReplacedModelLosesItsOldPlan(t *testing.T) {
	s := startServer(t)
	s.do("PUT /v1/models/net", onnxModel("Neg", "x"))
	p := openPage(t, s)
	p.visit("models/net")
	p.press("Show")
	p.see(".plan", "neg")
	s.do("PUT /v1/models/net", onnxModel("Abs", "x"))
	p.holds(`!document.querySelector(".plan")`)
	p.press("Show")
	p.see(".plan", "abs")
}

func TestAFileWithAnUnfitNameShowsTheReason(t *testing.T) {
	p := openPage(t, startServer(t, "--models", filepath.Dir(writeFile(t, "my model (1).onnx", onnxModel("Neg", "x")))))
	p.visit("models")
	p.click("tbody a")
	p.see(".details", `"my model (1)" cannot name a model`)
}

func TestNamesAndNumbersStayWholeOnAPhone(t *testing.T) {
	s := startServer(t)
	s.do("PUT /v1/models/net", `{"inputs": {"past_key_values.0.key": {"dtype": "float32", "shape": [-1, 12, 1024, 1024, 128]}},
		"steps": [{"op": "abs", "inputs": ["past_key_values.0.key"], "outputs": ["present_key_values.0.key"]}]}`)
	p := openPage(t, s, "status of 400")
	p.do(chromedp.EmulateViewport(360, 740))
	p.visit("models/net")
	p.see(".ports", "1024 × 128")
	p.holds(`[...document.querySelectorAll(".ports td, .facts dd")].every((cell) => {
		const text = new Range();
		text.selectNodeContents(cell);
		return text.getBoundingClientRect().height < 26;
	})`)
}
