//go:build cgo && linux

package events

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tensord/tensord/internal/testing/nvmlstub"
)

// rig is a Monitor over the stub, and a subscriber.
type rig struct {
	*nvmlstub.Stub
	*Monitor
	t      *testing.T
	sub    *Subscription
	unread []*Event
}

func newRig(t *testing.T, setup string, config MonitorConfig) *rig {
	t.Helper()
	running := goleak.IgnoreCurrent()
	r := &rig{t: t, Stub: nvmlstub.New(t, setup)}
	hub := NewHub(HubConfig{})
	r.sub = subscribe(t, hub, Filter{})
	config.Library = r.Library
	r.Monitor = NewMonitor(hub, config)
	r.Watch()
	t.Cleanup(func() {
		r.Close()
		hub.Close()
		goleak.VerifyNone(t, running)
	})
	equal(t, r.NVML(), NVMLInfo{Version: "13.999.1", DriverVersion: "999.1"})
	return r
}

var (
	noPolling   = MonitorConfig{PollInterval: time.Hour}
	fastPolling = MonitorConfig{PollInterval: 2 * time.Millisecond}
)

// expect returns the next event, which must have this type and severity.
func (r *rig) expect(kind Type, severity Severity) *Event {
	r.t.Helper()
	for len(r.unread) == 0 {
		select {
		case <-r.sub.Ready():
			r.unread = r.sub.Take()
		case <-time.After(30 * time.Second):
			r.t.Fatalf("no %s event came", kind)
		}
	}
	e := r.unread[0]
	r.unread = r.unread[1:]
	if e.Type != kind || e.Severity != severity {
		r.t.Fatalf("got %s, want a %s %s", e.JSON(), severity, kind)
	}
	return e
}

func (r *rig) clear(id string, want error) {
	r.t.Helper()
	if err := r.Clear(r.t.Context(), id); !errors.Is(err, want) {
		r.t.Fatalf("clearing %s: got %v, want %v", id, err, want)
	}
}

func TestDevicesAreMatchedByUUIDAndNotByIndex(t *testing.T) {
	config := noPolling
	config.Devices = []Device{{ID: "cuda:0", UUID: strings.TrimPrefix(nvmlstub.UUID(1), "GPU-")}, {ID: "cpu"}}
	r := newRig(t, "gpus 2", config)
	r.Do("event 1 0x8 48")
	equal(t, r.expect(TypeXid, Critical).Device, "cuda:0")
	equal(t, r.expect(TypeHealth, Critical).Data["previous"], any(Healthy))
	r.Do("event 0 0x8 13")
	equal(t, r.expect(TypeXid, Warning).UUID, nvmlstub.UUID(0))

	all := r.Devices()
	equal(t, []string{all[0].ID, all[1].ID, all[2].ID}, []string{"cuda:0", "cpu", "nvml:0"})
	equal(t, []Health{all[0].Health, all[2].Health}, []Health{Unhealthy, Healthy})
	equal(t, []float64{*all[0].Telemetry.Temperature, *all[2].Telemetry.Temperature}, []float64{41, 40})
	equal(t, all[0].Xids, []XidCount{{48, Critical, 1}})
	r.clear(nvmlstub.UUID(1), nil)
	r.expect(TypeHealth, Info)
}

func TestOnlySupportedTypesAreRegistered(t *testing.T) {
	r := newRig(t, "gpus 2;set 0 supported 0xc;set 1 supported 0", noPolling)
	equal(t, r.Do("event 0 0x10 0"), 0)
	r.Do("set 0 pstate 8")
	r.Do("event 0 0x4 0")
	equal(t, r.expect(TypePState, Info).Data["pstate"], any(uint64(8)))
	equal(t, healthOf(r.Monitor, "nvml:1"), Healthy)
}

func TestMIGInstanceIgnoresTheFaultsOfItsNeighbours(t *testing.T) {
	config := noPolling
	config.Devices = []Device{{ID: "cuda:0", UUID: strings.Replace(nvmlstub.InstanceUUID(0), "MIG", "GPU", 1)}}
	r := newRig(t, "set 0 mig 1", config)
	equal(t, len(r.Devices()), 1)
	equal(t, *r.Devices()[0].Telemetry.MemoryTotal, 8<<30)
	r.Do("event 0 0x8 109 0 0")
	equal(t, r.expect(TypeXid, Warning).Data["gpu_instance_id"], any(uint32(0)))
	r.Do("event 0 0x8 109 1 0")
	r.expect(TypeXid, Critical)
	r.expect(TypeHealth, Critical)
}

func TestXid154FollowsTheRecoveryAction(t *testing.T) {
	r := newRig(t, "", noPolling)
	r.Do("event 0 0x8 154")
	r.expect(TypeXid, Warning)
	r.Do("set 0 recovery 2")
	r.Do("event 0 0x8 154")
	equal(t, r.expect(TypeXid, Critical).Data["recovery_action"], any("node_reboot"))
}

