package text

import (
	"bytes"
	"encoding/binary"
	"errors"
	"unicode/utf8"

	"github.com/clipperhouse/uax29/v2/graphemes"
)

// charsmap is SentencePiece's normalizer: a double-array trie whose values point at replacements that end in NUL.
type charsmap struct {
	units        []uint32
	replacements []byte
	plain        [utf8.RuneSelf]bool // the ASCII characters that stay
}

// wholeGrapheme is the size in bytes up to which a grapheme is first looked up whole.
const wholeGrapheme = 5

func precompiled(data []byte) (normalizer, error) {
	if len(data) == 0 {
		return sequence(), nil
	}
	errDamaged := errors.New("precompiled_charsmap is damaged")
	if len(data) < 4 {
		return nil, errDamaged
	}
	size, data := uint64(binary.LittleEndian.Uint32(data)), data[4:]
	if size < 4 || size > uint64(len(data)) || !utf8.Valid(data[size:]) {
		return nil, errDamaged
	}
	m := &charsmap{units: make([]uint32, size/4), replacements: data[size:]}
	if _, err := binary.Decode(data, binary.LittleEndian, m.units); err != nil {
		return nil, errDamaged
	}
	for b := range m.plain {
		_, replaced := m.find([]byte{byte(b)})
		m.plain[b] = !replaced && b != '\r'
	}
	return m.normalize, nil
}

// find returns the replacement of the shortest prefix that has one.
func (m *charsmap) find(text []byte) (replacement []byte, found bool) {
	const labelBits, leafBit, wideBit = 1<<31 | 0xff, 1 << 8, 1 << 9
	offset := func(unit uint32) uint32 { return unit >> 10 << (unit & wideBit >> 6) }
	node, count := offset(m.units[0]), uint32(len(m.units))
	for _, b := range text {
		node ^= uint32(b)
		if b == 0 || node >= count || m.units[node]&labelBits != uint32(b) {
			break
		}
		unit := m.units[node]
		node ^= offset(unit)
		if unit&leafBit != 0 && node < count {
			at := min(int(m.units[node]&^(1<<31)), len(m.replacements))
			replacement, _, _ = bytes.Cut(m.replacements[at:], []byte{0})
			return replacement, true
		}
	}
	return nil, false
}

func (m *charsmap) normalize(s *state, p piece) piece {
	for text := p.text; len(text) > 0 && len(s.text)-s.textStart <= maxNormalizedBytes; {
		if b := text[0]; b < utf8.RuneSelf && m.plain[b] && (len(text) == 1 || text[1] < utf8.RuneSelf) {
			s.put(rune(b), 1)
			text = text[1:]
			continue
		}
		grapheme := graphemes.FromBytes(text).First()
		text = text[len(grapheme):]
		if len(grapheme) <= wholeGrapheme && m.replace(s, grapheme) {
			continue
		}
		for len(grapheme) > 0 {
			r, size := utf8.DecodeRune(grapheme)
			if !m.replace(s, grapheme[:size]) {
				s.put(r, 1)
			}
			grapheme = grapheme[size:]
		}
	}
	return s.takeCounted(p)
}

func (m *charsmap) replace(s *state, old []byte) bool {
	replacement, found := m.find(old)
	if !found {
		return false
	}
	left := int32(utf8.RuneCount(old))
	for r := range (piece{text: replacement}).runes() {
		s.put(r, min(left, 1))
		left = max(left-1, 0)
	}
	// As in the reference, what is dropped at the very start goes uncounted, and shifts the offsets after it.
	if last := len(s.replaces) - 1; last >= 0 {
		s.replaces[last] += left
	}
	return true
}
