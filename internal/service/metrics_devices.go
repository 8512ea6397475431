package service

import (
	"context"
	"errors"
	"strconv"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tensord/tensord/events"
)

// fallbackReasons each have a series from the start, so that a rate sees the first fallback.
var fallbackReasons = []string{
	"not_built", "no_driver", "no_device", "missing_library", "device_failed",
	"unsupported_op", "unsupported_dtype", "out_of_memory", "inputs_on_cpu", "cpu_faster",
}

// deviceGauges are in base units, as Prometheus has them. A nil value leaves the series out.
var deviceGauges = []struct {
	name, unit, help string
	value            func(*DeviceInfo) *float64
}{
	{"memory.capacity", "By", "The device's memory.", func(d *DeviceInfo) *float64 { return scaled(d.Memory.Total, 1) }},
	{"memory.used", "By", "Memory in use by all processes.", func(d *DeviceInfo) *float64 { return scaled(d.Memory.Used, 1) }},
	{"memory.held", "By", "Memory that this server counts against its limit.", func(d *DeviceInfo) *float64 { return scaled(d.Memory.Held, 1) }},
	{"memory.limit", "By", "This server's memory limit.", func(d *DeviceInfo) *float64 { return scaled(d.Memory.Limit, 1) }},
	{"utilization", "1", "Share of the time that the device was busy.", func(d *DeviceInfo) *float64 { return scaled(d.Telemetry.Utilization, 0.01) }},
	{"memory.utilization", "1", "Share of the time that memory was read or written.", func(d *DeviceInfo) *float64 { return scaled(d.Telemetry.MemoryUtilization, 0.01) }},
	{"temperature", "Cel", "Temperature of the GPU's die.", func(d *DeviceInfo) *float64 { return d.Telemetry.Temperature }},
	{"power", "W", "Power drawn.", func(d *DeviceInfo) *float64 { return d.Telemetry.Power }},
	{"power.limit", "W", "The power limit in force.", func(d *DeviceInfo) *float64 { return d.Telemetry.PowerLimit }},
	{"sm.clock", "Hz", "Clock of the multiprocessors.", func(d *DeviceInfo) *float64 { return scaled(d.Telemetry.SMClock, 1e6) }},
	{"memory.clock", "Hz", "Clock of the memory.", func(d *DeviceInfo) *float64 { return scaled(d.Telemetry.MemoryClock, 1e6) }},
	{"pstate", "", "Performance state, from 0 (fastest) to 15.", func(d *DeviceInfo) *float64 { return scaled(d.Telemetry.PState, 1) }},
}

func scaled[T int | uint64 | float64](value *T, factor float64) *float64 {
	if value == nil {
		return nil
	}
	return new(float64(*value) * factor)
}

// deviceInstruments are read from the monitor at each scrape, and cost nothing in between.
type deviceInstruments struct {
	*Devices
	health, clockReason        metric.Float64Observable
	xids, eccErrors, fallbacks metric.Float64Observable
	gauges                     []metric.Float64Observable
}

// ObserveDevices adds the instruments for health, Xids, fallbacks and telemetry.
func (m *Metrics) ObserveDevices(devices *Devices) error {
	meter := m.OwnMeter()
	var all []metric.Observable
	var errs []error
	keep := func(instrument metric.Float64Observable, err error) metric.Float64Observable {
		all, errs = append(all, instrument), append(errs, err)
		return instrument
	}
	help := metric.WithDescription
	in := &deviceInstruments{
		Devices:     devices,
		health:      keep(meter.Float64ObservableGauge("tensord.device.health", help("1 for the state that the device is in, 0 for the others."))),
		clockReason: keep(meter.Float64ObservableGauge("tensord.device.clock.reason", help("1 for each reason that holds the clocks down."))),
		xids:        keep(meter.Float64ObservableCounter("tensord.xid", help("Xid errors that the driver reported."))),
		eccErrors:   keep(meter.Float64ObservableCounter("tensord.device.ecc.errors", help("Memory errors since the driver was loaded."))),
		fallbacks:   keep(meter.Float64ObservableCounter("tensord.fallbacks", help("Requests for auto or cuda that did not run wholly on a GPU."))),
	}
	for _, g := range deviceGauges {
		in.gauges = append(in.gauges, keep(meter.Float64ObservableGauge("tensord.device."+g.name, metric.WithUnit(g.unit), help(g.help))))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	_, err := meter.RegisterCallback(in.observe, all...)
	return err
}

func (in *deviceInstruments) observe(ctx context.Context, o metric.Observer) error {
	for _, reason := range fallbackReasons {
		o.ObserveFloat64(in.fallbacks, float64(in.Monitor.Fallbacks(reason)), metric.WithAttributes(attribute.String("reason", reason)))
	}
	in.refreshDevices(ctx)
	for _, status := range in.Monitor.Devices() {
		in.observeDevice(o, status)
	}
	return nil
}

func (in *deviceInstruments) observeDevice(o metric.Observer, status events.Status) {
	record := func(instrument metric.Float64Observable, value *float64, labels ...attribute.KeyValue) {
		if value != nil {
			labels = append(labels, attribute.String("device", status.ID), attribute.String("uuid", status.UUID))
			o.ObserveFloat64(instrument, *value, metric.WithAttributes(labels...))
		}
	}
	for _, health := range []events.Health{events.Healthy, events.Degraded, events.Unhealthy, events.Lost} {
		value := 0.0
		if health == status.Health {
			value = 1
		}
		record(in.health, &value, attribute.String("health", string(health)))
	}
	for _, xid := range status.Xids {
		record(in.xids, new(float64(xid.Count)), attribute.String("xid", strconv.FormatUint(xid.Code, 10)), attribute.String("severity", string(xid.Severity)))
	}
	for _, reason := range status.Telemetry.ClockReasons {
		record(in.clockReason, new(1.0), attribute.String("reason", reason))
	}
	record(in.eccErrors, scaled(status.Telemetry.ECCCorrected, 1), attribute.String("kind", "corrected"))
	record(in.eccErrors, scaled(status.Telemetry.ECCUncorrected, 1), attribute.String("kind", "uncorrected"))
	info := in.deviceInfo(status)
	for i, g := range deviceGauges {
		record(in.gauges[i], g.value(&info))
	}
}
