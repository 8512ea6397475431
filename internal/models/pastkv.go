package models

import (
	"context"

	"github.com/tensord/tensord/internal/pastkv"
	"github.com/tensord/tensord/internal/tasks"
)

// proveDecoder has a model with past and present caches run over paged ones, and generate, as far as that can be proved.
func (v *Version) proveDecoder(ctx context.Context) error {
	r := v.repository
	if v.stateful != nil || !pastkv.Resembles(v.Model) {
		return nil
	}
	proving, cancel := context.WithTimeout(ctx, r.Engine.Limits().RunTime)
	defer cancel()
	proved, err := pastkv.Prove(proving, v.Model)
	if err != nil {
		r.Log.Warn("a decoder cannot use a paged cache, so it does not generate, and each new length is planned", "model", v.Model.Name, "reason", err)
		v.notGenerating = err
		return ctx.Err()
	}
	v.stepper = pastkv.NewStepper(r.Engine, proved)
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
