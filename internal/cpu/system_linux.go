package cpu

import (
	"os"
	"path"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

func mapMemory(size int) (block, error) {
	const hugePage = 2 << 20
	slack := 0
	if size >= hugePage { // only aligned stretches become huge pages, and untouched addresses cost nothing
		slack = hugePage
	}
	mapped, err := unix.Mmap(-1, 0, size+slack, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return block{}, err
	}
	bytes := mapped
	if slack > 0 {
		bytes = mapped[-uintptr(unsafe.Pointer(&mapped[0]))%hugePage:][:size:size]
		_ = unix.Madvise(bytes, unix.MADV_HUGEPAGE) // a hint, which kernels may refuse
	}
	return block{bytes, func() { _ = unix.Munmap(mapped) }}, nil
}

// hostMemory returns the machine's memory, or the control group's limit if that is lower.
func hostMemory() int {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return assumedMemory
	}
	membership, _ := os.ReadFile("/proc/self/cgroup")
	return cgroupLimit("/sys/fs/cgroup", string(membership), int(info.Totalram)*int(info.Unit))
}

// cgroupLimit lowers limit to those of the process's groups and their ancestors, in either version of the hierarchy.
func cgroupLimit(root, membership string, limit int) int {
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 || fields[1] != "" && !strings.Contains(fields[1], "memory") {
			continue
		}
		file := "memory.max"
		if fields[1] != "" {
			file = "memory.limit_in_bytes"
		}
		for group := path.Join("/", fields[2]); ; group = path.Dir(group) {
			text, _ := os.ReadFile(path.Join(root, fields[1], group, file))
			if bytes, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
				limit = min(limit, bytes)
			}
			if group == "/" {
				break
			}
		}
	}
	return limit
}

func processorName() string {
	text, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(text)) {
		if key, name, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "model name" {
			return strings.TrimSpace(name)
		}
	}
	return unnamedProcessor
}
