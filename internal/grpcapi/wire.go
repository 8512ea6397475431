package grpcapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"slices"
	"time"

	"github.com/klauspost/compress/zlib"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	_ "google.golang.org/grpc/encoding/gzip" // registers itself
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/service"
)

// frames is the part of grpc-go's transport that gives a message piece by piece. Its RecvMsg would
// take in a whole message, of any size and at any pace, before its memory could be counted.
type frames interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
	RecvCompress() string
	SetSendCompress(name string) error
}

// wire moves a call's messages, and closes the connection of a client that is too slow with one.
type wire struct {
	stream grpc.ServerStream
	frames frames
	conn   net.Conn
	limits service.Limits
}

func newWire(stream grpc.ServerStream, client net.Addr, limits service.Limits) wire {
	w := wire{stream: stream, frames: grpc.ServerTransportStreamFromContext(stream.Context()).(frames), conn: client.(closableAddr).conn, limits: limits}
	_ = w.frames.SetSendCompress(encoding.Identity) // tensors shrink little; it fails only once headers are out
	return w
}

// watch closes the connection unless it is stopped in time. A single call's reads and writes cannot be cut short.
func (w *wire) watch() *time.Timer {
	return time.AfterFunc(w.limits.SlowClient, func() { _ = w.conn.Close() })
}

// prefix is what stands before each message.
type prefix struct {
	compressed bool
	size       int
}

// next waits for a message to begin. It returns io.EOF if the client has sent all.
func (w *wire) next() (prefix, error) {
	var bytes [5]byte
	err := w.frames.ReadMessageHeader(bytes[:])
	if err != nil && err != io.EOF { //nolint:errorlint // a reader's end is never wrapped
		err = w.broken()
	}
	return prefix{bytes[0] != 0, int(binary.BigEndian.Uint32(bytes[1:]))}, err
}

func (w *wire) broken() error {
	return cmp.Or(w.stream.Context().Err(), fault.Errorf(fault.Invalid, "the message ended early"))
}

// body is a message's bytes.
type body struct {
	*wire
	left int
}

func (b *body) Read(buffer []byte) (int, error) {
	if b.left == 0 {
		return 0, io.EOF
	}
	watch := b.watch()
	defer watch.Stop()
	data, err := b.frames.Read(min(len(buffer), b.left, service.PaceBytes))
	if err != nil {
		return 0, b.broken()
	}
	defer data.Free()
	n := data.CopyTo(buffer)
	b.left -= n
	return n, nil
}

// read returns a message, whose memory stays reserved in a scope.
func (b *body) read(sc *service.Scope, compressed bool) ([]byte, error) {
	limit, tooLarge := sc.BinaryLimit()
	message, err := sc.ReadAll(b, b.left, limit, tooLarge)
	if err != nil || !compressed {
		return message, err
	}
	defer sc.Release(cap(message))
	compressor := encoding.GetCompressor(b.frames.RecvCompress())
	if compressor == nil {
		return nil, fault.Errorf(fault.Invalid, "the message is marked as compressed, and grpc-encoding does not say how")
	}
	unpacked, err := compressor.Decompress(bytes.NewReader(message))
	if err != nil {
		return nil, service.BadRequest(err)
	}
	whole, err := sc.ReadRest(unpacked, len(message), b.limits.JSONBytes, func() error {
		return fault.Errorf(fault.BodyTooLarge, "the message unpacks to more than the limit of %d bytes (--max-json-bytes); send it without compression", b.limits.JSONBytes)
	})
	return whole, service.BadRequest(err)
}

// receive returns a unary call's message.
func (c *call) receive() ([]byte, error) {
	watch := c.watch()
	start, err := c.next()
	watch.Stop()
	if errors.Is(err, io.EOF) {
		return nil, fault.Errorf(fault.Invalid, "the call has no message")
	} else if err != nil {
		return nil, err
	}
	return (&body{&c.wire, start.size}).read(&c.Scope, start.compressed)
}

// send sends a message. It returns once a large one has left, so that its memory is counted for as long as it is held.
func (w *wire) send(parts [][]byte) error {
	const largePiece = 64 << 10
	var (
		pieces  mem.BufferSlice
		size    int
		tracked int
	)
	for _, part := range parts {
		size += len(part)
	}
	if size > math.MaxInt32 {
		return fault.Errorf(fault.AnswerTooLarge, "the answer has %d bytes, above the 2 GiB of a gRPC message; keep it on the server with \"store:OUTPUT\"", size)
	}
	var sent sentPieces
	for _, part := range parts {
		for piece := range slices.Chunk(part, service.PaceBytes) {
			if len(piece) < largePiece {
				pieces = append(pieces, mem.SliceBuffer(piece))
				continue
			}
			if sent == nil {
				sent = make(sentPieces, size/largePiece)
			}
			pieces = append(pieces, mem.NewBuffer(&piece, sent))
			tracked++
		}
	}
	watch := w.watch()
	defer watch.Stop()
	if w.stream.SendMsg(pieces) != nil {
		return cmp.Or(w.stream.Context().Err(), context.Canceled)
	}
	for range tracked {
		select {
		case <-sent:
			watch.Reset(w.limits.SlowClient)
		case <-w.stream.Context().Done():
			return w.stream.Context().Err()
		}
	}
	return nil
}

// sentPieces is a pool of buffers that only hears when the transport is done with one.
type sentPieces chan struct{}

func (s sentPieces) Get(length int) *[]byte { return new(make([]byte, length)) }
func (s sentPieces) Put(*[]byte)            { s <- struct{}{} }

// codec passes on messages that are encoded already. Those of health and reflection are not.
type codec struct{}

func (codec) Name() string { return "proto" }

func (codec) Marshal(message any) (mem.BufferSlice, error) {
	if encoded, ok := message.(mem.BufferSlice); ok {
		return encoded, nil
	}
	data, err := proto.Marshal(message.(proto.Message))
	return mem.BufferSlice{mem.SliceBuffer(data)}, err
}

func (codec) Unmarshal(data mem.BufferSlice, message any) error {
	return proto.Unmarshal(data.Materialize(), message.(proto.Message))
}

// deflate is the second compression that Triton's clients offer.
type deflate struct{}

func init() { encoding.RegisterCompressor(deflate{}) }

func (deflate) Name() string                                 { return "deflate" }
func (deflate) Compress(w io.Writer) (io.WriteCloser, error) { return zlib.NewWriter(w), nil }
func (deflate) Decompress(r io.Reader) (io.Reader, error)    { return zlib.NewReader(r) }

// closableListener lets a call find its connection, which grpc-go shows only as the peer's address.
type closableListener struct{ net.Listener }

func (l closableListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return closableConn{conn}, err
}

type closableConn struct{ net.Conn }

func (c closableConn) RemoteAddr() net.Addr { return closableAddr{c.Conn.RemoteAddr(), c.Conn} }

type closableAddr struct {
	net.Addr
	conn net.Conn
}
