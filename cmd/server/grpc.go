package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/tensord/tensord/internal/grpcapi"
	"github.com/tensord/tensord/internal/service"
)

// serveGRPC opens the port for gRPC, if there is one.
func (p *process) serveGRPC(svc *service.Service, cert *certificate) error {
	o := p.options
	if o.grpcAddr == "" {
		return nil
	}
	address, err := net.ResolveTCPAddr("tcp", o.grpcAddr)
	if err != nil {
		return usagef("--grpc-addr %q: %w", o.grpcAddr, err)
	}
	if err := o.access.checkExposure(address, p.config.Keys); err != nil {
		return err
	}
	if o.grpcCert != nil {
		cert = o.grpcCert
		if err := cert.reload(); err != nil {
			return fmt.Errorf("--grpc-server-cert and --grpc-server-key: %w", errors.Unwrap(err))
		}
		p.onHangUp("gRPC's certificate and key", cert.reload)
	}
	var secure *tls.Config
	if cert != nil {
		secure = cert.config("h2")
	}
	listener, err := listenTCP(address)
	switch {
	case errors.Is(err, syscall.EADDRINUSE) && o.grpcOptional:
		p.log.Warn("going on without gRPC, whose port is taken; choose another with --grpc-port", "address", o.grpcAddr)
		return nil
	case err != nil:
		return fmt.Errorf("%w; choose another port for gRPC with --grpc-addr, or tritonserver's --grpc-port", err)
	}
	server, err := grpcapi.New(svc, secure)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	p.grpc = server
	go func() {
		if err := server.Serve(listener); err != nil {
			p.abort(err)
		}
	}()
	p.log.Info("serving gRPC", "grpc", listener.Addr().String())
	return nil
}

// tritonGRPCOptions are Triton's flags for gRPC.
type tritonGRPCOptions struct {
	allow, useTLS, mutual bool
	host                  string
	port                  uint16
	certFile, keyFile     string
	restricted            []string
}

func (o *tritonGRPCOptions) register(flags *pflag.FlagSet) {
	o.allow = true
	flags.Var(switchFlag(&o.allow), "allow-grpc", "open the port for gRPC")
	flags.StringVar(&o.host, "grpc-address", "", "`HOST` for gRPC (default: that of --http-address)")
	flags.Uint16Var(&o.port, "grpc-port", 8001, "`PORT` for gRPC")
	flags.Var(switchFlag(&o.useTLS), "grpc-use-ssl", "serve gRPC with a certificate of its own")
	flags.StringVar(&o.certFile, "grpc-server-cert", "", "`FILE` with that certificate")
	flags.StringVar(&o.keyFile, "grpc-server-key", "", "`FILE` with its private key")
	flags.Var(switchFlag(&o.mutual), "grpc-use-ssl-mutual", "not supported: leaves gRPC off")
	flags.StringArrayVar(&o.restricted, "grpc-restricted-protocol", nil, "not supported: leaves gRPC off")
}

// unguarded reports whether a port for gRPC would lack a guard that the flags ask for.
func (o *tritonGRPCOptions) unguarded() bool { return o.allow && (o.mutual || len(o.restricted) > 0) }

func (o *tritonGRPCOptions) apply(flags *pflag.FlagSet, httpHost string, into *serveOptions) error {
	if !o.allow || o.unguarded() {
		into.grpcAddr = ""
		return nil
	}
	if into.grpcAddr == "" || flags.Changed("grpc-address") || flags.Changed("grpc-port") {
		into.grpcAddr = net.JoinHostPort(cmp.Or(o.host, httpHost), strconv.Itoa(int(o.port)))
		into.grpcOptional = !flags.Changed("grpc-port")
	}
	if o.useTLS {
		if o.certFile == "" || o.keyFile == "" {
			return usagef("--grpc-use-ssl needs --grpc-server-cert and --grpc-server-key")
		}
		into.grpcCert = &certificate{certFile: o.certFile, keyFile: o.keyFile}
	}
	return nil
}
