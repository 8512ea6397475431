package onnx_test

import (
	"errors"
	"maps"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tensord/tensord/internal/onnx"
	"github.com/tensord/tensord/internal/testing/onnxtest"
	"github.com/tensord/tensord/tensor"
)

// suites holds, for each of ONNX 1.21's suites, how many cases must pass.
var suites = map[string]int{"node": 1417, "pytorch-converted": 82, "pytorch-operator": 35, "simple": 15}

// faulty lists the cases whose expected values are at fault, each with the
// comparison that shows it. docs/operators.md gives the reasons.
var faulty = map[string]func(inputs []*tensor.Tensor, got, want *tensor.Tensor) error{
	"test_dft_inverse":                   differsByNoise,
	"test_dft_inverse_opset19":           differsByNoise,
	"test_qlinearmatmul_2D_int8_float16": expectsWrapping,
	"test_qlinearmatmul_2D_int8_float32": expectsWrapping,
	"test_qlinearmatmul_3D_int8_float16": expectsWrapping,
	"test_qlinearmatmul_3D_int8_float32": expectsWrapping,
}

// differsByNoise allows one rounding of the largest element.
func differsByNoise(_ []*tensor.Tensor, got, want *tensor.Tensor) error {
	largest := 0.0
	for i := range want.Len() {
		largest = max(largest, math.Abs(want.Float(i)))
	}
	return onnxtest.Tolerance{Relative: 1e-3, Absolute: largest / (1 << 23)}.Compare(got, want)
}

// expectsWrapping computes a QLinearMatMul in plain Go. The answer must be that
// saturated, as the standard says, and the expected values that wrapped around.
func expectsWrapping(in []*tensor.Tensor, got, want *tensor.Tensor) error {
	x, y := in[0], in[3]
	rows, depth, columns := x.Shape[len(x.Shape)-2], x.Shape[len(x.Shape)-1], y.Shape[len(y.Shape)-1]
	saturated, wrapped := tensor.New(tensor.Int8, want.Shape), tensor.New(tensor.Int8, want.Shape)
	for i := range want.Len() {
		row, total := i/columns, 0.0
		for k := range depth {
			total += (x.Float(row*depth+k) - in[2].Float(0)) * (y.Float((row/rows*depth+k)*columns+i%columns) - in[5].Float(0))
		}
		exact := math.RoundToEven(total*in[1].Float(0)*in[4].Float(0)/in[6].Float(0)) + in[7].Float(0)
		saturated.SetFloat(i, min(max(exact, math.MinInt8), math.MaxInt8))
		wrapped.SetFloat(i, exact)
	}
	oneStep := onnxtest.Tolerance{Absolute: 1} // the expected values multiply float16 scales in float16
	return errors.Join(onnxtest.Conformance.Compare(got, saturated), oneStep.Compare(want.Cast(tensor.Float32), wrapped.Cast(tensor.Float32)))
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
	showFault := faulty[filepath.Base(folder)]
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
	root := folderFrom(t, "TENSORD_ONNX_CASES", "ONNX 1.21's cases (onnx/backend/test/data)")
	onEachBackend(t, func(t *testing.T, run onnxtest.Run) {
		for suite, least := range suites {
			results := checkAll(filepath.Join(root, suite), onnxtest.Conformance, run)
			maps.DeleteFunc(results, func(name string, _ error) bool { return strings.Contains(name, "training") })
			passed := 0
			for name, err := range results {
				if err == nil {
					passed++
				} else if !errors.Is(err, onnx.ErrUnsupported) && !errors.Is(err, errFaulty) {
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
