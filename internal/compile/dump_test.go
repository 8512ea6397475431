package compile_test

import (
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
)

func TestAfterShowsWhatEachPassDid(t *testing.T) {
	g := build(t, func(b tracer) *ir.Value { return b.Relu(b.MatMul(b.input(64, 64), b.weight(64, 64))) })
	firstShownBy := map[string]string{"float16": "precision", "native": "target", "// weight": "weights",
		"kernel 0": "fuse", "gemm_sm90_": "jobs", "stream 0": "streams", "writes": "buffers"}
	done := map[string]bool{}
	for _, pass := range compile.PassNames() {
		done[pass] = true
		text, err := compile.After(t.Context(), pass, g, hopper(t), compile.Options{Precision: "fp16"})
		if err != nil {
			t.Fatal(err)
		}
		for word, by := range firstShownBy {
			if strings.Contains(text, word) != done[by] {
				t.Errorf("%q should show from %s on; after %s the graph is\n%s", word, by, pass, text)
			}
		}
	}
	if _, err := compile.After(t.Context(), "fuze", g, hopper(t), compile.Options{}); fault.CodeOf(err) != fault.Invalid {
		t.Errorf("an unknown pass gives %v", err)
	}
}
