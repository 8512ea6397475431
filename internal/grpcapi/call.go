package grpcapi

import (
	"maps"
	"net/http"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/tensord/tensord/internal/service"
)

// method is one of the protocol's.
type method struct {
	route service.Route
	// handle answers through the call, or returns an error.
	handle func(*call) error
	// answer is the type of the method's answer.
	answer protoreflect.MessageDescriptor
}

// call is one RPC.
type call struct {
	service.Scope
	wire
	server   *Server
	method   *method
	incoming metadata.MD
}

func (s *Server) serve(m *method, stream grpc.ServerStream) error {
	ctx := stream.Context()
	incoming, _ := metadata.FromIncomingContext(ctx)
	client, _ := peer.FromContext(ctx)
	c := &call{wire: newWire(stream, client.Addr, s.service.Limits), server: s, method: m, incoming: incoming}
	described := service.Call{Route: m.route, Sessions: incoming["x-session"], Client: client.Addr.String(), Trace: carrier(incoming)}
	described.RequestID = carrier(incoming).Get("x-request-id")
	if key, found := service.BearerKey(carrier(incoming).Get("authorization")); found {
		described.Keys = []string{key}
	}
	s.service.Begin(ctx, &c.Scope, described)
	defer c.End()

	c.Status = http.StatusOK
	err := c.Serve(func() error { return m.handle(c) })
	if err == nil {
		return nil
	}
	failure := c.Fail(err)
	trailer := c.header()
	trailer["x-error-code"] = []string{string(failure.Code)}
	stream.SetTrailer(trailer)
	return status.Error(failure.Status.GRPC, failure.Message)
}

// header holds what the headers of an answer over HTTP do.
func (c *call) header() metadata.MD {
	header := make(metadata.MD, 8)
	if c.RequestID != "" {
		header["x-request-id"] = []string{c.RequestID}
	}
	c.ReportHeaders(func(name service.HeaderName, value string) { header[name.Lower] = []string{value} })
	return header
}

// answer sends a unary call's message.
func (c *call) answer(parts ...[]byte) error {
	if err := c.stream.SetHeader(c.header()); err != nil {
		return err
	}
	return c.send(parts)
}

// carrier shows metadata to the propagator of traces.
type carrier metadata.MD

func (c carrier) Get(key string) string {
	if values := c[key]; len(values) > 0 {
		return values[0]
	}
	return ""
}

func (c carrier) Set(key, value string) { c[key] = []string{value} }
func (c carrier) Keys() []string        { return slices.Collect(maps.Keys(c)) }
