package browsertest

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

func TestEveryExampleRuns(t *testing.T) {
	p := openPage(t, startServer(t))
	p.visit("playground")
	p.see("textarea")
	names := run(p, chromedp.Evaluate[[]string](`[...document.querySelectorAll("[aria-label=Example] > option")].slice(1).map((o) => o.value)`))
	want := []string{"total float32, 2", "row int64, 5", "joined float32, 256 × 256", "Stored example.waves"}
	if len(names) != len(want) {
		t.Fatalf("the examples are %q", names)
	}
	for i, name := range names {
		p.set("[aria-label=Example]", name)
		p.do(chromedp.Focus(chromedp.CSS("textarea")), chromedp.KeyEvent(kb.Enter, chromedp.KeyModifiers(chromedp.ModifierCtrl)))
		p.see(".result:not([aria-busy])", "Ran on", want[i])
	}
	p.until("the operators", func() bool { return run(p, chromedp.Evaluate[bool](`document.querySelector("optgroup") !== null`)) })
	p.set("[aria-label=Example]", "abs")
	p.press("Run")
	p.see(".values", "1.5 0 2.5")
}

const ownRun = `{"steps": [{"op": "abs", "inputs": [-7], "outputs": ["mine"]}], "store": ["mine"]}`

func TestAnExampleLosesNoText(t *testing.T) {
	p := openPage(t, startServer(t))
	p.visit("playground")
	p.set("textarea", ownRun)
	p.set("[aria-label=Example]", "Nearest neighbours")
	p.set("[aria-label=Example]", "A fused chain")
	p.press("Bring my text back")
	if got := p.value("textarea"); got != ownRun {
		t.Errorf("the editor holds %s", got)
	}
}

func TestARunOutlastsTheViewAndRunsOnce(t *testing.T) {
	var runs atomic.Int32
	release := make(chan struct{})
	p := openPage(t, startServer(t).through(func(r *http.Request) {
		if r.URL.Path != "/v1/run" {
			return
		}
		runs.Add(1)
		select {
		case <-release:
		case <-r.Context().Done():
		}
	}))
	p.visit("playground")
	p.set("textarea", ownRun)
	p.set("[aria-label=Device]", "cpu")
	p.press("Run")
	p.see(".running", "Running")
	p.until("the run to arrive", func() bool { return runs.Load() == 1 })
	p.press("Cancel")
	p.see(".result", "was cancelled")

	p.press("Run")
	p.visit("devices")
	close(release)
	p.visit("playground")
	p.see(".result", "asked for cpu", "Stored mine")

	for clicks := 1; clicks <= 2; clicks++ { // the first has ended when the second comes
		p.holds(fmt.Sprintf(`document.querySelector(".request .primary").dispatchEvent(new MouseEvent("click", {detail: %d}))`, clicks))
		p.see(".result:not([aria-busy])")
	}
	if runs.Load() != 3 || p.value("[aria-label=Device]") != "cpu" {
		t.Errorf("%d runs were sent, and the device is %q", runs.Load(), p.value("[aria-label=Device]"))
	}
}

func TestAPlansRequestRunsNothing(t *testing.T) {
	s := startServer(t)
	p := openPage(t, s)
	p.visit("playground")
	p.set("textarea", ownRun)
	p.press("Plan")
	p.set("[aria-label='Target of the plan']", "90")
	p.see(".plan", "cuda:0")
	if planned := shell(t, p.command(".request")); !strings.Contains(planned, "cuda:0") {
		t.Errorf("the request answers %s", planned)
	}
	if listed := s.do("GET /v1/tensors", ""); strings.Contains(listed, "mine") {
		t.Errorf("the request has stored %s", listed)
	}
}

func TestSlipsAreExplainedAndAStepsDetailsAreInSight(t *testing.T) {
	p := openPage(t, startServer(t), "status of 400")
	p.do(chromedp.EmulateViewport(1280, 800))
	p.visit("playground")
	p.set("textarea", "{\"steps\": [\n  {\"op\": \"abs\" \"inputs\": [1]}]}")
	p.press("Run")
	p.see(".result", "Line 2, column 16", `"inputs": [1]}]}`)
	p.lacks(".result", "profile", `\"`)
	p.press("Go there")
	p.holds(`document.activeElement.value.slice(document.activeElement.selectionStart).startsWith('"inputs"')`)
	p.set("textarea", `{"steps": [{"op": "matmull", "inputs": [1, 2]}]}`)
	p.press("Run")
	p.see(".result", `did you mean "matmul"?`)

	p.set("textarea", longRun(1, 20))
	p.press("Run")
	p.see(".timeline")
	p.holds(`(document.querySelector(".step").scrollIntoView({block: "end"}), scrollBy(0, 60), document.querySelector(".step").click(), true)`)
	p.see(".step-details", "Step 0")
	p.holds(`document.querySelector(".step-details").getBoundingClientRect().bottom <= innerHeight + 1`)
}
