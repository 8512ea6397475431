package ir

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"sync/atomic"

	"github.com/tensord/tensord/tensor"
)

// Constant is a tensor that never changes, with a key under which devices keep
// it and what is derived from it.
type Constant struct {
	Tensor *tensor.Tensor
	// Evict, if not nil, gives the memory behind Tensor back to the system without
	// changing what it reads as. It is called once a device has its own copy.
	Evict func()
	key   Key
}

var weightCount atomic.Uint64

// NewWeight returns a constant that equals no other, so its data is never
// hashed. A model makes one for each initializer, and keeps it across builds.
func NewWeight(t *tensor.Tensor) *Constant {
	c := &Constant{Tensor: t}
	binary.LittleEndian.PutUint64(c.key[:], weightCount.Add(1))
	return c
}

// IsWeight reports whether the constant came from NewWeight, and so belongs to a model.
func (c *Constant) IsWeight() bool { return [24]byte(c.key[8:]) == [24]byte{} }

func (c *Constant) String() string {
	if c.Tensor.Len() == 1 {
		return fmt.Sprint(c.Tensor.Float(0))
	}
	return fmt.Sprintf("%x", c.key[:4])
}

// Weight returns a constant's value.
func (b *Builder) Weight(c *Constant) *Value {
	if b.SawWeight != nil {
		b.SawWeight(c)
	}
	return b.add(b.fresh(Const, c.Tensor.DType, c.Tensor.Shape, c))
}

// Const returns a value for t, which is known by its content and must not change afterwards.
func (b *Builder) Const(t *tensor.Tensor) *Value { return b.Weight(hashed(t)) }

func hashed(t *tensor.Tensor) *Constant { return &Constant{Tensor: t, key: sha256.Sum256(t.Data)} }

type scalar struct {
	dtype tensor.DType
	bits  uint64 // of a float64
}

// Scalar returns a rank-0 constant, converted by tensor.Convert's rules.
func (b *Builder) Scalar(dtype tensor.DType, v float64) *Value {
	key := scalar{dtype, math.Float64bits(v)}
	c := b.scalars[key]
	if c == nil {
		t := tensor.New(dtype, nil)
		t.SetFloat(0, v)
		c = hashed(t)
		if b.scalars == nil {
			b.scalars = map[scalar]*Constant{}
		}
		b.scalars[key] = c
	}
	return b.Weight(c)
}

// Int returns a rank-0 constant without passing through a float.
func (b *Builder) Int(dtype tensor.DType, v int64) *Value {
	t := tensor.New(dtype, nil)
	t.SetInt(0, v)
	return b.Const(t)
}

// Ints returns an int64 vector.
func (b *Builder) Ints(values ...int) *Value {
	t := tensor.New(tensor.Int64, tensor.Shape{len(values)})
	for i, v := range values {
		t.SetInt(i, int64(v))
	}
	return b.Const(t)
}

// Full returns a constant of any shape that takes no memory.
func (b *Builder) Full(dtype tensor.DType, shape tensor.Shape, v float64) *Value {
	return b.Broadcast(b.Scalar(dtype, v), shape)
}

// Iota returns the int64 vector 0, 1... n-1.
func (b *Builder) Iota(n int) *Value {
	return b.add(&Value{Op: Iota, DType: tensor.Int64, Shape: tensor.Shape{n}})
}

// Identity returns the rank-0 tensor that Sum, Product, Largest or Smallest
// starts from. ArgMax and ArgMin start as Largest and Smallest do.
func (c Combine) Identity(dtype tensor.DType) *tensor.Tensor {
	t := tensor.New(dtype, nil)
	lowest := c == Largest || c == ArgMax
	signBit := uint64(1) << (8*dtype.Size() - 1)
	switch {
	case c == Sum:
	case c == Product, dtype == tensor.Bool && !lowest:
		t.SetInt(0, 1)
	case dtype.IsFloat() && lowest:
		t.SetFloat(0, math.Inf(-1))
	case dtype.IsFloat():
		t.SetFloat(0, math.Inf(1))
	case dtype.IsSigned() && lowest:
		t.SetBits(0, signBit)
	case dtype.IsSigned():
		t.SetBits(0, signBit-1)
	case !lowest:
		t.SetBits(0, math.MaxUint64)
	}
	return t
}
