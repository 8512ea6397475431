package ops_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/ops"
)

func TestSelectTakesBothSpellings(t *testing.T) {
	for names, want := range map[string]string{
		"relu": "onnx.Relu relu", "LogSoftmax": "log_softmax onnx.LogSoftmax", "onnx.Relu": "onnx.Relu", "conv randn": "onnx.Conv randn",
	} {
		selected, err := ops.Select(strings.Fields(names))
		if got := strings.Join(slices.Sorted(maps.Keys(selected)), " "); err != nil || got != want {
			t.Errorf("%s selects %q, want %q; %v", names, got, want, err)
		}
	}
}
