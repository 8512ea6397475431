package codegen

import (
	"encoding/binary"
	"slices"
	"sync"
)

// fragment is what a function has added to a writer.
type fragment struct {
	fields, body, params []byte
	pointers             []Pointer
	fieldCount           int
}

// mostFragments is several models' worth, of a few kilobytes each.
const mostFragments = 256

var fragments = struct {
	sync.Mutex
	byKey map[string]*fragment
}{byKey: map[string]*fragment{}}

// once calls write, or repeats what it added when it last had the key, which must hold all that it depends on.
// The fields that it names cannot be set afterwards.
func (s *writer) once(key []byte, write func()) {
	key = binary.AppendUvarint(binary.AppendUvarint(key, uint64(s.fieldCount)), uint64(len(s.params)))
	key = append(key, byte(len(s.indexBytes(0))))
	fragments.Lock()
	f := fragments.byKey[string(key)]
	fragments.Unlock()
	if f != nil {
		s.fields, s.body, s.params = append(s.fields, f.fields...), append(s.body, f.body...), append(s.params, f.params...)
		s.pointers, s.fieldCount = append(s.pointers, f.pointers...), f.fieldCount
		return
	}
	before := *s
	write()
	f = &fragment{slices.Clone(s.fields[len(before.fields):]), slices.Clone(s.body[len(before.body):]), slices.Clone(s.params[len(before.params):]),
		slices.Clone(s.pointers[len(before.pointers):]), s.fieldCount}
	fragments.Lock()
	defer fragments.Unlock()
	if len(fragments.byKey) == mostFragments {
		clear(fragments.byKey)
	}
	fragments.byKey[string(key)] = f
}