func TestGPUThatIsFaultyAtTheStartStartsSo(t *testing.T) {
	r := newRig(t, "gpus 2;set 0 recovery 1;set 1 lost 1", noPolling)
	equal(t, []Health{healthOf(r.Monitor, "nvml:0"), healthOf(r.Monitor, "nvml:1")}, []Health{Unhealthy, Lost})
	r.clear("nvml:0", ErrStillFaulty)
	r.clear("nvml:1", ErrStillFaulty)
	r.Do("set 0 recovery 0")
	r.Do("set 1 lost 0")
	r.clear("nvml:0", nil)
	r.clear("nvml:1", nil)
	equal(t, r.Do("event 1 0x8 13"), 1)
}

func TestPollingFindsFaultsThatSentNoEvent(t *testing.T) {
	for change, kind := range map[string]Type{
		"recovery 4": TypeRecoveryAction, "uncorrected 1": TypeDoubleBitECC, "remap_failed 1": TypeDRAMRetirementFailure, "lost 1": TypeGPULost,
	} {
		t.Run(change, func(t *testing.T) {
			r := newRig(t, "set 0 supported 0", fastPolling)
			r.Do("set 0 %s", change)
			r.expect(kind, Critical)
			r.expect(TypeHealth, Critical)
			time.Sleep(20 * fastPolling.PollInterval)
			equal(t, summary(append(r.unread, r.sub.Take()...)), "")
		})
	}
}

func TestPollingFindsMemoryThatAwaitsRetirement(t *testing.T) {
	for _, key := range []string{"remap_pending", "pages_pending"} {
		t.Run(key, func(t *testing.T) {
			r := newRig(t, "set 0 supported 0", fastPolling)
			r.Do("set 0 %s 1", key)
			r.expect(TypeDRAMRetirement, Warning)
			equal(t, r.expect(TypeHealth, Warning).Data["health"], any(Degraded))
		})
	}
}

func TestSlowdownDegradesOnlyWhileItLasts(t *testing.T) {
	r := newRig(t, "set 0 reasons 0x80c", fastPolling)
	r.Do("event 0 0x10 0")
	equal(t, r.expect(TypeClock, Info).Data["reasons"], any([]string{"sw_power_cap", "hw_slowdown", "0x800"}))
	r.Do("set 0 reasons 0x48")
	equal(t, r.expect(TypeClock, Warning).Data["reasons"], any([]string{"hw_slowdown", "hw_thermal"}))
	equal(t, r.expect(TypeHealth, Warning).Data["health"], any(Degraded))
	r.Do("set 0 reasons 0")
	r.expect(TypeHealth, Info)
}

func TestGPUIsWatchedAgainAfterItComesBack(t *testing.T) {
	r := newRig(t, "", noPolling)
	for _, c := range []struct {
		leave, back string
		kind        Type
	}{{"set 0 lost 1", "set 0 lost 0", TypeGPULost}, {"system 1 0", "sets", TypeDriverUnbind}} {
		r.Do("%s", c.leave)
		r.expect(c.kind, Critical)
		equal(t, r.expect(TypeHealth, Critical).Data["health"], any(Lost))
		r.Do("%s", c.back)
		r.clear("nvml:0", nil)
		r.expect(TypeHealth, Info)
		equal(t, r.Do("event 0 0x8 13"), 1)
		r.expect(TypeXid, Warning)
	}
	r.Do("system 2 5")
	equal(t, r.expect(TypeDriverBind, Info).Data["pci_address"], any("0000:15:00.0"))
}

func TestSetIsMadeAnewAfterAnUnknownError(t *testing.T) {
	r := newRig(t, "", noPolling)
	r.Do("set 0 wait_error 999")
	for r.Do("sets") == 2 {
		time.Sleep(time.Millisecond)
	}
	for r.Do("event 0 0x8 13") == 0 {
		time.Sleep(10 * time.Millisecond)
	}
	r.expect(TypeXid, Warning)
}

func TestHungDriverHoldsUpNoCaller(t *testing.T) {
	r := newRig(t, "", noPolling)
	r.Do("set 0 temperature 90")
	r.Do("set 0 stall 1")
	time.Sleep(freshFor)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	r.Refresh(ctx)
	equal(t, *r.Devices()[0].Telemetry.Temperature, 40)
	equal(t, errors.Is(r.Clear(ctx, "nvml:0"), ErrStillFaulty), true)
	r.Do("set 0 stall 0")
	r.Refresh(t.Context())
	equal(t, *r.Devices()[0].Telemetry.Temperature, 90)
}

func TestWithoutNVMLTheMonitorSaysWhy(t *testing.T) {
	m := NewMonitor(NewHub(HubConfig{}), MonitorConfig{Devices: []Device{{ID: "cpu"}}, Library: t.TempDir() + "/absent.so"})
	m.Watch()
	defer m.Close()
	if err := m.NVML().Err; err == nil || !strings.Contains(err.Error(), "was not found") {
		t.Errorf("got %v", err)
	}
	equal(t, *m.Devices()[0].Telemetry.MemoryTotal > 0, true)
}
