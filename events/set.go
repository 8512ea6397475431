//go:build cgo && linux

package events

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"sync"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

var (
	// ErrTimeout means that a wait ended without an event.
	ErrTimeout = errors.New("no event came before the timeout")
	// ErrGPULost means that the GPU has fallen off the bus or is unreachable.
	ErrGPULost = errors.New("the GPU is lost")
	// ErrNegativeTimeout means that a wait was given a timeout below zero.
	ErrNegativeTimeout = errors.New("the timeout is negative")
	// ErrUnsupported means that the GPU or the driver cannot report the events.
	ErrUnsupported = errors.New("events are not supported")
)

// NoInstance is a Record's instance id when the event belongs to the whole
// GPU. Zero is a real MIG instance.
const NoInstance = math.MaxUint32

// Record is an event as NVML reports it.
type Record struct {
	Type Type
	// Xid is the error code of a TypeXid event. On Linux each has its own;
	// NVML on Windows, where Set is not built, shows the newest for all queued.
	Xid uint64
	// Under MIG, a privileged process hears the events of every instance, and
	// any other process only those of the whole GPU.
	GPUInstance, ComputeInstance uint32
}

// nvmlTypes pairs the types that a GPU reports with NVML's bits.
var nvmlTypes = []struct {
	bit  uint64
	kind Type
}{
	{nvml.EventTypeSingleBitEccError, TypeSingleBitECC},
	{nvml.EventTypeDoubleBitEccError, TypeDoubleBitECC},
	{nvml.EventTypePState, TypePState},
	{nvml.EventTypeXidCriticalError, TypeXid},
	{nvml.EventTypeClock, TypeClock},
	{nvml.EventTypePowerSourceChange, TypePowerSource},
	{nvml.EventMigConfigChange, TypeMIGConfig},
	{nvml.EventTypeSingleBitEccErrorStorm, TypeSingleBitECCStorm},
	{nvml.EventTypeDramRetirementEvent, TypeDRAMRetirement},
	{nvml.EventTypeDramRetirementFailure, TypeDRAMRetirementFailure},
	{nvml.EventTypeNonFatalPoisonError, TypeNonFatalPoison},
	{nvml.EventTypeFatalPoisonError, TypeFatalPoison},
	{nvml.EventTypeGpuUnavailableError, TypeGPUUnavailable},
	{nvml.EventTypeGpuRecoveryAction, TypeRecoveryAction},
}

func typesIn(mask uint64) (types []Type) {
	for _, t := range nvmlTypes {
		if mask&t.bit != 0 {
			types = append(types, t.kind)
		}
	}
	return types
}

// waitSlice bounds each native wait, which nothing can interrupt.
const waitSlice = 100 * time.Millisecond

// Set receives chosen events of one GPU, from its creation on. Its methods may
// be called from several goroutines; waits take turns.
type Set struct {
	native    nvml.EventSet
	slice     time.Duration
	knowsMIG  bool          // an older driver leaves the instance ids at zero
	turn      chan struct{} // holds a token while a wait runs
	pending   *waitResult   // what a cancelled wait took, for the next one
	closing   chan struct{}
	closeOnce sync.Once
}

type waitResult struct {
	record Record
	err    error
}

// NewSet registers for one or more event types of a GPU. Give them as Type
// constants, as their names, or as NVML's bits and masks:
//
//	events.NewSet(lib, gpu, events.TypeXid)
//	events.NewSet(lib, gpu, "xid", "clock")
//	events.NewSet(lib, gpu, nvml.EventTypeXidCriticalError)
//
// lib must be initialised, and stay so until the Set is closed. The error is
// ErrUnsupported if the GPU lacks one of the types, and for the handle of a
// MIG instance, whose events come through its parent.
func NewSet[T ~string | ~int | ~uint64](lib nvml.Interface, gpu nvml.Device, types ...T) (*Set, error) {
	mask, err := maskOf(types)
	if err != nil {
		return nil, err
	}
	supported, err := supportedMask(lib, gpu)
	if err != nil {
		return nil, err
	}
	if lacking := mask &^ supported; lacking != 0 {
		return nil, fmt.Errorf("%w: this GPU does not report %s", ErrUnsupported, joinNames(typesIn(lacking)))
	}
	native, ret := lib.EventSetCreate()
	if ret != nvml.SUCCESS {
		return nil, nvmlError("nvmlEventSetCreate", ret)
	}
	if ret := gpu.RegisterEvents(mask, native); ret != nvml.SUCCESS {
		_ = native.Free()
		return nil, nvmlError("nvmlDeviceRegisterEvents", ret)
	}
	return &Set{
		native:   native,
		slice:    waitSlice,
		knowsMIG: hasSymbols(lib, "nvmlEventSetWait_v2"),
		turn:     make(chan struct{}, 1),
		closing:  make(chan struct{}),
	}, nil
}

func maskOf[T ~string | ~int | ~uint64](types []T) (mask uint64, err error) {
	for _, t := range types {
		switch value := reflect.ValueOf(t); {
		case value.CanInt():
			mask |= uint64(value.Int())
		case value.CanUint():
			mask |= value.Uint()
		default:
			kind, err := parseName("GPU event type", value.String(), typesIn(nvml.EventTypeAll))
			if err != nil {
				return 0, err
			}
			for _, known := range nvmlTypes {
				if known.kind == kind {
					mask |= known.bit
				}
			}
		}
	}
	if unknown := mask &^ nvml.EventTypeAll; unknown != 0 {
		return 0, fmt.Errorf("unknown GPU event type %#x", unknown)
	}
	if mask == 0 {
		return 0, errors.New("a set needs at least one event type")
	}
	return mask, nil
}

