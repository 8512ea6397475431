//go:build cgo && linux

package events

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/tensord/tensord/internal/testing/nvmlstub"
)

// The rules are those of docs/events.md. The tests of this file go through
// go-nvml to the stub; those that depend on time are in set_wait_test.go.

func stubNVML(t *testing.T, setup string) (*nvmlstub.Stub, nvml.Interface, nvml.Device) {
	t.Helper()
	stub := nvmlstub.New(t, setup)
	lib := nvml.New(nvml.WithLibraryPath(stub.Library))
	if ret := lib.Init(); ret != nvml.SUCCESS {
		t.Fatal(ret)
	}
	t.Cleanup(func() { _ = lib.Shutdown() })
	gpu, ret := lib.DeviceGetHandleByIndex(0)
	if ret != nvml.SUCCESS {
		t.Fatal(ret)
	}
	return stub, lib, gpu
}

func stubXidSet(t *testing.T, setup string) (*nvmlstub.Stub, *Set) {
	t.Helper()
	stub, lib, gpu := stubNVML(t, setup)
	set, err := NewSet(lib, gpu, TypeXid)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = set.Close() })
	return stub, set
}

func drain(t *testing.T, set *Set) (records []Record) {
	t.Helper()
	for {
		record, err := set.Wait(0)
		if errors.Is(err, ErrTimeout) {
			return records
		} else if err != nil {
			t.Fatal(err)
		}
		records = append(records, record)
	}
}

func xidRecord(code uint64) Record { return Record{TypeXid, code, NoInstance, NoInstance} }

func TestRule01SetIsForOneDeviceAndTypesByValueOrName(t *testing.T) {
	stub, lib, gpu := stubNVML(t, "gpus 2")
	one, both := []Record{xidRecord(13)}, []Record{xidRecord(13), {TypeClock, 0, NoInstance, NoInstance}}
	for name, c := range map[string]struct {
		open func() (*Set, error)
		want []Record
	}{
		"constant": {func() (*Set, error) { return NewSet(lib, gpu, TypeXid) }, one},
		"name":     {func() (*Set, error) { return NewSet(lib, gpu, "XID") }, one},
		"value":    {func() (*Set, error) { return NewSet(lib, gpu, nvml.EventTypeXidCriticalError) }, one},
		"names":    {func() (*Set, error) { return NewSet(lib, gpu, "xid", "clock") }, both},
		"values":   {func() (*Set, error) { return NewSet(lib, gpu, []uint64{0x8, 0x10}...) }, both},
		"mask":     {func() (*Set, error) { return NewSet(lib, gpu, 0x18) }, both},
	} {
		set, err := c.open()
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		for _, event := range []string{"1 0x8 48", "0 0x8 13", "0 0x4 0", "0 0x10 0"} {
			stub.Do("event %s", event)
		}
		equal(t, drain(t, set), c.want)
		equal(t, set.Close(), nil)
	}
}

func TestNewSetNamesWhatItRefuses(t *testing.T) {
	stub, lib, gpu := stubNVML(t, "set 0 supported 0x8")
	refused := func(want string) func(*Set, error) {
		return func(_ *Set, err error) {
			t.Helper()
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want an error with %q", err, want)
			}
		}
	}
	refused(`"xod"`)(NewSet(lib, gpu, "xod"))
	refused(`"health"`)(NewSet(lib, gpu, TypeHealth))
	refused("0x20")(NewSet(lib, gpu, 0x28))
	refused("unknown")(NewSet(lib, gpu, -1))
	refused("at least one")(NewSet[Type](lib, gpu))
	refused("does not report clock")(NewSet(lib, gpu, TypeXid, TypeClock))
	refused("not initialised")(NewSet(nvml.New(), gpu, TypeXid))
	stub.Do("set 0 register_error %d", nvml.ERROR_UNKNOWN)
	refused("nvmlDeviceRegisterEvents")(NewSet(lib, gpu, TypeXid))
	equal(t, stub.Do("sets"), 0)
}

func TestRule04LostGPUHasItsOwnError(t *testing.T) {
	stub, set := stubXidSet(t, "")
	waited := make(chan error)
	go func() {
		_, err := set.WaitContext(t.Context(), 0)
		waited <- err
	}()
	stub.Do("set 0 lost 1")
	_, blocking := set.Wait(time.Minute)
	for _, err := range []error{<-waited, blocking} {
		if !errors.Is(err, ErrGPULost) || errors.Is(err, ErrTimeout) {
			t.Errorf("got %v, want ErrGPULost", err)
		}
	}
}

func TestRule09EachXidKeepsItsOwnCode(t *testing.T) {
	stub, set := stubXidSet(t, "")
	for _, code := range []int{13, 79, 13, 999} {
		stub.Do("event 0 0x8 %d", code)
	}
	equal(t, drain(t, set), []Record{xidRecord(13), xidRecord(79), xidRecord(13), xidRecord(999)})
}

func TestRule10WholeGPUHandleReportsInstancesToThePrivileged(t *testing.T) {
	stub, set := stubXidSet(t, "set 0 mig 1")
	send := func() []Record {
		stub.Do("event 0 0x8 31 0 0")
		stub.Do("event 0 0x8 43 5 2")
		stub.Do("event 0 0x8 48")
		return drain(t, set)
	}
	equal(t, send(), []Record{{TypeXid, 31, 0, 0}, {TypeXid, 43, 5, 2}, xidRecord(48)})
	stub.Do("set 0 unprivileged 1")
	equal(t, send(), []Record{xidRecord(48)})
}

func TestRule11MIGHandleGivesNoEvents(t *testing.T) {
	_, lib, _ := stubNVML(t, "set 0 mig 1")
	instance, ret := lib.DeviceGetHandleByUUID(nvmlstub.InstanceUUID(0))
	equal(t, ret, nvml.SUCCESS)
	if _, err := NewSet(lib, instance, TypeXid); !errors.Is(err, ErrUnsupported) || !strings.Contains(err.Error(), "parent") {
		t.Errorf("got %v, want ErrUnsupported that points to the parent", err)
	}
}
