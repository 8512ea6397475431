package jinja

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

// holds is a comparison. The operator "not" stands for "not in".
func (r *rendering) holds(x any, operator string, y any) bool {
	switch operator {
	case "==", "!=":
		return r.equal(x, y) == (operator == "==")
	case "in", "not":
		return r.contains(y, x) == (operator == "in")
	}
	order := r.compare(x, y)
	return order < 0 && operator[0] == '<' || order > 0 && operator[0] == '>' || order == 0 && len(operator) == 2
}

func (r *rendering) equal(x, y any) bool {
	r.enter()
	defer r.leave()
	switch x := x.(type) {
	case undefined:
		return is[undefined](y)
	case function, Func:
		return false
	case string:
		return is[string](y) && r.compare(x, y) == 0
	case []any:
		other, ok := y.([]any)
		return ok && slices.EqualFunc(x, other, r.equal)
	case *Dict:
		other, ok := y.(*Dict)
		return ok && len(x.keys) == len(other.keys) && !slices.ContainsFunc(x.keys, func(key any) bool { return !r.equal(x.values[key], r.item(other, key)) })
	}
	_, xIsNumber := number(x)
	if _, yIsNumber := number(y); xIsNumber && yIsNumber {
		return r.compare(x, y) == 0
	}
	return x == y
}

func (r *rendering) compare(x, y any) int {
	if is[string](x) && is[string](y) {
		r.spend(min(len(x.(string)), len(y.(string))))
		return strings.Compare(x.(string), y.(string))
	}
	if is[int](x) && is[int](y) {
		return cmp.Compare(x.(int), y.(int))
	}
	return cmp.Compare(numbers(x, "comparing", y))
}

func numbers(x any, operator string, y any) (a, b float64) {
	a, aIsNumber := number(x)
	b, bIsNumber := number(y)
	if !aIsNumber || !bIsNumber {
		failf("%s does not take %s and %s", operator, describe(x), describe(y))
	}
	return a, b
}

func (r *rendering) contains(whole, part any) bool {
	switch whole := whole.(type) {
	case string:
		r.spend(len(whole))
		return strings.Contains(whole, as[string](part))
	case *Dict:
		_, found := whole.values[r.key(part)]
		return found
	}
	return slices.ContainsFunc(r.items(whole), func(item any) bool { return r.equal(item, part) })
}

// apply is an arithmetic operator, or ~.
func (r *rendering) apply(x any, operator string, y any) any {
	if operator == "*" && is[int](x) {
		x, y = y, x
	}
	text, isText := x.(string)
	list, isList := x.([]any)
	switch {
	case operator == "~":
		return r.apply(r.text(x), "+", r.text(y))
	case operator == "+" && isText && is[string](y):
		r.spend(len(text) + len(y.(string)))
		return text + y.(string)
	case operator == "+" && isList && is[[]any](y):
		return slices.Concat(r.items(x), r.items(y))
	case operator == "*" && isText:
		r.spendEach(as[int](y), len(text))
		return strings.Repeat(text, max(y.(int), 0))
	case operator == "*" && isList:
		r.spendEach(as[int](y), len(list)*stepCost)
		return slices.Repeat(list, max(y.(int), 0))
	}
	a, b := numbers(x, operator, y)
	result := arithmetic(a, operator, b)
	if operator == "/" || is[float64](x) || is[float64](y) {
		return result
	}
	if max(math.Abs(a), math.Abs(b), math.Abs(result)) >= 1<<53 { // where floats stop being exact
		failf("an integer is too large")
	}
	return int(result)
}

func arithmetic(a float64, operator string, b float64) float64 {
	switch {
	case operator == "+":
		return a + b
	case operator == "-":
		return a - b
	case operator == "*":
		return a * b
	case b == 0:
		failf("division by zero")
	case operator == "/":
		return a / b
	}
	rest := math.Mod(a, b)
	if rest != 0 && rest < 0 != (b < 0) {
		rest += b
	}
	if operator == "%" {
		return rest
	}
	return math.Round((a - rest) / b)
}

// comparisonTests are the names of tests that are operators.
var comparisonTests = map[string]string{
	"eq": "==", "equalto": "==", "==": "==", "ne": "!=", "!=": "!=", "lt": "<", "<": "<", "le": "<=", "<=": "<=", "gt": ">", ">": ">", "ge": ">=", ">=": ">=", "in": "in",
}

func (r *rendering) test(name string, v any, a arguments) bool {
	if operator := comparisonTests[name]; operator != "" {
		return r.holds(v, operator, a.bind("other")[0])
	}
	switch name {
	case "defined", "undefined":
		return is[undefined](v) == (name == "undefined")
	case "none", "true", "false":
		return v == constants[name]
	case "boolean":
		return is[bool](v)
	case "integer":
		return is[int](v)
	case "float":
		return is[float64](v)
	case "number":
		_, isNumber := number(v)
		return isNumber
	case "string":
		return is[string](v)
	case "mapping":
		return is[*Dict](v)
	case "iterable", "sequence":
		return is[string](v) || is[[]any](v) || is[*Dict](v) || is[undefined](v)
	case "callable":
		return is[function](v) || is[Func](v) || is[undefined](v)
	case "odd", "even":
		return (as[int](v)%2 == 0) == (name == "even")
	}
	failf("the test %.40q is not supported", name)
	return false
}
