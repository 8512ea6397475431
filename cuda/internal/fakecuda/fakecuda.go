// Package fakecuda builds, for tests, stand-ins for libcuda, NVRTC and cuBLASLt that
// compile kernels with the host's C++ compiler and run them on the CPU.
//
// The driver checks the rules that a real one enforces only by chance: a bound
// context, no null stream, captures that stay on their thread, no access outside
// an allocation or to a misaligned vector. It can fail any call on request.
package fakecuda

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/tensord/tensord/cuda/internal/driver"
)

//go:embed testdata
var sources embed.FS

var libraries = map[string]string{"driver.cpp": "libcuda.so.1", "nvrtc.cpp": "libnvrtc.so.13", "cublaslt.cpp": "libcublasLt.so.13"}

// Fake is one loaded copy of the fake driver.
type Fake struct {
	// Folder holds the libraries.
	Folder string
	t      testing.TB
}

// Build compiles the libraries once for their sources, into a folder that also caches compiled kernels.
var Build = sync.OnceValues(func() (string, error) {
	files, _ := fs.Sub(sources, "testdata")
	digest := sha256.New()
	for _, name := range []string{"driver.cpp", "nvrtc.cpp", "cublaslt.cpp", "beside.h", "emulator.h"} {
		text, _ := fs.ReadFile(files, name)
		digest.Write(text)
	}
	folder := filepath.Join(os.TempDir(), fmt.Sprintf("tensord-fakecuda-%d-%x", os.Getuid(), digest.Sum(nil)[:8]))
	if _, err := os.Stat(folder); err == nil {
		return folder, nil
	}
	partial, err := os.MkdirTemp("", "tensord-fakecuda-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(partial)
	if err := os.CopyFS(partial, files); err != nil {
		return "", err
	}
	for source, library := range libraries {
		compile := exec.Command("g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-fno-gnu-unique", "-Wl,-Bsymbolic",
			fmt.Sprintf("-DFOLDER=%q", folder), "-o", library, source, "-ldl")
		compile.Dir = partial
		if output, err := compile.CombinedOutput(); err != nil {
			return "", fmt.Errorf("%w: %s", err, output)
		}
	}
	_ = os.Rename(partial, folder) // another process may have been first
	return folder, nil
})

// New returns a fake with state of its own. It skips the test where it cannot be built.
func New(t testing.TB) *Fake {
	t.Helper()
	if _, err := exec.LookPath("g++"); err != nil || !driver.Built || runtime.GOOS != "linux" {
		t.Skip("the fake CUDA driver needs Linux, cgo and g++")
	}
	folder, err := Build()
	if err != nil {
		t.Fatal(err)
	}
	f := &Fake{Folder: t.TempDir(), t: t}
	for _, library := range libraries {
		content, err := os.ReadFile(filepath.Join(folder, library))
		if err == nil {
			err = os.WriteFile(filepath.Join(f.Folder, library), content, 0o700)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return f
}

// Ask gives the driver one of the commands that testdata/driver.cpp lists, and returns its answer.
func (f *Fake) Ask(command string, args ...any) string {
	f.t.Helper()
	answer, err := driver.CallText(filepath.Join(f.Folder, "libcuda.so.1"), "fake_ask", fmt.Sprintln(append([]any{command}, args...)...))
	if err != nil {
		f.t.Fatal(err)
	}
	return strings.TrimSpace(answer)
}
