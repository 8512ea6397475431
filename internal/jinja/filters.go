package jinja

import (
	"slices"
	"strconv"
	"strings"
)

func (r *rendering) filter(name string, v any, a arguments) any {
	r.enter()
	defer r.leave()
	switch name {
	case "string", "safe":
		return r.text(v)
	case "trim":
		return r.stringMethod(r.text(v), "strip", a)
	case "upper", "lower", "capitalize", "title", "replace":
		return r.stringMethod(r.text(v), name, a)
	case "format":
		return r.format(r.key(r.text(v)).(string), "%s", a)
	case "indent":
		return r.indent(as[string](v), a)
	case "tojson":
		return r.toJSON(v, a)
	case "length", "count":
		return r.length(v)
	case "default", "d":
		given := a.bind("default_value", "boolean")
		if !is[undefined](v) && (truth(v) || !truth(given[1])) {
			return v
		} else if given[0] == absent {
			return ""
		}
		return given[0]
	case "int", "float":
		return r.toNumber(v, name == "int", a.bind("default")[0])
	case "items", "dictsort":
		if is[undefined](v) && name == "items" {
			return []any{}
		}
		pairs := r.dictMethod(as[*Dict](v), "items", a)
		if name == "items" {
			return pairs
		}
		return r.sort(pairs.([]any), 0, truth(a.bind("case_sensitive")[0]), false)
	case "reverse":
		if is[string](v) {
			return r.slice(v, nil, nil, -1)
		}
		return r.slice(r.items(v), nil, nil, -1)
	case "list", "first", "last", "join", "sort", "unique", "min", "max", "map", "select", "reject", "selectattr", "rejectattr":
		if !truth(v) && (name == "map" || strings.HasPrefix(name, "select") || strings.HasPrefix(name, "reject")) {
			return []any{}
		}
		return r.listFilter(name, r.items(v), a)
	}
	failf("the filter %.40q is not supported", name)
	return nil
}

func (r *rendering) listFilter(name string, items []any, a arguments) any {
	switch name {
	case "list":
		return items
	case "first":
		return r.item(items, 0)
	case "last":
		return r.item(items, -1)
	case "min", "max":
		a.bind()
		return r.item(r.sort(items, absent, false, name == "max"), 0)
	case "join":
		given := a.bind("d", "attribute")
		return r.join(mapped(items, func(item any) any { return r.follow(item, given[1]) }), asOr(given[0], ""))
	case "sort":
		given := a.bind("reverse", "case_sensitive", "attribute")
		return r.sort(items, given[2], truth(given[1]), truth(given[0]))
	case "unique":
		given, seen := a.bind("case_sensitive", "attribute"), map[any]int{}
		return slices.DeleteFunc(slices.Clone(items), func(item any) bool {
			key := r.key(r.sortKey(item, given[1], truth(given[0])))
			seen[key]++
			return seen[key] > 1
		})
	case "map":
		return mapped(items, func(item any) any { return r.mapItem(item, a) })
	}
	path := absent
	if strings.HasSuffix(name, "attr") && len(a.list) > 0 {
		path, a.list = a.list[0], a.list[1:]
	}
	return slices.DeleteFunc(slices.Clone(items), func(item any) bool {
		item = r.follow(item, path)
		passes := truth(item)
		if len(a.list) > 0 {
			passes = r.test(as[string](a.list[0]), item, arguments{list: a.list[1:]})
		}
		return passes == strings.HasPrefix(name, "reject")
	})
}

func (r *rendering) mapItem(item any, a arguments) any {
	if len(a.list) > 0 {
		return r.filter(as[string](a.list[0]), item, arguments{a.list[1:], a.named})
	}
	given := a.bind("attribute", "default")
	item = r.follow(item, given[0])
	if is[undefined](item) && given[1] != absent {
		return given[1]
	}
	return item
}

// follow returns what a path such as "function.name" leads to.
func (r *rendering) follow(v, path any) any {
	if path == absent || path == nil {
		return v
	} else if !is[string](path) {
		return r.item(v, path)
	}
	for part := range strings.SplitSeq(path.(string), ".") {
		r.spend(stepCost + len(part))
		if at, err := strconv.Atoi(part); err == nil {
			v = r.item(v, at)
		} else {
			v = r.item(v, part)
		}
	}
	return v
}

func (r *rendering) sortKey(item, path any, caseSensitive bool) any {
	r.spend(stepCost)
	key := r.follow(item, path)
	if is[string](key) && !caseSensitive {
		return r.stringMethod(key.(string), "lower", arguments{})
	}
	return key
}

func (r *rendering) sort(items []any, path any, caseSensitive, reverse bool) []any {
	return slices.SortedStableFunc(slices.Values(items), func(x, y any) int {
		if reverse {
			x, y = y, x
		}
		return r.compare(r.sortKey(x, path, caseSensitive), r.sortKey(y, path, caseSensitive))
	})
}

func (r *rendering) toNumber(v any, whole bool, fallback any) any {
	n, ok := number(v)
	if text, isText := v.(string); isText {
		var err error
		n, err = strconv.ParseFloat(r.stringMethod(text, "strip", arguments{}).(string), 64)
		ok = err == nil
	}
	switch {
	case !ok && fallback != absent:
		return fallback
	case whole:
		return int(n)
	}
	return n
}

func (r *rendering) indent(text string, a arguments) string {
	given := a.bind("width", "first", "blank")
	indent, isText := given[0].(string)
	if !isText {
		indent = r.apply(" ", "*", asOr(given[0], 4)).(string)
	}
	lines := r.stringMethod(text, "split", arguments{list: []any{"\n"}}).([]any)
	for i, line := range lines {
		if i == 0 && truth(given[1]) || i > 0 && (line != "" || truth(given[2])) {
			lines[i] = r.apply(indent, "+", line)
		}
	}
	return r.join(lines, "\n")
}
