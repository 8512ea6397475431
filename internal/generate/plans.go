package generate

import (
	"context"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

// planGroup is the shapes that are planned ahead together.
type planGroup struct {
	width    int
	detailed bool
}

func (l *loop) inference(inputs [hostInputs]*tensor.Tensor, cache []*store.Tensor, detailed bool) *engine.Inference {
	r := &engine.Inference{Options: l.options, Model: l.step, Inputs: make([]engine.Input, len(l.step.Inputs)), Fetch: []string{outTokens}}
	for i, port := range l.step.Inputs {
		r.Inputs[i].Name = port.Name
		if i < hostInputs {
			r.Inputs[i].Tensor = inputs[i]
		} else {
			r.Inputs[i].Held = cache[i-hostInputs]
		}
	}
	if detailed {
		r.Fetch, r.Hold = []string{}, []string{outLogits}
	}
	return r
}

// plan loads the plan of a shape. Nothing runs, so an empty buffer stands in for the cache.
func (l *loop) plan(ctx context.Context, s shape, pages int, detailed bool, report *engine.Report) error {
	empty, err := l.device.Alloc(0)
	if err != nil {
		return err
	}
	defer empty.Release()
	cache := make([]*store.Tensor, len(l.decoder.Layers))
	for layer := range cache {
		cache[layer] = engine.Held("cache", l.dtype(), l.cacheShape(layer, pages), l.device, empty)
	}
	return l.engine.WarmFor(ctx, l.inference(s.inputs(), cache, detailed), report)
}

// planAhead has the shapes of a step's width and of the next planned in the background, so that no stream waits for that
// when another joins. On the CPU planning takes no longer than a few steps, and would take their cores. It needs l.mu.
func (l *loop) planAhead(st *step) {
	if !l.device.Device().GPU || !l.engine.Precompiles() {
		return
	}
	var shapes []shape
	for _, width := range []int{st.width, shapeFor(1, 1, st.width+1, l.decoder.Context).width} {
		if group := (planGroup{width, st.detailed}); !l.planned[group] {
			l.planned[group] = true
			shapes = append(shapes, shapesLike(width, l.config.Streams, l.decoder.Context)...)
		}
	}
	if len(shapes) == 0 {
		return
	}
	pages := l.pages
	l.goroutines.Go(func() {
		<-st.done
		for _, s := range shapes {
			if l.plan(l.ctx, s, pages, st.detailed, &engine.Report{}) != nil {
				return // the step that needs the shape will tell of it
			}
		}
	})
}
