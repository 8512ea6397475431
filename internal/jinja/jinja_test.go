package jinja

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/jsonscan"
)

const budget = 4 << 20

// cases have the texts of Python's jinja2, which TestEqualsJinja2 checks. "!" stands for an error.
var cases = [][2]string{
	{"a\n  {% if true %}\n  b\n  {% endif %}\nc\n", "a\n  b\nc"},
	{"a \n {{- 1 -}} \n b {#- c -#} d\n\t{# e #}\nf\r\n {%+ if 1 +%}\n{% endif %} {{ 2 }}\n\n", "a1bd\nf\n \n 2\n"},
	{`{{ 'a\n\'\u00e9\xe9\d' "b}}" }}{{ {'a': {'b': 1}}['a'].b }}`, "a\n'éé\\db}}1"},
	{"{{ 1 + 2 * 3 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 7 / 2 }} {{ 4 / 2 }} {{ 1 ~ 2 * 2 }} {{ 'ab' * 2 }} {{ true + 1 }}", "7 -4 2 3.5 2.0 14 abab 2"},
	{"{{ 1 < 2 <= 2 }} {{ 1 == 1.0 }} {{ 'a' not in 'bc' }} {{ not 1 in [1] }} {{ [1, {'a': 2}] == [1, {'a': 2}] }} {{ x == y }}", "True True True False True True"},
	{"{{ 0 or '' or 'c' }}{{ 1 and none }}{{ 'a' if 0 }}{{ 'a' if 0 else 'b' if 1 else 'c' }}", "cNoneb"},
	{"{{ 'héllo'[1] }}{{ 'héllo'[::-2] }}{{ [1, 2, 3][1:] }}{{ [1, 2, 3][-9:-1] }}{{ [1][5] }}{{ [[7]].0.0 }}{{ 'é' | length }}", "éolh[2, 3][1, 2]71"},
	{"{% set n = 0 %}{% set ns = namespace(n=0) %}{% for i in range(1, 4) %}{% set n = n + i %}{% set ns.n = ns.n + i %}{{ n }}{% endfor %}{{ n }}{{ ns.n }}", "12306"},
	{"{% for i in 'abcde' if i != 'b' %}{% if loop.first %}{% continue %}{% elif loop.last %}{% break %}{% endif %}{{ loop.previtem }}{{ loop.index }}{{ loop.revindex0 }}{% endfor %}", "a22c31"},
	{"{% for k, v in {'b': 1, 'A': 2}.items() %}{{ k }}{{ v }}{% endfor %}{% for (k, v) in {'b': 1, 'A': 2} | dictsort %}{{ k }}{% endfor %}{% for i in x %}{% else %}-{% endfor %}", "b1A2Ab-"},
	{"{% macro m(a, b=2) %}{{ a }}{{ b }}{{ m(a - 1, b=0) if a }}{% endmacro %}{% set t | upper %}x{{ m(1) }}{% endset %}{{ t }}{% generation %}g{% endgeneration %}", "X1200g"},
	{`{{ ['a', "it's", 'é\n\x00', none, 1e20, {'k': true}] }}`, `['a', "it's", 'é\n\x00', None, 1e+20, {'k': True}]`},
	{`{{ {'b': '<é>\n', 1: [none, 0.5]} | tojson }} {{ {'b': [], 'a': ['😀']} | tojson(indent=1, sort_keys=true, ensure_ascii=true) }}`,
		"{\"b\": \"<é>\\n\", \"1\": [null, 0.5]} {\n \"a\": [\n  \"\\ud83d\\ude00\"\n ],\n \"b\": []\n}"},
	{"{{ ' a b '.split() }}{{ 'a,b,c'.split(',', 1) }}{{ 'xaxx'.rstrip('x') }}{{ 'ab'.endswith(('c', 'b')) }}{{ 'éb'.find('b') }}{{ '<{}>'.format(1) }}{{ '%s!' | format('a') }}", "['a', 'b']['a', 'b,c']xaTrue1<1>a!"},
	{"{{ 'aB cD' | title }}{{ 'aB cD' | capitalize }}{{ 'a\n\nb' | indent(2) }}{{ '7' | int + 1 }}{{ 'x' | int(3) }}{{ x | default('d') }}{{ '' | d('e', true) }}{{ none | d('f') }}", "Ab CdAb cda\n\n  b83deNone"},
	{"{% set l = [{'r': 'b'}, {'r': 'a'}, {'r': 'B'}, {}] %}{{ l | selectattr('r') | map(attribute='r') | unique | sort | join('-') }}{{ l | rejectattr('r', 'in', ['a', 'b']) | list | length }}{{ [2, 3] | max }}", "a-b23"},
	{"{{ x is defined }}{{ x is iterable }}{{ none is iterable }}{{ 1 is not string }}{{ 0 is false }}{{ 2 is eq 2 }}{{ {}.get('a') }}{{ {'items': 1}['items'] }}{{ none.a }}", "FalseTrueFalseTrueFalseTrueNone1"},
	{"{{ dict({'a': 1}, **{'b': 2}) }}", "{'a': 1, 'b': 2}"},
	{"{% if false %}{{ 1 | unheard }}{% endif %}ok", "ok"},
	{"{{ 1 | unheard }}", "!"}, {"{{ x.y }}", "!"}, {"{{ 'a' + 1 }}", "!"}, {"{{ 'a' + x }}", "!"}, {"{{ 1 // 0 }}", "!"}, {"{{ [].append(1) }}", "!"},
	{"{% if 1 %}", "!"}, {"{{ 'a }}", "!"}, {"{% break %}", "!"}, {"{% include 'x' %}", "!"}, {"{{ raise_exception('no') }}", "!"},
}

