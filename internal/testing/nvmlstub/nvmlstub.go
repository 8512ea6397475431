// Package nvmlstub builds and drives a scripted libnvidia-ml.so.1, for tests.
// testdata/nvml.c lists its commands.
package nvmlstub

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// UUID returns the UUID of the stub's GPU with that index.
func UUID(gpu int) string { return fmt.Sprintf("GPU-00000000-0000-0000-0000-%012d", gpu) }

// InstanceUUID returns the UUID of that GPU's MIG instance.
func InstanceUUID(gpu int) string { return fmt.Sprintf("MIG-11111111-0000-0000-0000-%012d", gpu) }

// Stub controls the library for one test. Tests that use it cannot run in
// parallel, since a process has one NVML.
type Stub struct {
	// Library is the path to load.
	Library string

	t       testing.TB
	socket  string
	conn    net.Conn
	answers *bufio.Reader
}

var compile = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "nvmlstub")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return nil, err
	}
	script := filepath.Join(filepath.Dir(string(goMod)), "internal", "testing", "nvmlstub", "testdata", "build.sh")
	if output, err := exec.Command("sh", script, dir).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, output)
	}
	return os.ReadFile(filepath.Join(dir, "libnvidia-ml.so.1"))
})

// New prepares a stub that runs the setup commands when NVML is initialised,
// in this process or in a child.
func New(t testing.TB, setup string) *Stub {
	t.Helper()
	library, err := compile()
	if err != nil {
		t.Fatalf("building the NVML stub: %v", err)
	}
	// A socket's path has to be shorter than t.TempDir's can be.
	dir, err := os.MkdirTemp("", "nvmlstub")
	if err != nil {
		t.Fatal(err)
	}
	s := &Stub{t: t, Library: filepath.Join(dir, "libnvidia-ml.so.1"), socket: filepath.Join(dir, "control")}
	t.Cleanup(func() {
		if s.conn != nil {
			_ = s.conn.Close()
		}
		_ = os.RemoveAll(dir)
	})
	if err := os.WriteFile(s.Library, library, 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("NVML_STUB_SETUP", setup)
	t.Setenv("NVML_STUB_SOCKET", s.socket)
	return s
}

// Do runs one command, once NVML is initialised, and returns its answer.
func (s *Stub) Do(format string, args ...any) (answer int) {
	s.t.Helper()
	var err error
	if s.conn == nil {
		s.conn, err = net.Dial("unix", s.socket)
		if err != nil {
			s.t.Fatalf("reaching the NVML stub: %v", err)
		}
		s.answers = bufio.NewReader(s.conn)
	}
	command := fmt.Sprintf(format, args...)
	if _, err = fmt.Fprintln(s.conn, command); err == nil {
		_, err = fmt.Fscanln(s.answers, &answer)
	}
	if err != nil || answer < 0 {
		s.t.Fatalf("NVML stub: %q gave %d, %v", command, answer, err)
	}
	return answer
}
