// Package browsertest tries the dashboard of bin/tensord in Chromium. It is a module
// of its own, so that the server's module does not depend on a browser's protocol.
package browsertest

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// server is a running tensord.
type server struct {
	t    *testing.T
	url  string
	stop func()
	pid  int
	// key goes with the test's own requests.
	key string
}

var listening = regexp.MustCompile(`msg=listening url=(\S+)`)

func startServer(t *testing.T, flags ...string) *server {
	t.Helper()
	binary := cmp.Or(os.Getenv("TENSORD_BINARY"), "../../bin/tensord")
	command := exec.Command(binary, append([]string{"serve", "--addr", "127.0.0.1:0"}, flags...)...)
	stderr, err := command.StderrPipe()
	check(t, err)
	if err := command.Start(); err != nil {
		t.Fatalf("%v; run make build", err)
	}
	s := &server{t: t, pid: command.Process.Pid, stop: sync.OnceFunc(func() {
		_ = command.Process.Signal(syscall.SIGTERM)
		_ = command.Wait()
	})}
	t.Cleanup(s.stop)
	var logged []string
	for lines := bufio.NewScanner(stderr); lines.Scan(); logged = append(logged, lines.Text()) {
		if match := listening.FindStringSubmatch(lines.Text()); match != nil {
			s.url = match[1]
		}
		if strings.Contains(lines.Text(), "msg=ready") {
			go func() { _, _ = io.Copy(io.Discard, stderr) }()
			return s
		}
	}
	t.Fatalf("the server ended:\n%s", strings.Join(logged, "\n"))
	return nil
}

// restart ends the server, and starts another at its address.
func (s *server) restart(flags ...string) *server {
	s.t.Helper()
	s.stop()
	return startServer(s.t, append(flags, "--addr", strings.TrimPrefix(s.url, "http://"))...)
}

// through returns a proxy of the server, at which hold sees each request first.
func (s *server) through(hold func(*http.Request)) *server {
	target, err := url.Parse(s.url)
	check(s.t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.ErrorLog = log.New(io.Discard, "", 0) // pages hang up
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // only then does the context tell of a client that leaves
		r.Body = io.NopCloser(bytes.NewReader(body))
		hold(r)
		forward.ServeHTTP(w, r)
	}))
	s.t.Cleanup(proxy.Close)
	return &server{t: s.t, url: proxy.URL}
}

// shell runs a command as a user would paste it, and returns its output. Each curl in it must succeed.
func shell(t *testing.T, command string) string {
	t.Helper()
	strict := `set -eo pipefail; curl() { command curl --silent --show-error --fail-with-body "$@"; }; `
	output, err := exec.CommandContext(t.Context(), "bash", "-c", strict+command).CombinedOutput()
	if err != nil {
		t.Errorf("%s\nended with %v: %.500s", command, err, output)
	}
	return string(output)
}

// shared returns the content of one of other people's files.
func shared(t *testing.T, name string) string {
	t.Helper()
	if os.Getenv("TENSORD_SHARED") == "" {
		t.Skip("needs TENSORD_SHARED, the folder with the trained models")
	}
	content, err := os.ReadFile(filepath.Join(os.Getenv("TENSORD_SHARED"), name))
	check(t, err)
	return string(content)
}

// useFakeGPU has the servers that start after it find the fake CUDA driver.
func useFakeGPU(t *testing.T) {
	t.Helper()
	t.Setenv("TENSORD_CUDA_PATH", strings.TrimSpace(shell(t, "cd ../.. && go run ./cuda/internal/fakecuda/build")))
	t.Setenv("TENSORD_CACHE", t.TempDir())
}

// do sends a request such as "PUT /v1/tensors/a", which must succeed, and returns the answer.
func (s *server) do(line, body string) string {
	s.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, strings.NewReader(body))
	check(s.t, err)
	request.Header.Set("Authorization", "Bearer "+s.key)
	response, err := http.DefaultClient.Do(request)
	check(s.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	check(s.t, err)
	if response.StatusCode >= http.StatusBadRequest {
		s.t.Fatalf("%s: %s", line, answer)
	}
	return string(answer)
}

// nvmlStub builds the scripted NVML. It returns the flag that makes a server load it,
// and a function that sends it one of the commands that nvml.c lists.
func nvmlStub(t *testing.T, setup string) (flag string, do func(command string)) {
	t.Helper()
	folder, err := os.MkdirTemp("", "nvmlstub") // a socket's path has to be short
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	if output, err := exec.Command("sh", "../../internal/testing/nvmlstub/testdata/build.sh", folder).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	socket := filepath.Join(folder, "control")
	t.Setenv("NVML_STUB_SETUP", setup)
	t.Setenv("NVML_STUB_SOCKET", socket)
	return "--nvml-library=" + filepath.Join(folder, "libnvidia-ml.so.1"), func(command string) {
		t.Helper()
		control, err := net.Dial("unix", socket)
		check(t, err)
		defer control.Close()
		_, err = fmt.Fprintln(control, command)
		check(t, err)
		var answer int
		if _, err := fmt.Fscanln(control, &answer); err != nil || answer < 0 {
			t.Fatalf("the stub answered %q with %d, %v", command, answer, err)
		}
	}
}
