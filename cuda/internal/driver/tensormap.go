package driver

import "unsafe"

const (
	mapFloat16   = 6 // CU_TENSOR_MAP_DATA_TYPE_FLOAT16
	mapBFloat16  = 9 // CU_TENSOR_MAP_DATA_TYPE_BFLOAT16
	mapSwizzle   = 3 // CU_TENSOR_MAP_SWIZZLE_128B
	mapPromotion = 2 // CU_TENSOR_MAP_L2_PROMOTION_L2_128B

	// TensorMapBytes is the size of an encoded map, and its alignment.
	TensorMapBytes = 128 // sizeof(CUtensorMap)
)

// TensorMap tells TMA how to fetch Rows rows of 64 halves into swizzled shared memory.
// With a Rank of 2, or if Tiled, they are rows of a matrix, and else the pixels under a convolution's windows.
// Axes count from the innermost, which is dense. What lies outside reads as zero.
type TensorMap struct {
	IsBF16, Tiled      bool
	Rank, Rows         int
	Sizes, StrideBytes [4]int
	// The windows' corners run from Lower to the image's last pixel plus Upper, Steps apart.
	Lower, Upper, Steps [2]int
}

// EncodeTensorMap writes the map of the tensor at an address.
func (c *Context) EncodeTensorMap(to []byte, m TensorMap, address uintptr) error {
	call := &struct {
		room           [2 * TensorMapBytes]byte
		sizes, strides [4]int
		box            [4]int32
		lower, upper   [2]int32
		steps          [4]int32
	}{sizes: m.Sizes, strides: m.StrideBytes, box: [4]int32{64, int32(m.Rows), 1, 1}, steps: [4]int32{1, 1, 1, 1}}
	encoded := call.room[-uintptr(unsafe.Pointer(&call.room))%TensorMapBytes:][:TensorMapBytes]
	var dtype uintptr = mapFloat16
	if m.IsBF16 {
		dtype = mapBFloat16
	}
	var err error
	if m.Rank == 2 || m.Tiled {
		err = c.call(c.driver.encodeTiled, uintptr(unsafe.Pointer(&encoded[0])), dtype, uintptr(m.Rank), address,
			uintptr(unsafe.Pointer(&call.sizes)), uintptr(unsafe.Pointer(&call.strides[1])), uintptr(unsafe.Pointer(&call.box)),
			uintptr(unsafe.Pointer(&call.steps)), 0, mapSwizzle, mapPromotion, 0)
	} else {
		for i := range 2 {
			call.lower[i], call.upper[i], call.steps[1+i] = int32(m.Lower[i]), int32(m.Upper[i]), int32(m.Steps[i])
		}
		err = c.call(c.driver.encodeIm2col, uintptr(unsafe.Pointer(&encoded[0])), dtype, 4, address,
			uintptr(unsafe.Pointer(&call.sizes)), uintptr(unsafe.Pointer(&call.strides[1])), uintptr(unsafe.Pointer(&call.lower)),
			uintptr(unsafe.Pointer(&call.upper)), 64, uintptr(m.Rows), uintptr(unsafe.Pointer(&call.steps)), 0, mapSwizzle, mapPromotion, 0)
	}
	copy(to, encoded)
	return err
}
