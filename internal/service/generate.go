package service

import (
	"github.com/tensord/tensord/internal/completion"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/runjson"
)

// Generate answers prompts with a model that OpenTask returned for tasks.Generate.
func (sc *Scope) Generate(v *models.Version, given *runjson.Given, r *completion.Request, listener completion.Listener) (*completion.Result, error) {
	result, err := v.Task.Completer.Run(sc.ctx, v.Options(given.Options(), given.Strict), r, listener)
	sc.Report = result.Report
	v.CountGeneration(r, result, err)
	return result, err
}
