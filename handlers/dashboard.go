package handlers

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/tensord/tensord/internal/service"
	"github.com/tensord/tensord/web"
)

// dashboardPolicy lets the page load only this server's files and call only this
// server. Trusted Types make the browser refuse any string that would become markup.
const dashboardPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// assetTypes does not come from the mime package, whose answers depend on the machine.
var assetTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".mjs":  "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
	"":      "text/plain; charset=utf-8", // licences
}

func dashboardRoutes() []route {
	return []route{
		{"GET", "/", service.RoleNone, "", func(c *call) error { return serveAsset(c, "static/index.html") }},
		{"GET", "/static/{folder}/{file}", service.RoleNone, "", func(c *call) error {
			return serveAsset(c, "static/"+c.param("folder")+"/"+c.param("file"))
		}},
	}
}

type asset struct {
	plain, gzipped []byte
	etag           string
}

// assets are packed at the first visit, so that a server nobody looks at starts no slower.
var assets = sync.OnceValues(func() (map[string]asset, error) {
	packed := map[string]asset{}
	return packed, fs.WalkDir(web.Files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		plain, err := web.Files.ReadFile(name)
		var gzipped bytes.Buffer
		writer := gzip.NewWriter(&gzipped)
		_, writeErr := writer.Write(plain)
		err = firstError(err, writeErr, writer.Close())
		sum := sha256.Sum256(plain)
		packed[name] = asset{plain, gzipped.Bytes(), fmt.Sprintf(`W/"%x"`, sum[:12])}
		return err
	})
})

func serveAsset(c *call, name string) error {
	packed, err := assets()
	if err != nil {
		return err
	}
	file, found := packed[name]
	if !found {
		return unknownRoute(c)
	}
	header := c.w.Header()
	header.Set("Content-Security-Policy", dashboardPolicy)
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-cache") // names stay the same across releases
	header.Set("ETag", file.etag)
	header.Add("Vary", "Accept-Encoding")
	if strings.Contains(c.r.Header.Get("If-None-Match"), file.etag) {
		return c.empty(http.StatusNotModified)
	}
	body := file.plain
	if acceptsGzip(c.r.Header.Get("Accept-Encoding")) {
		header.Set("Content-Encoding", "gzip")
		body = file.gzipped
	}
	return c.send(http.StatusOK, assetTypes[path.Ext(name)], body)
}

func acceptsGzip(accept string) bool {
	return slices.ContainsFunc(strings.Split(accept, ","), func(offer string) bool { return acceptedEncoding(offer) == "gzip" })
}
