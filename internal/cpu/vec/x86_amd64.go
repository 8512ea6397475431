package vec

import (
	"log/slog"
	"sync"

	"golang.org/x/sys/cpu"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var assemblies = map[string]*assembly{"avx2": &avx2, "avx512": &avx512}

// base is the set whose routines serve where another has none of its own.
var base = &avx2

func supportedAssembly() []string {
	const f16c = 1 << 29
	switch x := cpu.X86; {
	case !x.HasAVX2 || !x.HasFMA || featuresAVX2()&f16c == 0:
		return nil
	case x.HasAVX512F && x.HasAVX512DQ && x.HasAVX512BW && x.HasAVX512VL:
		return []string{"avx512", "avx2"}
	default:
		return []string{"avx2"}
	}
}

// Pause tells the processor that the caller is in a loop that waits.
func Pause() { pauseAVX2() }

// Prefetch asks for the first bytes of rows that are step apart. The memory need not exist.
func Prefetch(start uintptr, step, rows, bytes int) { prefetchAVX2(start, step, rows, bytes) }

var (
	intKernelAVX2 = IntKernel{Width: 16, Multiply: multiply_bytesAVX2, Inspect: inspect_bytesAVX2, SumRows: sum_bytesAVX2}
	// intKernelVNNI must pass a check before its first use, since many machines that run the tests lack VNNI.
	intKernelVNNI = sync.OnceValue(func() *IntKernel {
		k := intKernelAVX2
		k.Width, k.Multiply = 64, multiply_bytesAVX512
		if !k.passesCheck() {
			slog.Warn("the VNNI kernel failed its check, so integer products use AVX2")
			return &intKernelAVX2
		}
		return &k
	})
)

// addOwn adds the routines that other processors lack.
func (s *Set) addOwn(a *assembly) {
	extremes := s.byDType[tensor.Float32].extreme
	for _, combine := range []ir.Combine{ir.ArgMax, ir.ArgMin} {
		extremes[combine] = a.extreme(combine, extremes[combine])
	}
	s.codes[0].Round, s.codes[0].MultiplyRounded = round_blocksAVX2, multiply_roundedAVX2
	s.IntKernel = func() *IntKernel { return &intKernelAVX2 }
	if a == &avx512 && cpu.X86.HasAVX512VNNI {
		s.IntKernel = intKernelVNNI
	}
}
