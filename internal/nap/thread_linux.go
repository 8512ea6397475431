package nap

import (
	"time"

	"golang.org/x/sys/unix"
)

func sleepThread(d time.Duration) {
	length := unix.NsecToTimespec(d.Nanoseconds())
	_ = unix.Nanosleep(&length, nil) // only a signal makes it fail, and the caller then sleeps again
}