func render(source string, variables map[string]any, budget int) (string, error) {
	t, err := Parse(source)
	if err != nil {
		return "", err
	}
	return t.Render(variables, budget)
}

func TestCases(t *testing.T) {
	for _, c := range cases {
		got, err := render(c[0], nil, budget)
		if err != nil && c[1] != "!" || err == nil && got != c[1] {
			t.Errorf("%s\ngot %q, %v\nwant %q", c[0], got, err, c[1])
		}
	}
	_, err := render("\n\n{{ raise_exception('roles must alternate') }}", nil, budget)
	if !errors.Is(err, Raised("roles must alternate")) || !strings.HasPrefix(err.Error(), "line 3: ") {
		t.Error(err)
	}
}

func TestTheBudgetBoundsTimeAndMemory(t *testing.T) {
	grow := func(start, next, use string) string {
		return "{% set n = namespace(v=" + start + ") %}{% for i in range(60) %}{% set n.v = " + next + " %}{% endfor %}{{ " + use + " }}"
	}
	for _, source := range []string{
		"{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% for c in r %}{% endfor %}{% endfor %}{% endfor %}",
		"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
		"{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(50) }}",
		"{{ range(999999999999) }}", "{{ range(0, 1, 0) }}", "{{ 'ab' * 9223372036854775807 }}", "{{ [0] * 999999999999 }}",
		"{{ [1] | tojson(indent=999999999999) }}", "{{ ('a' * 99999).replace('', 'b' * 99999) }}", "{{ range(99999) | join('b' * 99999) }}",
		"{{ ('\n' * 99999) | indent(99999, blank=true) }}", "{{ ('a' * 999999).strip('b' * 999999 ~ 'a') }}",
		"{{ 1" + strings.Repeat(" + 1", 50000) + " }}",
		grow("'a'", "n.v ~ n.v", "1"), grow("[1]", "n.v + n.v", "1"), grow("1", "[n.v, n.v]", "n.v"), grow("1", "{1: n.v, 2: n.v}", "n.v == n.v"),
	} {
		template, err := Parse(source)
		if err != nil {
			t.Fatal(err)
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err = template.Render(nil, budget)
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, ErrBudget) || allocated > 8*budget {
			t.Errorf("%.200s: %v, with %d bytes", source, err, allocated)
		}
	}
	for _, nested := range []string{"(", "[", "-", "not ", "1 is eq [", "1 if 1 else ", "1 }}{% if 1 %}{{ "} {
		if _, err := Parse("{{ " + strings.Repeat(nested, 9999) + "1 }}"); err == nil || !strings.Contains(err.Error(), "nests too deeply") {
			t.Errorf("%s: %v", nested, err)
		}
	}
}

