package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/tensord/tensord/internal/fault"
)

const maxRedirects = 10

// unreachable is a failure of the network or of the hub, which may pass.
type unreachable struct{ error }

func (e unreachable) Unwrap() error { return e.error }

func mayPass(err error) bool {
	_, passing := errors.AsType[unreachable](err)
	return passing
}

// ask sends a request, and fails it once the hub has been silent for the timeout, also within the body.
// A redirect to another host is a signed address: a GET follows it without the token, and a HEAD
// returns it, since its headers describe the file.
func (c *Client) ask(parent context.Context, method, path string, header http.Header, timeout time.Duration) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(parent)
	watch := &watchedBody{parent: parent, ctx: ctx, cancel: cancel, timeout: timeout}
	watch.timer = time.AfterFunc(timeout, func() { cancel(fmt.Errorf("no answer for %v", timeout)) })
	request, err := http.NewRequestWithContext(ctx, method, c.Endpoint+path, nil)
	if err != nil || request.URL.Host == "" {
		watch.stop()
		return nil, fault.Errorf(fault.Invalid, "HF_ENDPOINT is not an address like %s", defaultEndpoint)
	}
	if header != nil {
		request.Header = header
	}
	request.Header.Set("User-Agent", "tensord")
	if c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	answer, err := (&http.Client{CheckRedirect: checkRedirect}).Do(request)
	if err != nil {
		err = watch.explain(err)
		watch.stop()
		return nil, err
	}
	watch.ReadCloser, answer.Body = answer.Body, watch
	return answer, nil
}

func checkRedirect(next *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects {
		return errors.New("too many redirects")
	}
	if first := via[0].URL; next.URL.Host == first.Host && next.URL.Scheme == first.Scheme {
		return nil
	}
	if next.Method == http.MethodHead && next.Response.Header.Get("X-Linked-Etag") != "" {
		return http.ErrUseLastResponse
	}
	next.Header.Del("Authorization")
	return nil
}

type watchedBody struct {
	io.ReadCloser
	parent, ctx context.Context
	cancel      context.CancelCauseFunc
	timer       *time.Timer
	timeout     time.Duration
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.timeout)
	n, err := b.ReadCloser.Read(p)
	b.timer.Stop() // a slow disk is no silence of the hub
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.explain(err)
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.stop()
	return b.ReadCloser.Close()
}

func (b *watchedBody) stop() {
	b.timer.Stop()
	b.cancel(nil)
}

func (b *watchedBody) explain(err error) error {
	if b.parent.Err() != nil {
		return b.parent.Err()
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err // the address may be signed
	}
	return unreachable{cmp.Or(context.Cause(b.ctx), err)}
}

// refusal explains an answer that is not a success.
func (r *Repo) refusal(answer *http.Response, what string) error {
	if answer.StatusCode < http.StatusBadRequest {
		return nil
	}
	advice := "if it is private, set HF_TOKEN"
	if r.client.Token != "" {
		advice = "if it is private, HF_TOKEN has no access to it"
	}
	switch code, status := answer.Header.Get("X-Error-Code"), answer.StatusCode; {
	case code == "GatedRepo":
		return fault.Errorf(fault.Forbidden, "%s is gated: accept its terms at %s/%s, and set HF_TOKEN to a token of that account", r.ID, r.client.address(), r.ID)
	case code == "RevisionNotFound":
		return fault.Errorf(fault.ModelNotFound, "%s has no revision %q", r.ID, r.revision)
	case status == http.StatusTooManyRequests || status >= http.StatusInternalServerError:
		return unreachable{fmt.Errorf("it answers %d %s", status, http.StatusText(status))}
	}
	return fault.Errorf(fault.ModelNotFound, "%s does not give %s (%d): check the name; %s", r.client.address(), what, answer.StatusCode, advice)
}

// address is the endpoint for messages, without a password.
func (c *Client) address() string {
	parsed, err := url.Parse(c.Endpoint)
	if err != nil {
		return "HF_ENDPOINT"
	}
	return parsed.Redacted()
}
