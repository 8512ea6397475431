package handlers

import (
	"net/http"
	"strconv"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/service"
	"github.com/tensord/tensord/internal/text"
)

// maxTokenizedBytes bounds the text of a request to /tokenize, whose answer is many times its size, and the ids of one to /decode.
const maxTokenizedBytes = 2 << 20

func noTokenizer(v *models.Version) error {
	return fault.Errorf(fault.Invalid, "model %q has no tokenizer", v.Model.Name)
}

func tokenize(c *call, b *taskBody, v *models.Version) error {
	const memoryPerByte = 64
	tokenizer := v.Task.Tokenizer
	if tokenizer == nil || b.Images != nil {
		return noTokenizer(v)
	} else if b.depth > 1 || b.query != nil {
		return fault.Errorf(fault.Invalid, "inputs is a text or a list of texts")
	}
	texts, err := v.Task.Prepare(b.Texts, b.PromptName)
	if err != nil {
		return err
	}
	size := 0
	for _, in := range texts {
		size += len(in.Text)
	}
	if size > maxTokenizedBytes {
		return fault.Errorf(fault.BodyTooLarge, "the texts have %d bytes, above this route's limit of %d", size, maxTokenizedBytes)
	}
	if err := c.Reserve(memoryPerByte * size); err != nil {
		return err
	}
	encodings, err := tokenizer.EncodeAll(c.Context(), texts, text.Options{NoSpecial: b.noSpecial, Offsets: true})
	if err != nil {
		return err
	}
	a := c.textAnswer(typeJSON)
	return a.end(a.list(len(encodings), func(row int) error {
		e := &encodings[row]
		return a.list(len(e.IDs), func(i int) error {
			a.text = append(strconv.AppendInt(append(a.text, `{"id":`...), int64(e.IDs[i]), 10), `,"text":`...)
			if e.Special[i] {
				a.text = append(jsonscan.AppendString(a.text, tokenizer.Token(e.IDs[i])), `,"special":true,"start":null,"stop":null}`...)
				return nil
			}
			span := e.Offsets[i]
			a.text = jsonscan.AppendString(a.text, texts[row].Text[span.Start:span.End])
			a.text = append(a.text, `,"special":false,"start":`+strconv.Itoa(span.Start)+`,"stop":`+strconv.Itoa(span.End)+`}`...)
			return nil
		})
	}))
}

func decodeTokens(c *call) error {
	b, err := c.readTask("ids, model, skip_special_tokens")
	if err != nil {
		return err
	} else if b.ids == nil {
		return fault.Errorf(fault.Invalid, `the body needs "ids": a list of token ids, or a list of such lists`)
	}
	v, err := c.OpenTask(b.model, "", false)
	if err != nil {
		return err
	} else if v.Task.Tokenizer == nil {
		return noTokenizer(v)
	}
	texts := make([]string, len(b.ids))
	for i, ids := range b.ids {
		texts[i], err = v.Task.Tokenizer.Decode(ids, !b.keepSpecial)
		if err != nil {
			return service.BadRequest(err)
		}
	}
	return c.json(http.StatusOK, texts)
}
