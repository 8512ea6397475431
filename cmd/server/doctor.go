package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/service"
)

// diagnosis is what doctor prints: the answer of /v1/runtime, and a finding for each part.
type diagnosis struct {
	service.RuntimeInfo
	Checks     []finding `json:"checks"`
	UsableGPUs int       `json:"usable_gpus"`
}

type finding struct {
	Name   string `json:"name"`
	Status string `json:"status"`
	Detail string `json:"detail"`
	Advice string `json:"advice,omitempty"`
}

// The statuses of a finding. Something missing leaves the server working; something failed is broken.
const (
	statusOK      = "ok"
	statusMissing = "missing"
	statusFailed  = "failed"
)

func newDoctorCommand() *cobra.Command {
	var options engineOptions
	var asJSON, strict bool
	var nvml string
	command := &cobra.Command{
		Use:     "doctor",
		Short:   "Check the driver, the libraries and each device, and say what to do about each lack",
		Example: "  tensord doctor\n  tensord doctor --strict --json",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			done := showProgress(command, "checking the devices")
			d, err := diagnose(command.Context(), &options, nvml)
			done()
			if err != nil {
				return err
			}
			if err := d.print(command.OutOrStdout(), asJSON); err != nil {
				return err
			}
			return d.verdict(strict)
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	command.Flags().BoolVar(&strict, "strict", false, "fail unless a GPU is usable")
	options.registerCache(command.Flags())
	registerNVML(command.Flags(), &nvml)
	return command
}

func diagnose(ctx context.Context, options *engineOptions, nvml string) (*diagnosis, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	host, err := cpu.New(cpu.Options{})
	if err != nil {
		return nil, err
	}
	defer host.Close()
	d := &diagnosis{RuntimeInfo: service.RuntimeInfo{Version: version(), GoVersion: runtime.Version(), CPU: describeCPU(host), CUDA: describeCUDA()}}
	d.add("cpu", statusFailed, host.Check(ctx), "Set TENSORD_CPU_ISA=go, and report the fault.",
		fmt.Sprintf("%s; %d threads; uses %s of [%s]", d.CPU.Name, d.CPU.Threads, d.CPU.ISA, strings.Join(d.CPU.Features, " ")))
	d.checkLibraries()

	gpus, _ := gpu.Open(gpu.Options{}) // with no cache, so that NVRTC really runs; checkLibraries has the reason for none
	hub := events.NewHub(events.HubConfig{Logger: slog.New(slog.DiscardHandler)})
	devices := service.NewDevices(hub, events.NewMonitor(hub, events.MonitorConfig{Library: findNVML(nvml)}))
	devices.Watch(ctx, gpus)
	defer devices.Monitor.Close()
	d.NVML = devices.DescribeNVML()
	d.add("nvml", statusMissing, devices.Monitor.NVML().Err,
		"There will be no GPU events or telemetry. NVML comes with the driver; a container needs the utility capability.",
		fmt.Sprintf("%s, driver %s", d.NVML.Version, d.NVML.DriverVersion))
	for i, device := range gpus {
		d.checkGPU(ctx, device, d.CUDA.Devices[i], devices.Monitor)
	}
	if len(gpus) > 0 {
		d.add("cache", statusMissing, checkWritable(options.cacheDir),
			"Each start will compile its kernels anew. Give --cache a folder that can be written.", options.cacheDir)
	}
	return d, nil
}

// add records detail if there is no problem, and else the problem with its status and advice.
func (d *diagnosis) add(name, status string, problem error, advice, detail string) {
	if problem == nil {
		d.Checks = append(d.Checks, finding{Name: name, Status: statusOK, Detail: detail})
		return
	}
	d.Checks = append(d.Checks, finding{Name: name, Status: status, Detail: problem.Error(), Advice: advice})
}

func (d *diagnosis) checkLibraries() {
	var unavailable error
	if reason := d.CUDA.UnavailableReason; reason != nil {
		unavailable = errors.New(*reason)
	}
	d.add("cuda", statusMissing, unavailable, "Until then everything runs on the CPU, and each answer says so.",
		fmt.Sprintf("the driver supports CUDA %s; %d GPUs", d.CUDA.DriverVersion, d.CUDA.DeviceCount))
	if d.CUDA.DriverVersion == "" {
		return
	}
	const install = "Install it from the CUDA toolkit, conda or pip, or name its folder in TENSORD_CUDA_PATH."
	library := func(name string, l service.Library, loss string) {
		var problem error
		if l.Version == "" {
			problem = errors.New("not found; " + loss)
		}
		d.add(name, statusMissing, problem, install, l.Version+" at "+l.Path)
	}
	library("nvrtc", d.CUDA.NVRTC, "no kernel can be compiled")
	library("cublaslt", d.CUDA.CuBLASLt, "tensord's own tiled kernels multiply matrices, more slowly")
}

func (d *diagnosis) checkGPU(ctx context.Context, device backend.Backend, info service.GPUInfo, monitor *events.Monitor) {
	problem := cmp.Or(device.Fault(), device.Check(ctx))
	if health, reason := monitor.Health(info.ID); problem == nil && !health.Usable() {
		problem = fmt.Errorf("it is %s: %s", health, reason)
	}
	var refused error
	if problem == nil {
		refused, problem = gpu.Exercise(ctx, device)
	}
	if problem == nil {
		d.UsableGPUs++
		_ = device.Close() // a faulty one may never return from this
	}
	d.add(info.ID, statusFailed, problem, "See nvidia-smi -q and the kernel log for its state, and for other processes that hold it.",
		fmt.Sprintf("%s, compute capability %s, %s; a small kernel and large float16 products gave the right answers",
			info.Name, info.ComputeCapability, formatSize(int(info.MemoryBytes))))
	if refused != nil && problem == nil {
		d.add(info.ID+" speed", statusMissing, refused, "Answers stay right. Try newer CUDA libraries, and report the message.", "")
	}
}

func checkWritable(folder string) error {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(folder, "doctor")
	if err != nil {
		return err
	}
	return errors.Join(file.Close(), os.Remove(file.Name()))
}

func (d *diagnosis) print(out io.Writer, asJSON bool) error {
	if asJSON {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(d)
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "tensord %s, built with %s for %s/%s\n\n", d.Version, d.GoVersion, runtime.GOOS, runtime.GOARCH)
	for _, f := range d.Checks {
		fmt.Fprintf(table, "%s\t%s\t%s\n", f.Name, f.Status, f.Detail)
		if f.Advice != "" {
			fmt.Fprintf(table, "\t\t%s\n", f.Advice)
		}
	}
	fmt.Fprintf(table, "\nUsable GPUs: %d\n", d.UsableGPUs)
	return table.Flush()
}

func (d *diagnosis) verdict(strict bool) error {
	for _, f := range d.Checks {
		switch {
		case f.Status != statusFailed:
		case f.Name == "cpu":
			return fmt.Errorf("the CPU failed its check: %s", f.Detail)
		case strict:
			return fmt.Errorf("%w, and %s failed its check: %s", errNeedsGPU, f.Name, f.Detail)
		}
	}
	if strict && d.UsableGPUs == 0 {
		return fmt.Errorf("%w, and none is usable", errNeedsGPU)
	}
	return nil
}
