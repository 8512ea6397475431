package config

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/testing/mutate"
	"github.com/tensord/tensord/tensor"
)

const everySpelling = "\xef\xbb\xbf# a comment\r\n" + `
name: 'cl' "assifier"; platform: "onnxruntime_onnx", max_batch_size: 8
input [{ name: "x" data_type: TYPE_FP32 format: FORMAT_NCHW dims: [3, -1] }]
input: < name: "n" data_type: 9 dims: 1 reshape { shape: [] } optional: f >
output { name: "y" data_type: TYPE_BF16 dims: 2 dims: 5 label_filename: "labels.txt" }
version_policy: { all {} }
instance_group [{ count: 2 kind: KIND_GPU gpus: [1] rate_limiter { resources { name: "r" count: 1 } } }]
dynamic_batching {
  preferred_batch_size: [4, 8] preserve_ordering: True priority_levels: 2 default_priority_level: 2
  priority_queue_policy { key: 1 value { timeout_action: DELAY default_timeout_microseconds: 100 } }
}
model_warmup [{ name: "w" batch_size: 1 inputs { key: "x" value { data_type: TYPE_FP32 dims: [3, 1] zero_data: true } } }]
optimization {
  cuda { graphs: 1 graph_spec { batch_size: 1 input { key: "x" value { dim: [3, 1] } } } }
  execution_accelerators { gpu_execution_accelerator: [{ name: "tensorrt" parameters { key: "precision_mode" value: "FP16" } }] }
}
parameters { key: "precision" value { string_value: "fp16" } }
parameters { key: "intra_op_thread_count" value: { string_value: "2" } }
`

func TestParseText(t *testing.T) {
	m, err := ParseText([]byte(everySpelling))
	if err != nil {
		t.Fatal(err)
	}
	device, instances := m.Device(), m.Instances(4)
	if m.Name != "classifier" || m.MaxBatch() != 8 || device != "cuda:1" || instances != 2 ||
		m.Inputs[1].DataType.DType() != tensor.Int64 || m.Inputs[1].Reshape == nil || !slices.Equal(m.Outputs[0].Dims, []int{2, 5}) ||
		m.DynamicBatching.PriorityPolicies[1] != (QueuePolicy{TimeoutAction: Delay, DefaultTimeout: 100}) {
		t.Errorf("read as %+v", m)
	}
	want := []string{"dynamic_batching.preserve_ordering", "instance_group.rate_limiter", "optimization", "parameters.intra_op_thread_count"}
	if !slices.Equal(m.Ignored(), want) {
		t.Errorf("ignored: %q", m.Ignored())
	}

	text, _ := json.Marshal(m)
	for _, want := range []string{`"dims":[3,-1]`, `"data_type":"TYPE_BF16"`, `"reshape":{"shape":[]}`, `"batch_input":[]`, `"1":{`, `"all":{}`} {
		if !strings.Contains(string(text), want) {
			t.Errorf("%s lacks %s", text, want)
		}
	}
	if strings.Contains(string(text), "sequence_batching") || strings.Contains(string(text), "null") {
		t.Errorf("an unset message is printed: %s", text)
	}
	if again, err := ParseJSON(text); err != nil || !reflect.DeepEqual(again, m) {
		t.Errorf("JSON reads back as %+v: %v", again, err)
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		`backend: "python"`:                              `backend "python" is not supported`,
		`platform: "tensorrt_plan"`:                      "export the model to ONNX",
		`sequence_batching { iterative_sequence: true }`: "iterative_sequence is not supported",
		`sequence_batching { control_input { name: "s" control { int32_false_true: [1] } } }`: "needs two values",
		`model_transaction_policy { decoupled: true }`:                                        "decoupled",
		"\nmax_batchsize: 4":                                             "line 2:1): unknown field: max_batchsize",
		`inputs { name: "x" }`:                                           "calls it input",
		`input { name: "x" data_type: 99 }`:                              "99 stands for none",
		`input { name: "x" dims: [2, 3] reshape { shape: [5] } }`:        "different numbers of elements",
		`input [{ name: "x" }, { name: "x" }]`:                           "given twice",
		`dynamic_batching { priority_levels: 2 }`:                        "must be in 1..2",
		`max_batch_size: 2 dynamic_batching { preferred_batch_size: 4 }`: "preferred_batch_size 4",
		`version_policy { all {} latest { num_versions: 1 } }`:           "only one",
		`platform: "ensemble"`:                                           "ensemble_scheduling",
		strings.Repeat("a{", 400_000):                                    "unknown field",
	} {
		if _, err := ParseText([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %v, want %q", text, err, want)
		}
	}
	if _, err := ParseJSON([]byte(`{"input":[{"name":"x","datatype":"FP32"}]}`)); err == nil || !strings.Contains(err.Error(), "data_type") {
		t.Errorf("got %v", err)
	}
}

func TestVersionPolicies(t *testing.T) {
	for text, want := range map[string][]int{
		``: {10},
		`version_policy { latest { num_versions: 2 } }`:    {2, 10},
		`version_policy { latest { num_versions: 9 } }`:    {1, 2, 10},
		`version_policy { all {} }`:                        {1, 2, 10},
		`version_policy { specific { versions: [7, 1] } }`: {1},
	} {
		m, err := ParseText([]byte(text))
		if err != nil || !slices.Equal(m.VersionPolicy.Select([]int{1, 2, 10}), want) {
			t.Errorf("%s: %v does not select %v", text, err, want)
		}
	}
}

func TestEveryDTypeHasADataType(t *testing.T) {
	for _, dtype := range tensor.DTypes() {
		if got := DataTypeOf(dtype); got.String() != "TYPE_"+dtype.Protocol() {
			t.Errorf("%v is %v", dtype, got)
		}
	}
}

func FuzzParseText(f *testing.F) {
	for _, text := range append(mutate.Of(1000, everySpelling), everySpelling) {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		m, err := ParseText(text)
		if err != nil {
			return
		}
		if printed, err := json.Marshal(m); err == nil {
			if _, err := ParseJSON(printed); err != nil && !strings.Contains(string(printed), `\ufffd`) {
				t.Errorf("%s does not read back: %v", printed, err)
			}
		}
	})
}

func TestPlacementOnFourGPUs(t *testing.T) {
	for groups, want := range map[string]string{
		``:                                       ` [] 4`,
		`{ count: 2 }`:                           ` [] 8`,
		`{ kind: KIND_GPU }`:                     `cuda [] 4`,
		`{ kind: KIND_CPU count: 2 }`:            `cpu [] 2`,
		`{ gpus: 1 }, { gpus: 3 passive: true }`: `cuda:1 [cuda:1] 1`,
		`{ gpus: [3, 1] count: 2 }, { gpus: 1 }`: `cuda [cuda:1 cuda:3] 5`,
		`{ gpus: 1 }, { kind: KIND_GPU }`:        `cuda [] 5`,
		`{ gpus: 1 }, { kind: KIND_CPU }`:        ` [cuda:1] 2`,
	} {
		m, err := ParseText([]byte("instance_group [" + groups + "]"))
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprintf("%s %v %d", m.Device(), m.GPUs(), m.Instances(4)); got != want {
			t.Errorf("%s: got %q, want %q", groups, got, want)
		}
	}
}
