package tensor

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/jsonscan"
)

const (
	safetensorsMaxHeader = 100_000_000 // the format's own limit
	safetensorsMetadata  = "__metadata__"
)

var safetensorsTypes = [...]string{
	Bool: "BOOL", Int8: "I8", Int16: "I16", Int32: "I32", Int64: "I64", Uint8: "U8", Uint16: "U16", Uint32: "U32", Uint64: "U64",
	Float16: "F16", BFloat16: "BF16", Float32: "F32", Float64: "F64",
}

type safetensorsEntry struct {
	name, typeName string
	shape          Shape
	begin, end     int64
}

// dtype is zero for a type that tensord lacks, which is an error only in a tensor that is asked for.
func (e *safetensorsEntry) dtype() DType {
	return DType(max(slices.Index(safetensorsTypes[:], e.typeName), 0))
}

// safetensorsFile reads the tensors of a file in the order of their data.
type safetensorsFile struct {
	source  io.Reader
	entries []safetensorsEntry
	size    int64 // of all data
	at      int64 // how much of it has been read
}

// ReadSafetensors calls visit with each tensor of a safetensors file, in the
// order of their data, and with the number of tensors that the file holds. A
// stream is valid during its call only. Of the options, Size and Reserve apply.
func ReadSafetensors(r io.Reader, options ReadOptions, visit func(key string, count int, s *Stream) error) error {
	file, err := readSafetensorsHeader(r, &options)
	if err != nil {
		return err
	}
	for i := range file.entries {
		s, err := file.open(&file.entries[i], i == len(file.entries)-1)
		if err != nil {
			return err
		}
		if err := visit(file.entries[i].name, len(file.entries), s); err != nil {
			return err
		}
	}
	return nil
}

func openSafetensors(source io.Reader, options *ReadOptions) (*Stream, error) {
	file, err := readSafetensorsHeader(source, options)
	if err != nil {
		return nil, err
	}
	index := slices.IndexFunc(file.entries, func(e safetensorsEntry) bool { return e.name == options.Key })
	switch {
	case index >= 0:
		return file.open(&file.entries[index], true)
	case len(file.entries) == 0:
		return nil, invalidf("the safetensors file holds no tensor")
	case options.Key != "":
		return nil, invalidf("the safetensors file has no key %.100q; it has %s", options.Key, file.someKeys())
	case len(file.entries) > 1:
		return nil, invalidf("the safetensors file holds %d tensors; pick one with ?key=, from %s", len(file.entries), file.someKeys())
	}
	return file.open(&file.entries[0], true)
}

func (f *safetensorsFile) someKeys() string {
	const shown = 8
	var keys []string
	for _, entry := range f.entries[:min(len(f.entries), shown)] {
		keys = append(keys, fmt.Sprintf("%.60q", entry.name))
	}
	if len(f.entries) > shown {
		keys = append(keys, fmt.Sprintf("and %d more", len(f.entries)-shown))
	}
	return strings.Join(keys, ", ")
}

func (f *safetensorsFile) Read(buffer []byte) (int, error) {
	n, err := f.source.Read(buffer)
	f.at += int64(n)
	return n, err
}

func (f *safetensorsFile) skipTo(offset int64) error {
	_, err := io.CopyN(io.Discard, f, offset-f.at)
	if isEnd(err) {
		return wrongSize(f.at, f.size)
	}
	return err
}

// open returns an entry's stream. The last one to be read also checks that the file is whole.
func (f *safetensorsFile) open(entry *safetensorsEntry, last bool) (*Stream, error) {
	if entry.dtype() == 0 {
		return nil, invalidf("tensor %.100q has the safetensors dtype %.20q, which is not supported; convert it to F16, BF16 or F32", entry.name, entry.typeName)
	}
	if err := f.skipTo(entry.begin); err != nil {
		return nil, err
	}
	return newPayload(f, entry.dtype(), entry.shape, func() error {
		if !last {
			return nil
		}
		if err := f.skipTo(f.size); err != nil {
			return err
		}
		return expectEnd(f, f.size)
	})
}

