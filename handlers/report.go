package handlers

import (
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/service"
	"github.com/tensord/tensord/internal/store"
)

// What every computing request answers is put together by hand: reflection and
// fmt would cost a small operation as much as its kernel does.

// setReportHeaders says where the work ran, in an error's answer too.
func (c *call) setReportHeaders() {
	r := &c.Report
	if r.Executed == "" {
		return
	}
	header := c.w.Header()
	values := make([]string, 0, 8) // one allocation for all
	set := func(name, value string) {
		values = append(values, value)
		header[name] = values[len(values)-1 : len(values) : len(values)]
	}
	set("X-Backend-Requested", r.Requested)
	set("X-Backend-Executed", r.Executed)
	if r.ReasonCode != "" {
		set("X-Backend-Reason-Code", string(r.ReasonCode))
		set("X-Backend-Reason", service.HeaderText(r.Reason))
	}
	if r.Precision != "" {
		set("X-Precision", string(r.Precision))
		if r.CacheHit {
			set("X-Plan-Cache", "hit")
		} else {
			set("X-Plan-Cache", "miss")
		}
	}
	set("X-Transfer-Bytes", transferText(r.HostToDevice, r.DeviceToHost))

	text := make([]byte, 0, 96)
	text = appendTiming(text, "decode;dur=", max(r.Started.Sub(c.Start), 0))
	text = appendTiming(text, ", queue;dur=", r.Queue)
	text = appendTiming(text, ", compile;dur=", r.Compile)
	if r.Load > 0 {
		text = appendTiming(text, ", load;dur=", r.Load)
	}
	set("Server-Timing", string(appendTiming(text, ", run;dur=", r.Run)))
}

// warn tells the client of something that it probably did not mean.
func (c *call) warn(text string) { c.w.Header().Add("X-Warning", service.HeaderText(text)) }

func transferText(hostToDevice, deviceToHost int) string {
	return "h2d=" + strconv.Itoa(hostToDevice) + ", d2h=" + strconv.Itoa(deviceToHost)
}

// appendTiming writes milliseconds with three decimals.
func appendTiming(text []byte, label string, d time.Duration) []byte {
	micros := d.Microseconds()
	text = strconv.AppendInt(append(text, label...), micros/1000, 10)
	return append(text, '.', byte('0'+micros/100%10), byte('0'+micros/10%10), byte('0'+micros%10))
}

// closeObject ends an answer's JSON, with the "backend" field if a backend was chosen.
func (c *call) closeObject(text []byte) []byte {
	if c.Report.Executed != "" {
		text = appendDecision(text, &c.Report.Decision)
	}
	return append(text, "}\n"...)
}

func appendDecision(text []byte, d *engine.Decision) []byte {
	text = appendString(append(text, `,"backend":{"requested":`...), d.Requested)
	text = appendString(append(text, `,"executed":`...), d.Executed)
	if d.ReasonCode == "" {
		return append(text, `,"reason_code":null,"reason":null}`...)
	}
	text = appendString(append(text, `,"reason_code":`...), string(d.ReasonCode))
	return append(appendString(append(text, `,"reason":`...), service.HeaderText(d.Reason)), '}')
}

// appendInfoFields writes a stored tensor's description, without the braces.
func appendInfoFields(text []byte, info *store.Info) []byte {
	text = appendTensorFields(appendString(append(text, `"name":`...), info.Name), ",", info.DType.String(), info.Shape)
	text = appendString(append(text, `"device":`...), info.Device)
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

// appendString writes a JSON string. Bytes that are not UTF-8 become U+FFFD.
func appendString(text []byte, value string) []byte {
	const hex = "0123456789abcdef"
	text = append(text, '"')
	for _, r := range value {
		switch {
		case r == '"' || r == '\\':
			text = append(text, '\\', byte(r))
		case r < ' ' || r >= 0x7f && r < 0xa0:
			text = append(text, '\\', 'u', '0', '0', hex[r>>4], hex[r&15])
		default:
			text = utf8.AppendRune(text, r)
		}
	}
	return append(text, '"')
}
