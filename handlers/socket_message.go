package handlers

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/gorilla/websocket"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/oip"
	"github.com/tensord/tensord/internal/runjson"
	"github.com/tensord/tensord/internal/service"
)

// lengthBytes is the size of the little-endian number that begins a binary message: the length of its JSON, which raw tensors follow.
const lengthBytes = 4

// socketMessage is one request on a socket, and its answer.
type socketMessage struct {
	socket *socket
	binary bool
	// id is the JSON of the message's id, if it has one.
	id   []byte
	kind string

	run      engine.Request
	asked    *oip.Request
	prompted *generateBody

	// answer has room for the length, then JSON without its closing brace. raw follows it, unless it is nil.
	answer textAnswer
	raw    [][]byte
}

func (x *socketMessage) Decode(m *service.Message) error {
	limits := &x.socket.limits
	limit, tooLarge := limits.JSONBytes, m.TextTooLarge
	if x.binary {
		limit, tooLarge = m.BinaryLimit()
	}
	message, readErr := m.ReadRest(x.socket, x.socket.lastSize, limit, tooLarge)
	x.socket.lastSize = len(message)
	text, raw, splitErr := x.split(message)
	envelopeErr := x.readEnvelope(text) // even the start of a message may have the id that its error needs
	if readErr != nil {
		m.ReleaseAll()
		_, _ = io.Copy(io.Discard, x.socket) // if this fails, so does the next read
	}
	if err := firstError(readErr, splitErr, envelopeErr); err != nil {
		return err
	}
	if len(text) > limits.JSONBytes {
		return m.TextTooLarge()
	}
	m.ID = string(x.id)
	s := jsonscan.New(text, limits.JSONDepth)
	var err error
	switch x.kind {
	case "run":
		err = x.decodeRun(m, s, raw)
	case "infer":
		err = x.decodeInference(m, s, raw)
	case "generate":
		err = x.decodeGeneration(m, s)
	case "cancel":
		m.Silent = true
		m.Cancel(m.ID)
		return nil
	default:
		return fmt.Errorf(`the "type" of a message is run, infer, generate or cancel, not %.40q`, x.kind)
	}
	return firstError(err, s.End())
}

// split returns a message's JSON and its raw tensors, which are nil only in a text message.
func (x *socketMessage) split(message []byte) (text, raw []byte, err error) {
	if !x.binary {
		return message, nil, nil
	}
	const layout = "a binary message is the length of its JSON in 4 little-endian bytes, the JSON, and raw tensors"
	if len(message) < lengthBytes {
		return nil, nil, errors.New(layout)
	}
	length, rest := int(binary.LittleEndian.Uint32(message)), message[lengthBytes:]
	if length > len(rest) {
		return rest, nil, fmt.Errorf("%s; this one gives the length %d, and only %d bytes follow", layout, length, len(rest))
	}
	// Moving the tensors to an aligned place within the buffer spares each a copy of its own.
	raw = rest[length:]
	if shift := -(lengthBytes + length) & 7; shift > 0 && cap(raw)-len(raw) >= shift {
		aligned := raw[shift : shift+len(raw)]
		copy(aligned, raw)
		raw = aligned
	}
	return rest[:length], raw, nil
}

var errFound = errors.New("found")

// readEnvelope finds the id and the type, and reads no further.
func (x *socketMessage) readEnvelope(text []byte) error {
	const longestID = 256
	s := jsonscan.New(text, x.socket.limits.JSONDepth)
	err := s.Object(func(field string) (err error) {
		switch field {
		case "id":
			var id []byte
			id, err = s.Raw()
			if err == nil && (len(id) > longestID || id[0] == '{' || id[0] == '[' || !utf8.Valid(id)) {
				err = fmt.Errorf("an id is a number or a string, of up to %d bytes", longestID)
			}
			if err == nil {
				x.id = bytes.Clone(id)
			}
		case "type":
			x.kind, err = s.Text()
		default:
			err = s.Skip()
		}
		if err == nil && x.id != nil && x.kind != "" {
			return errFound
		}
		return err
	})
	if errors.Is(err, errFound) {
		return nil
	}
	return err
}

func (x *socketMessage) decodeRun(m *service.Message, s *jsonscan.Scanner, raw []byte) (err error) {
	var given runjson.Given
	decoder := m.RunDecoder(s)
	decoder.Enveloped, decoder.Binary = true, raw
	if err := decoder.Run(&x.run, &given); err != nil {
		return err
	}
	if err := decoder.EndRaw(); err != nil {
		return err
	}
	x.run.Options, err = m.Options(&given)
	if !x.binary {
		x.run.Check = m.CheckJSONOutputs
	}
	m.WillRun(&x.run)
	return err
}

func (x *socketMessage) decodeInference(m *service.Message, s *jsonscan.Scanner, raw []byte) (err error) {
	decoder := oip.Decoder{Reserve: m.Reserve, Enveloped: true}
	x.asked, err = decoder.Decode(s, raw)
	if err != nil {
		return err
	}
	if x.asked.Model == "" {
		return errors.New(`an inference needs a "model"`)
	}
	m.WillInfer(x.asked)
	return nil
}

// begin starts the answer anew.
func (x *socketMessage) begin() {
	text := append(make([]byte, lengthBytes, 512), `{"id":`...)
	x.answer.text, x.raw = append(append(text, x.idOrNull()...), ','), nil
}

func (x *socketMessage) idOrNull() []byte {
	if x.id == nil {
		return []byte("null")
	}
	return x.id
}

func (x *socketMessage) Serve(m *service.Message) (err error) {
	x.begin()
	switch {
	case x.asked != nil:
		err = x.infer(m)
	case x.prompted != nil:
		err = x.generate(m)
	default:
		err = x.runSteps(m)
	}
	if err != nil {
		return err
	}
	size := 0
	for _, data := range x.raw {
		size += len(data)
	}
	return m.Reserve(size) // Send joins them into one frame
}

func (x *socketMessage) infer(m *service.Message) error {
	response, err := m.Infer(x.asked)
	if err != nil {
		return err
	}
	if err := m.Reserve(2 * response.JSONBytes()); err != nil { // encoded, and then copied
		return err
	}
	text, raw := response.Encode()
	x.answer.text, x.raw = append(x.answer.text, text[1:len(text)-1]...), raw
	return nil
}

func (x *socketMessage) runSteps(m *service.Message) error {
	result, err := m.Run(&x.run)
	if err != nil {
		return err
	}
	answer := &x.answer
	if x.binary {
		x.raw = [][]byte{}
	}
	return answer.appendResult(result, func(output engine.Output) error {
		if x.binary {
			answer.text, x.raw = appendRawOutput(answer.text, output), append(x.raw, output.Data)
			return nil
		}
		if err := m.Reserve(oip.JSONBytes(output.Tensor)); err != nil {
			return err
		}
		return answer.appendTensor(output.Stream(), tensorForm{})
	})
}

func (x *socketMessage) Send(m *service.Message, failure *service.Failure) error {
	if failure != nil {
		x.begin()
		x.answer.text = appendFailure(x.answer.text, *failure)
	}
	text := x.answer.text
	if m.Report.Executed != "" {
		text = appendDecision(text, &m.Report.Decision)
	}
	text = append(text, '}')
	if x.raw == nil {
		return x.socket.send(websocket.TextMessage, text[lengthBytes:], m.Alone())
	}
	binary.LittleEndian.PutUint32(text, uint32(len(text)-lengthBytes))
	return x.socket.send(websocket.BinaryMessage, slices.Concat(append([][]byte{text}, x.raw...)...), m.Alone())
}
