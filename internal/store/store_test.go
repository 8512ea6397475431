package store

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/tensor"
)

// hostMemory is as much of a backend as the store uses.
type hostMemory struct {
	backend.Backend
	account *backend.Account
}

func (h *hostMemory) Device() backend.Device { return backend.Device{ID: "cpu"} }

func (h *hostMemory) Alloc(size int) (*backend.Buffer, error) {
	return backend.NewBuffer(h.account, size, func(b *backend.Buffer) (func(), error) {
		b.Host = make([]byte, size)
		return func() { clear(b.Host) }, nil
	})
}

func (h *hostMemory) Upload(_ context.Context, dst *backend.Buffer, offset, size int, r io.Reader) error {
	_, err := io.ReadFull(r, dst.Host[offset:offset+size])
	return err
}

type fixture struct {
	*Store
	t    *testing.T
	host *hostMemory
	log  bytes.Buffer
}

func open(t *testing.T, config Config) *fixture { return openWithMemory(t, config, 1<<30) }

func openWithMemory(t *testing.T, config Config, limit int) *fixture {
	t.Helper()
	f := &fixture{t: t, host: &hostMemory{account: backend.NewAccount("cpu", limit)}}
	config.Log = slog.New(slog.NewTextHandler(&f.log, nil))
	var err error
	f.Store, err = Open(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := f.Close(); err != nil {
			t.Error(err)
		}
		f.wantMemory(0, 0)
	})
	if err := f.Restore(t.Context(), func(string) []backend.Backend { return []backend.Backend{f.host} }); err != nil {
		t.Fatal(err)
	}
	return f
}

func (f *fixture) wantMemory(used, kept int) {
	f.t.Helper()
	if gotUsed, gotKept, _ := f.host.account.Usage(); gotUsed != used || gotKept != kept {
		f.t.Errorf("%d bytes are in use and %d kept, want %d and %d", gotUsed, gotKept, used, kept)
	}
}

func text(s string) *tensor.Tensor { return tensor.Of(tensor.Shape{len(s)}, []byte(s)...) }

// write stores a tensor under each name. One that starts with the tensor that it replaces is an append.
func (f *fixture) write(intent Intent, tensors ...*tensor.Tensor) ([]Info, error) {
	w, err := f.Begin(f.t.Context(), intent)
	if err != nil {
		return nil, err
	}
	defer w.End()
	contents := make([]Content, len(tensors))
	for i, t := range tensors {
		buffer, err := f.host.Alloc(len(t.Data))
		if err != nil {
			return nil, err
		}
		defer buffer.Release()
		copy(buffer.Host, t.Data)
		contents[i] = Content{DType: t.DType, Shape: t.Shape, Backend: f.host, Buffer: buffer}
		if old, err := f.Get(intent.Session, intent.Names[i]); err == nil {
			defer old.Release()
			if old.Buffer != nil && bytes.HasPrefix(t.Data, old.Buffer.Host) {
				contents[i].Extends = old
			}
		}
	}
	return w.Commit(f.t.Context(), contents)
}

func (f *fixture) put(session, name, content string, keep Keep) Info {
	f.t.Helper()
	infos, err := f.write(Intent{Session: session, Names: []string{name}, Keep: keep}, text(content))
	if err != nil {
		f.t.Fatal(err)
	}
	return infos[0]
}

func (f *fixture) refuses(intent Intent, code fault.Code) {
	f.t.Helper()
	if _, err := f.write(intent, slices.Repeat([]*tensor.Tensor{text("?")}, len(intent.Names))...); fault.CodeOf(err) != code {
		f.t.Errorf("%+v gives %v, want the code %s", intent, err, code)
	}
}

func contentOf(t *Tensor) string {
	content, err := io.ReadAll(t.Reader(context.Background(), 0, t.Bytes))
	if err != nil {
		return err.Error()
	}
	return string(content)
}

const missing = "<" + string(fault.TensorNotFound) + ">"

