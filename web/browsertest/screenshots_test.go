package browsertest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

// shoot saves the page as it is: wide and light, wide and dark, and on a phone.
func (p *page) shoot(name string) {
	p.t.Helper()
	for _, look := range []struct {
		name, scheme  string
		width, height int64
	}{{"phone", "light", 390, 850}, {"dark", "dark", 1360, 850}, {"light", "light", 1360, 850}} {
		_, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: look.scheme}},
		})
		check(p.t, err)
		p.do(chromedp.EmulateViewport(look.width, look.height), chromedp.Sleep(200*time.Millisecond))
		p.save(name + "-" + look.name)
	}
}

func (p *page) save(name string) {
	p.t.Helper()
	check(p.t, os.WriteFile(filepath.Join(os.Getenv("TENSORD_SCREENSHOTS"), name+".png"), run(p, chromedp.CaptureScreenshot()), 0o600))
}

// TestScreenshots puts each view into each state, for a person to look at.
func TestScreenshots(t *testing.T) {
	if os.Getenv("TENSORD_SCREENSHOTS") == "" {
		t.Skip("needs TENSORD_SCREENSHOTS, a folder for the pictures")
	}
	t.Run("empty", shootEmpty)
	t.Run("full", shootFull)
	t.Run("failing", shootFailing)
	t.Run("trials", func(t *testing.T) { tryEach(t, func(p *page, trial string) { p.shoot("try-" + trial) }) })
}

func shootEmpty(t *testing.T) {
	p := openPage(t, startServer(t))
	for _, view := range [][2]string{{"events", ".empty"}, {"tensors", ".empty"}, {"models", ".empty"}, {"playground", ".empty"}, {"api", ".operation"}, {"devices", ".chart"}} {
		p.visit(view[0])
		p.see(view[1])
		p.shoot("empty-" + view[0])
	}
	p.visit("api/run")
	p.see(".members")
	p.shoot("operation")

	p.visit("playground")
	p.set("[aria-label=Example]", "Nearest neighbours")
	p.press("Run")
	p.see(".timeline")
	p.shoot("run")
	p.set("[aria-label=Example]", "Branches on several streams")
	p.press("Run")
	p.see(".result", "joined")
	p.set("[aria-label='Target of the plan']", "90")
	p.see(".lanes .link")
	p.shoot("plan")
	p.press("Histogram")
	p.do(chromedp.EmulateViewport(1240, 1100), chromedp.Blur(chromedp.CSS(":focus")))
	p.save("readme") // docs/dashboard.png is this, with fewer colours
}

// longRun has branches of kernels that cannot fuse.
func longRun(branches, length int) string {
	var steps, ends []string
	for branch := range branches {
		steps = append(steps, fmt.Sprintf(`{"op": "randn", "attrs": {"shape": [%d, 64], "seed": %d}, "outputs": ["x%d"]}`, 256*(branch+1), branch, branch))
		for i := range length {
			steps = append(steps, fmt.Sprintf(`{"op": %q, "inputs": ["x%d"], "outputs": ["x%[2]d"]}`, []string{"sort", "cumsum", "softmax"}[i%3], branch))
		}
		ends = append(ends, fmt.Sprintf(`"x%d"`, branch))
	}
	return fmt.Sprintf("{\"steps\": [\n%s,\n{\"op\": \"concat\", \"inputs\": [%s]}]}", strings.Join(steps, ",\n"), strings.Join(ends, ", "))
}

func shootFull(t *testing.T) {
	nvml, stub := nvmlStub(t, "gpus 2")
	s := startServer(t, nvml)
	for i := range 9999 {
		s.do(fmt.Sprintf("PUT /v1/tensors/layers.%d.attention.cache?dtype=%s", i, []string{"float16", "int64&ttl=1h"}[i%2]), "[[1, 2, 3]]")
	}
	s.do("POST /v1/ops/randn", `{"attrs": {"shape": [100000, 384], "seed": 1}, "store": ["docs"]}`)
	s.do("PUT /v1/models/negate", onnxModel("Neg", "x"))
	s.do("PUT /v1/models/scale", `{"inputs": {"x": {"dtype": "float32", "shape": [-1]}}, "steps": [{"op": "mul", "inputs": ["x", 2], "outputs": ["y"]}], "fetch": ["y"]}`)
	p := openPage(t, s)
	p.visit("tensors")
	p.see(".heading", "10,000 tensors")
	p.shoot("full-tensors")
	p.visit("tensors/docs")
	for _, tab := range []string{"Values", "Histogram", "Heat map"} {
		p.press(tab)
		p.shoot("tensor-" + strings.ToLower(tab[:4]))
	}

	p.visit("playground")
	p.set("textarea", longRun(3, 100))
	p.press("Run")
	p.see(".timeline")
	run(p, chromedp.Evaluate[int](`document.querySelectorAll(".step")[5].click(), document.querySelector(".plan").scrollIntoView(), 0`))
	p.shoot("full-plan")

	p.visit("models/scale")
	for i := range 600 {
		size := 1 + i*i%23
		s.do("POST /v2/models/scale/infer", fmt.Sprintf(`{"inputs": [{"name": "x", "datatype": "FP32", "shape": [%d], "data": [%s1]}]}`, size, strings.Repeat("1,", size-1)))
		time.Sleep(time.Duration(i/20) * time.Millisecond)
	}
	p.shoot("full-models")
	p.visit("models")
	p.shoot("full-model-list")
	p.visit("devices")
	p.see(".device", "nvml:1")
	p.shoot("full-devices")
	for range 1000 {
		stub("event 0 8 13")
	}
	stub("event 0 8 63")
	stub("event 1 8 48")
	p.visit("events")
	p.see(".event", "Xid 48")
	p.shoot("full-events")
}

func shootFailing(t *testing.T) {
	nvml, stub := nvmlStub(t, "gpus 2")
	broken := writeFile(t, "broken.onnx", onnxModel("Frobnicate", "x"))
	s := startServer(t, nvml, "--models", filepath.Dir(broken), "--api-keys", writeFile(t, "keys", "admin key\n"))
	p := openPage(t, s, "Failed to load resource", "WebSocket")
	p.see(".key-form")
	p.shoot("key")
	p.set("[name=key]", "key")
	p.press("Continue")
	p.see(".device", "nvml:1")
	stub("event 0 8 48")
	stub("set 1 lost 1")
	p.see(".device", "unhealthy", "lost")
	p.shoot("failing-devices")

	p.visit("tensors")
	p.upload(writeFile(t, "ragged.csv", "1,2\n3,x\n"))
	p.see(".upload .notice")
	p.shoot("failing-tensors")
	p.visit("models/broken")
	p.see(".details .notice")
	p.shoot("failing-models")
	p.press("Add from the Hub")
	p.shoot("hub")
	p.visit("playground")
	p.do(chromedp.Click(chromedp.CSS("input[type=checkbox]")))
	p.press("Run")
	p.see(".result .notice")
	p.shoot("failing-run")
	s.stop()
	p.visit("events")
	p.see(".offline")
	p.shoot("offline")
}
