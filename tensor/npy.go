package tensor

import (
	"encoding/binary"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
)

const (
	npyMagic     = "\x93NUMPY"
	npyMaxHeader = 1 << 16
)

// npyTypes holds NumPy's codes without the byte order. It has none for bfloat16.
var npyTypes = map[string]DType{
	"b1": Bool, "i1": Int8, "i2": Int16, "i4": Int32, "i8": Int64,
	"u1": Uint8, "u2": Uint16, "u4": Uint32, "u8": Uint64, "f2": Float16, "f4": Float32, "f8": Float64,
}

// The header is a Python dictionary with these three keys, in any order.
var (
	npyDescr   = regexp.MustCompile(`['"]descr['"]\s*:\s*(?:['"]([<>|=]?)([^'"]*)['"]|\[)`)
	npyFortran = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	npyShape   = regexp.MustCompile(`['"]shape['"]\s*:\s*\(([^()]*)\)`)
)

type npyHeader struct {
	dtype              DType
	shape              Shape
	bigEndian, fortran bool
	length             int // with the magic and the length field
}

func openNPY(source io.Reader, options *ReadOptions) (*Stream, error) {
	header, err := readNPYHeader(source, options)
	if err != nil {
		return nil, err
	}
	size := int64(header.shape.Bytes(header.dtype))
	if err := options.checkSize(header.length, size); err != nil {
		return nil, err
	}
	s, err := newPayload(source, header.dtype, header.shape, func() error { return expectEnd(source, size) })
	if err != nil {
		return nil, err
	}
	if header.bigEndian && s.DType.Size() > 1 {
		s = s.byteSwapped()
	}
	if header.fortran && len(s.Shape) > 1 && size > 0 {
		if err := options.reserve(int(size)); err != nil {
			return nil, err
		}
		return fromColumnMajor(s)
	}
	return s, nil
}

func readNPYHeader(source io.Reader, options *ReadOptions) (npyHeader, error) {
	start, err := readHeader(source, len(npyMagic)+2, NPY, options)
	if err != nil {
		return npyHeader{}, err
	}
	major, minor := start[len(npyMagic)], start[len(npyMagic)+1]
	if string(start[:len(npyMagic)]) != npyMagic {
		return npyHeader{}, invalidf("this is no npy file: it does not start with %q", npyMagic)
	}
	if major < 1 || major > 3 || minor != 0 {
		return npyHeader{}, invalidf("the npy file is damaged or too new: it has version %d.%d, and 1.0 to 3.0 are known", major, minor)
	}
	field, err := readHeader(source, 2*int(min(major, 2)), NPY, options)
	if err != nil {
		return npyHeader{}, err
	}
	length := int(binary.LittleEndian.Uint32(append(field, 0, 0)))
	if length > npyMaxHeader {
		return npyHeader{}, invalidf("the npy header claims %d bytes, above the limit of %d", length, npyMaxHeader)
	}
	text, err := readHeader(source, length, NPY, options)
	if err != nil {
		return npyHeader{}, err
	}
	header, err := parseNPYHeader(string(text))
	header.length = len(start) + len(field) + length
	return header, err
}

func parseNPYHeader(text string) (header npyHeader, err error) {
	descr, fortran, shape := npyDescr.FindStringSubmatch(text), npyFortran.FindStringSubmatch(text), npyShape.FindStringSubmatch(text)
	if descr == nil || fortran == nil || shape == nil || !strings.HasSuffix(strings.TrimRight(text, " \n"), "}") {
		return header, invalidf("the npy header is damaged: %.80q", text)
	}
	header.bigEndian, header.fortran = descr[1] == ">", fortran[1] == "True"
	switch code := descr[2]; {
	case npyTypes[code] != 0:
		header.dtype = npyTypes[code]
	case strings.HasPrefix(code, "O"):
		return header, invalidf("the npy file holds an object array, which is a pickle and is never loaded; convert it with astype to a numeric dtype")
	case code == "":
		return header, invalidf("the npy file holds a structured array; save its fields as plain numeric arrays")
	case code == "V2":
		return header, invalidf("the npy file does not name its 2-byte type; send bfloat16 as safetensors")
	default:
		return header, invalidf("npy dtype %.20q is not supported; convert it with astype to bool, an integer or a float of up to 64 bits", descr[1]+code)
	}
	header.shape = Shape{}
	for _, field := range strings.FieldsFunc(shape[1], func(r rune) bool { return r == ',' || r == ' ' }) {
		size, err := strconv.Atoi(strings.TrimSuffix(field, "L")) // Python 2 wrote long integers so
		if err != nil || len(header.shape) == maxRank {
			return header, invalidf("the npy header has the invalid shape (%.80s)", shape[1])
		}
		header.shape = append(header.shape, size)
	}
	if err := header.shape.Check(); err != nil {
		return header, invalid(err)
	}
	return header, nil
}

// fromColumnMajor reads a stream whose first axis changes fastest into a row-major tensor.
func fromColumnMajor(s *Stream) (*Stream, error) {
	out := New(s.DType, s.Shape)
	strides, index, at := s.Shape.Strides(), make([]int, len(s.Shape)), 0
	buffer := New(s.DType, Shape{min(out.Len(), chunkBytes/8)})
	for left := out.Len(); left > 0; {
		chunk := buffer.head(min(left, buffer.Len()))
		if _, err := io.ReadFull(s, chunk.Data); err != nil {
			return nil, err
		}
		for i := range chunk.Len() {
			out.SetBits(at, chunk.Bits(i))
			for axis, size := range s.Shape {
				at += strides[axis]
				index[axis]++
				if index[axis] < size {
					break
				}
				index[axis] = 0
				at -= size * strides[axis]
			}
		}
		left -= chunk.Len()
	}
	return out.Stream(), nil
}

// npyPrefix returns all that comes before the elements in an npy file.
func npyPrefix(dtype DType, shape Shape) []byte {
	descr := "<"
	if dtype.Size() == 1 {
		descr = "|"
	}
	for code, d := range npyTypes {
		if d == dtype {
			descr += code
		}
	}
	sizes := strings.ReplaceAll(strings.Trim(shape.String(), "[]"), ",", ", ")
	if len(shape) == 1 {
		sizes += ","
	}
	text := fmt.Sprintf("{'descr': '%s', 'fortran_order': False, 'shape': (%s), }", descr, sizes)
	const before, alignment = len(npyMagic) + 4, 64
	text += strings.Repeat(" ", alignment-1-(before+len(text))%alignment) + "\n"
	return append(binary.LittleEndian.AppendUint16([]byte(npyMagic+"\x01\x00"), uint16(len(text))), text...)
}
