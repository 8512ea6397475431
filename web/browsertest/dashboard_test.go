package browsertest

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

const markup = "<img src=x onerror=alert(1)>"

func TestWithoutKeys(t *testing.T) {
	nvml, stub := nvmlStub(t, "")
	s := startServer(t, nvml)
	tour(t, s, openPage(t, s), stub)
}

func TestWithKeys(t *testing.T) {
	const admin = "admin/key+é=" // no valid subprotocol, as it is
	nvml, stub := nvmlStub(t, "")
	s := startServer(t, nvml, "--api-keys", writeFile(t, "keys", "read reader\nadmin "+admin+"\n"))
	s.key = admin
	p := openPage(t, s, "status of 401", "status of 403")
	enter := func(key string) {
		p.see(".key-form", "needs an API key")
		p.do(chromedp.SendKeys(chromedp.CSS("[name=key]"), key+kb.Enter))
	}
	enter("wrong")
	p.see(".refused", "does not know that key")
	p.visit("api")
	p.see(".operation", "/v1/run")
	p.visit("playground")
	enter("reader")
	p.see(".role", "read")
	p.click("[aria-label='Forget the key']")
	p.see(".connection", "Needs a key")
	enter(admin)
	tour(t, s, p, stub)

	p.visit("playground")
	p.press("The same request as curl")
	p.see(".code", "Bearer $TENSORD_API_KEY")
	if run(p, chromedp.Evaluate[bool](`(document.body.outerHTML + location.href + JSON.stringify(localStorage)).includes("admin/key")`)) {
		t.Error("the key is in the page, its address or its lasting storage")
	}
}

// tour does in each view what it is for.
func tour(t *testing.T, s *server, p *page, stub func(string)) {
	t.Helper()
	p.see(".connection", "Live")
	p.visit("devices")
	p.see(".device", "nvml:0", "healthy", "Temperature", "°C", "Power", "Held by tensord")

	p.visit("tensors")
	p.see(".empty", "No tensors yet")
	p.upload(writeFile(t, "my points.csv", "x;y\n1,5;-2\n3;4\n"))
	p.see(".details", "my_points", "float32", "2 × 2", "0 1.5 -2 1 3 4")
	p.press("Histogram")
	p.see(".bars", "4 values")
	p.press("Heat map")
	p.see(".heat-map canvas")
	expectDownload(t, p, "my_points.csv", "1.5,-2\n3,4\n")

	p.visit("playground")
	p.set("textarea", `{"inputs": {"big": {"dtype": "int64", "data": [9007199254740993]}}, "fetch": ["total", "big"], "steps": [
		{"op": "relu", "inputs": ["my_points"], "outputs": ["r"]}, {"op": "sum", "inputs": ["r"], "outputs": ["total"]}]}`)
	p.set("[aria-label=Device]", "cpu")
	p.press("Run")
	p.see(".result", "Ran on cpu", "asked for cpu", "8.5", "9007199254740993")
	p.see(".step.kernel_launch .took", "s")
	p.see(".timeline", "stream 0")
	p.set("[aria-label=Device]", "")
	p.set("[aria-label=Example]", "Branches on several streams")
	p.set("[aria-label='Target of the plan']", "90")
	p.see(".plan", "cuda:0", "record event", "wait for event")
	p.see(".lanes .link")

	p.visit("models")
	p.upload(writeFile(t, "net.onnx", onnxModel("Neg", markup)))
	p.see(".details", "net", "ready", "Inputs "+markup+" float32 2")
	s.do("POST /v2/models/net/infer", fmt.Sprintf(`{"inputs": [{"name": %q, "datatype": "FP32", "shape": [2], "data": [1, 2]}]}`, markup))
	p.see(".details", "Requests 1 ", "1 run,")
	p.press("Try it")
	p.see(".editor", `"model": "net"`)
	p.press("Run")
	p.see(".values", "-1 -1")

	p.visit("events")
	stub("event 0 8 48")
	p.see(".event.critical", "Xid 48", "What to do: Move work off the GPU")
	p.set("[aria-label=Type]", "model")
	p.see(".heading", " of ")
	if shown, _ := p.text(".event"); strings.Contains(shown, "Xid") || !strings.Contains(shown, "model net") {
		t.Errorf("the events of models are: %s", shown)
	}
	p.visit("devices")
	p.see(".device", "unhealthy", "Xid 48", "Move work off the GPU")
	p.press("Mark as repaired")
	p.see(".heading", "all healthy")

	for _, item := range [][3]string{{"models/net", "Delete", "No models yet"}, {"tensors/my_points", "Delete", "No tensors yet"}} {
		p.visit(item[0])
		p.press(item[1])
		p.see("dialog")
		p.press(item[1])
		p.see(".empty", item[2])
	}
}

func expectDownload(t *testing.T, p *page, name, want string) {
	t.Helper()
	folder := t.TempDir()
	_, err := chromedp.CallBrowser(p.ctx, cdpbrowser.SetDownloadBehavior, cdpbrowser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: folder})
	check(t, err)
	p.set("[aria-label=Format]", strings.TrimPrefix(filepath.Ext(name), "."))
	p.press("Download")
	p.until(fmt.Sprintf("%s to hold %q", name, want), func() bool {
		got, _ := os.ReadFile(filepath.Join(folder, name))
		return string(got) == want
	})
}

func TestNoViewIsWiderThanAPhone(t *testing.T) {
	s := startServer(t)
	long := strings.Repeat("name", 50)
	s.do("PUT /v1/tensors/"+long, "[[[[[[[[1.2345678, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]]]]]]]]")
	s.do("PUT /v1/models/"+long, onnxModel("Neg", long))
	p := openPage(t, s)
	p.do(chromedp.EmulateViewport(360, 740))
	for _, view := range [][2]string{
		{"devices", ".chart"}, {"events", ".event"}, {"tensors", "tbody a"}, {"tensors/" + long, ".values"},
		{"models", "tbody a"}, {"models/" + long, ".ports"}, {"playground", ".editor"}, {"api/inferVersion", ".members"},
	} {
		p.visit(view[0])
		p.see(view[1])
		if width := run(p, chromedp.Evaluate[int]("document.documentElement.scrollWidth")); width > 360 {
			t.Errorf("%.20s is %d pixels wide", view[0], width)
		}
	}
}

func TestBelowAProxysPrefix(t *testing.T) {
	s := startServer(t)
	target, err := url.Parse(s.url)
	check(t, err)
	proxy := httptest.NewServer(http.StripPrefix("/gpu", httputil.NewSingleHostReverseProxy(target)))
	t.Cleanup(proxy.Close)
	p := openPage(t, &server{url: proxy.URL + "/gpu/"})
	p.see(".connection", "Live")
	p.visit("api/getRuntime")
	p.see(".code", proxy.URL+"/gpu/v1/runtime")
}
