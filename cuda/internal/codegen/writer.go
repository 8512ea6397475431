package codegen

import (
	"embed"
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unique"

	"github.com/tensord/tensord/cuda/internal/driver"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

//go:embed kernels
var kernelFiles embed.FS

// Options are NVRTC's options for every kernel. Without contraction a fused chain
// rounds as its primitives do; the matrix kernels and their epilogues ask for fused multiply-adds by name.
var Options = []string{"--std=c++17", "--fmad=false"}

// The buffers of a launch besides its kernel's own.
const (
	Scratch = -1
	Flag    = -2
	// Counters are StreamCounters words of zero, which a kernel leaves so. See arrival.cuh.
	Counters = -3
)

// StreamCounters is the number of Counters that each stream has.
const StreamCounters = 1024

// Ref is a place in one of a launch's buffers.
type Ref struct{ Buffer, Bytes int }

// Span is a range of bytes in one of a launch's buffers.
type Span struct {
	Ref
	Size int
}

// Pointer is a field of a kernel's parameter that a run fills with an address.
type Pointer struct {
	Ref
	At int
}

// Code is the Impl of a launch of generated code. Sizes, strides and scalars
// are in Params and not in the source, so that one compilation serves all shapes.
type Code struct {
	// Generated is the source with its files only named, which is all that tells two kernels apart.
	Generated string
	// Family is set if plans can go without the kernel: see Target.WithoutFamily.
	Family   string
	Params   []byte
	Pointers []Pointer
	// MaxSharedBytes bounds the dynamic shared memory of any launch of this source.
	MaxSharedBytes int
	// PrefersShared gives up the L1 cache for shared memory, so that the next kernel's blocks fit beside this one's.
	PrefersShared bool
	// Weights are what the kernel before this one may fetch into the L2 cache for it.
	Weights Span
	// NextWeightsAt, if not 0, is a field that a run fills with the next kernel's Weights: an address and a size.
	NextWeightsAt int
	// BackwardAt, if not 0, is a flag by which a run has the kernel take its rows from the last to the first.
	BackwardAt int
	// Maps are more fields that a run fills.
	Maps []TensorMap
	// Cluster is the number of blocks, along the grid's last axis, that run together.
	Cluster int
	// Variants, if not nil, returns the kernel variants that the same work takes at other sizes.
	Variants func() []backend.Launch

	// shared keeps one copy of Generated for all the plans that have it.
	shared unique.Handle[string]
}

func withVariants(launch backend.Launch, variants func() []backend.Launch) backend.Launch {
	launch.Impl.(*Code).Variants = variants
	return launch
}

// TensorMap is a field of a kernel's parameter that describes a tensor to TMA.
type TensorMap struct {
	driver.TensorMap
	Pointer
}

// Source returns the text to compile.
func (k *Code) Source() string {
	var text strings.Builder
	for line := range strings.Lines(k.Generated) {
		if name, ok := strings.CutPrefix(line, "#include "); ok {
			file, err := kernelFiles.ReadFile("kernels/" + strings.TrimSpace(name))
			if err != nil {
				panic(err) // the names are constants of this package
			}
			line = string(file)
		}
		text.WriteString(line)
	}
	return text.String()
}

var cTypes = [...]string{
	tensor.Bool: "bool", tensor.Int8: "i8", tensor.Int16: "i16", tensor.Int32: "i32", tensor.Int64: "i64",
	tensor.Uint8: "u8", tensor.Uint16: "u16", tensor.Uint32: "u32", tensor.Uint64: "u64",
	tensor.Float16: "f16", tensor.BFloat16: "bf16", tensor.Float32: "f32", tensor.Float64: "f64",
}

// writer writes a kernel's text and its parameter side by side.
type writer struct {
	kernel *backend.Kernel
	wide   bool // idx has 64 bits

	fields, body []byte
	text         []byte // the two, joined for a launch
	params       []byte
	pointers     []Pointer
	maps         []TensorMap
	named        []namedField
	fieldCount   int
}

type namedField struct {
	name string
	at   int // in params
}

// place returns where a named field lies in the parameter.
func (s *writer) place(name string) int {
	return s.named[slices.IndexFunc(s.named, func(f namedField) bool { return f.name == name })].at
}

// narrowLimit leaves int room for a step past the end.
const narrowLimit = 1 << 29

var writers = sync.Pool{New: func() any {
	return &writer{named: make([]namedField, 0, 32), fields: make([]byte, 0, 1<<10), body: make([]byte, 0, 3<<10), params: make([]byte, 0, 512)}
}}

// release lets the next writer have this one's memory. Its launches stay whole.
func (s *writer) release() {
	*s = writer{named: s.named[:0], fields: s.fields[:0], body: s.body[:0], text: s.text, params: s.params[:0], pointers: s.pointers[:0]}
	writers.Put(s)
}

func newWriter(k *backend.Kernel) *writer {
	s := writers.Get().(*writer)
	s.kernel = k
	if usesMoments(k) {
		s.include("moments.cuh")
	}
	reach := func(shape tensor.Shape, l ir.Layout) {
		low, high := l.Span(shape)
		s.wide = s.wide || shape.Elements() > narrowLimit || high > narrowLimit || low < -narrowLimit
	}
	for _, slot := range k.Buffers {
		s.wide = s.wide || slot.Elements > narrowLimit
	}
	for _, operand := range k.Operands {
		reach(operand.Shape, operand.Layout)
	}
	if k.Expr != nil {
		reach(k.Expr.Space, ir.Dense(k.Expr.Space))
		for _, l := range k.Expr.Layouts() {
			reach(k.Expr.Space, *l)
		}
	}
	return s
}

func (s *writer) line(format string, args ...any) {
	s.body = append(fmt.Appendf(s.body, format, args...), '\n')
}

// words is line without a format, for what each kernel writes many times.
func (s *writer) words(words ...string) { s.body = appendLine(s.body, words...) }

func appendLine(text []byte, words ...string) []byte {
	for _, word := range words {
		text = append(text, word...)
	}
	return append(text, '\n')
}

func (s *writer) include(file string) { s.words("#include ", file) }

// field adds a field to the parameter, and returns how code refers to it. An empty name is made up.
func (s *writer) field(ctype, name string, align int, value []byte) string {
	for len(s.params)%align != 0 {
		s.params = append(s.params, 0)
	}
	var reference string
	if name == "" {
		reference = "p.a" + strconv.Itoa(s.fieldCount)
		name = reference[len("p."):]
	} else {
		reference, s.named = "p."+name, append(s.named, namedField{name, len(s.params)})
	}
	s.fieldCount++
	s.params = append(s.params, value...)
	s.fields = appendLine(s.fields, "  ", ctype, " ", name, ";")
	return reference
}

func (s *writer) indexBytes(n int) []byte {
	value := binary.LittleEndian.AppendUint64(make([]byte, 0, 16), uint64(n)) // with room for a Divisor
	if s.wide {
		return value
	}
	return value[:4]
}

func (s *writer) index(name string, n int) string {
	value := s.indexBytes(n)
	return s.field("idx", name, len(value), value)
}

func (s *writer) flag(name string, on bool) {
	value := []byte{0}
	if on {
		value[0] = 1
	}
	s.field("bool", name, 1, value)
}

func (s *writer) tensorMap(name string, m driver.TensorMap, of Ref) {
	s.field("TensorMap", name, driver.TensorMapBytes, make([]byte, driver.TensorMapBytes))
	s.maps = append(s.maps, TensorMap{m, Pointer{of, s.place(name)}})
}

func (s *writer) scalar(name string, dtype tensor.DType, pattern uint64) string {
	return s.field(cTypes[dtype], name, dtype.Size(), binary.LittleEndian.AppendUint64(nil, pattern)[:dtype.Size()])
}

// divisor adds a Divisor: for n below 2^31, n/size is (umulhi(n, magic) + n) >> shift.
func (s *writer) divisor(name string, size int) string {
	shift := bits.Len(uint(size - 1))
	value := s.indexBytes(size)
	align := len(value)
	value = binary.LittleEndian.AppendUint32(value, uint32((1<<shift-uint64(size))<<32/uint64(size)+1))
	return s.field("Divisor", name, align, binary.LittleEndian.AppendUint32(value, uint32(shift)))
}

func (s *writer) pointer(name, ctype string, to Ref) string {
	field := s.field(ctype+" *", name, 8, make([]byte, 8))
	s.pointers = append(s.pointers, Pointer{Ref: to, At: len(s.params) - 8})
	return field
}

// buffer adds a pointer to an element of one of the kernel's buffers.
func (s *writer) buffer(name string, buffer, element int) string {
	dtype := s.kernel.Buffers[buffer].DType
	return s.pointer(name, cTypes[dtype], Ref{buffer, element * dtype.Size()})
}

// set changes an idx field for the launches that follow.
func (s *writer) set(name string, n int) { copy(s.params[s.place(name):], s.indexBytes(n)) }

// repoint changes a pointer field for the launches that follow.
func (s *writer) repoint(name string, to Ref) {
	at := slices.IndexFunc(s.pointers, func(p Pointer) bool { return p.At == s.place(name) })
	s.pointers[at].Ref = to
}

// coordinates declares the indices, along each axis of shape, of a row-major position.
func (s *writer) coordinates(prefix, position string, shape tensor.Shape) []string {
	names := make([]string, len(shape))
	if len(shape) == 0 {
		return nil
	}
	names[0] = prefix + "0"
	s.words("  idx ", names[0], " = ", position, ";")
	for axis := len(shape) - 1; axis > 0; axis-- {
		names[axis] = prefix + strconv.Itoa(axis)
		s.words("  idx ", names[axis], " = peel(", names[0], ", ", s.divisor("", shape[axis]), ");")
	}
	return names
}

// dot returns the sum of coordinates times strides. Only strides of 0 and 1 show in the source.
func (s *writer) dot(coordinates []string, strides []int) string {
	var terms []string
	for axis, stride := range strides {
		if stride == 1 && axis == len(strides)-1 {
			terms = append(terms, coordinates[axis])
		} else if stride != 0 {
			terms = append(terms, coordinates[axis]+" * "+s.index("", stride))
		}
	}
	if terms == nil {
		return "0"
	}
	return strings.Join(terms, " + ")
}

// offset returns where a row-major position of shape lies by the strides.
func (s *writer) offset(prefix, position string, shape tensor.Shape, strides []int) string {
	joined, layouts := ir.Coalesce(shape, ir.Layout{Strides: strides})
	return s.dot(s.coordinates(prefix, position, joined), layouts[0].Strides)
}

// launch returns a launch of the kernel as it stands.
func (s *writer) launch(name string, config plan.LaunchConfig) backend.Launch {
	index := "int"
	if s.wide {
		index = "long long"
	}
	for axis := range 3 {
		config.Grid[axis], config.Block[axis] = max(config.Grid[axis], 1), max(config.Block[axis], 1)
	}
	s.text = appendLine(s.text[:0], "#define NAME ", name, "\ntypedef ", index, " idx;\n#include device.cuh\n#include prelude.cuh\nstruct Params {")
	s.text = append(appendLine(append(s.text, s.fields...), "};"), s.body...)
	source := unique.Make(string(s.text))              // which copies only a text that is new
	padded := slices.Concat(s.params, make([]byte, 8)) // the struct's size is rounded up to its alignment
	return backend.Launch{Name: name, Config: config, Impl: &Code{Generated: source.Value(), shared: source, Params: padded, Pointers: slices.Clone(s.pointers),
		MaxSharedBytes: config.SharedBytes, PrefersShared: config.SharedBytes > 0, Maps: s.maps}}
}

func grid(blocks, threads int) plan.LaunchConfig {
	return plan.LaunchConfig{Grid: [3]int{blocks}, Block: [3]int{threads}}
}

func ceilDiv(n, by int) int { return (n + by - 1) / by }

func ceilPowerOfTwo(n int) int { return 1 << bits.Len(uint(max(n, 1)-1)) }

func roundUp(n, unit int) int { return ceilDiv(n, unit) * unit }

func alignScratch(bytes int) int { return roundUp(bytes, 256) }
