//go:build !amd64 && !arm64

package vec

func supportedAssembly() []string { return nil }

func (s *Set) addAssembly() {}

// Pause tells the processor that the caller is in a loop that waits.
func Pause() {}

// Prefetch does nothing here.
func Prefetch(_ uintptr, _, _, _ int) {}
