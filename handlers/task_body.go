package handlers

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/picture"
	"github.com/tensord/tensord/internal/tasks"
	"github.com/tensord/tensord/internal/text"
	"github.com/tensord/tensord/tensor"
)

// taskBody holds what any route for texts and images may be sent. Each route names the fields that it takes.
type taskBody struct {
	// Request gets its Texts or Images once the model is known.
	tasks.Request
	limits tasks.Limits
	model  string

	// inputs are texts, or images in base64. depth counts the brackets around them.
	inputs []text.Input
	depth  int
	// query is what inputs are ranked by or compared with.
	query *string
	// modality is "text", "image", or empty to go by the look of the inputs.
	modality string
	// listField is the field that held the inputs.
	listField string

	// function is what a client expects to be applied to logits.
	function string

	base64, rawScores, returnText, noSpecial, keepSpecial bool
	// top is 0 for no limit.
	top int
	ids [][]int32

	// table is set in place of the inputs. reserve counts its memory.
	table   *tensor.Table
	reserve func(bytes int) error
}

var errTokenIDs = errors.New("token ids are refused, since those of another tokenizer would give nonsense; send text. " +
	"With LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False")

// readTask reads a body of JSON with the given fields, or one that is an image or a table.
func (c *call) readTask(fields string) (*taskBody, error) {
	b := &taskBody{limits: c.server.Models.TaskLimits(), model: c.query.Get("model"), reserve: c.Reserve}
	content, err := c.content()
	if err != nil {
		return nil, err
	}
	data, err := content.readText(content)
	switch {
	case err != nil:
		return nil, err
	case picture.Starts(data) || strings.HasPrefix(c.r.Header.Get("Content-Type"), "image/"):
		b.Images = [][]byte{data}
		return b, nil
	case len(data) > 0 && data[0] == 0x89 && c.isForm():
		return nil, fault.Errorf(fault.Invalid, "the PNG image has lost its line breaks; send a file with curl --data-binary, not -d")
	}
	if err := c.Reserve(2 * len(data)); err != nil { // the strings, and then the images or the texts behind their prompts
		return nil, err
	}
	if fields == predictFields {
		b.table, err = c.readTable(data)
	}
	if b.table != nil || err != nil {
		return b, err
	}
	return b, c.scanJSON(data, func(s *jsonscan.Scanner) error {
		if !utf8.Valid(s.Rest()) {
			return errors.New("the body is neither JSON in UTF-8 nor a JPEG, PNG or WebP image")
		}
		return b.decode(s, fields)
	})
}

func (b *taskBody) decode(s *jsonscan.Scanner, fields string) error {
	return s.Fields(fields, func(field string) error { return b.decodeField(s, field) })
}

func (b *taskBody) decodeField(s *jsonscan.Scanner, field string) (err error) {
	switch field {
	case "model":
		var model string
		model, err = s.Text()
		if b.model == "" { // the URL is the more deliberate, where a client insists on a name
			b.model = model
		}
	case "input", "inputs", "texts", "documents", "sentences":
		if s.Peek() == '{' && field == "inputs" {
			return b.decode(s, "source_sentence, sentences")
		} else if b.listField != "" {
			return fmt.Errorf("it cannot stand beside %q", b.listField)
		}
		b.listField = field
		return b.decodeInputs(s)
	case "query", "source_sentence":
		b.query = new(string)
		*b.query, err = s.Text()
	case "parameters":
		return b.decode(s, "top_k, function_to_apply, "+textFields)
	case "records":
		b.table, err = tensor.ReadRecords(s, b.reserve)
	case "ids":
		return b.decodeIDs(s)
	case "prompt_name":
		b.PromptName, err = s.Text()
	case "modality":
		b.modality, err = readChoice(s, "text", "image")
	case "encoding_format":
		b.base64, err = readsAs(s, "base64", "float")
	case "truncation_direction":
		b.CutLeft, err = readsAs(s, "left", "right")
	case "function_to_apply":
		var function string
		function, err = readChoice(s, "none", "softmax", "sigmoid")
		b.rawScores, b.function = function == "none", function
	case "truncate":
		b.Whole, err = readsFalse(s)
	case "add_special_tokens":
		b.noSpecial, err = readsFalse(s)
	case "skip_special_tokens":
		b.keepSpecial, err = readsFalse(s)
	case "normalize":
		b.Normalize = new(bool)
		*b.Normalize, err = s.Bool()
	case "raw_scores":
		b.rawScores, err = s.Bool()
	case "return_text", "return_documents":
		b.returnText, err = s.Bool()
	case "dimensions":
		b.Dimensions, err = readPositive(s)
	case "top_k", "top_n":
		b.top, err = readPositive(s)
	case "max_tokens_per_doc":
		b.PairTokens, err = readPositive(s)
	case "rank_fields":
		return s.Array(func() error {
			_, err := readChoice(s, "text")
			return err
		})
	default: // it has no meaning here
		return s.Skip()
	}
	return err
}

