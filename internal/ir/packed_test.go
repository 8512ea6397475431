package ir_test

import (
	"runtime"
	"testing"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/testing/backendtest"
)

func TestAPackedGraphComesBackAsItWas(t *testing.T) {
	var graphs, copies []*ir.Graph
	var packed []*ir.Packed
	for seed := range 60 {
		g, _ := backendtest.Random(seed).Build()
		graphs, copies = append(graphs, g), append(copies, ir.Extract(g.Outputs...))
		packed = append(packed, ir.Pack(copies[seed]))
	}
	if packed[0].Unpack() != copies[0] {
		t.Error("a graph that is still there was unpacked")
	}
	clear(copies)
	runtime.GC()
	for seed, want := range graphs {
		got := packed[seed].Unpack()
		if got == packed[seed].Unpack() {
			t.Fatal("the packed form keeps the graph alive")
		}
		if err := ir.Check(got); err != nil || got.Key() != want.Key() {
			t.Fatalf("seed %d: %v\n%v\nwant\n%v", seed, err, got, want)
		}
		for id, v := range got.Values {
			if v.Origin != want.Values[id].Origin || v.IsConstant() != want.Values[id].IsConstant() {
				t.Fatalf("seed %d: %v has the origin %v", seed, v, v.Origin)
			}
		}
	}
}
