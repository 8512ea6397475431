package vec

import "unsafe"

const (
	// CodesWidth is the columns of a panel of quantised weights, whatever the instruction set.
	CodesWidth = 16
	// CodesHeight is the most rows that are multiplied by codes as they are.
	CodesHeight = 4
)

// Codes is some blocks of a panel of quantised weights. A row of Words has a 32-bit word for
// each column, which holds the column's next 32/Bits unsigned codes, lowest bits first.
type Codes struct {
	// Scales is a row of float32 for each block, and Zeros one of uint8 or, with FloatZeros, of float32.
	Words, Scales, Zeros unsafe.Pointer
	// The steps are the bytes from block to block, and may be zero.
	ScaleStep, ZeroStep int
	Blocks, BlockWords  int
	FloatZeros          bool
}

// CodesKernel works on codes of one width.
type CodesKernel struct {
	// Unpack writes the weights as rows of float32.
	Unpack func(dst Tile, c Codes)
	// Multiply sets rows of dst to the products of up to CodesHeight rows with the weights. Each element
	// of x has been multiplied by its place's factor, and sums holds each block's sum of the elements as they were.
	Multiply func(dst, x, sums Tile, rows int, c Codes)
	// Factors has an entry for each code of a word. They let Multiply mask a code where it is, without shifting it down.
	Factors []float32
	// Round writes each row of x, a block, as int16 in the order that MultiplyRounded reads, and to units what a 1 stands for in each;
	// none of the three has gaps. MultiplyRounded is Multiply for one such row of blocks, without factors. Both may be nil.
	Round           func(dst, x, units Tile, rows, cols int)
	MultiplyRounded func(dst, x, sums, units Tile, c Codes)
}

// Codes returns the kernel for codes of 4 or 8 bits.
func (s *Set) Codes(bits int) CodesKernel { return s.codes[bits/8] }

// block returns the parameters of a column in the nth block, and its words.
func (c *Codes) block(n, column int) (scale, zero float32, words line[uint32]) {
	scale = *lineOf[float32](Tile{c.Scales, c.ScaleStep, 4}, n).at(column)
	if c.FloatZeros {
		zero = *lineOf[float32](Tile{c.Zeros, c.ZeroStep, 4}, n).at(column)
	} else {
		zero = float32(*lineOf[uint8](Tile{c.Zeros, c.ZeroStep, 1}, n).at(column))
	}
	return scale, zero, line[uint32]{unsafe.Add(c.Words, 4*(n*c.BlockWords*CodesWidth+column)), 4 * CodesWidth}
}

func portableCodes(bits int) CodesKernel {
	perWord, mask := 32/bits, uint32(1)<<bits-1
	k := CodesKernel{Factors: make([]float32, perWord)}
	for i := range k.Factors {
		k.Factors[i] = 1 / float32(int(1)<<(i*bits%16))
	}
	k.Unpack = func(dst Tile, c Codes) {
		for n := range c.Blocks {
			for column := range CodesWidth {
				scale, zero, words := c.block(n, column)
				weights := lineOf[float32](dst.From(n*c.BlockWords*perWord, 0).Transposed(), column)
				for w := range c.BlockWords {
					for i, word := 0, *words.at(w); i < perWord; i, word = i+1, word>>bits {
						*weights.at(w*perWord + i) = (float32(word&mask) - zero) * scale
					}
				}
			}
		}
	}
	k.Multiply = func(dst, x, sums Tile, rows int, c Codes) {
		for row := range rows {
			var totals [CodesWidth]float32
			for n := range c.Blocks {
				elements := lineOf[float32](x.From(0, n*c.BlockWords*perWord), row)
				for column := range totals {
					scale, zero, words := c.block(n, column)
					var low, high float32
					for w := range c.BlockWords {
						word := *words.at(w)
						for i, place := w*perWord, mask; place < 1<<16; i, place = i+1, place<<bits {
							low += float32(word&place) * *elements.at(i)
							high += float32(word>>16&place) * *elements.at(i + perWord/2)
						}
					}
					totals[column] += (low + high - zero**lineOf[float32](sums, row).at(n)) * scale
				}
			}
			*(*[CodesWidth]float32)(dst.From(row, 0).P) = totals
		}
	}
	return k
}
