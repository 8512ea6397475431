// Package nap sleeps for less than a millisecond. On Linux, an idle process waits
// for Go's timers in whole milliseconds, so each of them may be that much late.
package nap

import "time"

// TimerSlack is how late a timer of package time may be on an idle machine.
const TimerSlack = time.Millisecond

// Until returns at a time, and not much later. It holds a thread for the last TimerSlack at most.
func Until(end time.Time) {
	time.Sleep(time.Until(end) - TimerSlack)
	for left := time.Until(end); left > 0; left = time.Until(end) {
		sleepThread(left)
	}
}
