// Package cpu is the backend that runs plans on the host's processor.
//
// Its parts: vec holds the inner loops, team spreads work over the cores, fused
// runs elementwise chains and reductions, and matrix the products.
package cpu

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"

	syscpu "golang.org/x/sys/cpu"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
)

const (
	deviceID = "cpu"
	// What is taken where the system does not say.
	assumedMemory    = 8 << 30
	unnamedProcessor = runtime.GOARCH + " processor"
)

// Options configure a Backend. The zero value is the default.
type Options struct {
	// Threads is the number of cores that a run may use. The default respects a container's quota.
	Threads int
	// MemoryLimit is in bytes. The default is half of the host's memory, or of its control group's.
	MemoryLimit int
	// ISA forces "avx512", "avx2", "neon" or "go". The default is $TENSORD_CPU_ISA, and else the fastest.
	ISA string
}

// Info describes the processor, and how the backend uses it.
type Info struct {
	Name string
	// Features are those of the processor's extensions that matter for tensors.
	Features []string
	// ISA is the instruction set in use.
	ISA     string
	Threads int
}

// Backend implements backend.Backend.
type Backend struct {
	info    Info
	target  target
	team    *team.Team
	account *backend.Account
	arenas  arenas
	// seats bounds the long runs in progress, and so their working memory.
	seats   chan struct{}
	closing sync.Once
}

// New starts a backend.
func New(options Options) (*Backend, error) {
	if options.Threads < 0 || options.MemoryLimit < 0 {
		return nil, fmt.Errorf("the CPU cannot run %d threads in %d bytes; neither may be negative", options.Threads, options.MemoryLimit)
	}
	set, err := vec.New(cmp.Or(options.ISA, os.Getenv("TENSORD_CPU_ISA")))
	if err != nil {
		return nil, fmt.Errorf("TENSORD_CPU_ISA: %w", err)
	}
	const maxThreads = 1024
	threads := min(cmp.Or(options.Threads, runtime.GOMAXPROCS(0)), maxThreads)
	account := backend.NewAccount(deviceID, cmp.Or(options.MemoryLimit, hostMemory()/2))
	return &Backend{
		info:   Info{Name: processorName(), Features: features(), ISA: set.Name, Threads: threads},
		target: target{set, threads}, team: team.New(threads),
		account: account, arenas: arenas{account: account}, seats: make(chan struct{}, threads+2),
	}, nil
}

func features() []string {
	found := []string{}
	for _, feature := range []struct {
		name    string
		present bool
	}{
		{"avx", syscpu.X86.HasAVX}, {"avx2", syscpu.X86.HasAVX2}, {"fma", syscpu.X86.HasFMA},
		{"avx512f", syscpu.X86.HasAVX512F}, {"avx512bw", syscpu.X86.HasAVX512BW},
		{"avx512dq", syscpu.X86.HasAVX512DQ}, {"avx512vl", syscpu.X86.HasAVX512VL},
		{"avx512vnni", syscpu.X86.HasAVX512VNNI},
		{"dotprod", syscpu.ARM64.HasASIMDDP}, {"neon", syscpu.ARM64.HasASIMD}, {"sve", syscpu.ARM64.HasSVE},
	} {
		if feature.present {
			found = append(found, feature.name)
		}
	}
	return found
}

// Info describes the processor.
func (b *Backend) Info() Info { return b.info }

// Device implements backend.Backend.
func (b *Backend) Device() backend.Device { return backend.Device{ID: deviceID, Name: b.info.Name} }

// Target implements backend.Backend.
func (b *Backend) Target() backend.Target { return &b.target }

// Memory implements backend.Backend.
func (b *Backend) Memory() *backend.Account { return b.account }

// Alloc implements backend.Backend.
func (b *Backend) Alloc(size int) (*backend.Buffer, error) {
	return backend.NewBuffer(b.account, size, func(buffer *backend.Buffer) (func(), error) {
		memory, err := b.arenas.buffer(size)
		buffer.Host = memory.bytes
		return memory.free, err
	})
}

// inChunks calls move for pieces of size bytes that are short enough to notice the end of ctx.
func inChunks(ctx context.Context, size int, move func(from, to int) error) error {
	const chunk = 16 << 20
	for from := 0; from < size; from += chunk {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := move(from, min(from+chunk, size)); err != nil {
			return err
		}
	}
	return nil
}

// Upload implements backend.Backend.
func (b *Backend) Upload(ctx context.Context, dst *backend.Buffer, offset, size int, r io.Reader) error {
	return inChunks(ctx, size, func(from, to int) error {
		_, err := io.ReadFull(r, dst.Host[offset+from:offset+to])
		return err
	})
}

// Download implements backend.Backend.
func (b *Backend) Download(ctx context.Context, w io.Writer, src *backend.Buffer, offset, size int) error {
	return inChunks(ctx, size, func(from, to int) error {
		_, err := w.Write(src.Host[offset+from : offset+to])
		return err
	})
}

// Copy implements backend.Backend.
func (b *Backend) Copy(ctx context.Context, dst *backend.Buffer, dstOffset int, src *backend.Buffer, srcOffset, size int) error {
	return inChunks(ctx, size, func(from, to int) error {
		copy(dst.Host[dstOffset+from:dstOffset+to], src.Host[srcOffset+from:srcOffset+to])
		return nil
	})
}

// Check implements backend.Backend.
func (b *Backend) Check(context.Context) error { return b.target.set.Check() }

// Fault implements backend.Backend. The processor has no fault that the process outlives.
func (b *Backend) Fault() error { return nil }

// Close implements backend.Backend.
func (b *Backend) Close() error {
	b.closing.Do(b.team.Close)
	b.arenas.close()
	return nil
}
