package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/tensord/tensord/internal/jsonscan"
)

const maxBytes = 1 << 20

// ParseText reads a config.pbtxt, and refuses what contradicts itself or cannot be honoured.
func ParseText(text []byte) (*Model, error) {
	return parse(text, func(text []byte, into proto.Message, lenient bool) error {
		return prototext.UnmarshalOptions{DiscardUnknown: lenient}.Unmarshal(text, into)
	})
}

// ParseJSON is ParseText for the JSON form.
func ParseJSON(text []byte) (*Model, error) {
	return parse(text, func(text []byte, into proto.Message, lenient bool) error {
		return protojson.UnmarshalOptions{DiscardUnknown: lenient}.Unmarshal(text, into)
	})
}

func parse(text []byte, unmarshal func(text []byte, into proto.Message, lenient bool) error) (*Model, error) {
	if len(text) > maxBytes {
		return nil, fmt.Errorf("it is larger than %d bytes", maxBytes)
	}
	text, err := PlainText(text)
	if err != nil {
		return nil, err
	}
	read := func(lenient bool) (*Model, error) {
		message, m := dynamicpb.NewMessage(Descriptor()), &Model{}
		if err := unmarshal(text, message, lenient); err != nil {
			return nil, explain(err)
		}
		return m, fill(reflect.ValueOf(m).Elem(), protoreflect.ValueOfMessage(message))
	}
	m, err := read(false)
	if err == nil {
		return m, m.check()
	}
	// The schema leaves out the inside of what cannot be honoured, which is the better reason.
	const longestSkipped = 32 << 10 // skipping what is unknown recurses as deep as the text nests
	if len(text) > longestSkipped {
		return nil, err
	}
	if m, lenientErr := read(true); lenientErr == nil && m.unsupported() != nil {
		return nil, m.unsupported()
	}
	return nil, err
}

// PlainText returns a text file of a model's folder in UTF-8, with each line end as a line feed.
func PlainText(text []byte) ([]byte, error) {
	text, err := jsonscan.UTF8(text, nil)
	return lineEnd.ReplaceAllLiteral(text, []byte("\n")), err
}

var lineEnd = regexp.MustCompile(`\r\r\n|\r\n?`)

func explain(err error) error {
	// The library varies the space after its prefix on purpose.
	text := fmt.Sprintf("%.300s", strings.TrimSpace(strings.TrimPrefix(err.Error(), "proto:")))
	for wrong, right := range map[string]string{"inputs": "input", "outputs": "output", "datatype": "data_type", "shape": "dims"} {
		if strings.HasSuffix(text, "unknown field: "+wrong) || strings.HasSuffix(text, `unknown field "`+wrong+`"`) {
			text += "; a configuration calls it " + right
		}
	}
	return errors.New(text)
}

// MarshalJSON writes the JSON form.
func (m *Model) MarshalJSON() ([]byte, error) { return json.Marshal(plain(reflect.ValueOf(m))) }
