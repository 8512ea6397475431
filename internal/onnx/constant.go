package onnx

import (
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/mapped"
	"github.com/tensord/tensord/tensor"
)

// smallConstant bounds, in elements, the constants that are known by their
// content. The same axis or scale then is one value wherever a model repeats it.
const smallConstant = 64

// constant is an initializer or a tensor in an attribute.
type constant struct {
	name    name
	element elementType
	shape   tensor.Shape
	// data is nil if the element type is not supported. Bools and packed integers
	// are the file's bytes, which the graph turns into elements.
	data   *tensor.Tensor
	weight *ir.Constant // for data that is not small
	// texts holds strings until linking makes data of their positions.
	texts []string
	// A sparse constant has these in place of data.
	values, positions *constant
}

func constantOf(t *tensor.Tensor) *constant {
	return &constant{element: elementOf(t.DType), shape: t.Shape, data: t}
}

func (c *constant) value(b *ir.Builder) value {
	var v *ir.Value
	switch {
	case c.values != nil:
		return value{tensor: c.densify(b)}
	case c.element == stringElement && c.data != nil:
		return value{tensor: b.Const(c.data), isText: true}
	case c.weight != nil:
		v = b.Weight(c.weight)
	case c.data != nil:
		v = b.Const(c.data)
	default:
		unsupportedf("tensors of %v are not supported", c.element)
	}
	if bits := c.element.packedBits(); bits > 0 {
		codes := b.Bitcast(v, c.element.held())
		all := b.UnpackBits(codes, bits)
		if format := minifloats[c.element]; format != nil {
			all, codes = format.decode(b, all), nil
		}
		return value{tensor: b.Reshape(b.Slice(all, 0, 0, c.shape.Elements(), 1), c.shape), packed: c.element, codes: codes}
	}
	return value{tensor: b.Cast(v, c.element.held())}
}

func (c *constant) densify(b *ir.Builder) *ir.Value {
	values, positions := c.values.value(b).plain("a sparse tensor"), c.positions.value(b).plain("a sparse tensor")
	if positions.Rank() == 2 {
		positions = flatIndices(b, positions, c.shape)
	}
	zeros := b.Full(values.DType, tensor.Shape{c.shape.Elements()}, 0)
	return b.Reshape(b.Scatter(zeros, positions, values, 0, ir.Replace), c.shape)
}

// tensorFields is a TensorProto whose elements are not read yet.
type tensorFields struct {
	raw      []byte
	listed   int // bytes in the lists of numbers
	external map[string]string
}

func (d *decoder) tensor(message []byte) *constant {
	d.countPart()
	c := &constant{}
	var found tensorFields
	isExternal := false
	for f := range fields(message) {
		switch f.number {
		case 1:
			c.shape = d.appendInts(c.shape, f)
		case 2:
			c.element = elementType(f.integer())
		case 4, 5, 7, 10, 11:
			found.listed += len(f.data)
		case 6:
			d.countPart()
			c.texts = append(c.texts, f.text())
		case 8:
			c.name = d.name(f)
		case 9:
			found.raw = f.bytes()
		case 13:
			d.externalEntry(f.bytes(), &found)
		case 14:
			isExternal = f.integer() == 1
		}
	}
	d.checkShape(c)
	if c.element == stringElement && len(c.texts) != c.shape.Elements() {
		ir.Failf("the tensor %s does not hold the %d strings of the shape %v", d.names.quote(c.name), c.shape.Elements(), c.shape)
	}
	if c.element.held() == 0 {
		return c
	}
	dtype, shape := c.storage()
	switch {
	case isExternal:
		file, data := d.externalData(c, found.external, shape.Bytes(dtype))
		d.adopt(c, file, data)
	case found.listed > 0 && len(found.raw) == 0:
		d.readLists(c, message, found.listed)
	default:
		d.adopt(c, d.main, found.raw)
	}
	return c
}

func (d *decoder) checkShape(c *constant) {
	if len(c.shape) > maxRank {
		ir.Failf("the tensor %s has rank %d; the limit is %d", d.names.quote(c.name), len(c.shape), maxRank)
	}
	if err := c.shape.Check(); err != nil {
		ir.Failf("the tensor %s: %v", d.names.quote(c.name), err)
	}
}

// storage returns the dtype and shape of the constant's data.
func (c *constant) storage() (tensor.DType, tensor.Shape) {
	switch bits := c.element.packedBits(); {
	case bits > 0:
		return tensor.Uint8, tensor.Shape{ceilDiv(c.shape.Elements(), 8/bits)}
	case c.element.held() == tensor.Bool: // a file may hold any byte for true
		return tensor.Uint8, c.shape
	default:
		return c.element.held(), c.shape
	}
}

// adopt makes bytes of a file the constant's data. Only small ones are copied, so
// a weight may start at any address.
func (d *decoder) adopt(c *constant, file *mapped.File, data []byte) {
	dtype, shape := c.storage()
	if len(data) != shape.Bytes(dtype) {
		ir.Failf("the tensor %s holds %d bytes, but %v%v takes %d", d.names.quote(c.name), len(data), c.element, c.shape, shape.Bytes(dtype))
	}
	if shape.Elements() <= smallConstant {
		c.data = tensor.New(dtype, shape)
		copy(c.data.Data, data)
		return
	}
	c.weight = file.Weight(tensor.Tensor{DType: dtype, Shape: shape, Data: data[:len(data):len(data)]})
	c.data = c.weight.Tensor
}

// readLists reads elements from float_data and its kin. Each holds an element's bit pattern.
func (d *decoder) readLists(c *constant, message []byte, listedBytes int) {
	dtype, shape := c.storage()
	mismatch := func() {
		ir.Failf("the tensor %s does not hold the %d values of %v%v", d.names.quote(c.name), shape.Elements(), c.element, c.shape)
	}
	if shape.Elements() > listedBytes {
		mismatch()
	}
	c.data = tensor.New(dtype, shape)
	count, total := 0, shape.Elements()
	for f := range fields(message) {
		list := f.varints
		switch {
		case f.number == 4 && dtype == tensor.Float32:
			list = f.fixed32s
		case f.number == 10 && dtype == tensor.Float64:
			list = f.fixed64s
		case f.number != 5 && f.number != 7 && f.number != 11, dtype == tensor.Float32, dtype == tensor.Float64:
			continue
		}
		for bits := range list() {
			if count == total {
				mismatch()
			}
			c.data.SetBits(count, bits)
			count++
		}
	}
	if count != total {
		mismatch()
	}
	if total > smallConstant {
		c.weight = ir.NewWeight(c.data)
	}
}

func (d *decoder) sparseTensor(message []byte) *constant {
	c := &constant{}
	for f := range fields(message) {
		switch f.number {
		case 1:
			c.values = d.tensor(f.bytes())
		case 2:
			c.positions = d.tensor(f.bytes())
		case 3:
			c.shape = d.appendInts(c.shape, f)
		}
	}
	if c.values == nil || c.positions == nil {
		ir.Failf("a sparse tensor lacks its values or its indices")
	}
	c.name, c.element = c.values.name, c.values.element
	d.checkShape(c)
	return c
}
