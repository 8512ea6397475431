package hub

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"github.com/tensord/tensord/internal/fault"
)

const (
	parallelFiles = 8
	// maxFailures ends a download after this many tries in a row that brought nothing new.
	maxFailures = 3
	retryDelay  = 250 * time.Millisecond
	lockPoll    = 50 * time.Millisecond
)

var (
	digestPattern = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
	errDigest     = errors.New("what arrived does not match the file's digest, and was deleted")
)

// download is a file on its way into the cache.
type download struct {
	*Repo
	name, digest string
	size, done   atomic.Int64
}

// Fetch puts these files into Dir, unless they are there.
func (r *Repo) Fetch(ctx context.Context, names ...string) error {
	var missing []*download
	for _, name := range names {
		if !r.Has(name) {
			return fault.Errorf(fault.InvalidModel, "%s has no file %.200q%s", r.ID, name, r.inCacheOnly())
		}
		if !exists(filepath.Join(r.Dir, name)) {
			missing = append(missing, &download{Repo: r, name: name})
		}
	}
	if len(missing) > 0 && r.client.Offline {
		return fault.Errorf(fault.ModelNotFound, "%s of %s has left the cache", missing[0].name, r.ID)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelFiles)
	finished := make(chan error)
	go func() {
		for _, d := range missing {
			group.Go(func() error { return d.explain(d.run(ctx)) })
		}
		finished <- group.Wait()
	}()
	ticks := time.Tick(time.Second)
	for elapsed := time.Second; ; elapsed += time.Second {
		select {
		case err := <-finished:
			return err
		case <-ticks:
			r.report(missing, elapsed)
		}
	}
}

// inCacheOnly qualifies a statement about Files.
func (r *Repo) inCacheOnly() string {
	switch {
	case r.client.Offline:
		return " in the cache, and HF_HUB_OFFLINE forbids a download"
	case r.Stale != nil:
		return " in the cache, and " + r.Stale.Error()
	}
	return ""
}

func (r *Repo) report(downloads []*download, elapsed time.Duration) {
	p := Progress{Repo: r.ID, Elapsed: elapsed}
	for _, d := range downloads {
		p.Done += d.done.Load()
		p.Total += d.size.Load()
	}
	if r.client.Progress != nil {
		r.client.Progress(p)
	}
}

func (d *download) explain(err error) error {
	switch {
	case err == nil || fault.CodeOf(err) != "":
		return err
	case mayPass(err):
		return fault.Errorf(fault.ModelUnavailable, "the download of %s of %s stopped at %d of %d bytes: %w; the next try goes on from there",
			d.name, d.ID, d.done.Load(), d.size.Load(), err)
	case errors.Is(err, errDigest):
		return fault.Errorf(fault.ModelUnavailable, "%s of %s: %w", d.name, d.ID, err)
	}
	return d.cacheError(d.name, err)
}

func (r *Repo) cacheError(what string, err error) error {
	switch {
	case err == nil || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded):
		return err
	case errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EFBIG):
		return fault.Errorf(fault.DiskFull, "the disk under %s is too full for %s of %s; free some space or set HF_HOME: %w", r.client.Cache, what, r.ID, err)
	}
	return fault.Errorf(fault.ModelUnavailable, "%s of %s cannot be put into the cache; set HF_HOME to a writable folder: %w", what, r.ID, err)
}

func (d *download) run(ctx context.Context) error {
	if err := d.retry(ctx, d.describe); err != nil {
		return err
	}
	blob := d.cachePath("blobs", d.digest)
	lock := flock.New(filepath.Join(d.client.Cache, ".locks", d.folder(), d.digest+".lock"), flock.SetPermissions(0o666))
	if err := errors.Join(os.MkdirAll(filepath.Dir(blob), 0o777), os.MkdirAll(filepath.Dir(lock.Path()), 0o777)); err != nil {
		return err
	}
	if _, err := lock.TryLockContext(ctx, lockPoll); err != nil {
		return err
	}
	defer lock.Close()
	if !exists(blob) {
		if err := d.writeBlob(ctx, blob); err != nil {
			return err
		}
	}
	d.done.Store(d.size.Load())
	link := filepath.Join(d.Dir, d.name)
	target, err := filepath.Rel(filepath.Dir(link), blob)
	if err != nil {
		return err
	}
	return replace(link, func(temporary string) error { return os.Symlink(target, temporary) })
}

