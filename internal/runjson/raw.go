package runjson

import (
	"errors"
	"fmt"

	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/oip"
	"github.com/tensord/tensord/tensor"
)

const sizeField = "binary_data_size"

var errStop = errors.New("stop")

// atRawTensor reports whether the next value is an object whose data follows the JSON.
func (d *Decoder) atRawTensor() (found bool) {
	if d.Peek() != '{' {
		return false
	}
	ahead := jsonscan.New(d.Rest(), 2)
	_ = ahead.Object(func(field string) error { // whoever reads the value meets the same error
		if field == "dtype" || field == "shape" {
			return ahead.Skip()
		}
		found = field == sizeField
		return errStop
	})
	return found
}

func (d *Decoder) rawTensor() (*tensor.Tensor, error) {
	var (
		dtype tensor.DType
		shape tensor.Shape
		size  int64
	)
	err := d.Fields("dtype, shape, "+sizeField, func(field string) (err error) {
		switch field {
		case "dtype":
			dtype, err = parsed(d, tensor.ParseDType)()
		case "shape":
			shape, err = list(d, func() (int, error) {
				size, err := d.Int()
				return int(size), err
			})
		default:
			size, err = d.Int()
		}
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case dtype == 0 || shape == nil:
		return nil, errors.New("a raw tensor needs its dtype and its shape")
	case shape.Check() != nil:
		return nil, fmt.Errorf("shape: %w", shape.Check())
	case size != int64(shape.Bytes(dtype)) && (dtype != tensor.String || size < 0):
		return nil, fmt.Errorf("%s is %d, and %v of shape %v takes %d bytes", sizeField, size, dtype, shape, shape.Bytes(dtype))
	case size > int64(len(d.Binary)):
		return nil, fmt.Errorf("%s is %d, and only %d bytes are left after the JSON", sizeField, size, len(d.Binary))
	}
	data := d.Binary[:size:size]
	d.Binary = d.Binary[size:]
	return oip.FromBytes(dtype, shape, data, d.Reserve)
}

// EndRaw fails if operands have left some of the raw bytes.
func (d *Decoder) EndRaw() error {
	if left := len(d.Binary); left > 0 {
		return fmt.Errorf("%d bytes follow the JSON that no operand's %s accounts for", left, sizeField)
	}
	return nil
}
