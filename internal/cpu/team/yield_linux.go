package team

import "syscall"

// yieldCore lets the system run another thread on this core.
func yieldCore() { _, _, _ = syscall.Syscall(syscall.SYS_SCHED_YIELD, 0, 0, 0) }
