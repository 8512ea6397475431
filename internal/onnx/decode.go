package onnx

import (
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/mapped"
)

const (
	// maxNesting bounds subgraphs within subgraphs, and functions that call functions.
	maxNesting = 64
	// partsPerNode bounds the names, attributes and sizes that a file may hold for each node that it
	// is allowed. One takes two bytes in the file, and up to a hundred times that in memory.
	partsPerNode = 20
)

// decoder reads the messages of onnx.proto. The numbers in its switches are that file's field numbers.
type decoder struct {
	main     *mapped.File
	open     opener
	external map[string]*mapped.File
	names    *names

	nodes, maxNodes         int
	parts, entries, nesting int
}

func newDecoder(main *mapped.File, open opener, maxNodes int) *decoder {
	return &decoder{main: main, open: open, external: map[string]*mapped.File{}, names: newNames(), maxNodes: maxNodes}
}

func (d *decoder) countPart() {
	d.parts++
	if d.parts/partsPerNode > max(d.maxNodes, DefaultMaxNodes) {
		ir.Failf("the model holds more than %d names, attributes and sizes", d.parts-partsPerNode)
	}
}

// countEntry counts one of an attribute's list, of which a forest has millions.
func (d *decoder) countEntry() {
	const entriesPerPart = 16
	d.entries++
	if d.entries%entriesPerPart == 0 {
		d.countPart()
	}
}

// countNodes counts a message's nodes before any is decoded, so that refusing too many takes no memory.
func (d *decoder) countNodes(message []byte, nodeField protowire.Number) {
	for f := range fields(message) {
		if f.number != nodeField {
			continue
		}
		d.nodes++
		if d.nodes > d.maxNodes {
			ir.Failf("the model has more nodes than the limit of %d (--max-nodes)", d.maxNodes)
		}
	}
}

func (d *decoder) name(f field) name {
	d.countPart()
	return d.names.of(f.bytes())
}

func domainOf(f field) string {
	if domain := f.text(); domain != "ai.onnx" {
		return domain
	}
	return ""
}

func (d *decoder) model(message []byte) *modelFile {
	m := &modelFile{opsets: opsets{}, functions: map[operatorID]*function{}}
	for f := range fields(message) {
		switch f.number {
		case 2:
			m.producer = label(f.text())
		case 7:
			m.graph = d.graph(f.bytes())
		case 8:
			d.opset(f.bytes(), m.opsets)
		case 14:
			if key, text := entryOf(f.bytes()); key == "feature_names" {
				m.featureNames = text
			}
		case 25:
			id, fn := d.function(f.bytes())
			m.functions[id] = fn
		}
	}
	if m.graph == nil {
		ir.Failf("the file holds no graph: it is not an ONNX model, or was cut off")
	}
	if len(m.opsets) == 0 { // they follow the graph in the file
		ir.Failf("the model names no opset: it was cut off, or is older than opset %d", oldestOpset)
	}
	return m
}

// entryOf reads a StringStringEntryProto.
func entryOf(message []byte) (key, text string) {
	for f := range fields(message) {
		switch f.number {
		case 1:
			key = f.text()
		case 2:
			text = f.text()
		}
	}
	return key, text
}

func (d *decoder) opset(message []byte, into opsets) {
	d.countPart()
	domain, version := "", 0
	for f := range fields(message) {
		switch f.number {
		case 1:
			domain = domainOf(f)
		case 2:
			version = f.integer()
		}
	}
	into[domain] = max(into[domain], version)
}

func (d *decoder) function(message []byte) (id operatorID, fn *function) {
	d.countPart()
	d.countNodes(message, 7)
	fn = &function{body: &graph{}, opsets: opsets{}, defaults: attributes{}}
	for f := range fields(message) {
		switch f.number {
		case 1:
			id.op = f.text()
		case 4:
			fn.body.inputs = append(fn.body.inputs, valueInfo{name: d.name(f)})
		case 5:
			fn.body.outputs = append(fn.body.outputs, valueInfo{name: d.name(f)})
		case 7:
			fn.body.nodes = append(fn.body.nodes, d.node(f.bytes()))
		case 9:
			d.opset(f.bytes(), fn.opsets)
		case 10:
			id.domain = domainOf(f)
		case 11:
			d.attribute(f.bytes(), fn.defaults)
		case 13:
			id.overload = f.text()
		}
	}
	return id, fn
}

