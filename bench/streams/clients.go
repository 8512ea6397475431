package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/gorilla/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tensord/tensord/bench/launch"
	"github.com/tensord/tensord/internal/oip"
	"github.com/tensord/tensord/tensor"
)

// inference describes a request but for its data, which is sent raw.
type inference struct {
	model  string
	inputs []oip.Input
	// sequence is 0 for none.
	sequence int
	start    bool
}

// client is one connection, which carries one request at a time.
type client interface {
	// prepare encodes all that does not change from one request to the next.
	prepare(inference) []byte
	// infer returns the raw outputs, which last until the next call.
	infer(prepared []byte, raw ...[]byte) ([]byte, error)
	io.Closer
}

func dial(s *launch.Server, transport string) (client, error) {
	switch transport {
	case "http":
		return dialHTTP(s)
	case "socket":
		return dialSocket(s)
	case "grpc", "grpc-stream":
		return dialGRPC(s, transport == "grpc-stream")
	}
	return nil, fmt.Errorf("there is no transport %q", transport)
}

// withClients dials a number of clients for use.
func withClients(s *launch.Server, transport string, count int, use func([]client) error) error {
	clients := make([]client, count)
	for i := range clients {
		c, err := dial(s, transport)
		if err != nil {
			return err
		}
		defer c.Close()
		clients[i] = c
	}
	return use(clients)
}

func (r inference) json(envelope string) []byte {
	text := fmt.Appendf(nil, `{%s"parameters":{"binary_data_output":true,"sequence_id":%d,"sequence_start":%t},"inputs":[`, envelope, r.sequence, r.start)
	for _, in := range r.inputs {
		text = fmt.Appendf(text, `{"name":%q,"datatype":%q,"shape":%s,"parameters":{"binary_data_size":%d}},`,
			in.Name, in.DType.Protocol(), strings.ReplaceAll(fmt.Sprint([]int(in.Shape)), " ", ","), in.Shape.Bytes(in.DType))
	}
	return append(text[:len(text)-1], "]}"...)
}

func input(name string, dtype tensor.DType, shape ...int) oip.Input {
	return oip.Input{Name: name, Tensor: &tensor.Tensor{DType: dtype, Shape: shape}}
}

func join(buffer, head []byte, raw [][]byte) []byte {
	buffer = append(buffer[:0], head...)
	for _, data := range raw {
		buffer = append(buffer, data...)
	}
	return buffer
}

// httpClient reads no more of an answer than it must, as the other clients do.
type httpClient struct {
	net.Conn
	reader    *bufio.Reader
	out, body []byte
}

func dialHTTP(s *launch.Server) (*httpClient, error) {
	conn, err := net.Dial("tcp", s.Address)
	return &httpClient{Conn: conn, reader: bufio.NewReader(conn)}, err
}

func post(path, headers string, size int) []byte {
	return fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: localhost\r\n%sContent-Length: %d\r\n\r\n", path, headers, size)
}

func (c *httpClient) prepare(r inference) []byte {
	text, size := r.json(""), 0
	for _, in := range r.inputs {
		size += in.Shape.Bytes(in.DType)
	}
	return append(post("/v2/models/"+r.model+"/infer", fmt.Sprintf("%s: %d\r\n", oip.HeaderLength, len(text)), len(text)+size), text...)
}

func (c *httpClient) infer(prepared []byte, raw ...[]byte) ([]byte, error) {
	c.out = join(c.out, prepared, raw)
	if _, err := c.Write(c.out); err != nil {
		return nil, err
	}
	var status, size, jsonSize int
	for {
		line, err := c.reader.ReadSlice('\n')
		if err != nil {
			return nil, err
		}
		name, value, found := bytes.Cut(bytes.TrimSpace(line), []byte(" "))
		if !found {
			break
		}
		switch string(name) {
		case "HTTP/1.1":
			status, _ = strconv.Atoi(string(value[:3]))
		case "Content-Length:":
			size, _ = strconv.Atoi(string(value))
		case oip.HeaderLength + ":":
			jsonSize, _ = strconv.Atoi(string(value))
		}
	}
	c.body = slices.Grow(c.body[:0], size)[:size]
	if _, err := io.ReadFull(c.reader, c.body); err != nil || status != http.StatusOK {
		return nil, fmt.Errorf("status %d: %.300s", status, c.body)
	}
	return c.body[jsonSize:], nil
}

