// Package hubtest is a Hugging Face Hub for tests.
package hubtest

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// Hub serves models as the real one does: small files after a relative redirect, and weights from another host.
type Hub struct {
	URL           string
	api, storage  *httptest.Server
	mutex         sync.Mutex
	models        map[string]map[string]string
	gates         map[string]string
	downloads     []string
	serveDownload func(w http.ResponseWriter, r *http.Request, content string) bool
}

// New starts a hub, and points the HF_* variables at it and at an empty cache.
func New(t testing.TB) *Hub {
	h := &Hub{models: map[string]map[string]string{}, gates: map[string]string{}}
	h.api = httptest.NewServer(http.HandlerFunc(h.serveAPI))
	h.storage = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the token followed a redirect to another host")
		}
		h.serveFile(w, r)
	}))
	h.URL = h.api.URL
	t.Cleanup(h.Close)
	for _, name := range []string{"HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "HF_HUB_DOWNLOAD_TIMEOUT"} {
		t.Setenv(name, "")
	}
	t.Setenv("HF_ENDPOINT", h.URL)
	t.Setenv("HF_HOME", t.TempDir())
	return h
}

// Close takes the hub off the network.
func (h *Hub) Close() {
	h.api.Close()
	h.storage.Close()
}

// Put makes these files the model's main branch.
func (h *Hub) Put(id string, files map[string]string) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.models[id] = maps.Clone(files)
}

// Gate keeps a model's files from all who lack the token.
func (h *Hub) Gate(id, token string) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.gates[id] = token
}

// Intercept lets serve answer the downloads of weights, unless it returns false.
func (h *Hub) Intercept(serve func(w http.ResponseWriter, r *http.Request, content string) bool) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.serveDownload = serve
}

// Downloads returns the files asked for since the last call, sorted, each with its Range.
func (h *Hub) Downloads() []string {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	sorted := slices.Sorted(slices.Values(h.downloads))
	h.downloads = nil
	return sorted
}

func (h *Hub) model(id string) (files map[string]string, commit, gate string) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.models[id], fmt.Sprintf("%x", sha1.Sum(fmt.Append(nil, h.models[id]))), h.gates[id]
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("X-Error-Code", code)
	w.WriteHeader(status)
}

func isLarge(name string) bool {
	return path.Ext(name) == ".safetensors" || strings.Contains(name, ".onnx")
}

func (h *Hub) serveAPI(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/file" {
		h.serveFile(w, r)
		return
	}
	id, revision, listing := strings.Cut(strings.TrimPrefix(r.URL.Path, "/api/models"), "/revision/")
	var name string
	if !listing {
		id, name, _ = strings.Cut(r.URL.Path, "/resolve/")
		revision, name, _ = strings.Cut(name, "/")
	}
	files, commit, gate := h.model(id[1:])
	content, found := files[name]
	query := r.URL.Query()
	query.Set("id", id[1:])
	query.Set("name", name)
	switch {
	case files == nil:
		refuse(w, http.StatusUnauthorized, "RepoNotFound")
	case revision != "main" && revision != commit:
		refuse(w, http.StatusNotFound, "RevisionNotFound")
	case listing:
		var siblings []map[string]string
		for _, name := range slices.Sorted(maps.Keys(files)) {
			siblings = append(siblings, map[string]string{"rfilename": name})
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"sha": commit, "siblings": siblings})
	case gate != "" && r.Header.Get("Authorization") != "Bearer "+gate:
		refuse(w, http.StatusUnauthorized, "GatedRepo")
	case !found:
		refuse(w, http.StatusNotFound, "EntryNotFound")
	case isLarge(name):
		w.Header().Set("X-Linked-Etag", fmt.Sprintf(`"%x"`, sha256.Sum256([]byte(content))))
		w.Header().Set("X-Linked-Size", fmt.Sprint(len(content)))
		http.Redirect(w, r, h.storage.URL+"/file?"+query.Encode(), http.StatusFound)
	default:
		http.Redirect(w, r, "/file?"+query.Encode(), http.StatusTemporaryRedirect)
	}
}

func (h *Hub) serveFile(w http.ResponseWriter, r *http.Request) {
	files, _, _ := h.model(r.FormValue("id"))
	name := r.FormValue("name")
	content := files[name]
	h.mutex.Lock()
	if r.Method == http.MethodGet {
		h.downloads = append(h.downloads, strings.TrimSpace(name+" "+r.Header.Get("Range")))
	}
	intercept := h.serveDownload
	h.mutex.Unlock()
	if !isLarge(name) {
		w.Header().Set("ETag", fmt.Sprintf(`W/"%x"`, sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content))))
	} else if intercept != nil && intercept(w, r, content) {
		return
	}
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
}