// retry repeats a step for as long as it gets further than before.
func (d *download) retry(ctx context.Context, step func(context.Context) error) error {
	for failures, furthest := 0, d.done.Load(); ; {
		err := step(ctx)
		failures++
		if done := d.done.Load(); done > furthest {
			failures, furthest = 0, done
		}
		if !mayPass(err) || failures == maxFailures {
			return err
		}
		select {
		case <-time.After(time.Duration(failures) * retryDelay):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (d *download) request(ctx context.Context, method string, header http.Header) (*http.Response, error) {
	header.Set("Accept-Encoding", "identity")
	path := (&url.URL{Path: "/" + d.ID + "/resolve/" + d.Commit + "/" + d.name}).EscapedPath()
	answer, err := d.client.ask(ctx, method, path, header, d.client.timeout())
	if err != nil {
		return nil, err
	}
	if err := d.refusal(answer, d.name+" of "+d.ID); err != nil {
		answer.Body.Close()
		return nil, err
	}
	return answer, nil
}

// describe asks for the file's digest and size.
func (d *download) describe(ctx context.Context) error {
	answer, err := d.request(ctx, http.MethodHead, http.Header{})
	if err != nil {
		return err
	}
	answer.Body.Close()
	header := answer.Header
	d.digest = strings.Trim(strings.TrimPrefix(cmp.Or(header.Get("X-Linked-Etag"), header.Get("ETag")), "W/"), `"`)
	size, err := strconv.ParseUint(cmp.Or(header.Get("X-Linked-Size"), header.Get("Content-Length")), 10, 63)
	if err != nil || !digestPattern.MatchString(d.digest) {
		return fault.Errorf(fault.ModelUnavailable, "%s gives no size and digest for %s of %s, so it could not be checked", d.client.address(), d.name, d.ID)
	}
	d.size.Store(int64(size))
	return nil
}

// writeBlob completes the file that an earlier try has left, and gives it its name once it is right.
func (d *download) writeBlob(ctx context.Context, blob string) error {
	file, err := os.OpenFile(blob+".incomplete", os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	defer file.Close()
	p := &partial{download: d, file: file}
	p.restart()
	kept, err := io.Copy(p.sum, file)
	if err != nil {
		return err
	}
	d.done.Store(kept)
	err = p.complete(ctx)
	if errors.Is(err, errDigest) && kept > 0 { // what was kept may be at fault
		err = p.complete(ctx)
	}
	if err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	return os.Rename(file.Name(), blob)
}

// partial is the start of a file, and the running digest of that.
type partial struct {
	*download
	file *os.File
	sum  hash.Hash
}

// restart begins the digest, which is SHA-256 for a large file and git's for a small one.
func (p *partial) restart() {
	p.done.Store(0)
	p.sum = sha256.New()
	if len(p.digest) == hex.EncodedLen(sha1.Size) {
		p.sum = sha1.New()
		fmt.Fprintf(p.sum, "blob %d\x00", p.size.Load())
	}
}

func (p *partial) discard() error {
	p.restart()
	return p.file.Truncate(0)
}

func (p *partial) Write(data []byte) (int, error) {
	n, err := p.file.Write(data)
	p.sum.Write(data[:n])
	p.done.Add(int64(n))
	return n, err
}

func (p *partial) complete(ctx context.Context) error {
	if err := p.retry(ctx, p.resume); err != nil {
		return err
	}
	if hex.EncodeToString(p.sum.Sum(nil)) != p.digest {
		return cmp.Or(p.discard(), errDigest)
	}
	return nil
}

func (p *partial) resume(ctx context.Context) error {
	if p.done.Load() >= p.size.Load() {
		return nil
	}
	header := http.Header{}
	if from := p.done.Load(); from > 0 {
		header.Set("Range", fmt.Sprintf("bytes=%d-", from))
	}
	answer, err := p.request(ctx, http.MethodGet, header)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusPartialContent {
		if err := p.discard(); err != nil {
			return err
		}
	}
	_, err = io.CopyN(p, answer.Body, p.size.Load()-p.done.Load())
	if errors.Is(err, io.EOF) {
		return unreachable{io.ErrUnexpectedEOF}
	}
	return err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// replace has create make a file under another name, so that no reader sees half of it.
func replace(path string, create func(temporary string) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	temporary := path + "." + rand.Text()
	defer os.Remove(temporary)
	if err := create(temporary); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}
