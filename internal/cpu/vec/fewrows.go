package vec

import "github.com/tensord/tensord/tensor"

// FewRows adds to dst the product of float32 rows, up to the Height of that Kernel, with count gapless panels of its
// Width, which are a Row apart. It takes turn rows of each in turn, and prefetches so many bytes ahead of what it reads.
type FewRows = func(dst, x, panels Tile, rows, count, depth, turn, ahead int)

// FewRows returns the routine for panels of a dtype, or nil if the set has none.
func (s *Set) FewRows(weights tensor.DType) FewRows { return s.byDType[weights].fewRows }
