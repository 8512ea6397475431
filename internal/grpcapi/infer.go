package grpcapi

import (
	"context"
	"net/http"
	"strings"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/oip"
	"github.com/tensord/tensord/internal/runjson"
	"github.com/tensord/tensord/internal/service"
)

func modelInfer(c *call) error {
	message, err := c.receive()
	if err != nil {
		return err
	}
	decoder := oip.Decoder{Reserve: c.Reserve}
	asked, err := decoder.DecodeProto(message)
	c.Name, c.Version = asked.Model, asked.Version
	if err != nil {
		return service.BadRequest(err)
	}
	v, err := c.OpenModel(asked.Model, asked.Version)
	if err != nil {
		return err
	}
	response, err := c.Infer(v, asked, runjson.Given{})
	if err != nil {
		return err
	}
	return c.answer(response.EncodeProto(false)...)
}

func modelStreamInfer(c *call) error {
	stream, err := c.OpenStream(service.StreamOptions{InOrder: true})
	if err != nil {
		return err
	}
	defer stream.Close()
	if err := c.stream.SendHeader(c.header()); err != nil {
		return context.Canceled
	}
	c.Status = http.StatusSwitchingProtocols // as a socket has, so that the stream's time passes for no request's
	endsOnError := carrier(c.incoming).Get("triton_grpc_error") == "true"
	var last *streamed
	return stream.Serve(func() (service.Exchange, error) {
		if last != nil && last.unread != nil {
			return nil, last.unread
		}
		start, err := c.next()
		last = &streamed{wire: &c.wire, prefix: start, endsOnError: endsOnError}
		return last, err
	})
}

// streamed is one inference of ModelStreamInfer.
type streamed struct {
	*wire
	prefix
	endsOnError bool
	// unread is why the message was not read to its end, after which no other can be.
	unread error

	asked  *oip.Request
	answer [][]byte
}

func (s *streamed) Decode(m *service.Message) error {
	content := body{s.wire, s.size}
	message, err := content.read(&m.Scope, s.compressed)
	if err != nil {
		if content.left > 0 {
			s.unread = err
		}
		return err
	}
	decoder := oip.Decoder{Reserve: m.Reserve}
	s.asked, err = decoder.DecodeProto(message)
	if err == nil {
		m.WillInfer(s.asked)
	}
	return err
}

func (s *streamed) Serve(m *service.Message) error {
	response, err := m.Infer(s.asked)
	if err == nil {
		s.answer = response.EncodeProto(true)
	}
	return err
}

func (s *streamed) Send(m *service.Message, failure *service.Failure) error {
	var head []byte
	if failure != nil {
		if s.endsOnError {
			return fault.Errorf(failure.Code, "%s", failure.Message)
		}
		head = oip.AppendText(head, 1, strings.ToValidUTF8(failure.Message, "?"))
		failed := oip.Response{Parameters: append(m.DecisionParameters(), oip.Parameter{Key: "error_code", Value: string(failure.Code)})}
		if s.asked != nil {
			failed.ID, failed.ModelName = s.asked.ID, s.asked.Model
		}
		s.answer = failed.EncodeProto(true)
	}
	size := 0
	for _, part := range s.answer {
		size += len(part)
	}
	return s.send(append([][]byte{oip.AppendLength(head, 2, size)}, s.answer...))
}
