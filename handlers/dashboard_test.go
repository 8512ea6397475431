package handlers

import (
	"io/fs"
	"testing"

	"github.com/tensord/tensord/web"
)

func TestDashboardServesEachOfItsFiles(t *testing.T) {
	h := newHarness(t, withKeys(t))
	page := h.do("GET /", "").expect(200, "<!doctype html>").expectHeaders("Content-Security-Policy: " + dashboardPolicy)
	h.do("GET /", "", "If-None-Match: "+page.Header.Get("ETag")).expect(304)
	h.do("GET /", "", "Accept-Encoding: br, deflate, gzip").expect(200, "\x1f\x8b").expectHeaders("Content-Encoding: gzip")
	h.do("GET /", "", "Accept-Encoding: gzip;q=0").expect(200, "<!doctype html>")
	h.do("GET /static/app/missing.js", "").expect(404)

	names, err := fs.Glob(web.Files, "static/*/*")
	if err != nil || len(names) == 0 {
		t.Fatal(names, err)
	}
	for _, name := range names {
		want, err := web.Files.ReadFile(name)
		if got := h.do("GET /"+name, "").expect(200); err != nil || got.body != string(want) || got.Header.Get("Content-Type") == "" {
			t.Errorf("%s has the type %q, or other bytes: %v", name, got.Header.Get("Content-Type"), err)
		}
	}
}
