package ir

import "github.com/tensord/tensord/tensor"

// MomentsWidth is the number of elements that Moments sums at a time.
const MomentsWidth = 32

// RowStatAttr asks for a row's mean, or for what a Norm multiplies the row by.
type RowStatAttr struct {
	NormAttr
	IsMean bool
}

// Moments returns the primitive of that name.
func (b *Builder) Moments(x *Value) *Value { return b.derive(Moments, nil, x) }

// RowStat returns the primitive of that name.
func (b *Builder) RowStat(moments *Value, attr RowStatAttr) *Value {
	return b.derive(RowStat, attr, moments)
}

func inferMoments(x *Value) tensor.Shape {
	if x.Rank() != 2 || x.Shape[1]%MomentsWidth != 0 {
		Failf("%v does not take %v", Moments, x.Shape)
	}
	return tensor.Shape{x.Shape[0], x.Shape[1] / MomentsWidth, 2}
}