func (f *fixture) sees(session, name, want string) {
	f.t.Helper()
	t, err := f.Get(session, name)
	got := fmt.Sprintf("<%s>", fault.CodeOf(err))
	if err == nil {
		defer t.Release()
		got = contentOf(t)
	}
	if got != want {
		f.t.Errorf("session %q sees %.60q under %s, want %.60q", session, got, name, want)
	}
}

func (f *fixture) lists(session string, page Page, want, wantNext string) {
	f.t.Helper()
	infos, next, err := f.List(session, page)
	var names []string
	for _, info := range infos {
		names = append(names, info.Name)
	}
	if got := strings.Join(names, " "); got != want || next != wantNext || err != nil {
		f.t.Errorf("%+v lists %q, then %q (%v); want %q, then %q", page, got, next, err, want, wantNext)
	}
}

func TestNames(t *testing.T) {
	for _, name := range []string{"a", "A-z_0.9", "a..", strings.Repeat("x", 200)} {
		if err := CheckName("tensor", name); err != nil {
			t.Error(err)
		}
	}
	for _, name := range []string{"", ".a", "..", "a/b", "a b", "é", "a\x00", strings.Repeat("x", 201)} {
		if CheckName("tensor", name) == nil {
			t.Errorf("%q passes", name)
		}
	}
	if _, err := open(t, Config{}).Get("secret id", "x"); fault.CodeOf(err) != fault.Invalid || strings.Contains(err.Error(), "secret") {
		t.Errorf("a bad session gives %v", err)
	}
}

func TestAReplacedTensorCountsUntilItsLastReaderEnds(t *testing.T) {
	f := open(t, Config{})
	first := f.put("", "x", "old", Keep{})
	reader, err := f.Get("", "x")
	if err != nil {
		t.Fatal(err)
	}
	if err := f.Delete(t.Context(), "", "x", Condition{}); err != nil {
		t.Fatal(err)
	}
	if second := f.put("", "x", "newer", Keep{}); second.Version <= first.Version || second.Version >= 1<<53 {
		t.Errorf("version %d follows %d", second.Version, first.Version)
	}
	f.wantMemory(8, 5)
	if got := contentOf(reader); got != "old" {
		t.Errorf("the reader sees %q", got)
	}
	reader.Release()
	f.wantMemory(5, 5)
}

func TestConditions(t *testing.T) {
	f := open(t, Config{})
	version := f.put("", "x", "a", Keep{}).Version
	for _, c := range []struct {
		condition       Condition
		present, absent bool
	}{
		{Condition{}, true, true},
		{Condition{Exists: true}, true, false},
		{Condition{Absent: true}, false, true},
		{Condition{Match: []int64{1, version}}, true, false},
		{IfVersion(version + 1), false, false},
		{Condition{NoneMatch: []int64{version}}, false, true},
	} {
		for name, want := range map[string]bool{"x": c.present, "y": c.absent} {
			err := f.Check(Intent{Names: []string{name}, Conditions: map[string]Condition{name: c.condition}})
			if (err == nil) != want || err != nil && fault.CodeOf(err) != fault.PreconditionFailed {
				t.Errorf("%+v on %s gives %v", c.condition, name, err)
			}
		}
	}
	if err := f.Delete(t.Context(), "", "x", IfVersion(version+1)); fault.CodeOf(err) != fault.PreconditionFailed {
		t.Errorf("a stale delete gives %v", err)
	}
	f.sees("", "x", "a")
}

func TestListing(t *testing.T) {
	f := open(t, Config{})
	for _, name := range []string{"b2", "a", "b1", "c", "b3", "b"} {
		f.put("", name, "", Keep{})
	}
	f.put("s", "b9", "", Keep{})
	f.lists("", Page{}, "a b b1 b2 b3 c", "")
	f.lists("", Page{Prefix: "b", Limit: 2}, "b b1", "b1")
	f.lists("", Page{Prefix: "b", After: "b1", Limit: 2}, "b2 b3", "")
	f.lists("", Page{Prefix: "a", After: "b"}, "", "")
	f.lists("s", Page{}, "b9", "")
}

