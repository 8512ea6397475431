package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"
)

// attachMetricsPort opens a second port, so that a scraper needs no key.
func attachMetricsPort(_ context.Context, proc *process) error {
	addr := proc.options.metricsAddr
	if addr == "" {
		return nil
	}
	address, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return fmt.Errorf("the address for metrics: %w", err)
	}
	server, url, err := proc.listen(address, onlyMetrics(proc.config.Metrics, proc.options.limits.SlowClient), nil)
	if err != nil {
		return fmt.Errorf("%w; choose another port for metrics with --metrics-addr, or tritonserver's --metrics-port", errors.Unwrap(err))
	}
	proc.onClose(func() { _ = server.Close() })
	proc.log.Info("serving metrics", "metrics", url+"/metrics")
	return nil
}

func onlyMetrics(metrics http.Handler, timeout time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(timeout))
		if strings.TrimSuffix(r.URL.Path, "/") == "/metrics" && (r.Method == http.MethodGet || r.Method == http.MethodHead) {
			metrics.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusNotFound)
		fmt.Fprintln(w, `{"error":"this port serves only GET /metrics; the other routes are on the main port","code":"not_found"}`)
	}
}
