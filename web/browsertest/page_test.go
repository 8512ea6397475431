package browsertest

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// patience is long, since it ends only a test that fails.
const patience = 40 * time.Second

// browser is the one Chromium that all tests share.
var browser context.Context

func TestMain(m *testing.M) {
	// The sandbox does not start for root, nor in most containers. The pages come from the tests' own servers.
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.NoSandbox, chromedp.DisableGPU, chromedp.Flag("no-proxy-server", true))
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	browser, _ = chromedp.NewContext(allocator)
	status := 1
	if err := chromedp.Do(browser, chromedp.Navigate("about:blank")); err != nil {
		fmt.Println("starting Chromium:", err)
	} else {
		status = m.Run()
	}
	stop()
	os.Exit(status)
}

// page is a tab with the dashboard.
type page struct {
	t   *testing.T
	ctx context.Context
	url string
}

// openPage fails the test at its end for any message on the console that has none of the expected parts.
func openPage(t *testing.T, s *server, expected ...string) *page {
	t.Helper()
	ctx, closeTab := chromedp.NewContext(browser)
	check(t, chromedp.Do(ctx, chromedp.EmulateViewport(1360, 850)))
	messages := chromedp.Console(ctx)
	var reading sync.WaitGroup
	reading.Go(func() {
		for message, err := range messages {
			if err == nil && !slices.ContainsFunc(expected, func(part string) bool { return strings.Contains(message.Text, part) }) {
				t.Errorf("on the console: %v", message)
			}
		}
	})
	t.Cleanup(func() {
		closeTab()
		reading.Wait()
	})
	p := &page{t, ctx, s.url}
	p.do(chromedp.Navigate(s.url))
	return p
}

func run[T any](p *page, action chromedp.Action[T]) T {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	check(p.t, err)
	return result
}

func (p *page) do(actions ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	run(p, chromedp.Steps(actions...))
}

// visit goes to a view, such as "tensors/a".
func (p *page) visit(address string) {
	p.t.Helper()
	run(p, chromedp.Evaluate[string](fmt.Sprintf("location.hash = %q", "#/"+address)))
	view, _, _ := strings.Cut(address, "/")
	p.holds(fmt.Sprintf(`document.querySelector(".view.%s .heading")`, view))
}

// text returns what the visible elements that match show.
func (p *page) text(selector string) (text string, found bool) {
	p.t.Helper()
	texts := run(p, chromedp.Evaluate[[]string](fmt.Sprintf(
		`[...document.querySelectorAll(%q)].filter((e) => e.checkVisibility()).map((e) => e.innerText ?? "")`, selector)))
	return strings.Join(strings.Fields(strings.Join(texts, " ")), " "), len(texts) > 0
}

func (p *page) until(what string, holds func() bool) {
	p.t.Helper()
	for end := time.Now().Add(patience); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(end) {
			shown, _ := p.text("body")
			p.t.Fatalf("waited in vain for %s. The page shows: %.2000s", what, shown)
		}
	}
}

// see waits until visible elements match, and show each part.
func (p *page) see(selector string, parts ...string) {
	p.t.Helper()
	p.until(fmt.Sprintf("%s to show %q", selector, parts), func() bool {
		text, found := p.text(selector)
		return found && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
	})
}

// press works the last visible button or summary whose text starts so, by keyboard.
func (p *page) press(label string) {
	p.t.Helper()
	p.until("the button "+label, func() bool {
		return run(p, chromedp.Evaluate[bool](fmt.Sprintf(`(() => {
			const button = [...document.querySelectorAll("button, .button, summary")].findLast((e) => e.checkVisibility() && e.innerText.startsWith(%q));
			button?.focus();
			return button === document.activeElement;
		})()`, label)))
	})
	p.do(chromedp.KeyEvent(kb.Enter))
}

// set gives a field or a list a value.
func (p *page) set(selector, value string) {
	p.t.Helper()
	p.see(selector)
	run(p, chromedp.Evaluate[bool](fmt.Sprintf(`(() => {
		const field = document.querySelector(%q);
		field.value = %q;
		return ["input", "change"].every((type) => field.dispatchEvent(new Event(type, {bubbles: true})));
	})()`, selector, value)))
}

// lacks fails the test if the visible elements that match show any of the parts.
func (p *page) lacks(selector string, parts ...string) {
	p.t.Helper()
	text, _ := p.text(selector)
	for _, part := range parts {
		if strings.Contains(text, part) {
			p.t.Errorf("%s shows %q: %.1000s", selector, part, text)
		}
	}
}

// holds waits until a JavaScript expression is true.
func (p *page) holds(expression string) {
	p.t.Helper()
	p.until(expression, func() bool { return run(p, chromedp.Evaluate[bool]("Boolean("+expression+")")) })
}

// value returns what a field holds.
func (p *page) value(selector string) string {
	p.t.Helper()
	p.see(selector)
	return run(p, chromedp.Evaluate[string](fmt.Sprintf("document.querySelector(%q).value", selector)))
}

// command returns the text of the code block in what matches, open or not.
func (p *page) command(selector string) string {
	p.t.Helper()
	block := fmt.Sprintf("document.querySelector(%q)", selector+" .code pre")
	p.holds(block)
	return run(p, chromedp.Evaluate[string](block+".textContent"))
}

func (p *page) click(selector string) {
	p.t.Helper()
	p.see(selector)
	p.do(chromedp.Click(chromedp.CSS(selector)))
}

// upload drops a file, and sends it as it is offered.
func (p *page) upload(file string) {
	p.t.Helper()
	p.drop(file)
	p.click(".upload form button")
}

// drop drags a file onto the page.
func (p *page) drop(file string) {
	p.t.Helper()
	data := &input.DragData{Items: []*input.DragDataItem{}, Files: []string{file}, DragOperationsMask: 1}
	for _, phase := range []input.DispatchDragEventType{"dragEnter", "dragOver", "drop"} {
		_, err := chromedp.Call(p.ctx, input.DispatchDragEvent, input.DispatchDragEventParams{Type: phase, X: 300, Y: 300, Data: data})
		check(p.t, err)
	}
}
