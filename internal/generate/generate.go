// Package generate is the token loop. The requests for a model on a device share its steps,
// which they join and leave at any time, and one paged cache of keys and values.
package generate

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/decoder"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
)

// MaxStreams is the most that can share a step.
const MaxStreams = 64

// Config bounds a generator. A zero field takes its default.
type Config struct {
	// Streams is the most that run at once on a device, up to MaxStreams, which is the default. The others wait.
	Streams int
	// CacheTokens is the size of the cache. The default is the model's context or 65,536 tokens,
	// whichever is more, but no more than the streams can use, nor a quarter of the memory that the weights leave.
	CacheTokens int
}

// Generator generates with one model. It is safe for concurrent use, and holds no memory until it is used.
type Generator struct {
	engine  *engine.Engine
	owner   *engine.Model
	decoder *decoder.Model
	config  Config
	// step gives logits, and tokens by Sampling's first three fields. detail does the rest, from those logits.
	step, detail *engine.Model

	// ctx ends with Close, which waits for the goroutines.
	ctx        context.Context
	stop       context.CancelFunc
	goroutines sync.WaitGroup

	mu    sync.Mutex
	loops map[loopKey]*loop
}

type loopKey struct {
	device    string
	precision backend.Precision
}

// New returns a generator. Its weights and plans count as owner's, of which it also takes the GPUs and the pinning.
// Close it before the engine forgets that model.
func New(e *engine.Engine, owner *engine.Model, model *decoder.Model, config Config) *Generator {
	config.Streams = min(cmp.Or(config.Streams, MaxStreams), MaxStreams)
	g := &Generator{engine: e, owner: owner.Root(), decoder: model, config: config, loops: map[loopKey]*loop{}}
	g.step, g.detail = stepModel(g.owner, model), detailModel(g.owner)
	g.ctx, g.stop = context.WithCancel(context.Background())
	return g
}

// Decoder returns the model, which has the sizes of its vocabulary and its context.
func (g *Generator) Decoder() *decoder.Model { return g.decoder }

// Start places a request, and returns without waiting for its turn. The stream ends when ctx does.
// It is never nil: with an error it holds only the Report.
func (g *Generator) Start(ctx context.Context, r Request) (*Stream, error) {
	s := &Stream{ready: make(chan struct{}, 1)}
	if err := r.check(g.decoder); err != nil {
		return s, err
	}
	report, err := g.engine.Place(ctx, engine.Options{Placement: r.Placement, Precision: r.Precision}, g.owner,
		func(placing context.Context, device backend.Backend, report *engine.Report) error {
			l, err := g.loopOn(device, report.Precision)
			if err != nil {
				return err
			}
			q := newSequence(&r, s, g.decoder.Context)
			err = l.submit(placing, q, report)
			if err == nil {
				s.cancel = func(cause error) { l.cancel(q, cause) }
			}
			return err
		})
	s.Report = report
	if err != nil {
		return s, err
	}
	s.watch(ctx)
	return s, nil
}

func (g *Generator) loopOn(device backend.Backend, precision backend.Precision) (*loop, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return nil, g.closedError()
	}
	key := loopKey{device.Device().ID, precision}
	if g.loops[key] == nil {
		g.loops[key] = newLoop(g, device, precision)
	}
	return g.loops[key], nil
}

func (g *Generator) allLoops() []*loop {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Values(g.loops))
}

func (g *Generator) closedError() error {
	return fault.Errorf(fault.ModelUnavailable, "model %q has been unloaded", g.owner.Name)
}

// Close ends all streams with an error, and frees the caches.
func (g *Generator) Close() {
	g.stop()
	loops := g.allLoops()
	for _, l := range loops {
		l.close()
	}
	g.goroutines.Wait()
	for _, l := range loops {
		l.stopReclaiming()
		l.releaseAtClose()
	}
}

// Stats are a generator's gauges and counters, over all devices.
type Stats struct {
	Running, Waiting int
	// Pages is the size of the caches that have their memory now, and CacheBytes that memory. UsedPages
	// belong to streams, and KeptPages only hold a prefix for later ones.
	Pages, UsedPages, KeptPages, CacheBytes int
	// Preemptions counts the times that a stream gave its pages to an older one, and had to compute them again.
	Steps, Preemptions int64
}

// Stats never waits for a step.
func (g *Generator) Stats() (stats Stats) {
	for _, l := range g.allLoops() {
		l.addStats(&stats)
	}
	return stats
}

func invalidf(format string, args ...any) error {
	return fault.Errorf(fault.Invalid, format, args...)
}