type socketClient struct {
	*websocket.Conn
	out []byte
	in  bytes.Buffer
}

func dialSocket(s *launch.Server) (*socketClient, error) {
	conn, response, err := new(websocket.Dialer).Dial("ws://"+s.Address+"/v1/stream", nil)
	if err != nil {
		return nil, err
	}
	return &socketClient{Conn: conn}, response.Body.Close()
}

func (c *socketClient) prepare(r inference) []byte {
	text := r.json(fmt.Sprintf(`"id":1,"type":"infer","model":%q,`, r.model))
	return append(binary.LittleEndian.AppendUint32(nil, uint32(len(text))), text...)
}

func (c *socketClient) receive() (kind int, message []byte, err error) {
	kind, content, err := c.NextReader()
	if err == nil {
		c.in.Reset()
		_, err = c.in.ReadFrom(content)
	}
	return kind, c.in.Bytes(), err
}

func (c *socketClient) infer(prepared []byte, raw ...[]byte) ([]byte, error) {
	c.out = join(c.out, prepared, raw)
	if err := c.WriteMessage(websocket.BinaryMessage, c.out); err != nil {
		return nil, err
	}
	kind, message, err := c.receive()
	if err != nil || kind != websocket.BinaryMessage {
		return nil, errors.Join(err, fmt.Errorf("the answer is %.300s", message))
	}
	return message[4+binary.LittleEndian.Uint32(message):], nil
}

type grpcClient struct {
	*grpc.ClientConn
	// stream is nil for unary calls.
	stream grpc.ClientStream
}

const grpcService = "/inference.GRPCInferenceService/"

// rawCodec passes on messages that are encoded already.
type rawCodec struct{}

func (rawCodec) Name() string                        { return "proto" }
func (rawCodec) Marshal(message any) ([]byte, error) { return message.([]byte), nil }

func (rawCodec) Unmarshal(data []byte, message any) error {
	*message.(*[]byte) = data
	return nil
}

func dialGRPC(s *launch.Server, streaming bool) (*grpcClient, error) {
	conn, err := grpc.NewClient(s.GRPCAddress, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithStaticStreamWindowSize(1<<20), grpc.WithStaticConnWindowSize(1<<20), grpc.WithDefaultCallOptions(grpc.ForceCodec(rawCodec{})))
	c := &grpcClient{ClientConn: conn}
	if err == nil && streaming {
		c.stream, err = conn.NewStream(context.Background(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, grpcService+"ModelStreamInfer")
	}
	return c, err
}

func (c *grpcClient) prepare(r inference) []byte {
	parameter := func(key string, field protowire.Number, value uint64) []byte {
		return oip.AppendText(oip.AppendText(nil, 1, key), 2, protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.VarintType), value))
	}
	message := oip.AppendText(oip.AppendText(nil, 1, r.model), 4, parameter("sequence_id", 2, uint64(r.sequence)))
	message = oip.AppendText(message, 4, parameter("sequence_start", 1, protowire.EncodeBool(r.start)))
	for _, in := range r.inputs {
		var shape []byte
		for _, size := range in.Shape {
			shape = protowire.AppendVarint(shape, uint64(size))
		}
		message = oip.AppendText(message, 5, oip.AppendText(oip.AppendText(oip.AppendText(nil, 1, in.Name), 2, in.DType.Protocol()), 3, shape))
	}
	return message
}

func (c *grpcClient) infer(prepared []byte, raw ...[]byte) (outputs []byte, err error) {
	message := slices.Clip(prepared)
	for _, data := range raw {
		message = oip.AppendText(message, 7, data)
	}
	var answer []byte
	if c.stream == nil {
		err = c.Invoke(context.Background(), grpcService+"ModelInfer", message, &answer)
	} else {
		answer, err = c.exchange(message)
	}
	if err != nil {
		return nil, err
	}
	err = oip.EachField(answer, func(f oip.Field) error {
		if f.Number == 6 {
			outputs = append(outputs, f.Bytes...)
		}
		return nil
	})
	return outputs, err
}

func (c *grpcClient) exchange(message []byte) (response []byte, err error) {
	var answer []byte
	if err := cmp.Or(c.stream.SendMsg(message), c.stream.RecvMsg(&answer)); err != nil {
		return nil, err
	}
	err = oip.EachField(answer, func(f oip.Field) error {
		if f.Number == 1 {
			return errors.New(string(f.Bytes))
		}
		response = f.Bytes
		return nil
	})
	return response, err
}
