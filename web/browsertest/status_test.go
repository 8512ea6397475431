package browsertest

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"
)

// offlineNoise is what Chromium logs while the server is gone.
var offlineNoise = []string{"ERR_CONNECTION_", "ERR_EMPTY_RESPONSE", "status of 503"}

func TestAServerThatHangsIsNotCalledLive(t *testing.T) {
	s := startServer(t)
	p := openPage(t, s)
	p.see(".heading", "healthy")
	p.see(".connection", "Live")
	check(t, syscall.Kill(s.pid, syscall.SIGSTOP))
	t.Cleanup(func() { _ = syscall.Kill(s.pid, syscall.SIGCONT) })
	p.see(".offline", "does not answer", "It last did at")
	p.see(".connection", "Offline")
	p.lacks(".heading", "healthy")
	check(t, syscall.Kill(s.pid, syscall.SIGCONT))
	p.see(".connection", "Live")
	p.see(".heading", "healthy")
}

func TestDevicesFollowARestartAndARepair(t *testing.T) {
	nvml, stub := nvmlStub(t, "")
	s := startServer(t, nvml)
	p := openPage(t, s, offlineNoise...)
	stub("set 0 reasons 64") // a thermal slowdown
	p.see(".device", "degraded")
	p.press("Mark as repaired")
	p.see(".device", "cleared, but it stays degraded")
	p.see(".facts", "Driver")
	s.restart()
	p.see(".facts", "NVML not found")
	p.lacks(".view", "Driver", "nvml:0")
}

func TestEventsAreSearchedAsShownAndFiltersStay(t *testing.T) {
	nvml, stub := nvmlStub(t, "gpus 2")
	p := openPage(t, startServer(t, nvml))
	p.visit("events")
	stub("event 0 8 79")
	stub("event 1 8 13")
	p.see(".event", "Xid 79", "Xid 13")
	p.set("[type=search]", "Reboot")
	p.see(".event", "Xid 79")
	p.lacks(".event", "Xid 13")
	p.set("[type=search]", "nvml:1")
	p.set("[aria-label=Type]", "xid")
	p.visit("devices")
	p.visit("events")
	p.see(".event", "Xid 13")
	p.lacks(".event", "Xid 79")
	if text, kind := p.value("[type=search]"), p.value("[aria-label=Type]"); text != "nvml:1" || kind != "xid" {
		t.Errorf("the filters are %q and %q", text, kind)
	}
}

func TestEventsResumeAfterARestart(t *testing.T) {
	s := startServer(t)
	p := openPage(t, s, offlineNoise...)
	p.visit("events")
	s.do("PUT /v1/models/before", onnxModel("Neg", "x"))
	p.see(".event", "model before")
	s.stop()
	p.see(".offline", "does not answer")
	s.restart().do("PUT /v1/models/after", onnxModel("Neg", "x"))
	p.see(".connection", "Live")
	p.see(".event", "model before", "The server restarted at ", "Any events between ", "model after")
	if shown, _ := p.text(".event"); strings.Count(shown, "model after version 1 is ready") != 1 {
		t.Errorf("an event is there twice: %s", shown)
	}
}

func TestMarkupInAnEventIsText(t *testing.T) {
	broken := writeFile(t, "broken.onnx", onnxModel(markup, "x"))
	p := openPage(t, startServer(t, "--models", filepath.Dir(broken)))
	p.visit("events")
	p.see(".event .advice", markup)
	// No message of the server's repeats a client's text, so this one is put into the feed by hand.
	run(p, chromedp.Evaluate[bool](fmt.Sprintf(`import("./static/lib/feed.js").then(({feed}) => {
		feed.events.push({...feed.events[0], message: %q});
		feed.announce();
	}) !== null`, markup)))
	p.see(".event summary", markup)
	p.visit("models/broken")
	p.see(".details", "unavailable", markup)
}

func TestAGPUsCardRunsAndModels(t *testing.T) {
	useFakeGPU(t)
	s := startServer(t, "--device", "cuda")
	s.do("PUT /v1/models/dense", onnxModel("Add", "x", strings.Repeat("1234", 1024)))
	s.do("PUT /v1/tensors/a", "[1, 2]")
	p := openPage(t, s)
	p.see("[aria-label='cuda:0']", "healthy", "Held by tensord")
	p.visit("playground")
	p.set("textarea", `{"steps": [{"model": "dense", "feed": {"x": "a"}}]}`)
	p.press("Run")
	p.see(".result", "Ran on cuda:0", "asked for cuda")
	p.see(".plan", "cuda:0", "copy to the host")
	p.visit("tensors")
	p.see("tbody", "cuda:0")
	p.visit("models")
	p.see("tbody", "cuda:0, 4 KiB")
}
