package ir

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"reflect"
)

// Key is a digest of a computation.
type Key [sha256.Size]byte

// Key is equal for graphs that compute the same from the same weights. Origins are not part of it.
func (g *Graph) Key() Key { return KeyOf(g.Outputs...) }

// KeyOf returns the Key of the graph that Extract would.
func KeyOf(outputs ...*Value) Key {
	c := newCone(outputs, nil)
	defer c.release()
	text := c.text[:0]
	for _, v := range c.values {
		text = v.AppendKey(text)
		for _, arg := range v.Args {
			text = binary.AppendUvarint(text, uint64(c.place(arg)))
		}
	}
	for _, out := range outputs {
		text = binary.AppendUvarint(text, uint64(c.place(out)))
	}
	c.text = text
	return sha256.Sum256(text)
}

// AppendKey appends all that tells v from another value with the same arguments.
func (v *Value) AppendKey(key []byte) []byte {
	key = appendInts(append(key, byte(v.Op), byte(v.DType), byte(len(v.Args))), v.Shape)
	switch attr := v.Attr.(type) {
	case nil:
		return key
	case int:
		return binary.AppendVarint(key, int64(attr))
	case Layout:
		return binary.AppendVarint(appendInts(key, attr.Strides), int64(attr.Offset))
	case *Constant:
		return append(key, attr.key[:]...)
	case *LoopAttr:
		return append(key, attr.key[:]...)
	case *Graph:
		inner := attr.Key()
		return append(key, inner[:]...)
	default:
		return appendContent(key, reflect.ValueOf(attr))
	}
}

func appendInts(key []byte, values []int) []byte {
	key = binary.AppendVarint(key, int64(len(values)))
	for _, n := range values {
		key = binary.AppendVarint(key, int64(n))
	}
	return key
}

// appendContent appends bytes that are equal only for equal data of one type. It
// follows pointers, and takes no map or function. A field that is added to a struct cannot be overlooked.
func appendContent(key []byte, v reflect.Value) []byte {
	switch v.Kind() {
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		return binary.AppendVarint(key, v.Int())
	case reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		return binary.AppendUvarint(key, v.Uint())
	case reflect.Float32, reflect.Float64:
		return binary.LittleEndian.AppendUint64(key, math.Float64bits(v.Float()))
	case reflect.Bool:
		return appendBool(key, v.Bool())
	case reflect.String:
		return appendString(key, v.String())
	case reflect.Slice, reflect.Array:
		length := v.Len()
		key = binary.AppendUvarint(key, uint64(length))
		for i := range length {
			key = appendContent(key, v.Index(i))
		}
	case reflect.Struct:
		for i := range v.NumField() {
			key = appendContent(key, v.Field(i))
		}
	case reflect.Pointer, reflect.Interface:
		key = appendBool(key, v.IsNil())
		if v.IsNil() {
			return key
		}
		if v.Kind() == reflect.Interface {
			key = appendString(key, v.Elem().Type().String())
		}
		return appendContent(key, v.Elem())
	default:
		panic("ir: a " + v.Kind().String() + " cannot be part of a key")
	}
	return key
}

func appendBool(key []byte, holds bool) []byte {
	if holds {
		return append(key, 1)
	}
	return append(key, 0)
}

func appendString(key []byte, text string) []byte {
	return append(binary.AppendUvarint(key, uint64(len(text))), text...)
}
