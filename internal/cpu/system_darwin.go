package cpu

import "golang.org/x/sys/unix"

func mapMemory(size int) (block, error) {
	bytes, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	return block{bytes, func() { _ = unix.Munmap(bytes) }}, err
}

func hostMemory() int {
	if bytes, err := unix.SysctlUint64("hw.memsize"); err == nil {
		return int(bytes)
	}
	return assumedMemory
}

func processorName() string {
	if name, err := unix.Sysctl("machdep.cpu.brand_string"); err == nil {
		return name
	}
	return unnamedProcessor
}
