package onnx_test

import (
	"errors"
	"maps"
	"math"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tensord/tensord/internal/onnx"
	"github.com/tensord/tensord/internal/testing/onnxtest"
	"github.com/tensord/tensord/tensor"
)

// suites holds how many cases must pass: of ONNX 1.24's node cases, and of the other suites of 1.21, which later releases dropped.
var suites = map[string]int{"node": 1955, "pytorch-converted": 82, "pytorch-operator": 35, "simple": 21}

const roundedTwice = "test_attention_4d_causal_fp16_expanded"

// faulty matches the cases whose expected values are at fault, each with the
// comparison that shows it. e2e/cases/disputed.py shows what ONNX Runtime and ONNX's evaluator make of them.
var faulty = map[string]func(inputs []*tensor.Tensor, got, want *tensor.Tensor) error{
	"test_dft_inverse(_opset19)?": differsByNoise,
	roundedTwice:                  differsByTwoRoundings,
	"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True":        expectsOverhangCounted,
	"test_logsoftmax_small_log_probability_float(16|32|64)_axis_-?[01]_expanded(_ver18)?": expectsMoreThanItsGraph,
}

// differsByNoise allows one rounding of the largest element. Ten values are exactly 0, and the
// cases expect their generator's rounding noise there, such as 1.9e-7, to within 1e-7.
func differsByNoise(_ []*tensor.Tensor, got, want *tensor.Tensor) error {
	largest := 0.0
	for i := range want.Len() {
		largest = max(largest, math.Abs(want.Float(i)))
	}
	return onnxtest.Tolerance{Relative: 1e-3, Absolute: largest / (1 << 23)}.Compare(got, want)
}

// differsByTwoRoundings is for a case that allows one, and for the reference evaluator alone.
// That rounds the softmax to float16, where the backends find the attention and keep its digits.
func differsByTwoRoundings(_ []*tensor.Tensor, got, want *tensor.Tensor) error {
	return onnxtest.Tolerance{Relative: 2.0 / 1024}.Compare(got, want)
}

// expectsOverhangCounted finds the only difference in the last window of each axis. That has 4 of its 5 taps
// inside the input, and the expected values divide by all 5, although no padding was asked for.
func expectsOverhangCounted(_ []*tensor.Tensor, got, want *tensor.Tensor) error {
	counted, size := tensor.New(got.DType, got.Shape), got.Shape[2]
	for i := range got.Len() {
		v := got.Float(i)
		for _, place := range []int{i % size, i / size % size, i / size / size} {
			if place == size-1 {
				v *= 4.0 / 5
			}
		}
		counted.SetFloat(i, v)
	}
	return onnxtest.Conformance.Compare(counted, want)
}

// expectsMoreThanItsGraph is for Log(ReduceSum(Exp(x))) where that sum rounds to exactly 1, so that its logarithm is 0.
func expectsMoreThanItsGraph(in []*tensor.Tensor, got, want *tensor.Tensor) error {
	total := tensor.New(want.DType, nil)
	for i := range want.Len() {
		total.SetFloat(0, math.Exp(in[0].Float(i)-want.Float(i)))
		if in[0].Float(i) == 0 && total.Float(0) != 1 {
			return errors.New("the sum is not 1")
		}
	}
	return onnxtest.Tolerance{}.Compare(got, in[0])
}

func folderFrom(t testing.TB, variable, what string) string {
	t.Helper()
	folder := os.Getenv(variable)
	if folder == "" {
		t.Skipf("needs %s, the folder of %s", variable, what)
	}
	return folder
}

func sharedFolder(t testing.TB) string {
	return folderFrom(t, "TENSORD_SHARED", "models that are not part of the project")
}

// checkAll runs a folder's cases in parallel, and returns each one's error by name.
func checkAll(folder string, tolerance onnxtest.Tolerance, run onnxtest.Run) map[string]error {
	var group errgroup.Group
	var mu sync.Mutex
	group.SetLimit(runtime.GOMAXPROCS(0))
	results := map[string]error{}
	for _, one := range onnxtest.Cases(folder) {
		group.Go(func() error {
			err := checkCase(one, tolerance, run)
			mu.Lock()
			defer mu.Unlock()
			results[filepath.Base(one)] = err
			return nil
		})
	}
	_ = group.Wait()
	return results
}

var errFaulty = errors.New("the expected values are at fault")

func checkCase(folder string, tolerance onnxtest.Tolerance, run onnxtest.Run) error {
	var showFault func(inputs []*tensor.Tensor, got, want *tensor.Tensor) error
	for pattern, show := range faulty {
		if matches, _ := regexp.MatchString("^"+pattern+"$", filepath.Base(folder)); matches {
			showFault = show
		}
	}
	if showFault == nil {
		return onnxtest.Check(folder, tolerance, run)
	}
	var evidence error
	err := onnxtest.Check(folder, tolerance, func(m *onnx.Model, inputs []*tensor.Tensor) ([]*tensor.Tensor, error) {
		got, err := run(m, inputs)
		want, readErr := onnxtest.ReadTensors(filepath.Join(folder, "test_data_set_0"), "output", 1)
		if err := errors.Join(err, readErr); err != nil {
			return nil, err
		}
		evidence = showFault(inputs, got[0], want[0])
		return got, nil
	})
	if errors.Is(err, onnxtest.ErrWrong) && evidence == nil {
		return errFaulty
	}
	return err
}

func TestConformance(t *testing.T) {
	root := folderFrom(t, "TENSORD_ONNX_CASES", "ONNX's suites, which .ci/checks/20-onnx.sh gathers")
	onEachBackend(t, func(t *testing.T, run onnxtest.Run) {
		for suite, least := range suites {
			results := checkAll(filepath.Join(root, suite), onnxtest.Conformance, run)
			maps.DeleteFunc(results, func(name string, _ error) bool {
				return strings.Contains(name, "training") || strings.Contains(name, "bernoulli")
			})
			passed := 0
			for name, err := range results {
				if err == nil {
					passed++
				} else if !errors.Is(err, onnx.ErrUnsupported) && !errors.Is(err, errFaulty) || name == roundedTwice && path.Base(t.Name()) != "reference" {
					t.Errorf("%s: %v", name, err)
				}
			}
			t.Logf("%s: %d cases pass", suite, passed)
			if passed < least {
				t.Errorf("%s: fewer than %d cases pass", suite, least)
			}
		}
	})
}

func requireAll(t *testing.T, folders ...string) {
	onEachBackend(t, func(t *testing.T, run onnxtest.Run) {
		for _, folder := range folders {
			results := checkAll(folder, onnxtest.Models, run)
			if len(results) == 0 {
				t.Errorf("%s holds no case", folder)
			}
			for name, err := range results {
				if err != nil {
					t.Errorf("%s: %v", name, err)
				}
			}
			t.Logf("%s: %d cases ran", filepath.Base(folder), len(results))
		}
	})
}

func TestModels(t *testing.T) {
	requireAll(t, filepath.Join(sharedFolder(t), "models"), filepath.Join(sharedFolder(t), "real-models"))
}

func TestGeneratedCases(t *testing.T) {
	requireAll(t, filepath.SplitList(folderFrom(t, "TENSORD_MORE_CASES", "what the scripts in e2e/cases write"))...)
}
