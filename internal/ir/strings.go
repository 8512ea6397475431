package ir

import "github.com/tensord/tensord/tensor"

// StringFunc makes tensors of strings or numbers from tensors of strings. It
// counts memory that may be far more than its operands' with reserve.
type StringFunc func(operands []*tensor.Tensor, reserve func(bytes int) error) ([]*tensor.Tensor, error)

// HostResult is one of a StringFunc's. Strings are their int64 positions in the run's vocabulary.
type HostResult struct {
	*Value
	IsText bool
}

// OnHost returns what f makes of the strings at some positions. Like Need, it may break the graph.
func (b *Builder) OnHost(f StringFunc, positions ...*Value) []HostResult {
	if b.Host == nil {
		Fail(ErrNeedsData)
	}
	return b.Host(f, positions)
}
