// Package onnx reads ONNX models and lowers their operators onto the graph.
//
// Loading checks all that can be checked without inputs. Tracing then builds
// the graph for given input shapes: sizes are constants, branches are taken,
// loops whose rounds differ in their shapes are unrolled, and sequences and optionals disappear.
package onnx

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/mapped"
	"github.com/tensord/tensord/tensor"
)

// DefaultMaxNodes is the limit on a model's nodes where Options sets none.
const DefaultMaxNodes = 200_000

// Options bounds what loading accepts. The zero value is ready for use.
type Options struct {
	// MaxNodes counts the nodes of subgraphs and functions too.
	MaxNodes int
	// MaxBytes bounds the files that Open reads, together. Zero means no bound.
	MaxBytes int64
	// Files holds, by relative path, the external data that came along with the bytes given to Parse.
	Files map[string][]byte
}

// Model is a loaded model. It never changes, and is safe for concurrent use.
type Model struct {
	// Inputs must all be fed.
	Inputs []ir.Port
	// Defaults are the inputs that have an initializer, and so may be fed.
	Defaults []ir.Port
	Outputs  []ir.Port
	// Opset is the version of the standard operators, or 0 if the model uses none.
	Opset    int
	Producer string
	Nodes    int

	// Strings is the vocabulary. Trace takes and gives strings as int64 positions in it, or beyond its end.
	Strings []string

	words      *names
	tableBytes int
	graph      *graph
	names      *names
	files      []*mapped.File
}

// Parse loads a model from its bytes, which it keeps: they must not change
// afterwards. It opens no file. Its errors match ErrInvalid or ErrUnsupported.
func Parse(data []byte, options Options) (*Model, error) {
	beside := map[string]*mapped.File{}
	for name, data := range options.Files {
		beside[name] = &mapped.File{Data: data}
	}
	return Load(&mapped.File{Data: data}, beside, options)
}

// Load is Parse for files that may be mapped. beside holds the external data by relative path.
func Load(main *mapped.File, beside map[string]*mapped.File, options Options) (*Model, error) {
	defer main.Evict()
	return load(main, givenFiles(beside), options)
}

func load(main *mapped.File, external opener, options Options) (*Model, error) {
	d := newDecoder(main, external, cmp.Or(options.MaxNodes, DefaultMaxNodes))
	var m *Model
	if err := ir.Try(func() { m = link(d.model(main.Data), d.names) }); err != nil {
		return nil, explain(main.Data, err)
	}
	m.Nodes, m.files = d.nodes, append(slices.Collect(maps.Values(d.external)), main)
	return m, nil
}

// Bytes returns the size of the model's files.
func (m *Model) Bytes() (total int64) {
	for _, file := range m.files {
		total += int64(len(file.Data))
	}
	return total
}

// HeldBytes returns how much of Bytes stays in memory. The rest is mapped, and is in memory only while it is read.
func (m *Model) HeldBytes() int64 {
	total := int64(m.tableBytes)
	for _, file := range m.files {
		total += int64(file.HeldBytes())
	}
	return total
}

// Trace builds the model's graph over the inputs, given by name, and returns a
// value for each of Outputs. As the builder's methods do, it reports an error by
// ending the enclosing ir.Try or ir.Build.
func (m *Model) Trace(ctx context.Context, b *ir.Builder, feed map[string]*ir.Value) []*ir.Value {
	t := newTracer(ctx, b)
	t.words = m.words
	defer t.close()
	top := t.open(m.graph, nil)
	defer top.close()
	ports := slices.Concat(m.Inputs, m.Defaults)
	for i, port := range ports {
		if v := feed[port.Name]; v != nil {
			checkPort(port, v)
			top.values[m.names.ids[port.Name]] = value{tensor: v, isText: port.DType == tensor.String}
		} else if i < len(m.Inputs) {
			ir.Failf("the model's input %s is missing", quote(port.Name))
		}
	}
	if len(top.values) < len(feed) {
		for _, name := range slices.Sorted(maps.Keys(feed)) {
			if !slices.ContainsFunc(ports, func(p ir.Port) bool { return p.Name == name }) {
				ir.Failf("the model has no input %s", quote(name))
			}
		}
	}
	outputs := make([]*ir.Value, len(m.Outputs))
	for i, result := range top.run() {
		port := m.Outputs[i]
		outputs[i] = result.plain("the output " + quote(port.Name))
		computed := outputs[i].DType
		if result.isText {
			computed = tensor.String
		}
		if computed != port.DType && port.DType != 0 {
			ir.Failf("the model declares its output %s as %v, but computes %v", quote(port.Name), port.DType, computed)
		}
	}
	return outputs
}

func checkPort(p ir.Port, v *ir.Value) {
	if v.DType != p.DType && p.DType != tensor.String {
		ir.Failf("the model's input %s takes %v, not %v", quote(p.Name), p.DType, v.DType)
	}
	if !p.Accepts(v.Shape) {
		ir.Failf("the model's input %s takes shape %s, not %v", quote(p.Name), p.ShapeText(), v.Shape)
	}
}

// ParseTensor reads a TensorProto, the format of the inputs and outputs of ONNX's test cases.
func ParseTensor(data []byte) (t *tensor.Tensor, err error) {
	err = ir.Try(func() {
		c := newDecoder(&mapped.File{Data: data}, givenFiles(nil), 0).tensor(data)
		if c.element == stringElement {
			t = tensor.FromStrings(c.shape, c.texts...)
			return
		}
		dtype := c.element.dtype()
		t = tensor.New(c.data.DType, c.shape)
		copy(t.Data, c.data.Data)
		t = t.Cast(dtype)
	})
	return t, err
}
