package service

import (
	"fmt"
	"net/http"
	"strconv"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/models"
)

// AddTritonNames has each scrape end with Triton's metrics. They are written by hand because their
// readers match the text: counters have no _total, GPUs have one label, and no number has an exponent.
func (m *Metrics) AddTritonNames(repository *models.Repository, devices *Devices) {
	own := m.Handler
	m.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Accept") // only the plain text format can be added to
		own.ServeHTTP(w, r)
		_, _ = w.Write(appendGPUMetrics(appendModelMetrics(nil, repository.Totals()), devices))
	})
}

const nanosPerMicro = 1000

var tritonModelMetrics = []struct {
	name, kind, help string
	value            func(*models.Totals) uint64
}{
	{"request_success", "counter", "Requests that were answered.", func(t *models.Totals) uint64 { return t.Success.Count }},
	{"count", "counter", "Rows that were answered.", func(t *models.Totals) uint64 { return t.Rows }},
	{"exec_count", "counter", "Runs, each of one or more requests.", func(t *models.Totals) uint64 { return t.Runs }},
	{"request_duration_us", "counter", "Time from the queue to the result.", func(t *models.Totals) uint64 { return t.Success.NS / nanosPerMicro }},
	{"queue_duration_us", "counter", "Time that requests waited.", func(t *models.Totals) uint64 { return t.Queue.NS / nanosPerMicro }},
	{"compute_input_duration_us", "counter", "Time spent joining rows and compiling.", func(t *models.Totals) uint64 { return t.Input.NS / nanosPerMicro }},
	{"compute_infer_duration_us", "counter", "Time spent running, with transfers.", func(t *models.Totals) uint64 { return t.Infer.NS / nanosPerMicro }},
	{"compute_output_duration_us", "counter", "Time spent dividing outputs.", func(t *models.Totals) uint64 { return t.Output.NS / nanosPerMicro }},
	{"pending_request_count", "gauge", "Requests that wait for a run.", func(t *models.Totals) uint64 { return uint64(t.Pending) }},
}

func appendFamily(text []byte, name, kind, help string) []byte {
	return fmt.Appendf(text, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, help, kind)
}

// appendModelMetrics needs no escapes: a model's name is made of plain characters.
func appendModelMetrics(text []byte, all []models.Totals) []byte {
	if len(all) == 0 {
		return text
	}
	for _, metric := range tritonModelMetrics {
		text = appendFamily(text, "nv_inference_"+metric.name, metric.kind, metric.help)
		for i := range all {
			text = fmt.Appendf(text, "nv_inference_%s{model=%q,version=%q} %d\n", metric.name, all[i].Name, all[i].Version, metric.value(&all[i]))
		}
	}
	text = appendFamily(text, "nv_inference_request_failure", "counter", "Requests that failed.")
	for _, t := range all {
		for i, reason := range models.FailureReasons {
			text = fmt.Appendf(text, "nv_inference_request_failure{model=%q,reason=%q,version=%q} %d\n", t.Name, reason, t.Version, t.Failures[i])
		}
	}
	return text
}

var tritonGPUMetrics = []struct {
	name, kind, help string
	value            func(*events.Telemetry) *float64
}{
	{"nv_gpu_utilization", "gauge", "Share of the time that the GPU was busy.", func(t *events.Telemetry) *float64 { return scaled(t.Utilization, 0.01) }},
	{"nv_gpu_memory_total_bytes", "gauge", "The GPU's memory.", func(t *events.Telemetry) *float64 { return scaled(t.MemoryTotal, 1) }},
	{"nv_gpu_memory_used_bytes", "gauge", "Memory in use by all processes.", func(t *events.Telemetry) *float64 { return scaled(t.MemoryUsed, 1) }},
	{"nv_gpu_power_usage", "gauge", "Power drawn, in watts.", func(t *events.Telemetry) *float64 { return t.Power }},
	{"nv_gpu_power_limit", "gauge", "The power limit in force, in watts.", func(t *events.Telemetry) *float64 { return t.PowerLimit }},
	{"nv_energy_consumption", "counter", "Joules used since the driver was loaded.", func(t *events.Telemetry) *float64 { return t.Energy }},
}

func appendGPUMetrics(text []byte, devices *Devices) []byte {
	statuses := devices.Monitor.Devices() // this scrape has just refreshed them
	for _, metric := range tritonGPUMetrics {
		described := false
		for _, status := range statuses {
			value := metric.value(&status.Telemetry)
			if value == nil || status.ID == "cpu" {
				continue
			}
			if !described {
				text, described = appendFamily(text, metric.name, metric.kind, metric.help), true
			}
			text = fmt.Appendf(text, "%s{gpu_uuid=%q} %s\n", metric.name, status.UUID, strconv.FormatFloat(*value, 'f', -1, 64))
		}
	}
	return text
}
