package jsonscan

import (
	"bytes"
	"encoding/binary"
	"errors"
	"unicode/utf16"
	"unicode/utf8"
)

// UTF8 returns text without its byte order mark, and as UTF-8 if it is UTF-16,
// which PowerShell and spreadsheets write. Before it makes a copy it gives the
// size to reserve, unless that is nil.
func UTF8(text []byte, reserve func(bytes int) error) ([]byte, error) {
	order := UTF16Order(text)
	if order == nil {
		return bytes.TrimPrefix(text, []byte("\ufeff")), nil
	}
	if len(text)%2 != 0 {
		return nil, errors.New("the text looks like UTF-16 but has an odd number of bytes; save it as UTF-8")
	}
	size := 0
	eachRune(text, order, func(r rune) { size += utf8.RuneLen(r) })
	if reserve != nil {
		if err := reserve(size); err != nil {
			return nil, err
		}
	}
	out := make([]byte, 0, size)
	eachRune(text, order, func(r rune) { out = utf8.AppendRune(out, r) })
	return bytes.TrimPrefix(out, []byte("\ufeff")), nil
}

// UTF16Order returns the byte order of text that starts as UTF-16 does, with a
// byte order mark or two ASCII characters, and nil for other text.
func UTF16Order(text []byte) binary.ByteOrder {
	isASCII := func(unit uint16) bool { return unit >= '\t' && unit < utf8.RuneSelf }
	for _, order := range [...]binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if len(text) >= 4 && (order.Uint16(text) == 0xfeff && order.Uint16(text[2:]) != 0 ||
			isASCII(order.Uint16(text)) && isASCII(order.Uint16(text[2:]))) {
			return order
		}
	}
	return nil
}

func eachRune(text []byte, order binary.ByteOrder, visit func(rune)) {
	for i := 0; i < len(text); i += 2 {
		r := rune(order.Uint16(text[i:]))
		if utf16.IsSurrogate(r) {
			var low rune
			if i+2 < len(text) {
				low = rune(order.Uint16(text[i+2:]))
			}
			if r = utf16.DecodeRune(r, low); r != utf8.RuneError {
				i += 2
			}
		}
		visit(r)
	}
}
