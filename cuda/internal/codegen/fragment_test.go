package codegen

import (
	"bytes"
	"slices"
	"testing"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/testing/backendtest"
	"github.com/tensord/tensord/tensor"
)

// doubting lowers each kernel a second time, without the fragments that earlier ones have left.
type doubting struct {
	*Target
	t *testing.T
}

func (d doubting) Lower(k *backend.Kernel) ([]backend.Launch, int, error) {
	kept := fragments.byKey
	fragments.byKey = map[string]*fragment{}
	want, _, _ := d.Target.Lower(k)
	fragments.byKey = kept
	got, scratch, err := d.Target.Lower(k)
	for i, launch := range got {
		x, y := launch.Impl.(*Code), want[i].Impl.(*Code)
		if x.Generated != y.Generated || !bytes.Equal(x.Params, y.Params) || !slices.Equal(x.Pointers, y.Pointers) {
			d.t.Errorf("%s differs from what is written anew:\n%s\n%s", launch.Name, x.Generated, y.Generated)
		}
	}
	return got, scratch, err
}

func TestRepeatedFragmentsAreWhatWouldBeWritten(t *testing.T) {
	cases := backendtest.LayerCases(tensor.Float16)
	for seed := range 100 {
		cases = append(cases, backendtest.Random(seed))
	}
	for _, c := range cases {
		g, _ := c.Build()
		for _, arch := range []int{80, 90} {
			target := doubting{NewTarget("cuda:0", arch, 132, func() bool { return false }), t}
			if _, err := compile.Compile(t.Context(), g, target, compile.Options{Precision: backend.FP16}); err != nil {
				t.Fatal(c.Name, err)
			}
		}
	}
}
