package service

import (
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/tensord/tensord/tensor"
)

func milliseconds(name string, d time.Duration) slog.Attr {
	return slog.Float64(name+"_ms", float64(d.Microseconds())/1e3)
}

// details say where a request's time went, and what it worked on. They hold none of its values.
func (sc *Scope) details() (fields []slog.Attr) {
	rest := sc.Ended.Sub(sc.Start)
	for i, took := range sc.phases() {
		fields, rest = append(fields, milliseconds(phaseNames[i], took)), rest-took
	}
	fields = append(fields, milliseconds("answer", max(rest, 0)))
	if sc.model != nil {
		if sc.Subject != "model" {
			fields = append(fields, slog.String("model", sc.model.Name))
		}
		fields = append(fields, slog.String("version", sc.model.Version))
	}
	if batch := sc.Report.Batch; batch.Requests > 0 {
		fields = append(fields, slog.Int("batch_requests", batch.Requests), slog.Int("batch_rows", batch.Rows))
	}
	var inputs, outputs shapeList
	for _, in := range sc.inputs {
		switch {
		case in.Tensor != nil:
			inputs.add(in.Name, in.Tensor.Shape)
		case in.Literal != nil:
			inputs.add(in.Name, in.Literal.Shape)
		}
	}
	for _, out := range sc.outputs {
		outputs.add(out.Name, out.Shape)
	}
	for _, field := range [][2]string{
		{"inputs", strings.Join(inputs, " ")}, {"outputs", strings.Join(outputs, " ")}, {"precision", string(sc.Report.Precision)},
	} {
		if field[1] != "" {
			fields = append(fields, slog.String(field[0], field[1]))
		}
	}
	return fields
}

// shapeList describes the first few of a request's tensors.
type shapeList []string

func (l *shapeList) add(name string, shape tensor.Shape) {
	const shown = 8
	if len(*l) < shown {
		*l = append(*l, fmt.Sprintf("%.60s%v", name, shape))
	}
}
