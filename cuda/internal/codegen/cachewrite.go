package codegen

import "github.com/tensord/tensord/internal/backend"

func lowerCacheWrite(_ *Target, k *backend.Kernel) (lowered, error) {
	const threads = 256 // as in cache_write.cu
	s, shape, slots := newWriter(k), k.Anchor.Shape, k.Operands[3]
	s.buffer("cache", k.Result, 0)
	s.buffer("slots", slots.Buffer, slots.Offset)
	s.index("slot_stride", slots.Strides[0])
	for i, name := range []string{"k", "v"} {
		x := k.Operands[1+i]
		s.buffer(name, x.Buffer, x.Offset)
		for axis, field := range []string{"_token", "_head", "_column"} {
			s.index(name+field, x.Strides[axis])
		}
	}
	elements := k.Operands[1].Shape.Elements()
	s.index("threads", elements)
	s.index("slot_count", shape[0]*shape[3])
	s.divisor("groups", shape[2])
	s.divisor("page", shape[3])
	s.divisor("depth", shape[4])
	s.include("cache_write.cu")
	return single(s.launch("cache_write", grid(ceilDiv(elements, threads), threads)))
}
