// Package launch starts a built server for the benchmarks that measure it from outside.
package launch

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
)

// Server is a running tensord.
type Server struct {
	// Address is its host and port.
	Address string
	// GRPCAddress is empty unless the flags open a port for gRPC.
	GRPCAddress string
	PID         int
	process     *exec.Cmd
}

var listening = regexp.MustCompile(`msg=listening url=http://(\S+)`)

// Start serves on a free port, with env added to this process's environment, and returns once
// the server is ready. What it logs from then on goes to log.
func Start(binary string, flags, env []string, log io.Writer) (*Server, error) {
	process := exec.Command(binary, append([]string{"serve", "--addr", "127.0.0.1:0"}, flags...)...)
	process.Env = append(os.Environ(), env...)
	pipe, err := process.StderrPipe()
	if err == nil {
		err = process.Start()
	}
	if err != nil {
		return nil, err
	}
	var seen strings.Builder
	for lines := bufio.NewReader(pipe); err == nil; {
		var line string
		line, err = lines.ReadString('\n')
		seen.WriteString(line)
		if strings.Contains(line, "msg=ready") {
			go func() { _, _ = io.Copy(log, lines) }()
			s := &Server{Address: listening.FindStringSubmatch(seen.String())[1], PID: process.Process.Pid, process: process}
			if _, rest, found := strings.Cut(seen.String(), " grpc="); found {
				s.GRPCAddress = strings.Fields(rest)[0]
			}
			return s, nil
		}
	}
	return nil, errors.Join(fmt.Errorf("the server did not start:\n%s", &seen), process.Wait())
}

// Stop ends the server, and reports an exit that was not clean.
func (s *Server) Stop() error {
	return errors.Join(s.process.Process.Signal(syscall.SIGTERM), s.process.Wait())
}

// Resident returns the bytes that the server has in memory.
func (s *Server) Resident() (int, error) { return s.memory("VmRSS") }

// PeakResident returns the most that Resident has been.
func (s *Server) PeakResident() (int, error) { return s.memory("VmHWM") }

func (s *Server) memory(field string) (int, error) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.PID))
	match := regexp.MustCompile(field + `:\s+(\d+) kB`).FindSubmatch(status)
	if match == nil {
		return 0, fmt.Errorf("/proc does not give the server's %s", field)
	}
	kibibytes, err := strconv.Atoi(string(match[1]))
	return kibibytes << 10, err
}
