package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gorilla/websocket"
	"github.com/spf13/cobra"

	"github.com/tensord/tensord/events"
)

const (
	firstRetry, longestRetry = 200 * time.Millisecond, 5 * time.Second
	// silenceLimit is several of the server's pings.
	silenceLimit = 75 * time.Second
)

// eventTail follows one server's events across reconnections.
type eventTail struct {
	url, key                       string
	types, device, severity, after string
	json                           bool
	out, status                    io.Writer
}

func newEventsCommand() *cobra.Command {
	var tail eventTail
	command := &cobra.Command{
		Use:   "events",
		Short: "Print a server's events as they happen",
		Long: "Prints a server's events, one a line, until it is interrupted. When the connection\n" +
			"breaks it reconnects, and resumes behind the last event that it printed.",
		Example: "  tensord events --severity warning\n  tensord events --url https://gpu-1:8000 --types xid,health --json",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			tail.out, tail.status = command.OutOrStdout(), command.ErrOrStderr()
			return tail.run(ctx)
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&tail.url, "url", "http://127.0.0.1:8000", "the server's `URL`")
	flags.StringVar(&tail.key, "api-key", "", "a `KEY` of any role")
	flags.StringVar(&tail.types, "types", "", "only these `TYPE,...`; tensor and telemetry come only when named")
	// Not --device: TENSORD_DEVICE is set for the server, often to "auto".
	flags.StringVar(&tail.device, "from-device", "", "only this device's events, by `ID` or UUID")
	flags.StringVar(&tail.severity, "severity", "", "least `SEVERITY` to print: info, warning or critical")
	flags.StringVar(&tail.after, "after", "", "start behind this `SEQ`; 0 prints the whole history first")
	flags.BoolVar(&tail.json, "json", false, "print each event as the server's JSON")
	return command
}

// finalError is a failure that trying again would only repeat.
type finalError struct{ error }

func (t *eventTail) run(ctx context.Context) error {
	pause, lastFailure := firstRetry, ""
	for {
		connected, err := t.follow(ctx)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // an interrupt is how the command ends
		}
		if final, ok := errors.AsType[finalError](err); ok {
			return final.error
		}
		if connected {
			pause, lastFailure = firstRetry, ""
		}
		if err.Error() != lastFailure {
			lastFailure = err.Error()
			fmt.Fprintf(t.status, "tensord: %v; trying again\n", err)
		}
		select {
		case <-time.After(pause/2 + rand.N(pause/2)): // spread out, or all tails would return at once
			pause = min(2*pause, longestRetry)
		case <-ctx.Done():
			return nil
		}
	}
}

// follow prints the events of one connection, and returns why that ended.
func (t *eventTail) follow(ctx context.Context) (connected bool, err error) {
	conn, err := t.dial(ctx)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	pong := conn.PingHandler()
	conn.SetPingHandler(func(data string) error {
		return errors.Join(conn.SetReadDeadline(time.Now().Add(silenceLimit)), pong(data))
	})
	conn.SetReadLimit(1 << 20)
	for {
		_ = conn.SetReadDeadline(time.Now().Add(silenceLimit))
		_, text, err := conn.ReadMessage()
		if err != nil {
			return true, fmt.Errorf("the connection ended (%w)", err)
		}
		if err := t.print(text); err != nil {
			return true, finalError{err}
		}
	}
}

func (t *eventTail) dial(ctx context.Context) (*websocket.Conn, error) {
	address, err := t.address()
	if err != nil {
		return nil, finalError{err}
	}
	header := http.Header{}
	if t.key != "" {
		header.Set("Authorization", "Bearer "+t.key)
	}
	conn, answer, err := websocket.DefaultDialer.DialContext(ctx, address, header)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return nil, finalError{fmt.Errorf("%w; name the authority's certificate in SSL_CERT_FILE", err)}
	}
	if err == nil || answer == nil {
		return conn, err
	}
	defer answer.Body.Close()
	body := struct{ Error string }{"it is no event stream; check --url"}
	_ = json.NewDecoder(answer.Body).Decode(&body)
	err = fmt.Errorf("the server answered %s: %s", answer.Status, body.Error)
	if answer.StatusCode < http.StatusInternalServerError && answer.StatusCode != http.StatusTooManyRequests {
		return nil, finalError{err}
	}
	return nil, err
}

func (t *eventTail) address() (string, error) {
	text := t.url
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	schemes := map[string]string{"http": "ws", "ws": "ws", "https": "wss", "wss": "wss"}
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || u.User != nil || schemes[u.Scheme] == "" {
		return "", usagef("--url must look like http://HOST:PORT or https://HOST:PORT")
	}
	u.Scheme = schemes[u.Scheme]
	u.Path = strings.TrimSuffix(strings.TrimSuffix(u.Path, "/"), "/v1/events") + "/v1/events"
	query := u.Query()
	for name, value := range map[string]string{"types": t.types, "device": t.device, "severity": t.severity, "after": t.after} {
		if value != "" {
			query.Set(name, value)
		}
	}
	u.RawQuery = query.Encode()
	return u.String(), nil
}

func (t *eventTail) print(text []byte) error {
	var e events.Event
	if err := json.Unmarshal(text, &e); err != nil {
		return fmt.Errorf("the server sent something that is no event: %w", err)
	}
	// A hello's seq lies beyond the events that are about to be replayed.
	if e.Type != events.TypeHello || t.after == "" {
		t.after = strconv.FormatUint(e.Seq, 10)
	}
	if !t.json {
		text = []byte(describeEvent(&e))
	}
	_, err := fmt.Fprintf(t.out, "%s\n", text)
	return err
}

func describeEvent(e *events.Event) string {
	line := fmt.Sprintf("%s  %-8s  %-7s %s: %s", e.Time.Local().Format("2006-01-02 15:04:05.000"), e.Severity, cmp.Or(e.Device, "-"), e.Type, e.Message)
	if e.Count > 1 {
		line += fmt.Sprintf(" (%d times)", e.Count)
	}
	if action, ok := e.Data["action"].(string); ok && e.Severity != events.Info {
		line += ". " + action
	}
	if devices, ok := e.Data["devices"].([]any); ok {
		for _, entry := range devices {
			device, _ := entry.(map[string]any)
			line += fmt.Sprintf("; %v is %v", device["id"], device["health"])
		}
	}
	return line
}
