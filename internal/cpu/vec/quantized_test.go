package vec

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

func forEachSet(t *testing.T, test func(t *testing.T, s *Set)) {
	for _, name := range Supported() {
		s, err := New(name)
		if err != nil {
			t.Fatal(err)
		}
		t.Run(name, func(t *testing.T) { test(t, s) })
	}
}

// Small operands with a few large elements among them take each of the kernel's ways, and sit on both sides of its limits.
func TestIntKernelNeverSaturates(t *testing.T) {
	forEachSet(t, func(t *testing.T, s *Set) {
		k, random := s.IntKernel(), rand.New(rand.NewPCG(1, 2))
		for range 600 {
			rows, quads := 1+random.IntN(2*IntHeight), 2+2*random.IntN(40)
			sizeA, sizeB, outliers := 1+random.IntN(256), 1+random.IntN(128), random.IntN(40)
			a, b := make([]byte, 2*IntHeight*(quads*Quad+RowUnit)), make([]int8, quads*Quad*k.Width)
			for i := range a {
				a[i] = byte(random.IntN(sizeA))
			}
			for i := range b {
				b[i] = int8(random.IntN(2*sizeB) - sizeB)
			}
			for range outliers {
				at, column, weight := random.IntN(quads*2)*2, random.IntN(k.Width), int8(255*random.IntN(2)-128)
				for i := at; i < at+2; i++ {
					a[random.IntN(min(rows, 2))*len(a)/(2*IntHeight)+i] = byte(255 - random.IntN(130))
					b[(i/Quad*k.Width+column)*Quad+i%Quad] = weight - weight/64*int8(random.IntN(30))
				}
			}
			if !k.multipliesExactly(a, b, rows) {
				t.Fatalf("%d rows of %d quads, below %d and %d but for %d pairs, are wrong", rows, quads, sizeA, sizeB, outliers)
			}
		}
	})
}

func TestTheCheckOfAnIntKernelFindsAFault(t *testing.T) {
	k := portableIntKernel
	if !k.passesCheck() {
		t.Fatal("a sound kernel fails")
	}
	k.Multiply = func(p IntPanel) {
		p.Zeros = nil
		multiplyBytes(p)
	}
	if k.passesCheck() {
		t.Fatal("a kernel that ignores zero points passes")
	}
}

func TestQuantizeRoundsAndClampsAsItsChainDoes(t *testing.T) {
	inf := float32(math.Inf(1))
	x := []float32{float32(math.NaN()), inf, -inf, 3e9, -3e9, 40000, -40000, 65536, 0, 1e-40}
	for i := -1200; i < 1203; i++ { // with every tie
		x = append(x, float32(i)/4)
	}
	forEachSet(t, func(t *testing.T, s *Set) {
		for _, dtype := range []tensor.DType{tensor.Int8, tensor.Uint8} {
			low, high := ir.Largest.Identity(dtype).Float(0), ir.Smallest.Identity(dtype).Float(0)
			for op, scale := range map[ir.Op]float32{Quantize: 0.3, Requantize: 1} {
				for _, zero := range []float32{-128, -3, 0, 2.5, 127, 255, 70000} {
					got, want := tensor.New(dtype, tensor.Shape{len(x)}), tensor.New(dtype, tensor.Shape{len(x)})
					for i := range x {
						want.SetFloat(i, min(max(math.RoundToEven(float64(x[i]/scale))+float64(zero), low), high))
					}
					s.Quantizing(op, dtype)(Tile{P: unsafe.Pointer(&got.Data[0]), Col: 1}, Tile{P: unsafe.Pointer(&x[0]), Col: 4},
						Tile{P: unsafe.Pointer(&scale)}, Tile{P: unsafe.Pointer(&zero)}, 1, len(x))
					if !bytes.Equal(got.Data, want.Data) {
						t.Errorf("%v by %v and %v is wrong", dtype, scale, zero)
					}
				}
			}
		}
	})
}
