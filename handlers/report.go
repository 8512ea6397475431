package handlers

import (
	"strconv"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/service"
	"github.com/tensord/tensord/internal/store"
)

// What every computing request answers is put together by hand: reflection and
// fmt would cost a small operation as much as its kernel does.

// setReportHeaders says where the work ran, in an error's answer too.
func (c *call) setReportHeaders() {
	if c.Report.Executed == "" {
		return
	}
	header := c.w.Header()
	values := make([]string, 0, 8) // one allocation for all
	c.ReportHeaders(func(name service.HeaderName, value string) {
		values = append(values, value)
		header[name.Canonical] = values[len(values)-1 : len(values) : len(values)]
	})
}

// warn tells the client of something that it probably did not mean.
func (c *call) warn(text string) { c.w.Header().Add("X-Warning", service.HeaderText(text)) }

// closeObject ends an answer's JSON, with the "backend" field if a backend was chosen.
func (c *call) closeObject(text []byte) []byte {
	if c.Report.Executed != "" {
		text = appendDecision(text, &c.Report.Decision)
	}
	return append(text, "}\n"...)
}

func appendDecision(text []byte, d *engine.Decision) []byte {
	text = jsonscan.AppendString(append(text, `,"backend":{"requested":`...), d.Requested)
	text = jsonscan.AppendString(append(text, `,"executed":`...), d.Executed)
	if d.ReasonCode == "" {
		return append(text, `,"reason_code":null,"reason":null}`...)
	}
	text = jsonscan.AppendString(append(text, `,"reason_code":`...), string(d.ReasonCode))
	return append(jsonscan.AppendString(append(text, `,"reason":`...), service.HeaderText(d.Reason)), '}')
}

// appendInfoFields writes a stored tensor's description, without the braces.
func appendInfoFields(text []byte, info *store.Info) []byte {
	text = appendTensorFields(jsonscan.AppendString(append(text, `"name":`...), info.Name), ",", info.DType.String(), info.Shape)
	text = jsonscan.AppendString(append(text, `"device":`...), info.Device)
	text = strconv.AppendInt(append(text, `,"bytes":`...), int64(info.Bytes), 10)
	text = strconv.AppendInt(append(text, `,"version":`...), info.Version, 10)
	if !info.ExpiresAt.IsZero() {
		text = append(info.ExpiresAt.UTC().AppendFormat(append(text, `,"expires_at":"`...), timeLayout), '"')
	}
	return strconv.AppendBool(append(text, `,"persisted":`...), info.Persisted)
}

const timeLayout = "2006-01-02T15:04:05.000Z07:00"

func appendInfos(text []byte, infos []store.Info) []byte {
	text = append(text, '[')
	for i := range infos {
		if i > 0 {
			text = append(text, ',')
		}
		text = append(appendInfoFields(append(text, '{'), &infos[i]), '}')
	}
	return append(text, ']')
}

// appendTensorFields writes before, then a dtype and a shape, each followed by a comma.
func appendTensorFields(text []byte, before, dtype string, shape []int) []byte {
	text = append(append(append(append(text, before...), `"dtype":"`...), dtype...), `","shape":[`...)
	return append(appendSizes(text, shape), "],"...)
}

func appendSizes(text []byte, shape []int) []byte {
	for axis, size := range shape {
		if axis > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, int64(size), 10)
	}
	return text
}
