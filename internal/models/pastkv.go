package models

import (
	"context"
	"time"

	"github.com/tensord/tensord/internal/onnx"
	"github.com/tensord/tensord/internal/pastkv"
	"github.com/tensord/tensord/internal/tasks"
)

// maxProofTime ends the proof of a model that loops. That of a real decoder takes about a second.
const maxProofTime = time.Minute

// proveDecoder has a model with past and present caches run over paged ones, and generate, as far as that can be proved.
func (v *Version) proveDecoder(ctx context.Context) error {
	r := v.repository
	if v.stateful != nil || !pastkv.Resembles(v.Model) {
		return nil
	}
	proving, cancel := context.WithTimeout(ctx, maxProofTime)
	defer cancel()
	proved, err := pastkv.Prove(proving, v.Model)
	if err == nil {
		v.stepper = pastkv.NewStepper(r.Engine, proved)
	} else { // no client sees the caches of generation, so they may hold more than the model's do
		proved, err = pastkv.Prove(onnx.WithWholeCaches(proving), v.Model)
	}
	if err != nil {
		r.Log.Warn("a decoder cannot use a paged cache, so it does not generate, and each new length is planned", "model", v.Model.Name, "reason", err)
		v.notGenerating = err
		return ctx.Err()
	}
	v.decoder, v.notGenerating = proved.Generation()
	switch {
	case v.decoder == nil:
	case v.exportedTo == nil:
		v.Task, err = tasks.NewGeneratingIDs(v.decoder, r.TaskLimits())
	default:
		if trained := v.exportedTo.Config.MaxTokens(); trained > 0 { // rotary positions have no end of their own
			v.decoder.Context = min(v.decoder.Context, trained)
		}
		v.Task, err = tasks.NewGenerating(v.exportedTo, v.Model, v.decoder, r.TaskLimits())
	}
	return err
}
