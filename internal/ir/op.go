package ir

import (
	"fmt"

	"github.com/tensord/tensord/tensor"
)

// Op is a primitive. The comments below are the contract between the reference
// evaluator and the backends.
//
// Integer arithmetic wraps. An elementwise primitive's arguments have its own
// shape: the builder broadcasts with views. On half precision it computes in
// float32 and rounds its result. No backend meets an empty tensor, since the
// builder turns every empty value into a constant.
type Op uint8

// The primitives.
const (
	Input Op = iota + 1 // Attr: int, the input's number
	Const               // Attr: *Constant
	Iota                // int64: each element's row-major position

	Neg
	Abs
	Sign // -1, 0 or 1; NaN for NaN
	Not  // logical on bool, bitwise on integers
	Exp
	Expm1
	Log
	Log1p
	Sqrt
	Sin
	Cos
	Tan
	Asin
	Acos
	Atan
	Sinh
	Cosh
	Tanh
	Asinh
	Acosh
	Atanh
	Erf
	Sigmoid
	Gelu // x/2 * (1 + erf(x/sqrt 2))
	Floor
	Ceil
	Round // ties to even

	Add
	Sub
	Mul
	Div // integers truncate, and x/0 is 0
	Rem // has the dividend's sign, as in C; for integers x%0 is 0
	Pow // an integer to a negative power is 0, unless it is 1 or -1
	Max // NaN if either is
	Min // NaN if either is
	And // logical on bool, bitwise on integers
	Or
	Xor
	Shl // the count is read as unsigned, and may exceed the width
	Shr // likewise; keeps the sign of a signed type
	Equal
	Less
	LessEqual

	Where   // condition, then, else
	Cast    // by tensor.Convert's rules
	Bitcast // between types of one size, but not to bool
	// CheckIndex takes an int64 into [0, size), counting a negative one from the
	// end. One out of range gives 0 and fails the run. Attr: int, the size.
	CheckIndex
	// Copy is its argument, written to memory in row-major order. Passes use it to fix a layout.
	Copy

	// View picks elements from its argument's row-major order. It stands for
	// reshape, transpose, slice, flip, broadcast and sliding windows. Attr: Layout.
	View
	Pad    // x, a rank-0 filling. Attr: PadAttr
	Concat // Attr: int, the axis
	// Gather takes x and checked int64 indices, whose axes replace the given one of x. Attr: int, the axis.
	Gather
	// Scatter takes x [outer, size, inner], checked int64 indices [n] and updates
	// [outer, n, inner], which it applies to a copy of x in order. Attr: Combine.
	Scatter

	Reduce  // over trailing axes, which it drops; never half precision. Attr: ReduceAttr
	Scan    // inclusive, along the last axis; never half precision. Attr: Combine (Sum or Product)
	ArgSort // the first int64 positions of a stable sort of the last axis. Attr: SortAttr
	Softmax // along the last axis; never half precision
	// Norm takes x and a scale of its shape, and gives scale * x / sqrt(mean(x*x) + epsilon)
	// along the last axis; never half precision. Attr: NormAttr.
	Norm
	// Rotary takes x, cos and sin of one shape, and makes (a*cos - b*sin, b*cos + a*sin) of each pair (a, b)
	// of the last axis, with the tables' elements at the result's place; never half precision. Attr: RotaryAttr.
	Rotary
	// SegmentReduce takes x [t, c] and rising int32 starts [n+1], and gives [n, c]: row i combines the rows of x
	// from starts[i] up to starts[i+1], both clamped to [0, t]. Never half precision. Attr: Combine, not a position.
	SegmentReduce

	// MatMul takes [batch..., m, k] and [batch..., k, n]. Half precision sums in float32.
	MatMul
	// Conv is channels-last and of floats: x [n, space..., c] and weights
	// [m, kernel..., c/groups] give [n, space..., m]. Half precision sums in float32. Attr: ConvAttr.
	Conv
	// IntMatMul takes int8 or uint8 x [m, k] and y [k, n], x's zero point [] and y's [n], and gives the exact
	// int32 product of what is left of each. IntConv is to Conv likewise; its padding is x's zero point. Attr: ConvAttr.
	IntMatMul
	IntConv
	// Dequantize takes constants: a vector of int8 or uint8 bytes that hold the codes, and a float scale and a zero point
	// of any dtype for each block. It gives (code - zero) * scale in the scale's dtype. Attr: DequantizeAttr.
	Dequantize
	// Attention takes q [b, h, s, d], k [b, g, t, d], v [b, g, t, e] and perhaps a
	// float32 mask [b, h, s, t] that is added to the scaled scores, and gives
	// [b, s, h, e]. Each of the g heads serves h/g neighbours. Attr: AttentionAttr, which has the variants.
	Attention
	// CacheWrite takes a paged cache [pages, 2, g, size, d], keys and values [t, g, d] and int32 slots [t], and
	// gives the cache with token i at row slots[i]%size of page slots[i]/size. A slot out of range is skipped, and
	// one that is named twice is undefined. It works in place: the cache is an input on the device, or another
	// CacheWrite, that nothing else reads, and the input has changed after the run.
	CacheWrite
	// PagedAttention is causal attention over a paged cache. Its arguments are listed with PagedQueries, and it
	// gives [t, h, d]. A NaN or an infinity in a stream's keys or values may reach any of its rows. Attr: PagedAttr.
	PagedAttention
	// Sample takes float32 logits [s, n] and settings [s, SampleSettings], and draws int64 [s].
	Sample
	// Recurrent is an RNN, GRU or LSTM layer of float32 or float64, whose arguments are listed
	// with RecurrentX. It gives [slots, n, d, h], as Attr: RecurrentAttr says.
	Recurrent
	// Forest walks decision trees, and combines the values of the leaves that each row reaches in each group
	// of trees. Its arguments are listed with ForestX, and it gives float64 [n, groups, width]. Attr: Combine.
	Forest
	// Loop runs a graph again and again, and gives the bytes of all its results. Attr: *LoopAttr.
	Loop
	// Part is one of those results. Attr: int, the byte at which it starts.
	Part

	// Native is an operation that only one backend knows, made by its Target's Rewrite. Attr: NativeAttr.
	Native
	// Place is its argument at a layout within a larger tensor, whose other elements are undefined.
	// Only the compiler makes it, to have a part written into its Concat. Attr: PlaceAttr.
	Place
	// Moments takes [rows, n] and gives float32 [rows, n/MomentsWidth, 2]: the sum of each run of elements, and
	// that of their squares. RowStat takes those and gives [rows]. Attr: RowStatAttr. Only the compiler makes them.
	Moments
	RowStat
	// HostCall runs a graph with one output on the host, with its arguments as the inputs. Attr: *Graph.
	HostCall

	opCount
)

