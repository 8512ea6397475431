package transformer

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

type rope struct {
	Type    string  `json:"rope_type"`
	OldType string  `json:"type"`
	Theta   float64 `json:"rope_theta"`
	Share   float64 `json:"partial_rotary_factor"`
	Full    *rope   `json:"full_attention"`
	Sliding *rope   `json:"sliding_attention"`

	// Factor slows the rotations down. Llama 3 spares those that turn over High times in the context
	// that it was trained on, and blends down to Low times.
	Factor  float64 `json:"factor"`
	Low     float64 `json:"low_freq_factor"`
	High    float64 `json:"high_freq_factor"`
	Trained float64 `json:"original_max_position_embeddings"`
}

// scaling returns how positions are stretched, or "".
func (r *rope) scaling() string {
	if r == nil {
		return ""
	}
	return cmp.Or(strings.TrimPrefix(cmp.Or(r.Type, r.OldType), "default"), r.Full.scaling(), r.Sliding.scaling())
}

func (r *rope) theta() float64 {
	if r == nil {
		return 0
	}
	return r.Theta
}

// scaledRope returns the settings that say how positions are stretched. Older files have them under another name.
func (t tower) scaledRope() *rope {
	if t.RopeScaling.scaling() != "" {
		return &t.RopeScaling
	}
	return &t.Rope
}

func (t tower) checkRope() error {
	r := t.scaledRope()
	switch scaling := r.scaling(); {
	case t.rotary && cmp.Or(r.Share, t.RotaryShare, 1) != 1:
		return fmt.Errorf("a partial_rotary_factor of %v is not built in", cmp.Or(r.Share, t.RotaryShare))
	case scaling == "":
	case scaling != "linear" && scaling != "llama3", t.windows:
		return fmt.Errorf("the rope_type %.40q is not built in", scaling)
	case r.Factor <= 0, scaling == "llama3" && (r.Low <= 0 || r.High < r.Low || r.Trained <= 0):
		return fmt.Errorf("the rope_type %q lacks one of its factors, or original_max_position_embeddings", scaling)
	}
	return nil
}

func (r *rope) scaled(frequency float64) float64 {
	turns := r.Trained * frequency / (2 * math.Pi)
	switch scaling := r.scaling(); {
	case scaling == "", scaling == "llama3" && turns >= r.High:
		return frequency
	case scaling == "linear", turns <= r.Low:
		return frequency / r.Factor
	default:
		spared := (turns - r.Low) / (r.High - r.Low)
		return frequency * (spared + (1-spared)/r.Factor)
	}
}

func (t tower) ropeTheta(layer int) float64 {
	if t.isLocal(layer) {
		return cmp.Or(t.Rope.Sliding.theta(), t.LocalRopeTheta)
	}
	return cmp.Or(t.Rope.Full.theta(), t.Rope.Theta, t.RopeTheta)
}

// rotate applies rotary position embeddings to [rows, heads, length, size], pairing the two halves of a head.
func (p *pass) rotate(x *ir.Value, theta float64) *ir.Value {
	half := x.Shape[3] / 2
	frequencies := tensor.New(tensor.Float32, tensor.Shape{half})
	for i := range half {
		frequencies.SetFloat(i, p.scaledRope().scaled(math.Pow(theta, -float64(i)/float64(half))))
	}
	positions := p.Iota(x.Shape[2])
	if p.step != nil {
		positions = p.step.Positions
	}
	angles := p.Mul(p.Unsqueeze(p.Cast(positions, tensor.Float32), 1), p.Const(frequencies))
	return p.RotaryByPairs(x, p.Apply(ir.Cos, angles), p.Apply(ir.Sin, angles), ir.RotaryAttr{})
}
