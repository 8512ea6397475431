package tensor

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/jsonscan"
)

// Format is a way to write a tensor down.
type Format string

// The formats. Raw is the bare elements, row-major and little-endian. CSV also reads TSV.
const (
	JSON        Format = "json"
	NPY         Format = "npy"
	Safetensors Format = "safetensors"
	CSV         Format = "csv"
	Raw         Format = "raw"

	anyText Format = "text" // JSON or CSV, told apart once the text is UTF-8
)

// ParseFormat reads a format's name in any letter case.
func ParseFormat(name string) (Format, error) {
	if f := Format(strings.ToLower(name)); slices.Contains([]Format{JSON, NPY, Safetensors, CSV, Raw}, f) {
		return f, nil
	}
	return "", fmt.Errorf("unknown format %.40q; use json, npy, safetensors, csv or raw", name)
}

const sniffBytes = 256

const saveAsNPY = "save one array with numpy.save or as safetensors"

// foreignFormats are files that get sent by mistake, by their first bytes.
var foreignFormats = []struct{ magic, message string }{
	{"PK\x03\x04", "this is a zip archive, such as an .npz, .pt or .xlsx file; " + saveAsNPY + ", or a sheet as CSV"},
	{"\xd0\xcf\x11\xe0", "this is an .xls workbook; save the sheet as CSV"},
	{"\x80\x02", "this is a pickle, which is never loaded; " + saveAsNPY},
	{"\x80\x03", "this is a pickle, which is never loaded; " + saveAsNPY},
	{"\x80\x04", "this is a pickle, which is never loaded; " + saveAsNPY},
	{"\x80\x05", "this is a pickle, which is never loaded; " + saveAsNPY},
	{"\x1f\x8b", "this is a gzip file; unpack it, or send it with Content-Encoding: gzip"},
	{"\x89HDF", "this is an HDF5 file; " + saveAsNPY},
	{"PAR1", "this is a Parquet file; " + saveAsNPY},
	{"\xff\xfe\x00\x00", "this text is UTF-32; save it as UTF-8"},
	{"\x00\x00\xfe\xff", "this text is UTF-32; save it as UTF-8"},
	{"```", "the text is inside a Markdown code fence; remove the lines with ```"},
	{"//", "the text starts with a comment, which JSON does not allow; remove it"},
	{"/*", "the text starts with a comment, which JSON does not allow; remove it"},
	{"version https://git-lfs", "this is a Git LFS pointer, not the file itself; run git lfs pull"},
}

// sniff names the format of a file from its first bytes.
func sniff(start []byte) (Format, error) {
	if bytes.HasPrefix(start, []byte(npyMagic)) {
		return NPY, nil
	}
	if len(start) > 8 && binary.LittleEndian.Uint64(start) < 1<<32 && bytes.HasPrefix(bytes.TrimLeft(start[8:], " \t\r\n"), []byte("{")) {
		return Safetensors, nil
	}
	for _, foreign := range foreignFormats {
		if bytes.HasPrefix(start, []byte(foreign.magic)) {
			return "", invalidf("%s", foreign.message)
		}
	}
	if line, _, _ := bytes.Cut(start, []byte("\n")); bytes.HasPrefix(line, []byte("--")) && bytes.Contains(start, []byte("Content-Disposition:")) {
		return "", invalidf("this is a multipart form; send the file itself as the body, as curl -T file does")
	}
	if jsonscan.UTF16Order(start) == nil && bytes.ContainsFunc(start, isControl) {
		return "", invalidf("the content is not JSON, npy, safetensors or CSV; for bare bytes give format=raw with a dtype and a shape")
	}
	return anyText, nil
}

func isControl(r rune) bool { return r < '\t' || r > '\r' && r < 0x1a }

// looksLikeJSON tells JSON from CSV, whose header may start like "[mm],[kg]".
func looksLikeJSON(text []byte) bool {
	text = text[jsonscan.SkipSpace(text, 0):]
	if bytes.HasPrefix(text, []byte("[")) {
		var number jsonscan.Number
		rest := text[jsonscan.SkipSpace(text, 1):]
		n, _ := scanElement(rest, &number)
		return n > 0 || len(rest) == 0 || rest[0]|0x20 < 'a' || rest[0]|0x20 > 'z' || bytes.HasPrefix(rest, []byte("null"))
	}
	return bytes.HasPrefix(text, []byte("{"))
}

// isOneValue reports whether text is a single JSON value with no line break. Where
// line breaks may have been lost, it could also be what is left of a column.
func isOneValue(text []byte) bool {
	var number jsonscan.Number
	n, _ := scanElement(text, &number)
	return n == len(text)
}
