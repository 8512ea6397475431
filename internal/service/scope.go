package service

import (
	"context"
	"runtime/debug"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/models"
)

// Route is a kind of call. Method and Name come from closed sets, so that labels and the names of spans stay few.
type Route struct {
	Method, Name string
	// Role is the least that a key must have.
	Role Role
	// Subject is what Call.Name names: "tensor", "model", "op" or nothing.
	Subject string
	// Infers says that a refusal counts among the model's failures.
	Infers bool
}

// IsWork reports whether the route computes or changes something. Such calls wait
// for the first load, count against Limits.Waiting, and are finished at shutdown.
func (r *Route) IsWork() bool { return r.Role >= RoleUse }

// Call is what a transport knows of a message before it decodes the body.
type Call struct {
	Route
	// Name and Version are those of the route's subject. Logs and spans have Name in place
	// of the URL, which may hold a session's id, or a key that was put there by mistake.
	Name, Version string
	// Keys are the API keys that the client offers.
	Keys []string
	// Sessions are the values of X-Session.
	Sessions []string
	// RequestID is the client's own id, if any. Begin replaces one that is missing or unfit for a log.
	RequestID string
	// Client is the client's address.
	Client string
	// Trace carries traceparent. It may be nil.
	Trace propagation.TextMapCarrier
}

// Scope is one message from its arrival to the end of its answer: Begin, Serve, Fail if
// that gave an error, and End. It is used by one goroutine at a time.
type Scope struct {
	Call
	Start time.Time
	// Report says where the work ran and how it went; Executed is empty until that is known.
	Report engine.Report
	// Status is the answer's HTTP status, or on another transport its equivalent.
	Status int
	// Failure is the code of the error that was answered.
	Failure fault.Code
	// Ended is the time of the answer. End sets it, unless the codec has.
	Ended time.Time

	service *Service
	ctx     context.Context
	counted counted
	// held is the host memory that the scope has reserved.
	held int
	// stream is set for a message on one.
	stream *Stream
	// version is held from OpenModel until Serve returns.
	version *models.Version
	// model, inputs and outputs are what the call was about, for its metrics and the slow log.
	model   *engine.Model
	inputs  []engine.Input
	outputs []engine.Output
	// span is nil without an exporter.
	span trace.Span
}

// Begin opens a scope, in place so that a codec can embed it.
func (s *Service) Begin(ctx context.Context, sc *Scope, call Call) {
	*sc = Scope{Call: call, Start: time.Now(), service: s, ctx: ctx, counted: s.enter(call.IsWork())}
	if s.Telemetry != nil {
		s.Telemetry.begin(sc)
	}
}

// Serve calls handle if the key allows it, once the call is admitted. A panic becomes an error.
func (sc *Scope) Serve(handle func() error) (err error) {
	defer sc.closeModel()
	defer sc.recoverInto(&err)
	if err := sc.Authorize(); err != nil {
		return err
	}
	if sc.IsWork() {
		if err := sc.admit(); err != nil {
			return err
		}
	}
	return handle()
}

func (sc *Scope) recoverInto(err *error) {
	if cause := recover(); cause != nil {
		sc.Logger().Error("a request panicked", "panic", cause, "stack", string(debug.Stack()))
		*err = errPanicked
	}
}

func (sc *Scope) closeModel() {
	if sc.version != nil {
		sc.version.Release()
		sc.version = nil
	}
}

// End reports the call, and frees what it holds.
func (sc *Scope) End() {
	if sc.service.Telemetry != nil {
		sc.service.Telemetry.end(sc)
	}
	sc.ReleaseAll()
	sc.service.leave(sc.counted)
}

// Context ends when the client leaves.
func (sc *Scope) Context() context.Context { return sc.ctx }

// Session returns the request's session, or "". A header that is there but
// empty, as from an unset variable, must not pass for the shared tensors.
func (sc *Scope) Session() (string, error) {
	switch ids := sc.Sessions; {
	case len(ids) == 0:
		return "", nil
	case len(ids) > 1 || ids[0] == "":
		return "", fault.Errorf(fault.Invalid, "X-Session needs exactly one id; leave the header out for the shared tensors")
	default:
		return ids[0], nil
	}
}