// Combine says how two elements become one.
type Combine uint8

// The ways to combine. Largest and Smallest yield NaN if they meet one, and are
// any and all on bool. ArgMax and ArgMin yield the int64 row-major position of
// the first NaN, else of the first extreme. Only Scatter takes Replace.
const (
	Sum Combine = iota
	Product
	Largest
	Smallest
	ArgMax
	ArgMin
	Replace
)

func (c Combine) String() string {
	return [...]string{"sum", "product", "largest", "smallest", "argmax", "argmin", "replace"}[c]
}

// IsPosition reports whether c yields a position and not an element.
func (c Combine) IsPosition() bool { return c == ArgMax || c == ArgMin }

// Op returns the elementwise primitive behind Sum, Product, Largest or Smallest.
func (c Combine) Op() Op { return [...]Op{Add, Mul, Max, Min}[c] }

// PadAttr holds the elements added before and after each axis. None is negative.
type PadAttr struct{ Before, After []int }

// ReduceAttr says how the trailing Axes axes are combined.
type ReduceAttr struct {
	Combine Combine
	Axes    int
}

// SortAttr asks for the first Keep positions. NaN sorts above everything, both
// zeros are equal, and equal elements keep their order in either direction.
type SortAttr struct {
	Keep       int
	Descending bool
}

// ConvAttr has one entry per spatial axis in each slice. Padding is zeros, and never negative.
type ConvAttr struct {
	Strides, Dilations, Before, After []int
	Groups                            int
}

// PlaceAttr lays a Place's argument out. Places with the same Whole share their memory.
type PlaceAttr struct {
	At    Layout
	Whole int
}

// NativeAttr describes a Native value.
type NativeAttr struct {
	Name string
	// Params is the backend's own. It is part of a key: see appendContent.
	Params any
	// MatrixOps counts its multiplications and additions.
	MatrixOps float64
}

// family is a set of dtypes.
type family uint8

const (
	bools family = 1 << iota
	integers
	floats

	numbers  = integers | floats
	anything = bools | numbers
)

func (f family) has(d tensor.DType) bool {
	return f&bools != 0 && d == tensor.Bool || f&integers != 0 && d.IsInteger() || f&floats != 0 && d.IsFloat()
}

