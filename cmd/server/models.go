package main

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/tensord/tensord/internal/generate"
	"github.com/tensord/tensord/internal/hub"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/onnx"
)

// modelOptions are the flags that say which models are served.
type modelOptions struct {
	// folders has a list for each spelling of the flag.
	folders         [3][]string
	mode            string
	loadAtStart     []string
	configName      string
	strictReadiness bool
	pollSeconds     int
	maxNodes        int
	maxBatchTokens  int
	pretrained      models.PretrainedConfig
}

func (o *modelOptions) register(flags *pflag.FlagSet) {
	o.mode, o.pollSeconds = "none", 15
	flags.StringArrayVar(&o.pretrained.Named, "model", nil, "`[NAME=]MODEL` to serve: a Hugging Face model's OWNER/NAME, or its folder; may be repeated")
	o.registerFolders(flags)
	flags.StringArrayVar(&o.folders[1], "model-repository", nil, "`DIR`, as --models")
	flags.StringArrayVar(&o.folders[2], "model-store", nil, "`DIR`, as --models")
	flags.Var(checkedFlag[string]{target: &o.mode, typeName: "mode", parse: func(text string) (string, error) {
		if !slices.Contains([]string{"none", "explicit", "poll", "lazy"}, text) {
			return "", errors.New("expected none, explicit, poll or lazy")
		}
		return text, nil
	}}, "model-control-mode", "none loads all models at start, explicit those of --load-model, poll follows the folders, and lazy reads each on its first request")
	flags.StringSliceVar(&o.loadAtStart, "load-model", nil, "`NAME` to load at start in explicit or lazy mode, or * for all")
	flags.StringVar(&o.configName, "model-config-name", "", "`NAME` of configs/NAME.pbtxt, which a model that has it takes in place of config.pbtxt")
	flags.BoolVar(&o.strictReadiness, "strict-readiness", false, "stay not ready while a model that failed at start is neither served nor unloaded")
	flags.Var(countFlag(&o.pollSeconds), "repository-poll-secs", "seconds between scans in poll mode")
	flags.Var(countFlag(&o.maxBatchTokens), "max-batch-tokens", "most tokens in a batch of texts (default 8192 with a GPU, else 2048)")
}

func (o *modelOptions) registerLimits(flags *pflag.FlagSet) {
	limits := &o.pretrained.Limits
	*limits = limits.OrDefaults()
	flags.Var(countFlag(&limits.Inputs), "max-inputs", "most texts or images in a request")
	flags.Var(countFlag(&limits.ImagePixels), "max-image-pixels", "most pixels in an image")
	flags.Var(countFlag(&o.pretrained.Generate.CacheTokens), "cache-tokens",
		"tokens in each language model's cache on a device (default 65536 or its context, within a quarter of the memory that its weights leave)")
	o.pretrained.Generate.Streams = generate.MaxStreams
	flags.Var(countFlag(&o.pretrained.Generate.Streams), "max-generations", "most answers that a language model works on at once on a device, up to the default; the others wait")
}

// pretrainedConfig lets a --precision that was given hold for models which default to half precision.
func (o *modelOptions) pretrainedConfig(engine *engineOptions, log *slog.Logger) models.PretrainedConfig {
	config := o.pretrained
	config.Client = newHub()
	config.Client.Progress = hub.LogProgress(log)
	if engine.precisionFlag.Changed {
		config.Precision = engine.config.Precision
	}
	return config
}

// registerFolders adds the flags that commands without a server take too.
func (o *modelOptions) registerFolders(flags *pflag.FlagSet) {
	o.maxNodes = onnx.DefaultMaxNodes
	flags.StringArrayVar(&o.folders[0], "models", nil, "`DIR` of NAME.onnx and NAME.json files, or a Triton model repository; may be repeated")
	flags.Var(countFlag(&o.maxNodes), "max-nodes", "most nodes in a model")
}

func (o *modelOptions) config() models.Config {
	folders := slices.Compact(slices.Sorted(slices.Values(slices.Concat(o.folders[:]...))))
	return models.Config{Folders: folders, Explicit: o.mode == "explicit", Lazy: o.mode == "lazy", LoadAtStart: o.loadAtStart, ConfigName: o.configName, MaxNodes: o.maxNodes, MaxBatchTokens: o.maxBatchTokens}
}

func attachModels(ctx context.Context, proc *process) error {
	o := &proc.options.models
	config := o.config()
	config.MaxSequences = proc.options.limits.Streams
	config.Engine, config.Hub, config.Log = proc.config.Engine, proc.config.Hub, proc.log
	config.Pretrained = o.pretrainedConfig(&proc.options.engine, proc.log)
	repository := models.New(config)
	proc.config.Models, proc.config.NeedModels = repository, o.strictReadiness
	proc.config.Metrics.AddTritonNames(repository, proc.config.Devices)

	polling, stopPolling := context.WithCancel(ctx)
	proc.onClose(func() {
		stopPolling()
		repository.Close()
	})
	proc.onLoad(func(ctx context.Context) error {
		err := repository.Start(ctx)
		if err == nil && o.mode == "poll" {
			go repository.Poll(polling, time.Duration(o.pollSeconds)*time.Second)
		}
		if idle := config.Engine.Limits().ModelIdle; err == nil && config.Lazy && idle > 0 {
			go repository.PutAwayIdle(polling, idle)
		}
		return err
	})
	return nil
}
