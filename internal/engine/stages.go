package engine

import (
	"cmp"
	"context"
	"crypto/sha256"

	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/engine/trace"
	"github.com/tensord/tensord/internal/residency"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

// stageWalker gives a job its stages: from the cache, or else by tracing.
type stageWalker struct {
	cache    *residency.Cache
	owner    *Model
	script   *bind.Script
	stored   []*store.Tensor
	named    bool
	report   *Report
	planning func() (done func())

	tree    *residency.Tree
	tracing *trace.Stages // nil until a stage is missing from the tree
}

func (j *job) newWalker(cache *residency.Cache) stageWalker {
	return stageWalker{cache: cache, owner: j.owner, script: j.script, stored: j.stored, named: j.named, report: j.report, planning: j.options.Planning}
}

// first traces the first graph, unless the cache has it or another request is tracing it.
func (w *stageWalker) first(ctx context.Context) (*residency.Node, error) {
	if w.tree == nil {
		var room [residency.ShortSignature]byte
		w.tree = w.cache.Tree(w.owner, w.script.AppendSignature(room[:0], w.stored, w.named), w.script.Models)
	}
	if root := w.tree.Root(); root != nil {
		return root, nil
	}
	defer w.report.startCompile(w.planning)()
	if err := w.tree.Tracing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer w.tree.Tracing.Release(1)
	if root := w.tree.Root(); root != nil {
		return root, nil
	}
	root, err := w.trace(ctx, nil)
	if err == nil {
		w.tree.SetRoot(root)
	}
	return root, err
}

// walk has answer resolve each graph break, and returns the last stage, or the first for which answer gives nil.
func (w *stageWalker) walk(ctx context.Context, answer func(*trace.Stage) (*tensor.Tensor, error)) (*trace.Stage, error) {
	at, err := w.first(ctx)
	if err != nil {
		return nil, err
	}
	var answers []*tensor.Tensor
	cached := true // until the tree has no room for this path
	for at.Break {
		given, err := answer(at.Stage)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		if given == nil {
			break
		}
		answers = append(answers, given)
		key := sha256.Sum256(given.Data)
		next := w.tree.Child(at, key)
		if next == nil {
			end := w.report.startCompile(w.planning)
			next, err = w.trace(ctx, answers)
			end()
			if err != nil {
				return nil, err
			}
			cached = cached && w.tree.Attach(at, key, next)
		}
		at = next
	}
	return at.Stage, nil
}

func (w *stageWalker) trace(ctx context.Context, answers []*tensor.Tensor) (*residency.Node, error) {
	if w.tracing == nil {
		w.tracing = trace.Start(ctx, w.script, w.stored, w.named)
	}
	st, err := w.tracing.After(answers)
	if err != nil {
		return nil, finalError{err}
	}
	return &residency.Node{Stage: st}, nil
}

// rewind readies the walker for another walk, which may get other answers than the trace has had.
func (w *stageWalker) rewind() {
	if w.tracing != nil && w.tracing.Answered() {
		w.stop()
	}
}

func (w *stageWalker) stop() {
	if w.tracing != nil {
		w.tracing.Stop()
		w.tracing = nil
	}
}