func FuzzRender(f *testing.F) {
	for _, c := range cases {
		f.Add(c[0])
	}
	f.Fuzz(func(t *testing.T, source string) {
		if text, _ := render(source, nil, 1<<16); len(text) > 1<<16 {
			t.Errorf("%d bytes are above the budget", len(text))
		}
	})
}

// fromJSON keeps the order of keys.
func fromJSON(s *jsonscan.Scanner) (v any) {
	switch s.Peek() {
	case '{':
		d := &Dict{}
		_ = s.Object(func(name string) error { d.Set(name, fromJSON(s)); return nil })
		return d
	case '[':
		list := []any{}
		_ = s.Array(func() error { list = append(list, fromJSON(s)); return nil })
		return list
	}
	if n, err := s.Int(); err == nil {
		return int(n)
	}
	raw, _ := s.Raw()
	_ = json.Unmarshal(raw, &v)
	return v
}

// jinja2 returns Python's text for each template and each set of variables, or nil where it fails.
func jinja2(t *testing.T, sources []string, variables []byte) (texts [][]*string) {
	input, _ := json.Marshal(map[string]any{"templates": sources, "variables": json.RawMessage(variables)})
	command := exec.CommandContext(t.Context(), os.Getenv("PYTHON"), "testdata/render.py")
	command.Stdin, command.Stderr = bytes.NewReader(input), os.Stderr
	output, err := command.Output()
	if err := errors.Join(err, json.Unmarshal(output, &texts)); err != nil {
		t.Fatal(err)
	}
	return texts
}

func TestEqualsJinja2(t *testing.T) {
	paths := filepath.SplitList(os.Getenv("TENSORD_CHAT_TEMPLATES"))
	if len(paths) == 0 {
		t.Skip("set TENSORD_CHAT_TEMPLATES to a list of models' templates, and PYTHON to one with jinja2")
	}
	var sources []string
	for _, c := range cases {
		sources = append(sources, c[0])
	}
	for i, texts := range jinja2(t, sources, []byte("[{}]")) {
		if want := cases[i][1]; texts[0] == nil && want != "!" || texts[0] != nil && *texts[0] != want {
			t.Errorf("jinja2 does not give %q for %s", want, sources[i])
		}
	}

	read := func(path string) []byte {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	sources = nil
	for _, path := range paths {
		sources = append(sources, string(read(path)))
	}
	chatsJSON, equal := read("testdata/chats.json"), 0
	chats := fromJSON(jsonscan.New(chatsJSON, 64)).([]any)
	for i, texts := range jinja2(t, sources, chatsJSON) {
		for j, want := range texts {
			variables := map[string]any{"strftime_now": Func(func(layout string) string { return "<" + layout + ">" })}
			for name, v := range chats[j].(*Dict).values {
				variables[name.(string)] = v
			}
			switch got, err := render(sources[i], variables, budget); {
			case want == nil && err == nil:
				t.Errorf("%s, chat %d: only jinja2 fails", filepath.Base(paths[i]), j)
			case want != nil && (err != nil || got != *want):
				t.Errorf("%s, chat %d: %v\n got %q\nwant %q", filepath.Base(paths[i]), j, err, got, *want)
			case want != nil:
				equal++
			}
		}
	}
	t.Logf("%d templates: %d equal texts of %d renderings", len(paths), equal, len(paths)*len(chats))
	if equal < len(paths) {
		t.Error("most renderings fail")
	}
}
