package main

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"strings"
	"sync/atomic"

	"github.com/spf13/pflag"

	"github.com/tensord/tensord/handlers"
	"github.com/tensord/tensord/internal/service"
)

// accessOptions are the flags that say who may call the server.
type accessOptions struct {
	keysFile        string
	noAuth          bool
	tlsCert, tlsKey string
	origins, hosts  []string
}

func (o *accessOptions) register(flags *pflag.FlagSet) {
	flags.StringVar(&o.keysFile, "api-keys", "", "`FILE` of \"ROLE KEY\" lines, read again on SIGHUP; TENSORD_API_KEY gives one admin key")
	flags.BoolVar(&o.noAuth, "no-auth", false, "serve an address other than loopback without keys")
	flags.StringVar(&o.tlsCert, "tls-cert", "", "serve HTTPS with the PEM certificate chain in `FILE`, read again on SIGHUP")
	flags.StringVar(&o.tlsKey, "tls-key", "", "`FILE` with the certificate's private key")
	flags.StringSliceVar(&o.origins, "allow-origin", nil, "`ORIGIN,...` of web pages that may call the server, such as https://app.example")
	flags.StringSliceVar(&o.hosts, "allow-host", nil, "`HOST,...` to take besides localhost and IP addresses")
}

// open reads the keys, and refuses an address that would let strangers in. Keys win over --no-auth.
func (o *accessOptions) open(address *net.TCPAddr) (access handlers.Access, keys *service.Keys, err error) {
	access = handlers.Access{Origins: o.origins, Hosts: o.hosts, CheckHost: len(o.hosts) > 0}
	for _, origin := range o.origins {
		if _, host, found := strings.Cut(strings.TrimSuffix(origin, "/"), "://"); origin != "*" && (!found || strings.Contains(host, "/")) {
			return access, nil, usagef("--allow-origin %q is no origin; write it as https://host or http://host:port", origin)
		}
	}
	switch adminKey := os.Getenv("TENSORD_API_KEY"); {
	case o.keysFile != "" || adminKey != "":
		keys, err = service.LoadKeys(o.keysFile, adminKey)
	case address.IP.IsLoopback():
		access.CheckHost = true
	}
	return access, keys, cmp.Or(err, o.checkExposure(address, keys))
}

func (o *accessOptions) checkExposure(address *net.TCPAddr, keys *service.Keys) error {
	if keys != nil || address.IP.IsLoopback() || o.noAuth {
		return nil
	}
	return usagef("%v can be reached from other machines; give --api-keys FILE or set TENSORD_API_KEY, "+
		"or give --no-auth to let everyone in", address)
}

// certificate is a TLS key pair that can be replaced while the server runs.
type certificate struct {
	certFile, keyFile string
	current           atomic.Pointer[tls.Certificate]
}

// certificate returns nil for a server without TLS.
func (o *accessOptions) certificate() (*certificate, error) {
	if (o.tlsCert == "") != (o.tlsKey == "") {
		return nil, usagef("--tls-cert and --tls-key go together")
	}
	if o.tlsCert == "" {
		return nil, nil //nolint:nilnil // no TLS is no error
	}
	c := &certificate{certFile: o.tlsCert, keyFile: o.tlsKey}
	return c, c.reload()
}

func (c *certificate) reload() error {
	pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
	if err != nil {
		return fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	c.current.Store(&pair)
	return nil
}

// secure offers HTTP/1.1 alone: WebSockets need it, and HTTP/2's flow control slows large uploads.
func (c *certificate) secure(listener net.Listener) net.Listener {
	return tls.NewListener(listener, c.config("http/1.1"))
}

func (c *certificate) config(protocol string) *tls.Config {
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		NextProtos:     []string{protocol},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.current.Load(), nil },
	}
}