func readSafetensorsHeader(source io.Reader, options *ReadOptions) (*safetensorsFile, error) {
	field, err := readHeader(source, 8, Safetensors, options)
	if err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(field)
	if length > safetensorsMaxHeader {
		return nil, invalidf("the safetensors header claims %d bytes, above the limit of %d", length, safetensorsMaxHeader)
	}
	text, err := readHeader(source, int(length), Safetensors, options)
	if err != nil {
		return nil, err
	}
	const parsedPerByte = 6 // entries, names and the set that finds a repeated name
	if err := options.reserve(parsedPerByte * len(text)); err != nil {
		return nil, err
	}
	file := &safetensorsFile{source: source}
	if err := file.parseHeader(text); err != nil {
		return nil, invalidf("the safetensors header is damaged: %w", err)
	}
	return file, options.checkSize(len(field)+len(text), file.size)
}

func (f *safetensorsFile) parseHeader(text []byte) error {
	s := jsonscan.New(text, jsonscan.DefaultMaxDepth)
	err := s.Object(func(name string) error {
		if name == safetensorsMetadata {
			return s.Skip()
		}
		entry, err := scanSafetensorsEntry(s, name)
		f.entries = append(f.entries, entry)
		return err
	})
	if err != nil {
		return err
	}
	slices.SortStableFunc(f.entries, func(a, b safetensorsEntry) int {
		return cmp.Or(cmp.Compare(a.begin, b.begin), cmp.Compare(a.end, b.end))
	})
	for _, entry := range f.entries {
		if entry.begin < f.size {
			return fmt.Errorf("the data of %.100q overlaps that of another tensor", entry.name)
		}
		f.size = entry.end
	}
	return s.End()
}

func scanSafetensorsEntry(s *jsonscan.Scanner, name string) (safetensorsEntry, error) {
	entry := safetensorsEntry{name: name}
	var offsets []int64
	err := s.Object(func(field string) (err error) {
		switch field {
		case "dtype":
			entry.typeName, err = s.Text()
		case "shape":
			entry.shape, err = scanShape(s)
		case "data_offsets":
			err = s.Array(func() error {
				offset, err := s.Int()
				offsets = append(offsets, offset)
				return err
			})
		default:
			err = s.Skip()
		}
		return err
	})
	if err != nil {
		return entry, err
	}
	if entry.typeName == "" || entry.shape == nil || len(offsets) != 2 || offsets[0] < 0 || offsets[1] < offsets[0] {
		return entry, errors.New("a tensor needs a dtype, a shape and two rising data_offsets")
	}
	entry.begin, entry.end = offsets[0], offsets[1]
	if dtype := entry.dtype(); dtype != 0 && entry.end-entry.begin != int64(entry.shape.Bytes(dtype)) {
		return entry, fmt.Errorf("data_offsets span %d bytes, but %v of shape %v needs %d", entry.end-entry.begin, dtype, entry.shape, entry.shape.Bytes(dtype))
	}
	return entry, nil
}

// safetensorsPrefix returns all that comes before the elements in a file of these tensors.
func safetensorsPrefix(tensors []Named) ([]byte, error) {
	header, offset, seen := []byte("{"), 0, map[string]bool{}
	for i, t := range tensors {
		if seen[t.Name] || t.Name == safetensorsMetadata {
			return nil, invalidf("a safetensors file cannot hold a tensor named %.100q here: the name is taken", t.Name)
		}
		seen[t.Name] = true
		if i > 0 {
			header = append(header, ',')
		}
		name, _ := json.Marshal(t.Name) //nolint:errchkjson // a string always encodes
		end := offset + t.Shape.Bytes(t.DType)
		header = fmt.Appendf(header, `%s:{"dtype":%q,"shape":%v,"data_offsets":[%d,%d]}`, name, safetensorsTypes[t.DType], t.Shape, offset, end)
		offset = end
	}
	header = append(header, '}')
	header = append(header, "       "[:-len(header)&7]...)
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), nil
}
