package hub_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/hub"
	"github.com/tensord/tensord/internal/testing/hubtest"
)

const id = "acme/tiny"

var weights = strings.Repeat("0123456789", 1000)

func newHub(t *testing.T) *hubtest.Hub {
	h := hubtest.New(t)
	h.Put(id, map[string]string{"config.json": "{}", "model.safetensors": weights})
	return h
}

func pull(t *testing.T, name string) *hub.Repo {
	t.Helper()
	repo, err := hub.FromEnv().Pull(t.Context(), name)
	if err != nil {
		t.Fatal(err)
	}
	return repo
}

func wantWeights(t *testing.T, repo *hub.Repo, want string) {
	t.Helper()
	got, err := os.ReadFile(filepath.Join(repo.Dir, "model.safetensors"))
	if err != nil || string(got) != want {
		t.Errorf("the weights are %d bytes that differ from the hub's: %v", len(got), err)
	}
}

func wantFailure(t *testing.T, client *hub.Client, name string, code fault.Code, text string) {
	t.Helper()
	_, err := client.Pull(t.Context(), name)
	if fault.CodeOf(err) != code || !strings.Contains(fmt.Sprint(err), text) {
		t.Errorf("%s: got %s: %v\nwant %s with %q", name, fault.CodeOf(err), err, code, text)
	}
}

func wantDownloads(t *testing.T, h *hubtest.Hub, want ...string) {
	t.Helper()
	if got := h.Downloads(); !slices.Equal(got, want) {
		t.Errorf("downloaded %q, want %q", got, want)
	}
}

func TestPullTakesOneFormatAndNoPickle(t *testing.T) {
	const index = `{"weight_map": {"a": "1.safetensors", "b": "1.safetensors", "c": "2.safetensors"}}`
	for _, c := range []struct{ name, config, has, want string }{
		{"safetensors", "built", "model.safetensors onnx/model.onnx tokenizer.json vocab.txt 1_Pooling/config.json 2_Dense/model.safetensors 2_Dense/pytorch_model.bin",
			"1_Pooling/config.json 2_Dense/model.safetensors config.json model.safetensors tokenizer.json"},
		{"shards", "built", "model.safetensors.index.json 1.safetensors 2.safetensors 3.safetensors vocab.txt",
			"1.safetensors 2.safetensors config.json model.safetensors.index.json vocab.txt"},
		{"another architecture", "other", "model.safetensors onnx/model.onnx onnx/model.onnx_data onnx/model.onnx_data_1 onnx/model_q4.onnx",
			"config.json onnx/model.onnx onnx/model.onnx_data onnx/model.onnx_data_1"},
		{"the only ONNX file", "built", "é%#?.onnx ../0_out/config.json", "config.json é%#?.onnx"},
	} {
		t.Run(c.name, func(t *testing.T) {
			h := hubtest.New(t)
			files := map[string]string{"config.json": c.config, "pytorch_model.bin": "pickle", "modeling.py": "code"}
			for name := range strings.FieldsSeq(c.has) {
				files[name] = index + strings.Repeat(" ", len(files))
			}
			h.Put(id, files)
			client := hub.FromEnv()
			client.Builds = func(config []byte) bool { return string(config) == "built" }
			repo, err := client.Pull(t.Context(), id)
			if err != nil {
				t.Fatal(err)
			}
			wantDownloads(t, h, strings.Fields(c.want)...)
			for name := range strings.FieldsSeq(c.want) {
				if got, _ := os.ReadFile(filepath.Join(repo.Dir, name)); string(got) != files[name] {
					t.Errorf("%s holds %q", name, got)
				}
			}
		})
	}
}

func TestCacheHasTheUsualLayout(t *testing.T) {
	newHub(t)
	repo := pull(t, id)
	folder := filepath.Join(os.Getenv("HF_HOME"), "hub", "models--acme--tiny")
	ref, _ := os.ReadFile(filepath.Join(folder, "refs", "main"))
	link, _ := os.Readlink(filepath.Join(folder, "snapshots", string(ref), "config.json"))
	// The digest is what git hash-object prints for "{}".
	if string(ref) != repo.Commit || link != "../../blobs/9e26dfeeb6e641a33dae4961196235bdb965b21b" {
		t.Errorf("the ref is %q, and the link %q", ref, link)
	}
}

func TestCacheStandsInForTheHub(t *testing.T) {
	h := newHub(t)
	pull(t, id)
	h.Downloads()
	h.Put(id, map[string]string{"config.json": "{ }", "model.safetensors": weights})
	second := pull(t, id)
	wantDownloads(t, h, "config.json")

	h.Put(id, map[string]string{"config.json": "{  }", "model.safetensors": "new"})
	h.Intercept(func(http.ResponseWriter, *http.Request, string) bool { return true })
	wantFailure(t, hub.FromEnv(), id, fault.ModelUnavailable, "stopped at 0 of 3 bytes")

	h.Close()
	stale := pull(t, id)
	if stale.Commit != second.Commit || stale.Stale == nil {
		t.Errorf("got the commit %s and %v, want the last whole one and a reason", stale.Commit, stale.Stale)
	}
	wantFailure(t, hub.FromEnv(), "acme/other", fault.ModelUnavailable, "cannot be reached")

	t.Setenv("HF_HUB_OFFLINE", "true")
	wantWeights(t, pull(t, id+"@"+second.Commit), weights)
	wantFailure(t, hub.FromEnv(), "acme/other", fault.ModelNotFound, "HF_HUB_OFFLINE")
	blob, _ := filepath.EvalSymlinks(filepath.Join(second.Dir, "model.safetensors"))
	os.Remove(blob)
	wantFailure(t, hub.FromEnv(), id, fault.ModelNotFound, "no weights that can be served in the cache")
}

