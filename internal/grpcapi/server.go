// Package grpcapi is tensord's gRPC interface, a codec over package service: the Open
// Inference Protocol with Triton's additions, health and reflection.
package grpcapi

import (
	"context"
	"crypto/tls"
	_ "embed"
	"errors"
	"math"
	"net"
	"strings"
	"time"

	"github.com/bufbuild/protocompile"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/tensord/tensord/internal/models/config"
	"github.com/tensord/tensord/internal/service"
)

//go:embed inference.proto
var source string

// Server answers gRPC calls.
type Server struct {
	service *service.Service
	grpc    *grpc.Server
}

// New returns a server for the inference protocol, health and reflection. secure is nil without TLS.
func New(svc *service.Service, secure *tls.Config) (*Server, error) {
	files, protocol, err := compileProtocol()
	if err != nil {
		return nil, err
	}
	patience := svc.Limits.SlowClient
	options := []grpc.ServerOption{
		grpc.ForceServerCodecV2(codec{}),
		grpc.MaxRecvMsgSize(64 << 10), // for health and reflection: call.receive reads the others
		grpc.MaxHeaderListSize(64 << 10),
		grpc.MaxConcurrentStreams(uint32(min(svc.Limits.Waiting+svc.Limits.Streams, math.MaxInt32))),
		grpc.ConnectionTimeout(patience),
		grpc.NumStreamWorkers(streamWorkers),
		// The windows bound what waits unread and uncounted for each call. A large message widens its own.
		grpc.StaticStreamWindowSize(256 << 10),
		grpc.StaticConnWindowSize(16 << 20),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 2 * patience, Timeout: patience}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
	}
	if secure != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(secure)))
	}
	s := &Server{service: svc, grpc: grpc.NewServer(options...)}

	// Every method is registered as a stream, so that its key is checked and it is admitted before its message is read.
	described := &grpc.ServiceDesc{ServiceName: string(protocol.FullName()), Metadata: protocol.ParentFile().Path()}
	for name, m := range methods {
		declared := protocol.Methods().ByName(protoreflect.Name(name))
		m.route.Method, m.route.Name, m.answer = "GRPC", "/"+described.ServiceName+"/"+name, declared.Output()
		described.Streams = append(described.Streams, grpc.StreamDesc{
			StreamName: name, ClientStreams: declared.IsStreamingClient(), ServerStreams: declared.IsStreamingServer(),
			Handler: func(_ any, stream grpc.ServerStream) error { return s.serve(&m, stream) },
		})
	}
	s.grpc.RegisterService(described, nil)
	grpc_health_v1.RegisterHealthServer(s.grpc, health{service: svc})
	reflected := reflection.ServerOptions{Services: s.grpc, DescriptorResolver: files}
	grpc_reflection_v1.RegisterServerReflectionServer(s.grpc, reflection.NewServerV1(reflected))
	grpc_reflection_v1alpha.RegisterServerReflectionServer(s.grpc, reflection.NewServer(reflected)) // older clients know no other
	return s, nil
}

// streamWorkers is the number of goroutines that serve calls one after another, with stacks that have grown to fit.
const streamWorkers = 256

func compileProtocol() (*protoregistry.Files, protoreflect.ServiceDescriptor, error) {
	const name = "inference.proto"
	modelConfig := config.Descriptor().ParentFile()
	compiler := protocompile.Compiler{Resolver: protocompile.ResolverFunc(func(path string) (protocompile.SearchResult, error) {
		switch path {
		case name:
			return protocompile.SearchResult{Source: strings.NewReader(source)}, nil
		case modelConfig.Path():
			return protocompile.SearchResult{Desc: modelConfig}, nil
		}
		return protocompile.SearchResult{}, protoregistry.NotFound
	})}
	compiled, err := compiler.Compile(context.Background(), name)
	if err != nil {
		return nil, nil, err
	}
	files := &protoregistry.Files{}
	for _, file := range []protoreflect.FileDescriptor{
		modelConfig, compiled[0], grpc_health_v1.File_grpc_health_v1_health_proto,
		grpc_reflection_v1.File_grpc_reflection_v1_reflection_proto,
		grpc_reflection_v1alpha.File_grpc_reflection_v1alpha_reflection_proto,
	} {
		if err := files.RegisterFile(file); err != nil {
			return nil, nil, err
		}
	}
	return files, compiled[0].Services().Get(0), nil
}

// Serve takes connections until Shutdown, after which it returns nil.
func (s *Server) Serve(listener net.Listener) error {
	err := s.grpc.Serve(closableListener{listener})
	if errors.Is(err, grpc.ErrServerStopped) {
		return nil
	}
	return err
}

// Shutdown stops listening, and lets calls finish until ctx ends.
func (s *Server) Shutdown(ctx context.Context) {
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		s.grpc.GracefulStop()
	}()
	select {
	case <-stopped:
	case <-ctx.Done():
		go s.grpc.Stop() // which would wait for a handler that a stuck GPU holds
	}
}

// health is the standard service of probes. As in Triton it tells of readiness, but for the service "live".
type health struct {
	grpc_health_v1.UnimplementedHealthServer
	service *service.Service
}

func (h health) Check(_ context.Context, request *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	check := h.service.Ready
	if request.GetService() == "live" {
		check = h.service.Live
	}
	status := grpc_health_v1.HealthCheckResponse_SERVING
	if check() != nil {
		status = grpc_health_v1.HealthCheckResponse_NOT_SERVING
	}
	return &grpc_health_v1.HealthCheckResponse{Status: status}, nil
}
