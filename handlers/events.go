package handlers

import (
	"bufio"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorilla/websocket"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/service"
)

func (s *Server) eventRoutes() []route {
	const filters = "types... device severity after"
	return []route{
		{"GET", "/v1/events", service.RoleRead, filters, s.listEvents},
		{"GET", "/v1/events/next", service.RoleRead, filters + " timeout_ms", s.nextEvent},
	}
}

func (s *Server) eventFilter(c *call) (f events.Filter, err error) {
	if err := c.AwaitDevices(); err != nil {
		return f, err
	}
	for name := range strings.SplitSeq(strings.Join(c.query["types"], ","), ",") {
		if name == "" {
			continue
		}
		t, err := events.ParseType(name)
		if err != nil {
			return f, fault.Errorf(fault.Invalid, `query parameter "types": %w`, err)
		}
		if !slices.Contains(f.Types, t) {
			f.Types = append(f.Types, t)
		}
	}
	if err := firstError(
		queryValue(c, "severity", &f.Severity, events.ParseSeverity),
		queryValue(c, "after", &f.After, optional(parseSeq)),
	); err != nil {
		return f, err
	}
	if name := c.query.Get("device"); name != "" {
		device, err := s.FindDevice(name)
		if err != nil {
			return f, err
		}
		f.Device = device.ID
	}
	return f, nil
}

func parseSeq(text string) (uint64, error) {
	seq, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, errors.New("expected the seq of an event")
	}
	return seq, nil
}

func (s *Server) listEvents(c *call) error {
	filter, err := s.eventFilter(c)
	if err != nil {
		return err
	}
	if websocket.IsWebSocketUpgrade(c.r) {
		return s.streamEvents(c, filter)
	}
	history, newest := s.Hub.History(filter)
	// The events are encoded already, so the answer is never held whole.
	out := bufio.NewWriter(c.respond(http.StatusOK, typeJSON, -1))
	fmt.Fprintf(out, `{"seq":%d,`, newest)
	if len(history) > 0 && history[0].Type == events.TypeGap {
		fmt.Fprintf(out, `"gap":%s,`, history[0].JSON())
		history = history[1:]
	}
	fmt.Fprint(out, `"events":[`)
	separator := ""
	for _, e := range history {
		fmt.Fprintf(out, "%s%s", separator, e.JSON())
		separator = ","
	}
	fmt.Fprintln(out, "]}")
	return out.Flush()
}

func (s *Server) nextEvent(c *call) error {
	var timeoutMS int
	filter, err := s.eventFilter(c)
	if err := firstError(err, queryValue(c, "timeout_ms", &timeoutMS, parseCount)); err != nil {
		return err
	}
	subscription, err := s.Subscribe(filter)
	if err != nil {
		return err
	}
	defer subscription.Close()
	expiry := time.NewTimer(time.Duration(min(timeoutMS, math.MaxInt32)) * time.Millisecond)
	defer expiry.Stop()

	header := c.w.Header()
	header.Set("Cache-Control", "no-store")
	for expired := timeoutMS == 0; ; {
		// Read before the events, so that those which tell of a loss come first.
		changed := s.Monitor.Changed()
		device, _ := s.Monitor.Device(filter.Device)
		if e := firstAdvance(subscription.Take(), filter.After); e != nil {
			header.Set("X-Event-Seq", strconv.FormatUint(e.Seq, 10))
			return c.send(http.StatusOK, typeJSON, e.JSON())
		}
		header.Set("X-Event-Seq", strconv.FormatUint(subscription.Seq(), 10))
		if device.Health == events.Lost {
			return fault.Errorf(fault.GPULost, "%s is lost: %s; once it is back, POST /v1/devices/%[1]s/clear", device.ID, device.Reason)
		}
		if expired {
			return c.noContent()
		}
		select {
		case <-subscription.Ready():
		case <-changed:
		case <-expiry.C:
			expired = true
		case <-s.Closing():
			expired = true
		case <-c.Context().Done():
			return c.Context().Err()
		}
	}
}

// firstAdvance skips a gap that the client stands at: it would be sent for ever.
func firstAdvance(batch []*events.Event, after *uint64) *events.Event {
	for _, e := range batch {
		if after == nil || e.Seq != *after {
			return e
		}
	}
	return nil
}