func TestRefusalsSayWhatToDo(t *testing.T) {
	h := newHub(t)
	h.Put("acme/pickle", map[string]string{"config.json": "{}", "pytorch_model.bin": "x"})
	h.Put("acme/shards", map[string]string{"config.json": "{}", "model.safetensors.index.json": `{"weight_map": {"a": "a.bin"}}`, "a.bin": "x"})
	h.Gate(id, "secret")
	client := hub.FromEnv()
	wantFailure(t, client, "acme/none", fault.ModelNotFound, "check the name; if it is private, set HF_TOKEN")
	wantFailure(t, client, id+"@refs/pr/1", fault.ModelNotFound, `no revision "refs/pr/1"`)
	wantFailure(t, client, id, fault.Forbidden, "accept its terms")
	wantFailure(t, client, "acme/pickle", fault.InvalidModel, "optimum-cli export onnx")
	wantFailure(t, client, "acme/shards", fault.InvalidModel, "not a list of safetensors")
	for _, name := range []string{"", "../x", "a/b/c", "a/b@../c", "a--b/c", "a/b?x", "/a"} {
		wantFailure(t, client, name, fault.Invalid, "OWNER/NAME")
	}

	if err := os.WriteFile(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte("secret\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	wantWeights(t, pull(t, id), weights)
	client = hub.FromEnv()
	client.Cache = filepath.Join(os.Getenv("HF_HOME"), "token")
	wantFailure(t, client, id, fault.ModelUnavailable, "set HF_HOME to a writable folder")
}

// cutAt sends a file's first bytes and hangs up, and refuses to go on.
func cutAt(n int) func(http.ResponseWriter, *http.Request, string) bool {
	return func(w http.ResponseWriter, r *http.Request, content string) bool {
		if r.Header.Get("Range") != "" {
			w.WriteHeader(http.StatusBadGateway)
			return true
		}
		w.Header().Set("Content-Length", fmt.Sprint(len(content)))
		fmt.Fprint(w, content[:n])
		return true
	}
}

func TestCutDownloadResumes(t *testing.T) {
	for name, c := range map[string]struct {
		kept      string
		noRanges  bool
		downloads []string
	}{
		"from where it was": {weights[:4000], false, []string{"model.safetensors bytes=4000-"}},
		"without ranges":    {weights[:4000], true, []string{"model.safetensors bytes=4000-"}},
		"from a bad start":  {"bad", false, []string{"model.safetensors", "model.safetensors bytes=3-"}},
		"from too much":     {weights + "x", false, []string{"model.safetensors"}},
		"from all":          {weights, false, nil},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			h.Intercept(cutAt(4000))
			wantFailure(t, hub.FromEnv(), id, fault.ModelUnavailable, "stopped at 4000 of 10000 bytes")
			left, _ := filepath.Glob(filepath.Join(hub.FromEnv().Cache, "*", "blobs", "*.incomplete"))
			if len(left) != 1 || os.WriteFile(left[0], []byte(c.kept), 0o600) != nil {
				t.Fatalf("left %q", left)
			}
			h.Downloads()
			h.Intercept(func(w http.ResponseWriter, _ *http.Request, content string) bool {
				if c.noRanges {
					fmt.Fprint(w, content)
				}
				return c.noRanges
			})
			wantWeights(t, pull(t, id), weights)
			wantDownloads(t, h, c.downloads...)
		})
	}
}

func TestStalledDownloadShowsProgressAndResumes(t *testing.T) {
	h := newHub(t)
	h.Intercept(func(w http.ResponseWriter, r *http.Request, content string) bool {
		if r.Header.Get("Range") != "" {
			return false
		}
		fmt.Fprint(w, content[:100])
		w.(http.Flusher).Flush()
		<-r.Context().Done()
		return true
	})
	client := hub.FromEnv()
	client.Timeout = 2 * time.Second
	var seen []hub.Progress
	client.Progress = func(p hub.Progress) { seen = append(seen, p) }
	repo, err := client.Pull(t.Context(), id)
	if err != nil {
		t.Fatal(err)
	}
	wantWeights(t, repo, weights)
	if !slices.ContainsFunc(seen, func(p hub.Progress) bool { return p.Repo == id && p.Done == 100 && p.Total == 10000 }) {
		t.Errorf("the progress was %v", seen)
	}
}

func TestWrongDigestIsNeverKept(t *testing.T) {
	h := newHub(t)
	h.Intercept(func(w http.ResponseWriter, _ *http.Request, content string) bool {
		fmt.Fprint(w, "x"+content[1:])
		return true
	})
	wantFailure(t, hub.FromEnv(), id, fault.ModelUnavailable, "does not match the file's digest")
	h.Intercept(nil)
	wantWeights(t, pull(t, id), weights)
}

func TestCancelEndsADownload(t *testing.T) {
	h := newHub(t)
	ctx, cancel := context.WithCancel(t.Context())
	h.Intercept(func(_ http.ResponseWriter, r *http.Request, _ string) bool {
		cancel()
		<-r.Context().Done()
		return true
	})
	if _, err := hub.FromEnv().Pull(ctx, id); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestConcurrentPullsDownloadOnce(t *testing.T) {
	h := newHub(t)
	var pulls sync.WaitGroup
	for range 8 {
		pulls.Go(func() {
			if _, err := hub.FromEnv().Pull(t.Context(), id); err != nil {
				t.Error(err)
			}
		})
	}
	pulls.Wait()
	wantDownloads(t, h, "config.json", "model.safetensors")
}
