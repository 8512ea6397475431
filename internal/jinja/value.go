package jinja

import (
	"slices"
	"unicode/utf8"
)

// Dict keeps the order of its keys. Its zero value is empty.
type Dict struct {
	keys   []any
	values map[any]any
}

// Set gives a key, which is a string or a number, its value.
func (d *Dict) Set(key, value any) {
	if d.values == nil {
		d.values = map[any]any{}
	}
	if _, known := d.values[key]; !known {
		d.keys = append(d.keys, key)
	}
	d.values[key] = value
}

// undefined is the value of a name that has none. It is false, empty and prints as nothing, and any other use is an error.
type undefined string

// namespace is the one value that a template can change.
type namespace struct{ Dict }

type loop struct {
	items []any
	index int
}

type function func(*scope, arguments) any

type arguments struct {
	list  []any
	named Dict
}

// absent stands for an argument that was not given.
var absent any = struct{}{}

// bind returns the argument for each parameter.
func (a arguments) bind(parameters ...string) []any {
	if len(a.list) > len(parameters) {
		failf("a call has %d arguments, and takes only %d", len(a.list), len(parameters))
	}
	values, used := slices.Clone(a.list), 0
	for _, name := range parameters[len(a.list):] {
		v, given := a.named.values[name]
		if given {
			used++
		} else {
			v = absent
		}
		values = append(values, v)
	}
	if used < len(a.named.keys) {
		failf("a call names the arguments %.100q, and takes only %.100q", a.named.keys, parameters)
	}
	return values
}

func is[T any](v any) bool {
	_, ok := v.(T)
	return ok
}

func as[T any](v any) T {
	t, ok := v.(T)
	if !ok {
		failf("expected %s, not %s", describe(t), describe(v))
	}
	return t
}

// asOr is as for an argument that may be absent, or none.
func asOr[T any](v any, fallback T) T {
	if v == absent || v == nil {
		return fallback
	}
	return as[T](v)
}

func describe(v any) string {
	switch v := v.(type) {
	case nil:
		return "none"
	case undefined:
		return "the undefined " + string(v[:min(len(v), 60)])
	case bool:
		return "a boolean"
	case int:
		return "an integer"
	case float64:
		return "a float"
	case string:
		return "a string"
	case []any:
		return "a list"
	case *Dict:
		return "a dict"
	case *namespace:
		return "a namespace"
	case *loop:
		return "a loop"
	case function, Func:
		return "a function"
	}
	return "nothing"
}

func truth(v any) bool {
	switch v := v.(type) {
	case nil, undefined:
		return false
	case string:
		return v != ""
	case []any:
		return len(v) > 0
	case *Dict:
		return len(v.keys) > 0
	}
	n, isNumber := number(v)
	return n != 0 || !isNumber && v != absent
}

func number(v any) (n float64, ok bool) {
	if whole, ok := integer(v); ok {
		return float64(whole), true
	}
	n, ok = v.(float64)
	return n, ok
}

func integer(v any) (n int, ok bool) {
	if v == true {
		return 1, true
	}
	n, ok = v.(int)
	return n, ok || v == false
}

// key pays for hashing a value, which must be one that can be.
func (r *rendering) key(v any) any {
	switch v := v.(type) {
	case string:
		r.spend(len(v))
	case undefined:
		return undefined("")
	case []any, *Dict, function, Func:
		failf("%s cannot be a key", describe(v))
	}
	return v
}

// items returns what a loop over a value visits. The caller must not change it.
func (r *rendering) items(v any) (items []any) {
	switch v := v.(type) {
	case undefined:
	case string:
		r.spendEach(len(v), 2*stepCost)
		for _, c := range v {
			items = append(items, string(c))
		}
	case *Dict:
		items = v.keys
	default:
		items = as[[]any](v)
	}
	r.spendEach(len(items), stepCost)
	return items
}

func (r *rendering) length(v any) int {
	switch v := v.(type) {
	case string:
		r.spend(len(v))
		return utf8.RuneCountInString(v)
	case []any:
		return len(v)
	}
	return len(r.items(v))
}

// attribute is v.name, which prefers a method.
func (r *rendering) attribute(v any, name string) any {
	if m := method(v, name); m != nil {
		return m
	}
	return r.item(v, name)
}

// item is v[key].
func (r *rendering) item(v, key any) any {
	var found any
	ok := false
	switch v := v.(type) {
	case undefined:
		failf("%.60q is undefined", v)
	case *Dict:
		found, ok = v.values[r.key(key)]
	case *namespace:
		found, ok = v.values[r.key(key)]
	case *loop:
		return v.attribute(key)
	case string:
		if is[int](key) {
			found, ok = index(r.runes(v), key)
		}
		if ok {
			found = string(found.(rune))
		}
	case []any:
		found, ok = index(v, key)
	}
	if ok {
		return found
	}
	if name, isName := key.(string); isName {
		return undefined(name)
	}
	return undefined("item")
}

func (r *rendering) runes(text string) []rune {
	r.spendEach(len(text), 4)
	return []rune(text)
}

func index[T any](items []T, key any) (item any, found bool) {
	at, ok := integer(key)
	if at < 0 {
		at += len(items)
	}
	if !ok || at < 0 || at >= len(items) {
		return nil, false
	}
	return items[at], true
}

func (l *loop) attribute(name any) any {
	left := len(l.items) - l.index - 1
	switch {
	case name == "index0":
		return l.index
	case name == "index":
		return l.index + 1
	case name == "revindex0":
		return left
	case name == "revindex":
		return left + 1
	case name == "length":
		return len(l.items)
	case name == "first":
		return l.index == 0
	case name == "last":
		return left == 0
	case name == "previtem" && l.index > 0:
		return l.items[l.index-1]
	case name == "nextitem" && left > 0:
		return l.items[l.index+1]
	}
	return undefined("attribute of the loop")
}

func (r *rendering) slice(v, start, stop, step any) any {
	if text, isText := v.(string); isText {
		return string(sliceOf(r.runes(text), start, stop, asOr(step, 1)))
	}
	part := sliceOf(as[[]any](v), start, stop, asOr(step, 1))
	r.spendEach(len(part), stepCost)
	return part
}

func sliceOf[T any](items []T, start, stop any, step int) (part []T) {
	if step == 0 {
		failf("a slice's step is 0")
	}
	count := len(items)
	step = min(max(step, -count-1), count+1)
	low, high := 0, count
	if step < 0 {
		low, high = -1, count-1
	}
	bound := func(given any, fallback int) int {
		at := asOr(given, fallback)
		if given != nil && at < 0 {
			at += count
		}
		return min(max(at, low), high)
	}
	from, to := bound(start, low), bound(stop, high)
	if step < 0 {
		from, to = bound(start, high), bound(stop, low)
	}
	for i := from; step > 0 && i < to || step < 0 && i > to; i += step {
		part = append(part, items[i])
	}
	return part
}

func (s *scope) call(v any, a arguments) any {
	if f, ok := v.(Func); ok {
		argument := as[string](a.bind("text")[0])
		s.spendEach(len(argument), stepCost)
		return f(argument)
	}
	return as[function](v)(s, a)
}
