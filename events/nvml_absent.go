//go:build !cgo || !linux

package events

import "errors"

func (*Monitor) startNVML() NVMLInfo {
	return NVMLInfo{Err: errors.New("this build has no NVML support; build on Linux with CGO_ENABLED=1")}
}
