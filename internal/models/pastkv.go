package models

import (
	"context"

	"github.com/tensord/tensord/internal/pastkv"
)

// proveDecoder finds out whether a model with past and present caches can run over paged ones. Either way it is served as tensors.
func (v *Version) proveDecoder(ctx context.Context) error {
	if v.stateful != nil || !pastkv.Resembles(v.Model) {
		return nil
	}
	proving, cancel := context.WithTimeout(ctx, v.engine().Limits().RunTime)
	defer cancel()
	d, err := pastkv.Prove(proving, v.Model)
	if err != nil {
		v.repository.Log.Warn("a decoder cannot use a paged cache, so each new length is planned", "model", v.Model.Name, "reason", err)
		return ctx.Err()
	}
	v.stepper = pastkv.NewStepper(v.engine(), d)
	return nil
}
