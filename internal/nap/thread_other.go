//go:build !linux

package nap

import "time"

func sleepThread(d time.Duration) { time.Sleep(d) }
