package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tensord/tensord/internal/fault"
)

const (
	maxListingBytes = 16 << 20
	// cachedTimeout bounds the check for a newer commit, so that a silent network hardly delays a start.
	cachedTimeout = 3 * time.Second
)

// Repo is one commit of a model.
type Repo struct {
	ID, Commit string
	// Dir holds the files that have been fetched, as links into the cache.
	Dir string
	// Files are the commit's files, or those in Dir if the hub was not asked or did not answer.
	Files []string
	// Stale says why the hub did not answer, if the cache stood in for it.
	Stale error

	client   *Client
	revision string
}

// Open finds the commit that OWNER/NAME[@REVISION] stands for, and lists its files.
func (c *Client) Open(ctx context.Context, name string) (*Repo, error) {
	id, revision, err := parseID(name)
	if err != nil {
		return nil, err
	}
	r := &Repo{ID: id, client: c, revision: revision}
	cached := r.listCached()
	switch {
	case c.Offline && cached:
		return r, nil
	case c.Offline:
		return nil, fault.Errorf(fault.ModelNotFound, "%s is not in the cache %s, and HF_HUB_OFFLINE forbids a download; run tensord pull without it", name, c.Cache)
	}
	timeout := c.timeout()
	if cached {
		timeout = min(timeout, cachedTimeout)
	}
	err = r.list(ctx, timeout)
	switch {
	case mayPass(err) && cached:
		r.Stale = fmt.Errorf("%s cannot be reached: %w", c.address(), err)
	case mayPass(err):
		return nil, fault.Errorf(fault.ModelUnavailable, "%s is not in the cache %s, and %s cannot be reached: %w", name, c.Cache, c.address(), err)
	case err != nil:
		return nil, err
	}
	return r, nil
}

// Has says whether Files holds the name.
func (r *Repo) Has(name string) bool { return slices.Contains(r.Files, name) }

func (r *Repo) folder() string { return "models--" + strings.ReplaceAll(r.ID, "/", "--") }

func (r *Repo) cachePath(parts ...string) string {
	return filepath.Join(r.client.Cache, r.folder(), filepath.Join(parts...))
}

func (r *Repo) setFiles(commit string, files []string) {
	r.Commit, r.Dir, r.Files = commit, r.cachePath("snapshots", commit), files
}

func (r *Repo) list(ctx context.Context, timeout time.Duration) error {
	answer, err := r.client.ask(ctx, http.MethodGet, "/api/models/"+r.ID+"/revision/"+url.PathEscape(r.revision), nil, timeout)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	if err := r.refusal(answer, "the model "+r.ID); err != nil {
		return err
	}
	body, err := io.ReadAll(io.LimitReader(answer.Body, maxListingBytes))
	if err != nil {
		return err
	}
	var listing struct {
		SHA      string
		Siblings []struct{ RFilename string }
	}
	if json.Unmarshal(body, &listing) != nil || !commitPattern.MatchString(listing.SHA) {
		return unreachable{errors.New("its answer is not a list of files, so a proxy may have given it")}
	}
	var files []string
	for _, file := range listing.Siblings {
		if fs.ValidPath(file.RFilename) && filepath.IsLocal(file.RFilename) {
			files = append(files, file.RFilename)
		}
	}
	r.setFiles(listing.SHA, files)
	return nil
}

func (r *Repo) listCached() bool {
	commit := r.revision
	if ref, err := os.ReadFile(r.cachePath("refs", r.revision)); err == nil {
		commit = strings.TrimSpace(string(ref))
	}
	if !commitPattern.MatchString(commit) {
		return false
	}
	snapshot := os.DirFS(r.cachePath("snapshots", commit))
	var files []string
	// What cannot be read counts as missing, as does a link whose blob was deleted.
	_ = fs.WalkDir(snapshot, ".", func(name string, _ fs.DirEntry, _ error) error {
		if info, err := fs.Stat(snapshot, name); err == nil && !info.IsDir() {
			files = append(files, name)
		}
		return nil
	})
	r.setFiles(commit, files)
	return len(files) > 0
}

// writeRef makes this commit the one that the revision stands for without a network.
func (r *Repo) writeRef() error {
	ref := r.cachePath("refs", r.revision)
	old, _ := os.ReadFile(ref)
	if r.revision == r.Commit || strings.TrimSpace(string(old)) == r.Commit {
		return nil // so a complete cache may be read-only
	}
	return replace(ref, func(temporary string) error { return os.WriteFile(temporary, []byte(r.Commit), 0o666) })
}
