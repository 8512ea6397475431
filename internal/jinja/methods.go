package jinja

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// globals returns the function of a name, or nil.
func globals(name string) function {
	switch name {
	case "raise_exception":
		return func(s *scope, a arguments) any { panic(failure{Raised(s.text(a.bind("message")[0]))}) }
	case "range":
		return rangeOf
	case "dict":
		return func(s *scope, a arguments) any { return s.dictOf(a) }
	case "namespace":
		return func(s *scope, a arguments) any { return &namespace{*s.dictOf(a)} }
	}
	return nil
}

func (r *rendering) dictOf(a arguments) *Dict {
	d, from := &Dict{}, []*Dict{&a.named}
	if len(a.list) > 0 {
		from = []*Dict{as[*Dict](a.list[0]), &a.named}
	}
	for _, other := range from {
		for _, key := range r.items(other) {
			d.Set(r.key(key), other.values[key])
		}
	}
	return d
}

func rangeOf(s *scope, a arguments) any {
	given := a.bind("start", "stop", "step")
	if given[1] == absent {
		given[0], given[1] = 0, given[0]
	}
	stop, step := as[int](given[1]), asOr(given[2], 1)
	var items []any
	for i := as[int](given[0]); step >= 0 && i < stop || step < 0 && i > stop; i += step {
		s.spend(2 * stepCost)
		items = append(items, i)
	}
	return items
}

// method returns one of Python's methods of a dict or a string, or nil.
func method(of any, name string) function {
	switch of := of.(type) {
	case *Dict:
		if slices.Contains([]string{"get", "items", "keys", "values"}, name) {
			return func(s *scope, a arguments) any { return s.dictMethod(of, name, a) }
		}
	case string:
		if slices.Contains(stringMethods, name) {
			return func(s *scope, a arguments) any { return s.stringMethod(of, name, a) }
		}
	}
	return nil
}

func (r *rendering) dictMethod(d *Dict, name string, a arguments) any {
	switch name {
	case "keys":
		return r.items(d)
	case "values":
		return mapped(r.items(d), func(key any) any { return r.item(d, key) })
	case "items":
		return mapped(r.items(d), func(key any) any { return r.items([]any{key, r.item(d, key)}) })
	}
	given := a.bind("key", "default")
	if v, found := d.values[r.key(given[0])]; found {
		return v
	} else if given[1] == absent {
		return nil
	}
	return given[1]
}

func mapped[T any](items []T, change func(T) any) []any {
	changed := make([]any, len(items))
	for i, item := range items {
		changed[i] = change(item)
	}
	return changed
}

var stringMethods = []string{
	"strip", "lstrip", "rstrip", "startswith", "endswith", "split", "replace", "join", "find", "count", "format", "upper", "lower", "capitalize", "title",
}

func (r *rendering) stringMethod(text, name string, a arguments) any {
	r.spend(len(text))
	switch name {
	case "strip", "lstrip", "rstrip":
		return r.strip(text, name, a.bind("chars")[0])
	case "startswith", "endswith":
		has := map[string]func(s, part string) bool{"startswith": strings.HasPrefix, "endswith": strings.HasSuffix}[name]
		given := a.bind("part")
		if is[[]any](given[0]) {
			given = r.items(given[0])
		}
		return slices.ContainsFunc(given, func(part any) bool { return has(text, as[string](r.key(part))) })
	case "split":
		return r.split(text, a)
	case "replace":
		given := a.bind("old", "new", "count")
		old, fresh := as[string](given[0]), as[string](given[1])
		r.spendEach(strings.Count(text, old), len(fresh))
		return strings.Replace(text, old, fresh, asOr(given[2], -1))
	case "join":
		return r.join(r.items(a.bind("items")[0]), text)
	case "count":
		return strings.Count(text, as[string](a.bind("part")[0]))
	case "find":
		if before, _, found := strings.Cut(text, as[string](a.bind("part")[0])); found {
			return utf8.RuneCountInString(before)
		}
		return -1
	case "format":
		return r.format(text, "{}", a)
	}
	return recase(text, name)
}

func (r *rendering) strip(text, name string, chars any) string {
	drops := isSpace
	if chars != absent && chars != nil {
		drops = func(c rune) bool { return r.contains(as[string](chars), string(c)) }
	}
	if name != "rstrip" {
		text = strings.TrimLeftFunc(text, drops)
	}
	if name != "lstrip" {
		text = strings.TrimRightFunc(text, drops)
	}
	return text
}

func (r *rendering) split(text string, a arguments) []any {
	given := a.bind("sep", "maxsplit")
	separator, most := asOr(given[0], ""), asOr(given[1], -1)
	parts := strings.FieldsFuncSeq(text, isSpace)
	switch {
	case separator != "" && most >= 0:
		r.spendEach(min(most, len(text)), stepCost)
		parts = slices.Values(strings.SplitN(text, separator, min(most, len(text))+1))
	case separator != "":
		parts = strings.SplitSeq(text, separator)
	case most >= 0:
		failf("split with a count needs a separator")
	}
	var items []any
	for part := range parts {
		r.spend(2 * stepCost)
		items = append(items, part)
	}
	return items
}

func (r *rendering) join(items []any, separator string) string {
	var out strings.Builder
	for i, item := range items {
		if i > 0 {
			r.write(&out, separator)
		}
		r.write(&out, r.text(item))
	}
	return out.String()
}

// format fills each plain placeholder, which is {} or %s.
func (r *rendering) format(text, placeholder string, a arguments) string {
	if strings.Count(text, placeholder) != len(a.list) || strings.Count(text, placeholder[:1]) != len(a.list) {
		failf("format supports only one %s for each argument", placeholder)
	}
	var parts []any
	for i, part := range strings.Split(text, placeholder) {
		parts = append(append(parts, part), a.list[i:min(i+1, len(a.list))]...)
	}
	return r.join(parts, "")
}

// recase is upper, lower, capitalize or title.
func recase(text, name string) string {
	upper := name != "lower"
	return strings.Map(func(c rune) rune {
		changed := unicode.ToLower(c)
		if upper {
			changed = unicode.ToUpper(c)
		}
		upper = name == "upper" || name == "title" && !unicode.IsLetter(c)
		return changed
	}, text)
}
