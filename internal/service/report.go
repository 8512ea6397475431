package service

import (
	"strconv"
	"strings"
	"time"
)

// HeaderName is a header's name as HTTP/1 and as gRPC write it.
type HeaderName struct{ Canonical, Lower string }

func headerName(name string) HeaderName { return HeaderName{name, strings.ToLower(name)} }

var (
	headerRequested  = headerName("X-Backend-Requested")
	headerExecuted   = headerName("X-Backend-Executed")
	headerReasonCode = headerName("X-Backend-Reason-Code")
	headerReason     = headerName("X-Backend-Reason")
	headerPrecision  = headerName("X-Precision")
	headerPlanCache  = headerName("X-Plan-Cache")
	headerTransfer   = headerName("X-Transfer-Bytes")
	headerTruncated  = headerName("X-Truncated")
	headerWarning    = headerName("X-Warning")
	headerStrings    = headerName("X-Strings")
	headerTiming     = headerName("Server-Timing")
)

// ReportHeaders calls set with each header that says where the work ran, and how it went.
func (sc *Scope) ReportHeaders(set func(name HeaderName, value string)) {
	r := &sc.Report
	if r.Executed == "" {
		return
	}
	set(headerRequested, r.Requested)
	set(headerExecuted, r.Executed)
	if r.ReasonCode != "" {
		set(headerReasonCode, string(r.ReasonCode))
		set(headerReason, HeaderText(r.Reason))
	}
	if r.Precision != "" {
		set(headerPrecision, string(r.Precision))
		if r.CacheHit {
			set(headerPlanCache, "hit")
		} else {
			set(headerPlanCache, "miss")
		}
	}
	if r.Truncated > 0 {
		set(headerTruncated, strconv.Itoa(r.Truncated))
	}
	if r.Warning != "" {
		set(headerWarning, HeaderText(r.Warning))
	}
	if r.StringsOnHost {
		set(headerStrings, "host")
	}
	set(headerTransfer, TransferText(r.HostToDevice, r.DeviceToHost))

	text := make([]byte, 0, 96)
	text = appendTiming(text, "decode;dur=", max(r.Started.Sub(sc.Start), 0))
	text = appendTiming(text, ", queue;dur=", r.Queue)
	text = appendTiming(text, ", compile;dur=", r.Compile)
	if r.Load > 0 {
		text = appendTiming(text, ", load;dur=", r.Load)
	}
	set(headerTiming, string(appendTiming(text, ", run;dur=", r.Run)))
}

// TransferText is the value of X-Transfer-Bytes.
func TransferText(hostToDevice, deviceToHost int) string {
	return "h2d=" + strconv.Itoa(hostToDevice) + ", d2h=" + strconv.Itoa(deviceToHost)
}

// appendTiming writes milliseconds with three decimals.
func appendTiming(text []byte, label string, d time.Duration) []byte {
	micros := d.Microseconds()
	text = strconv.AppendInt(append(text, label...), micros/1000, 10)
	return append(text, '.', byte('0'+micros/100%10), byte('0'+micros/10%10), byte('0'+micros%10))
}

// HeaderText returns text as one short line of printable ASCII.
func HeaderText(text string) string {
	const longest = 500
	out := make([]byte, 0, min(len(text), longest))
	for _, r := range cutShort(text, longest) {
		if r < ' ' || r > '~' {
			quoted := strconv.QuoteRuneToASCII(r)
			out = append(out, quoted[1:len(quoted)-1]...)
		} else {
			out = append(out, byte(r))
		}
	}
	return string(out)
}