var ops = [opCount]struct {
	name  string
	arity int // -1: it varies
	takes family
}{
	Input: {"input", 0, anything}, Const: {"const", 0, anything}, Iota: {"iota", 0, anything},

	Neg: {"neg", 1, numbers}, Abs: {"abs", 1, numbers}, Sign: {"sign", 1, numbers}, Not: {"not", 1, bools | integers},
	Exp: {"exp", 1, floats}, Expm1: {"expm1", 1, floats}, Log: {"log", 1, floats}, Log1p: {"log1p", 1, floats},
	Sqrt: {"sqrt", 1, floats}, Sin: {"sin", 1, floats}, Cos: {"cos", 1, floats}, Tan: {"tan", 1, floats},
	Asin: {"asin", 1, floats}, Acos: {"acos", 1, floats}, Atan: {"atan", 1, floats},
	Sinh: {"sinh", 1, floats}, Cosh: {"cosh", 1, floats}, Tanh: {"tanh", 1, floats},
	Asinh: {"asinh", 1, floats}, Acosh: {"acosh", 1, floats}, Atanh: {"atanh", 1, floats},
	Erf: {"erf", 1, floats}, Sigmoid: {"sigmoid", 1, floats}, Gelu: {"gelu", 1, floats},
	Floor: {"floor", 1, floats}, Ceil: {"ceil", 1, floats}, Round: {"round", 1, floats},

	Add: {"add", 2, numbers}, Sub: {"sub", 2, numbers}, Mul: {"mul", 2, numbers}, Div: {"div", 2, numbers},
	Rem: {"rem", 2, numbers}, Pow: {"pow", 2, numbers}, Max: {"max", 2, anything}, Min: {"min", 2, anything},
	And: {"and", 2, bools | integers}, Or: {"or", 2, bools | integers}, Xor: {"xor", 2, bools | integers},
	Shl: {"shl", 2, integers}, Shr: {"shr", 2, integers},
	Equal: {"equal", 2, anything}, Less: {"less", 2, anything}, LessEqual: {"less_equal", 2, anything},

	Where: {"where", 3, bools}, Cast: {"cast", 1, anything}, Bitcast: {"bitcast", 1, anything},
	CheckIndex: {"check_index", 1, integers}, Copy: {"copy", 1, anything},

	View: {"view", 1, anything}, Pad: {"pad", 2, anything}, Concat: {"concat", -1, anything},
	Gather: {"gather", 2, anything}, Scatter: {"scatter", 3, anything},

	Reduce: {"reduce", 1, anything}, Scan: {"scan", 1, numbers}, ArgSort: {"argsort", 1, anything},
	Softmax: {"softmax", 1, floats}, Norm: {"norm", 2, floats}, Rotary: {"rotary", 3, floats},
	SegmentReduce: {"segment_reduce", 2, anything},

	MatMul: {"matmul", 2, numbers}, Conv: {"conv", 2, floats}, Attention: {"attention", -1, floats},
	CacheWrite: {"cache_write", 4, floats}, PagedAttention: {"paged_attention", 5, floats}, Sample: {"sample", 2, floats},
	IntMatMul: {"int_matmul", 4, integers}, IntConv: {"int_conv", 4, integers}, Dequantize: {"dequantize", 3, integers},
	Recurrent: {"recurrent", -1, floats}, Forest: {"forest", 5, floats}, Loop: {"loop", -1, anything}, Part: {"part", 1, anything},

	Native: {"native", -1, anything}, Place: {"place", 1, anything},
	Moments: {"moments", 1, floats}, RowStat: {"row_stat", 1, floats}, HostCall: {"host_call", -1, anything},
}

func (op Op) String() string {
	if op == 0 || op >= opCount {
		return fmt.Sprintf("op(%d)", uint8(op))
	}
	return ops[op].name
}

// IsUnary reports whether op is an elementwise function of one argument that keeps its dtype.
func (op Op) IsUnary() bool { return op >= Neg && op <= Round }

// IsBinary reports whether op is an elementwise function of two arguments of one dtype.
func (op Op) IsBinary() bool { return op >= Add && op <= LessEqual }

// IsComparison reports whether op is a binary primitive that yields bool.
func (op Op) IsComparison() bool { return op >= Equal && op <= LessEqual }

// IsElementwise reports whether each element of op's result comes from the same position of its arguments.
func (op Op) IsElementwise() bool { return op >= Neg && op <= Copy }

// Takes reports whether op's first argument may have the dtype.
func (op Op) Takes(d tensor.DType) bool { return ops[op].takes.has(d) }
