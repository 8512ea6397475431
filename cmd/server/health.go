package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"
)

func newHealthCommand() *cobra.Command {
	var addr string
	command := &cobra.Command{
		Use:     "health",
		Short:   "Exit 0 if a server is ready",
		Long:    "Asks a server's readiness probe, and prints why it fails. It is the health check of a container, which has no curl.",
		Example: "  tensord health --addr 127.0.0.1:9000",
		Args:    cobra.NoArgs,
		RunE:    func(command *cobra.Command, _ []string) error { return checkReady(command.Context(), addr) },
	}
	command.Flags().StringVar(&addr, "addr", "127.0.0.1:8000", "`HOST:PORT` as given to serve")
	return command
}

func checkReady(ctx context.Context, addr string) error {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return fmt.Errorf("--addr: %w", err)
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	ctx, cancel := context.WithTimeout(ctx, 4*time.Second)
	defer cancel()
	probe := net.JoinHostPort(host, port) + "/v2/health/ready"
	status, reason, err := askProbe(ctx, "http://"+probe)
	if status == http.StatusBadRequest { // how a server with TLS answers plain HTTP
		status, reason, err = askProbe(ctx, "https://"+probe)
	}
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("the server is not ready (%d): %s", status, reason)
	}
	return err
}

func askProbe(ctx context.Context, url string) (status int, reason string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, "", err
	}
	// The certificate is for the server's public name, and a probe sends nothing secret.
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}} //nolint:gosec // see above
	answer, err := transport.RoundTrip(request)
	if err != nil {
		return 0, "", fmt.Errorf("no answer from %s: %w", url, err)
	}
	defer answer.Body.Close()
	var failure struct{ Error string }
	_ = json.NewDecoder(io.LimitReader(answer.Body, 4096)).Decode(&failure) // without a reason, the status says enough
	return answer.StatusCode, failure.Error, nil
}
