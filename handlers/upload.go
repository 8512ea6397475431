package handlers

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/tensor"
)

func (s *Server) putTensor(c *call) error {
	given, givenErr := c.givenOptions()
	options, optionsErr := c.readOptions()
	if err := firstError(givenErr, optionsErr); err != nil {
		return err
	}
	upload, err := c.BeginUpload(c.Name, &given, c.condition())
	if err != nil {
		return err
	}
	body, err := c.content()
	if err != nil {
		return err
	}
	if err := s.checkUploadSize(body); err != nil {
		return err
	}
	var source io.Reader = body
	var form *formBody
	if c.isForm() {
		form = &formBody{Reader: body}
		source, options.CSV.NeedLineBreak = form, true
	}

	textBytes := 0
	options.Size, options.Reserve, options.Fields = max(body.size, 0), c.Reserve, given.UploadFields()
	options.ReadText = func(r io.Reader) ([]byte, error) {
		text, err := body.readText(r)
		textBytes = cap(text)
		return text, err
	}
	upload.Stream, err = tensor.Open(source, options)
	if err != nil {
		return form.explain(err)
	}
	upload.Placement, upload.Keep = given.Options().Placement, given.Keep // a body in JSON may have added to them
	body.stream()
	c.Release(textBytes)

	info, created, err := c.PutTensor(upload)
	switch {
	case err != nil:
		return form.explain(err)
	case created:
		return c.sendInfo(http.StatusCreated, info)
	}
	return c.sendInfo(http.StatusOK, info)
}

// checkUploadSize refuses by Content-Length alone where it can, since a body that it overstates may never come.
func (s *Server) checkUploadSize(body *content) error {
	c := body.c
	if body.size <= int64(s.Limits.JSONBytes) {
		return nil
	}
	if strings.HasPrefix(c.r.Header.Get("Content-Type"), typeJSON) {
		return c.TextTooLarge()
	}
	limit := s.LargestMemory()
	if body.size <= int64(limit) {
		return nil
	}
	// Either limit refuses it. Its first byte, if that comes soon, says which to name.
	c.body.allowed = 300 * time.Millisecond
	var first [1]byte
	_, _ = body.Read(first[:])
	if first[0] == '{' || first[0] == '[' {
		return c.TextTooLarge()
	}
	return fault.Errorf(fault.OutOfMemory, "the body has %d bytes, above the memory limit of %d (--memory-limit)", body.size, limit)
}

func (c *call) readOptions() (options tensor.ReadOptions, err error) {
	err = firstError(
		queryValue(c, "format", &options.Format, tensor.ParseFormat),
		queryValue(c, "dtype", &options.DType, tensor.ParseDType),
		queryValue(c, "shape", &options.Shape, parseShape),
		queryValue(c, "key", &options.Key, parseText),
		queryValue(c, "delimiter", &options.CSV.Delimiter, oneOf(delimiters)),
		queryValue(c, "decimal", &options.CSV.Decimal, oneOf(decimalMarks)),
		queryValue(c, "header", &options.CSV.Header, optional(parseBool)),
		queryValue(c, "skip", &options.CSV.Skip, parseCount),
		queryValue(c, "columns", &options.CSV.Columns, parseText),
	)
	return options, err
}

var (
	delimiters   = map[string]byte{"comma": ',', "semicolon": ';', "tab": '\t', "space": ' ', "pipe": '|'}
	decimalMarks = map[string]byte{"point": '.', "comma": ','}
)

// oneOf parses a character's name, or the character itself.
func oneOf(names map[string]byte) func(string) (byte, error) {
	return func(text string) (byte, error) {
		for name, character := range names {
			if text == name || text == string(character) {
				return character, nil
			}
		}
		return 0, errors.New("expected one of " + strings.Join(slices.Sorted(maps.Keys(names)), ", "))
	}
}

// parseShape reads "2,3", also in brackets, and nothing for rank 0.
func parseShape(text string) (tensor.Shape, error) {
	shape := tensor.Shape{}
	text = strings.Trim(text, "[]() ,")
	if text == "" {
		return shape, nil
	}
	for field := range strings.SplitSeq(text, ",") {
		size, err := strconv.Atoi(strings.TrimSpace(field))
		if err != nil {
			return nil, errors.New("expected sizes such as 2,3")
		}
		shape = append(shape, size)
	}
	return shape, shape.Check()
}

// isForm reports whether the request has curl's default Content-Type.
func (c *call) isForm() bool {
	return strings.HasPrefix(c.r.Header.Get("Content-Type"), "application/x-www-form-urlencoded")
}

// formBody watches a body with curl's default Content-Type for signs of
// "curl -d @file", which drops the line breaks of whatever it sends.
type formBody struct {
	io.Reader
	started, isJSON, hasLineBreak bool
}

func (f *formBody) Read(buffer []byte) (int, error) {
	n, err := f.Reader.Read(buffer)
	f.watch(buffer[:n])
	return n, err
}

func (f *formBody) watch(part []byte) {
	if !f.started {
		text := bytes.TrimLeft(part, " \t\ufeff")
		f.started = len(text) > 0
		f.isJSON = f.started && (text[0] == '{' || text[0] == '[')
	}
	f.hasLineBreak = f.hasLineBreak || bytes.ContainsAny(part, "\r\n")
}

// explain adds the likely cause to an error about the content. f may be nil.
func (f *formBody) explain(err error) error {
	aboutContent := errors.Is(err, tensor.ErrInvalid) || fault.CodeOf(err) == fault.InvalidModel
	if f == nil || !f.started || f.isJSON || f.hasLineBreak || !aboutContent {
		return err
	}
	return fmt.Errorf("%w; curl -d drops a file's line breaks, so use curl -T file", err)
}
