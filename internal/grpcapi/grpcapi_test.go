package grpcapi

import (
	"context"
	"encoding/binary"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/oip"
	"github.com/tensord/tensord/internal/service"
	"github.com/tensord/tensord/internal/testing/onnxtest"
)

// These tests are of limits and access. Triton's and KServe's clients check the messages, in e2e/test_grpc.py.

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rawCodec lets a client send and get bytes.
type rawCodec struct{ codec }

func (rawCodec) Marshal(message any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(message.([]byte))}, nil
}

func (rawCodec) Unmarshal(data mem.BufferSlice, message any) error {
	*message.(*[]byte) = data.Materialize()
	return nil
}

// harness is a server with the model m, which doubles rows of two values, and a client of it.
type harness struct {
	*service.Service
	t       *testing.T
	address string
	client  *grpc.ClientConn
}

func newHarness(t *testing.T, config service.Config) *harness {
	host := must(cpu.New(cpu.Options{MemoryLimit: 128 << 20}))
	config.Log, config.HostMemory = slog.New(slog.DiscardHandler), host.Memory()
	config.Engine = must(engine.New(engine.Config{CPU: host, Log: config.Log, Placement: engine.Placement{Device: "cpu"}}))
	t.Cleanup(func() { _ = config.Engine.Close() })
	config.Models = models.New(models.Config{Engine: config.Engine, Log: config.Log})
	t.Cleanup(config.Models.Close)
	if err := config.Models.Load(t.Context(), "m", "{}", map[string][]byte{"1/model.onnx": []byte(onnxtest.Scale(2))}); err != nil {
		t.Fatal(err)
	}
	h := &harness{Service: service.New(config), t: t}
	h.Started()
	server, listener := must(New(h.Service, nil)), must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Shutdown(context.Background()) })
	h.address = listener.Addr().String()
	h.client = h.dial()
	return h
}

func (h *harness) dial(options ...grpc.DialOption) *grpc.ClientConn {
	client := must(grpc.NewClient(h.address, append(options, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithStaticStreamWindowSize(1<<20), grpc.WithDefaultCallOptions(grpc.ForceCodecV2(rawCodec{}), grpc.MaxCallRecvMsgSize(1<<30)))...))
	h.t.Cleanup(func() { _ = client.Close() })
	return client
}

