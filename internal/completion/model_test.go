package completion

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func folder(files map[string]string) ReadFile {
	return func(name string) ([]byte, error) {
		if text, found := files[name]; found {
			return []byte(text), nil
		}
		return nil, nil
	}
}

func TestTheFolderGivesDefaultsAndEnds(t *testing.T) {
	for _, c := range []struct {
		defaults    string
		ends        []int32
		temperature float64
		topK        int
	}{
		{`{}`, []int32{3}, 1, 0},
		{`{"eos_token_id": [4, 5, 99], "temperature": 0.6, "top_k": 20}`, []int32{4, 5}, 0.6, 20},
		{`{"eos_token_id": null, "do_sample": false, "temperature": 0.6, "top_k": null}`, []int32{3}, 0, 0},
	} {
		m, err := New(folder(map[string]string{"config.json": `{"eos_token_id": 3}`, defaultsFile: c.defaults}), nil, 8, 10)
		if err != nil {
			t.Fatal(err)
		}
		if got := new(Settings).sampling(&m.defaults, 0); !slices.Equal(m.ends, c.ends) || got.Temperature != c.temperature || got.TopK != c.topK {
			t.Errorf("%s: the ends %v, and %+v", c.defaults, m.ends, got)
		}
		if got := (&Settings{Temperature: new(2.0), TopK: new(-1)}).sampling(&m.defaults, 0); got.Temperature != 2 || got.TopK != 0 {
			t.Errorf("%s overrides a request: %+v", c.defaults, got)
		}
	}
	for _, wrong := range []string{`{"top_p": 7}`, `{"eos_token_id": "a"}`, `{`} {
		if _, err := New(folder(map[string]string{defaultsFile: wrong}), nil, 8, 10); err == nil || !strings.HasPrefix(err.Error(), defaultsFile) {
			t.Errorf("%s: %v", wrong, err)
		}
	}
}

func TestTheFolderGivesTheTemplate(t *testing.T) {
	const config = "tokenizer_config.json"
	tokenizer, chat := smallTokenizer(t, "llama3"), &Prompt{Messages: []Message{{Role: "user", Content: "{{ 1 }}", Name: "ann"}}}
	for want, files := range map[string]map[string]string{
		"<s>{{ 1 }}ann":           {config: `{"bos_token": {"content": "<s>"}, "chat_template": "{{ bos_token + messages[0].content + messages[0].name + eos_token | string }}"}`},
		"True False None":         {config: `{"chat_template": [{"name": "tool_use", "template": "no"}, {"name": "default", "template": "{{ add_generation_prompt }} {{ thinks }} {{ tools }}"}]}`},
		"the file </s>":           {config: `{"chat_template": "no"}`, templateFile: "the file {{ eos_token }}", "special_tokens_map.json": `{"eos_token": "</s>"}`},
		"has no chat template":    {},
		"these messages: no ann":  {templateFile: "{{ raise_exception('no ' + messages[0].name) }}"},
		"line 2: endif is missin": {templateFile: "\n{% if 1 %}"},
	} {
		m, err := New(folder(files), tokenizer, 8, 10)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := m.render(chat, map[string]any{"thinks": false}); got != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
	before, got := time.Now(), formatNow("%d %b %Y, 100%%")
	if layout := "02 Jan 2006"; got != before.Format(layout)+", 100%" && got != time.Now().Format(layout)+", 100%" {
		t.Error(got)
	}
}
