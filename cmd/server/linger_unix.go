//go:build unix

package main

import (
	"net"

	"golang.org/x/sys/unix"
)

// awaitBytes sleeps for a millisecond at most. After an error the read that follows reports it.
func awaitBytes(conn *net.TCPConn) (came bool) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 1)
			came = ready != 0 // a signal says nothing against the client
		})
	}
	return came
}
