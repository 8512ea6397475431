package vec

import "golang.org/x/sys/cpu"

var assemblies = map[string]*assembly{"neon": &neon}

// base is the set whose routines serve where another has none of its own.
var base = &neon

// Go itself needs NEON on arm64.
func supportedAssembly() []string { return []string{"neon"} }

// Pause does nothing here.
func Pause() {}

// Prefetch does nothing here.
func Prefetch(_ uintptr, _, _, _ int) {}

// intKernelDot has both operands signed, so it keeps A less 128.
var intKernelDot = IntKernel{
	Width: 16,
	Multiply: func(p IntPanel) {
		p.Shift -= 128
		multiply_bytesNEON(p)
	},
	Inspect: func(dst, x Tile, blocks, cols int, flip byte, norms Tile) {
		flipBytes(dst, x, blocks, cols, flip^0x80, norms)
	},
	SumRows: sumBytes(0x80),
}

// addOwn adds the routines that other processors lack.
func (s *Set) addOwn(*assembly) {
	if cpu.ARM64.HasASIMDDP {
		s.IntKernel = func() *IntKernel { return &intKernelDot }
	}
}