func readChoice(s *jsonscan.Scanner, choices ...string) (string, error) {
	choice, err := s.Text()
	choice = strings.ToLower(choice)
	if err == nil && !slices.Contains(choices, choice) {
		err = fmt.Errorf("expected %s, not %.40q", strings.Join(choices, " or "), choice)
	}
	return choice, err
}

func readsAs(s *jsonscan.Scanner, this, other string) (bool, error) {
	choice, err := readChoice(s, this, other)
	return choice == this, err
}

func readsFalse(s *jsonscan.Scanner) (bool, error) {
	value, err := s.Bool()
	return !value, err
}

func readPositive(s *jsonscan.Scanner) (int, error) {
	value, err := s.Int()
	if err == nil && value < 1 {
		err = errors.New("expected a whole number above 0")
	}
	return int(value), err
}

// decodeInputs reads "a", ["a", "b"], [["a"], ["b", "c"]] or [{"text": "a"}].
func (b *taskBody) decodeInputs(s *jsonscan.Scanner) error {
	read := func() (string, error) {
		if next := s.Peek(); next >= '0' && next <= '9' {
			return "", errTokenIDs
		}
		return s.Text()
	}
	add := func() (err error) {
		var in text.Input
		switch next := s.Peek(); {
		case next == '{' && b.listField == "documents":
			err = decodeDocument(s, &in.Text)
		case next == '[':
			b.depth = 2
			err = decodePair(s, read, &in)
		default:
			in.Text, err = read()
		}
		b.inputs = append(b.inputs, in)
		return firstError(err, b.limits.CheckInputs(len(b.inputs)))
	}
	if s.Peek() != '[' {
		return add()
	}
	b.depth = 1
	return s.Array(add)
}

func decodeDocument(s *jsonscan.Scanner, into *string) error {
	missing := errors.New(`a document is a string, or an object with "text"`)
	err := s.Object(func(field string) (err error) {
		if field != "text" {
			return s.Skip()
		}
		missing = nil
		*into, err = s.Text()
		return err
	})
	return firstError(err, missing)
}

func decodePair(s *jsonscan.Scanner, read func() (string, error), in *text.Input) error {
	parts, wrong := []*string{&in.Text, &in.Pair}, errors.New("an inner list holds one text, or a pair")
	err := s.Array(func() (err error) {
		if len(parts) == 0 {
			return wrong
		}
		*parts[0], err = read()
		parts = parts[1:]
		return err
	})
	in.IsPair = len(parts) == 0
	if err == nil && len(parts) == 2 {
		return wrong
	}
	return err
}

// decodeIDs reads a list of token ids, or a list of such lists.
func (b *taskBody) decodeIDs(s *jsonscan.Scanner) error {
	count := 0
	id := func() error {
		id, err := s.Int()
		count++
		if err == nil && (id != int64(int32(id)) || count > maxTokenizedBytes) {
			err = fmt.Errorf("expected at most %d token ids", maxTokenizedBytes)
		}
		b.ids[len(b.ids)-1] = append(b.ids[len(b.ids)-1], int32(id))
		return err
	}
	return s.Array(func() error {
		if s.Peek() != '[' {
			if b.ids == nil {
				b.ids = [][]int32{nil}
			}
			return id()
		}
		b.ids = append(b.ids, []int32{})
		return firstError(b.limits.CheckInputs(len(b.ids)), s.Array(id))
	})
}

// openTask finds the body's model, and by what that takes makes texts or images of the inputs.
func (c *call) openTask(b *taskBody, task tasks.Task) (*models.Version, error) {
	if len(b.inputs)+len(b.Images) == 0 {
		return nil, fault.Errorf(fault.Invalid, "there is no input; GET /openapi.yaml describes this route's body")
	}
	images := b.Images != nil || b.modality == "image" || b.modality == "" && b.query == nil && picture.StartsText(b.inputs[0].Text)
	v, err := c.OpenTask(b.model, task, images)
	if err != nil || b.Images != nil {
		return v, err
	}
	m := v.Task
	if m.TakesText() && b.modality != "image" && (!m.TakesImages() || b.modality == "text" || b.query != nil) {
		b.Texts = b.inputs
		return v, nil
	}
	for i, in := range b.inputs {
		if m.TakesText() && b.modality == "" && !picture.StartsText(in.Text) {
			b.Texts = append(b.Texts, in)
			continue
		}
		file, err := picture.FromText(in.Text)
		if in.IsPair {
			err = errors.New("is a pair")
		}
		if err != nil {
			return nil, fault.Errorf(fault.Invalid, "model %q takes images, and input %d %w", v.Model.Name, i, err)
		}
		b.Images = append(b.Images, file)
	}
	return v, nil
}