// open begins a call, with metadata as keys and values.
func (h *harness) open(method string, pairs ...string) grpc.ClientStream {
	ctx := metadata.AppendToOutgoingContext(h.t.Context(), pairs...)
	return must(h.client.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/inference.GRPCInferenceService/"+method))
}

func exchange(stream grpc.ClientStream, message []byte) (answer []byte, err error) {
	_ = stream.SendMsg(message) // RecvMsg has the error
	err = stream.RecvMsg(&answer)
	return answer, err
}

func (h *harness) isIdle() {
	h.t.Helper()
	const plans = 64 << 10
	for end := time.Now().Add(20 * time.Second); ; time.Sleep(2 * time.Millisecond) {
		all, _ := h.InFlight()
		used, kept, _ := h.HostMemory.Usage()
		if all == 0 && used-kept < plans {
			return
		}
		if time.Now().After(end) {
			h.t.Fatalf("%d calls still hold %d bytes", all, used-kept)
		}
	}
}

func inference(rows int) []byte {
	shape := binary.AppendUvarint(binary.AppendUvarint(nil, uint64(rows)), 2)
	input := oip.AppendText(oip.AppendText(oip.AppendText(nil, 1, "x"), 2, "FP32"), 3, shape)
	return oip.AppendText(oip.AppendText(oip.AppendText(nil, 1, "m"), 5, input), 7, make([]byte, 8*rows))
}

func TestEveryMethodChecksItsKey(t *testing.T) {
	file := filepath.Join(t.TempDir(), "keys")
	if err := os.WriteFile(file, []byte("read 1\nuse 2\nadmin 3\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	h := newHarness(t, service.Config{Keys: must(service.LoadKeys(file, ""))})
	needs := map[string]string{"ServerLive": "0", "ServerReady": "0", "ModelInfer": "2", "ModelStreamInfer": "2", "RepositoryModelLoad": "3", "RepositoryModelUnload": "3"}
	_, protocol, _ := compileProtocol()
	for i := range protocol.Methods().Len() {
		name := string(protocol.Methods().Get(i).Name())
		need, listed := needs[name]
		if !listed {
			need = "1"
		}
		for _, key := range []string{"0", "1", "2", "3"} {
			_, err := exchange(h.open(name, "authorization", "Bearer "+key), []byte{})
			code := status.Code(err)
			if (code == codes.Unauthenticated) != (key < need && key == "0") || (code == codes.PermissionDenied) != (key < need && key != "0") ||
				code == codes.Unimplemented || code == codes.Internal {
				t.Errorf("%s with key %s: %v", name, key, err)
			}
		}
	}
}

func TestTheDecisionIsInTheMetadata(t *testing.T) {
	h := newHarness(t, service.Config{})
	call := h.open("ModelInfer")
	answer, err := exchange(call, inference(1<<20))
	if header := must(call.Header()); err != nil || len(answer) < 8<<20 || strings.Join(header["x-backend-executed"], "") != "cpu" {
		t.Errorf("%d bytes, %v, %v", len(answer), header, err)
	}
	call = h.open("ModelInfer")
	if _, err := exchange(call, []byte("\x0a\x05m")); status.Code(err) != codes.InvalidArgument || call.Trailer()["x-error-code"][0] != "invalid_request" {
		t.Errorf("a malformed message: %v, %v", err, call.Trailer())
	}
	h.isIdle()
}

func TestLimitsEndCallsCleanly(t *testing.T) {
	h := newHarness(t, service.Config{Limits: service.Limits{Streams: 1, JSONBytes: 1 << 20}})
	if _, err := exchange(h.open("ModelInfer"), make([]byte, 129<<20)); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("a message above the host's memory: %v", err)
	}
	var answer []byte
	err := h.client.Invoke(t.Context(), "/inference.GRPCInferenceService/ModelInfer", inference(1<<20), &answer, grpc.UseCompressor("gzip"))
	if status.Code(err) != codes.ResourceExhausted {
		t.Errorf("a message that unpacks to too much: %v", err)
	}
	stream := h.open("ModelStreamInfer")
	if answer, err := exchange(stream, []byte("\x0a\x05m")); err != nil || !strings.Contains(string(answer), "no valid protobuf") {
		t.Errorf("a malformed message on a stream: %q, %v", answer, err)
	}
	if _, err := exchange(h.open("ModelStreamInfer"), inference(1)); status.Code(err) != codes.Unavailable {
		t.Errorf("one stream too many: %v", err)
	}
	if answer, err := exchange(stream, inference(1)); err != nil || answer[0] != 0x12 {
		t.Errorf("the stream after an error: %q, %v", answer, err)
	}
	h.Close(t.Context())
	if err := stream.RecvMsg(&answer); status.Code(err) != codes.Unavailable {
		t.Errorf("the stream at shutdown: %v", err)
	}
	h.isIdle()
}

// cutConn stops passing on what is written after some bytes.
type cutConn struct {
	net.Conn
	left int
}

func (c *cutConn) Write(data []byte) (int, error) {
	_, err := c.Conn.Write(data[:min(len(data), c.left)])
	c.left -= min(len(data), c.left)
	return len(data), err
}

func TestSlowClientsAreDropped(t *testing.T) {
	h := newHarness(t, service.Config{Limits: service.Limits{SlowClient: 500 * time.Millisecond}})
	for _, method := range []string{"ModelInfer", "ModelStreamInfer"} {
		h.client = h.dial()
		deaf := h.open(method)
		_ = deaf.SendMsg(inference(1 << 20))
		must(deaf.Header())
		h.isIdle()

		h.client = h.dial(grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
			return &cutConn{conn, 100 << 10}, err
		}))
		if _, err := exchange(h.open(method), inference(1<<20)); status.Code(err) != codes.Unavailable {
			t.Errorf("%s with half a message: %v", method, err)
		}
		h.isIdle()
	}
}