// supportedMask returns the event types that gpu can report.
func supportedMask(lib nvml.Interface, gpu nvml.Device) (uint64, error) {
	for _, symbol := range []string{"nvmlDeviceGetSupportedEventTypes", "nvmlEventSetCreate", "nvmlDeviceRegisterEvents", "nvmlEventSetFree"} {
		if !hasSymbols(lib, symbol) {
			return 0, fmt.Errorf("%w: NVML is not initialised, or lacks %s", ErrUnsupported, symbol)
		}
	}
	if hasSymbols(lib, "nvmlDeviceIsMigDeviceHandle") {
		if instance, ret := gpu.IsMigDeviceHandle(); ret == nvml.SUCCESS && instance {
			return 0, fmt.Errorf("%w on a MIG instance; use its parent GPU (GetDeviceHandleFromMigDeviceHandle)", ErrUnsupported)
		}
	}
	mask, ret := gpu.GetSupportedEventTypes()
	return mask & nvml.EventTypeAll, nvmlError("nvmlDeviceGetSupportedEventTypes", ret)
}

// Wait returns the next event, sleeping for at most timeout; 0 means not to
// sleep. It may return ErrTimeout early, when a signal interrupts it, and
// late, when it queues behind another wait. Timeouts round up to milliseconds.
func (s *Set) Wait(timeout time.Duration) (Record, error) {
	if timeout < 0 {
		return Record{}, ErrNegativeTimeout
	}
	start := time.Now()
	if err := s.takeTurn(context.Background(), nil); err != nil {
		return Record{}, err
	}
	defer s.endTurn()
	for {
		result, interrupted := s.waitOnce(min(s.slice, timeout-time.Since(start)))
		if !errors.Is(result.err, ErrTimeout) || interrupted > 0 || time.Since(start) >= timeout {
			return result.record, result.err
		}
	}
}

// WaitContext returns the next event, sleeping for at most timeout; 0 means
// without limit. Time queued behind another wait counts. Within 100 ms of
// ctx's end it returns ctx's error, and an event or error that NVML gave it
// meanwhile goes to the Set's next wait.
func (s *Set) WaitContext(ctx context.Context, timeout time.Duration) (Record, error) {
	if timeout < 0 {
		return Record{}, ErrNegativeTimeout
	}
	if timeout == 0 {
		timeout = math.MaxInt64
	}
	start := time.Now()
	expiry := time.NewTimer(timeout)
	defer expiry.Stop()
	if err := s.takeTurn(ctx, expiry.C); err != nil {
		return Record{}, err
	}
	defer s.endTurn()

	wasInterrupted := false
	for ctx.Err() == nil {
		result, interrupted := s.waitOnce(max(time.Millisecond, min(s.slice, timeout-time.Since(start))))
		if !errors.Is(result.err, ErrTimeout) {
			if ctx.Err() != nil {
				s.pending = &result
				break
			}
			return result.record, result.err
		}
		// One interruption must not delay an event, nor many make a busy loop.
		if wasInterrupted && interrupted > 0 {
			sleep(ctx, interrupted)
		}
		wasInterrupted = interrupted > 0
		if ctx.Err() == nil && time.Since(start) >= timeout {
			return Record{}, ErrTimeout
		}
	}
	return Record{}, ctx.Err()
}

// waitOnce makes one native wait. If that timed out early, it also returns
// the time left. The caller has the turn.
func (s *Set) waitOnce(limit time.Duration) (result waitResult, interrupted time.Duration) {
	select {
	case <-s.closing:
		return waitResult{err: ErrClosed}, 0
	default:
	}
	if s.pending != nil {
		result, s.pending = *s.pending, nil
		return result, 0
	}
	start := time.Now()
	data, ret := s.native.Wait(uint32((max(limit, 0) + time.Millisecond - 1) / time.Millisecond))
	if ret == nvml.ERROR_TIMEOUT {
		// NVML counts whole milliseconds, so it may be one short uninterrupted.
		if left := limit - time.Since(start); left > time.Millisecond {
			interrupted = left
		}
		return waitResult{err: ErrTimeout}, interrupted
	}
	if ret != nvml.SUCCESS {
		return waitResult{err: nvmlError("nvmlEventSetWait", ret)}, 0
	}
	record := Record{GPUInstance: NoInstance, ComputeInstance: NoInstance}
	if s.knowsMIG {
		record.GPUInstance, record.ComputeInstance = data.GpuInstanceId, data.ComputeInstanceId
	}
	if types := typesIn(data.EventType); len(types) > 0 {
		record.Type = types[0]
	}
	if record.Type == TypeXid {
		record.Xid = data.EventData
	}
	return waitResult{record: record}, 0
}

func (s *Set) takeTurn(ctx context.Context, expired <-chan time.Time) error {
	select {
	case s.turn <- struct{}{}:
		return nil // a free turn wins over a tiny timeout
	default:
	}
	select {
	case s.turn <- struct{}{}:
		return nil
	case <-expired:
		return ErrTimeout
	case <-ctx.Done():
		return ctx.Err()
	case <-s.closing:
		return ErrClosed
	}
}

func (s *Set) endTurn() { <-s.turn }

// Close ends every wait with ErrClosed, and frees the set once NVML has
// returned from the one that is running.
func (s *Set) Close() (err error) {
	s.closeOnce.Do(func() {
		close(s.closing)
		s.turn <- struct{}{}
		err = nvmlError("nvmlEventSetFree", s.native.Free())
	})
	return err
}

func sleep(ctx context.Context, d time.Duration) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
}