func (d *decoder) graph(message []byte) *graph {
	d.nesting++
	if d.nesting > maxNesting {
		ir.Failf("the model's subgraphs are nested more than %d deep", maxNesting)
	}
	d.countNodes(message, 1)
	g := &graph{constants: map[name]*constant{}}
	for f := range fields(message) {
		switch f.number {
		case 1:
			g.nodes = append(g.nodes, d.node(f.bytes()))
		case 5:
			c := d.tensor(f.bytes())
			g.constants[c.name] = c
		case 11:
			g.inputs = append(g.inputs, d.valueInfo(f.bytes()))
		case 12:
			g.outputs = append(g.outputs, d.valueInfo(f.bytes()))
		case 15:
			c := d.sparseTensor(f.bytes())
			g.constants[c.name] = c
		}
	}
	d.nesting--
	return g
}

func (d *decoder) node(message []byte) *node {
	n := &node{}
	for f := range fields(message) {
		switch f.number {
		case 1:
			n.inputs = append(n.inputs, d.name(f))
		case 2:
			n.outputs = append(n.outputs, d.name(f))
		case 3:
			n.name = shorten(f.text())
		case 4:
			n.id.op = f.text()
		case 5:
			if n.attributes == nil {
				n.attributes = attributes{}
			}
			d.attribute(f.bytes(), n.attributes)
		case 7:
			n.id.domain = domainOf(f)
		case 8:
			n.id.overload = f.text()
		}
	}
	return n
}

func (d *decoder) attribute(message []byte, into attributes) {
	d.countPart()
	var key string
	var kind int
	a := &attribute{}
	for f := range fields(message) {
		switch f.number {
		case 1:
			key = f.text()
		case 2, 7:
			for bits := range f.fixed32s() {
				a.floats = append(a.floats, float32Of(bits))
			}
		case 3, 8:
			for v := range f.varints() {
				d.countEntry()
				a.ints = append(a.ints, int(v))
			}
		case 4, 9:
			d.countEntry()
			a.texts = append(a.texts, f.text())
		case 5:
			a.constant = d.tensor(f.bytes())
		case 6:
			a.graph = d.graph(f.bytes())
		case 20:
			kind = f.integer()
		case 21:
			a.reference = f.text()
		case 22:
			a.constant = d.sparseTensor(f.bytes())
		}
	}
	switch { // writers of proto3 leave out a float, an integer or a text that is zero
	case kind == 1 && a.floats == nil:
		a.floats = []float64{0}
	case kind == 2 && a.ints == nil:
		a.ints = []int{0}
	case kind == 3 && a.texts == nil:
		a.texts = []string{""}
	}
	into[key] = a
}

func (d *decoder) appendInts(list []int, f field) []int {
	for v := range f.varints() {
		d.countPart()
		list = append(list, int(v))
	}
	return list
}

func (d *decoder) valueInfo(message []byte) (info valueInfo) {
	d.countPart()
	for f := range fields(message) {
		switch f.number {
		case 1:
			info.name = d.name(f)
		case 2:
			d.valueType(f.bytes(), &info)
		}
	}
	return info
}

func (d *decoder) valueType(message []byte, info *valueInfo) {
	for f := range fields(message) {
		switch f.number {
		case 1:
			d.tensorType(f.bytes(), info)
		case 4:
			info.kind = "a sequence"
		case 5:
			info.kind = "a map"
			d.mapValues(f.bytes(), info)
		case 8:
			info.kind = "a sparse tensor"
		case 9:
			info.kind = "an optional"
		}
	}
}

// mapValues reads the element type of a map's values, if they are tensors.
func (d *decoder) mapValues(message []byte, info *valueInfo) {
	for f := range fields(message) {
		if f.number != 2 {
			continue
		}
		for kind := range fields(f.bytes()) {
			if kind.number == 1 {
				d.tensorType(kind.bytes(), info)
			}
		}
	}
}

func (d *decoder) tensorType(message []byte, info *valueInfo) {
	for f := range fields(message) {
		switch f.number {
		case 1:
			info.element = elementType(f.integer())
		case 2:
			info.ranked = true
			for dim := range fields(f.bytes()) {
				if dim.number == 1 {
					d.dimension(dim.bytes(), info)
				}
			}
		}
	}
}

func (d *decoder) dimension(message []byte, info *valueInfo) {
	d.countPart()
	size, symbol := -1, ""
	for f := range fields(message) {
		switch f.number {
		case 1:
			size = max(f.integer(), -1)
		case 2:
			symbol = shorten(f.text())
		}
	}
	info.shape, info.symbols = append(info.shape, size), append(info.symbols, symbol)
}