func TestSessions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, Config{SessionIdle: time.Hour})
		f.put("", "shared", "all", Keep{})
		f.put("s", "x", "mine", Keep{})
		f.put("t", "x", "yours", Keep{})
		f.sees("s", "x", "mine")
		f.sees("s", "shared", "all")
		f.sees("", "x", missing)
		f.sees("reader", "shared", "all") // begins no session
		f.refuses(Intent{Session: "s", Names: []string{"y", "shared"}}, fault.NameTaken)
		if err := f.Delete(t.Context(), "s", "shared", Condition{}); fault.CodeOf(err) != fault.TensorNotFound {
			t.Errorf("deleting a shared tensor from a session gives %v", err)
		}
		hour := time.Now().Add(time.Hour)
		if got := f.Sessions(); !slices.Equal(got, []SessionInfo{{"s", 4, hour}, {"t", 5, hour}}) {
			t.Errorf("the sessions are %v", got)
		}

		time.Sleep(40 * time.Minute)
		f.sees("s", "shared", "all")
		time.Sleep(40 * time.Minute)
		f.sees("t", "x", missing)
		f.sees("s", "x", "mine")
		if err := f.EndSession("s"); err != nil {
			t.Error(err)
		}
		if err := f.EndSession("s"); fault.CodeOf(err) != fault.SessionNotFound {
			t.Errorf("ending it again gives %v", err)
		}
		f.sees("s", "x", missing)
		f.wantMemory(3, 3)
	})
}

func TestTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var heard []string
		f := open(t, Config{OnChange: func(action Action, info Info) {
			if action != Stored {
				heard = append(heard, info.Name+" "+string(action))
			}
		}})
		minute := Keep{TTL: new(time.Minute)}
		f.put("", "renewed", "a", minute)
		f.put("", "cleared", "a", minute)
		f.put("s", "left", "a", minute)
		time.Sleep(50 * time.Second)
		if info := f.put("", "renewed", "b", Keep{}); !info.ExpiresAt.Equal(time.Now().Add(time.Minute)) {
			t.Errorf("a write without a ttl expires at %v", info.ExpiresAt)
		}
		f.put("", "cleared", "b", Keep{TTL: new(time.Duration(0))})
		time.Sleep(50 * time.Second)
		f.sees("s", "left", missing)
		f.sees("", "renewed", "b")
		time.Sleep(50 * time.Second)
		synctest.Wait()
		f.lists("", Page{}, "cleared", "")
		f.wantMemory(1, 1)
		if !slices.Equal(heard, []string{"left expired", "renewed expired"}) {
			t.Errorf("heard %v", heard)
		}
		f.refuses(Intent{Names: []string{"x"}, Keep: Keep{TTL: new(-time.Second)}}, fault.Invalid)
	})
}

func TestLimits(t *testing.T) {
	f := open(t, Config{MaxTensors: 3, MaxSessions: 1})
	f.put("", "a", "", Keep{})
	f.put("s", "b", "", Keep{})
	f.refuses(Intent{Session: "t", Names: []string{"b"}}, fault.LimitExceeded)
	f.refuses(Intent{Names: []string{"c", "d"}}, fault.LimitExceeded)
	f.put("", "c", "", Keep{})
	f.put("", "c", "again", Keep{})
	f.refuses(Intent{Session: "s", Names: []string{"d"}}, fault.LimitExceeded)
	f.refuses(Intent{Names: []string{"a"}, Keep: persist}, fault.Invalid)
}

func TestAWriterThatGivesUpLeavesTheLine(t *testing.T) {
	f := open(t, Config{})
	holder, err := f.Begin(t.Context(), Intent{Names: []string{"b"}})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if _, err := f.Begin(ctx, Intent{Names: []string{"a", "b"}}); err == nil {
		t.Fatal("two writers have one name")
	}
	f.put("", "a", "free", Keep{})
	holder.End()
	f.put("", "b", "free", Keep{})
	if len(f.turns.lines) != 0 {
		t.Errorf("lines are left: %v", f.turns.lines)
	}
}
