package cpu

import (
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/runner"
)

func TestMemoryLimitComesFromTheTightestControlGroup(t *testing.T) {
	root := t.TempDir()
	for name, text := range map[string]string{
		"pod/memory.max": "500\n", "pod/app/memory.max": "max\n", "memory/old/memory.limit_in_bytes": "300\n",
	} {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for membership, want := range map[string]int{"0::/pod/app\n": 500, "3:cpu:/pod\n4:memory:/old\n": 300, "0::/\n": 1000, "": 1000} {
		if got := cgroupLimit(root, membership, 1000); got != want {
			t.Errorf("%q: got %d, want %d", membership, got, want)
		}
	}
}

// fenced is a backend whose buffers end where mapped memory does.
type fenced struct {
	*Backend
	t *testing.T
}

func (f fenced) bytes(size int) []byte {
	end := team.RoundUp(size, os.Getpagesize())
	mapped, err := unix.Mmap(-1, 0, end+os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err == nil {
		f.t.Cleanup(func() { _ = unix.Munmap(mapped) })
		err = unix.Mprotect(mapped[end:], unix.PROT_NONE)
	}
	if err != nil {
		f.t.Fatal(err)
	}
	return mapped[end-size : end : end]
}

func (f fenced) Alloc(size int) (*backend.Buffer, error) {
	return backend.NewBuffer(f.account, size, func(buffer *backend.Buffer) (func(), error) {
		buffer.Host = f.bytes(size)
		return func() {}, nil
	})
}

// A vector that reaches past a tensor may leave the answer right, and yet end the process.
func TestKernelsReadNothingBeyondTheirTensors(t *testing.T) {
	for _, isa := range vec.Supported() {
		b := newBackend(t, Options{ISA: isa, Threads: 1})
		for _, c := range slices.Concat(pathCases(), randomConvs(60)) {
			t.Run(isa+"/"+c.Name, func(t *testing.T) {
				debug.SetPanicOnFault(true)
				f := fenced{b, t}
				g, inputs := c.Build()
				for _, in := range inputs {
					in.Data = append(f.bytes(len(in.Data))[:0], in.Data...)
				}
				if _, err := runner.New(f, nil).Eval(t.Context(), g, inputs, compile.Options{}); err != nil {
					t.Error(err)
				}
			})
		}
	}
}
