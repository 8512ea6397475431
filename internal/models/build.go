package models

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/models/config"
	"github.com/tensord/tensord/internal/onnx"
)

// Defaults say where and how a model runs unless a request says otherwise. Empty fields take the server's.
type Defaults struct {
	Device    string            `json:"device,omitempty"`
	Strict    bool              `json:"strict,omitempty"`
	Precision backend.Precision `json:"precision,omitempty"`
}

func (d Defaults) or(other Defaults) Defaults {
	return Defaults{cmp.Or(d.Device, other.Device), d.Strict || other.Strict, cmp.Or(d.Precision, other.Precision)}
}

// recipe is all that a load needs.
type recipe struct {
	source source
	// config, if not empty, is JSON that replaces config.pbtxt.
	config string
	// upload is nil unless the model was put.
	upload *upload
	// within, if not nil, has the models that steps name loaded too. It lists those that wait for this load.
	within []string
}

func (p recipe) readConfig(name, configName string) (*config.Model, error) {
	file := "configs/" + configName + ".pbtxt"
	if _, err := p.source.read(file); configName == "" || errors.Is(err, fs.ErrNotExist) {
		file = configFile
	}
	c, origin := &config.Model{}, "config"
	var err error
	if p.config != "" {
		c, err = config.ParseJSON([]byte(p.config))
	} else if text, readErr := p.source.read(file); readErr == nil {
		origin = file
		c, err = config.ParseText(text)
	} else if !errors.Is(readErr, fs.ErrNotExist) {
		return nil, readErr
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", origin, err)
	} else if c.Name != "" && c.Name != name {
		return nil, fmt.Errorf("%s names the model %.200q; the two names must be equal", origin, c.Name)
	}
	c.Name = name
	return c, nil
}

func configuredSettings(c *config.Model) (s settings, err error) {
	s.Device = c.Device()
	if s.Device != "" {
		err = engine.CheckDevice(s.Device)
	}
	if text := c.Parameters["precision"].StringValue; text != "" && err == nil {
		s.Precision, err = backend.ParsePrecision(text)
	}
	flag := func(name string, value *bool) {
		if text := c.Parameters[name].StringValue; text != "" && err == nil {
			*value, err = strconv.ParseBool(text)
			if err != nil {
				err = fmt.Errorf("the parameter %s is %.20q, not true or false", name, text)
			}
		}
	}
	flag("strict", &s.Strict)
	flag("pin", &s.Pin)
	return s, err
}

// build loads and warms the versions that the policy selects: all of them, or none.
func (r *Repository) build(ctx context.Context, c *config.Model, p recipe) ([]*Version, error) {
	present, err := p.source.versions()
	if err != nil {
		return nil, err
	}
	if len(present) == 0 && c.Ensemble != nil { // version control drops an ensemble's empty folder
		present = []int{1}
	}
	selected := c.VersionPolicy.Select(present)
	if len(present) == 0 {
		return nil, errors.New("it has no version; the model belongs in NAME/1/model.onnx, or in a plain NAME.onnx")
	} else if len(selected) == 0 {
		return nil, fmt.Errorf("version_policy selects none of the versions %v", present)
	}
	var versions []*Version
	for _, number := range selected {
		v := &Version{repository: r, number: number, Config: *c, LoadedAt: time.Now(), stats: &Stats{}, upload: p.upload, reconfigured: p.config != ""}
		v.refs.Store(1)
		versions = append(versions, v)
		if err := v.load(ctx, p); err != nil {
			releaseAll(versions)
			if len(present) > 1 {
				err = fmt.Errorf("version %d: %w", number, err)
			}
			return nil, err
		}
	}
	return versions, nil
}

func (v *Version) load(ctx context.Context, p recipe) error {
	c := &v.Config
	c.Inputs, c.Outputs = slices.Clone(c.Inputs), slices.Clone(c.Outputs)
	// This is how a Triton configuration turns batching off.
	v.unbatched = c.MaxBatchSize != nil && *c.MaxBatchSize == 0 && len(c.Inputs) > 0 && len(c.Outputs) > 0 && c.DynamicBatching == nil && c.SequenceBatching == nil
	configured, err := configuredSettings(c)
	if err != nil {
		return err
	}
	graph, err := v.readGraph(ctx, p)
	if err != nil {
		return err
	}
	err = v.configure(graph, p)
	if err != nil {
		return err
	}
	v.Model.Name, v.Model.Version, v.Model.GPUs = c.Name, strconv.Itoa(v.number), c.GPUs()
	given := cmp.Or(p.upload, &upload{}).settings
	v.Model.Members, v.Model.Pin, v.Model.Reads = v.repository, given.Pin || configured.Pin, given.Reads
	v.Defaults, v.maxRows = given.or(configured.Defaults).or(v.Defaults), c.MaxBatch()
	v.hasRows = v.maxRows > 0 || !v.unbatched && hasBatchAxis(v.Model)
	v.scheduler = v.newScheduler()

	// What follows makes the configuration show what is in force.
	c.MaxBatchSize = new(int32(v.maxRows))
	c.VersionPolicy = cmp.Or(c.VersionPolicy, &config.VersionPolicy{Latest: &config.Latest{NumVersions: 1}})
	if v.hasRows && c.DynamicBatching == nil && c.Ensemble == nil && c.SequenceBatching == nil {
		c.DynamicBatching = &config.DynamicBatching{}
	}
	if err := v.readLabels(p.source); err != nil {
		return err
	}
	if err := v.check(ctx); err != nil {
		return err
	}
	if err := v.proveDecoder(ctx); err != nil {
		return err
	}
	v.takeImages(graph, p.source)
	v.Model.Task = v.step
	if v.decoder != nil {
		v.startGenerating()
	}
	return v.warmUp(ctx, p.source)
}

func (v *Version) configure(graph *engine.Model, p recipe) (err error) {
	c := &v.Config
	if err := declareState(graph, c, cmp.Or(p.upload, &upload{}).State); err != nil {
		return err
	}
	if c.SequenceBatching == nil {
		v.Model, err = configure(graph, c)
		return err
	}
	v.stateful, err = configureStateful(graph, c, p.source)
	if err == nil {
		v.Model = v.stateful.model
	}
	return err
}

func (v *Version) readGraph(ctx context.Context, p recipe) (graph *engine.Model, err error) {
	r, c := v.repository, &v.Config
	if c.Ensemble != nil {
		for _, step := range c.Ensemble.Steps {
			if err := r.loadMember(ctx, step.ModelName, p.within); err != nil {
				return nil, err
			}
		}
		graph, v.Defaults, err = r.buildEnsemble(c)
		return graph, err
	}
	if from, ok := p.source.(pretrained); ok {
		return v.readPretrained(ctx, from)
	}
	read, err := p.source.open(v.number, c.DefaultModelFilename, onnx.Options{MaxNodes: r.MaxNodes, MaxBytes: r.fileLimit()})
	if err != nil {
		return nil, err
	}
	if isHubReference(read.graph) {
		return v.readReferenced(ctx, read)
	}
	if err := v.count(ctx, read); err != nil {
		return nil, err
	}
	if read.onnx == nil {
		c.Platform, c.Backend = config.PlatformGraph, ""
		graph, err = parseGraph(read.graph, r.Engine.Limits())
		for i := 0; err == nil && i < len(graph.Steps); i++ {
			err = r.loadMember(ctx, graph.Steps[i].Model, p.within)
		}
		return graph, err
	}
	c.Platform, c.Backend = config.PlatformONNX, config.BackendONNX
	return fromONNX(read.onnx), nil
}

// count sets the version's size, and counts what it holds on the host.
func (v *Version) count(ctx context.Context, read content) error {
	files, nodes := len(read.graph), 0
	v.Bytes = files
	if read.onnx != nil {
		v.Bytes, files, nodes = int(read.onnx.Bytes()), int(read.onnx.HeldBytes()), read.onnx.Nodes
	}
	if read.counted != nil {
		v.memory, files = append(v.memory, read.counted), 0
	}
	memory, err := v.repository.countMemory(ctx, files+nodes*parsedNodeBytes)
	if err == nil {
		v.memory = append(v.memory, memory)
	}
	return err
}

// parsedNodeBytes is about what a node of a parsed model takes, with the collector's headroom.
const parsedNodeBytes = 1 << 10

// countMemory counts bytes on the Go heap against the host's limit until the buffer's last release.
func (r *Repository) countMemory(ctx context.Context, size int) (*backend.Buffer, error) {
	buffer, err := backend.NewBuffer(r.Engine.CPU().Memory(), 0, func(b *backend.Buffer) (func(), error) {
		b.SetGrowth(math.MaxInt, func(int) error { return nil })
		return func() {}, nil
	})
	if err != nil {
		return nil, err
	}
	buffer.SetKept(true)
	if err := r.countMore(ctx, buffer, size); err != nil {
		buffer.Release()
		return nil, err
	}
	return buffer, nil
}

// countMore adds to a buffer of countMemory. It waits for memory that requests in flight hold.
func (r *Repository) countMore(ctx context.Context, buffer *backend.Buffer, more int) error {
	waiter := r.Engine.CPU().Memory().NewWaiter(r.Engine.Limits().MemoryWait)
	defer waiter.Promise(0)
	for {
		if err := buffer.Grow(buffer.Size() + more); fault.CodeOf(err) != fault.Busy {
			return err
		}
		if err := waiter.Wait(ctx, more); err != nil {
			return err
		}
	}
}

func (v *Version) readLabels(from source) error {
	v.labels = map[string][]string{}
	for _, out := range v.Config.Outputs {
		if out.LabelFilename == "" {
			continue
		}
		text, err := from.read(out.LabelFilename)
		if err == nil {
			text, err = config.PlainText(text)
		}
		if err != nil {
			return fmt.Errorf("the labels of %.100q: %w", out.Name, err)
		}
		for line := range strings.Lines(string(text)) {
			v.labels[out.Name] = append(v.labels[out.Name], strings.TrimSuffix(line, "\n"))
		}
	}
	return nil
}

// checkSteps binds a saved graph or an ensemble, and notes the stored tensors that its own steps read.
func (v *Version) checkSteps() (err error) {
	if err := v.repository.checkCycle(v.Model); err != nil {
		return err
	}
	v.Model.Reads, err = v.engine().OwnReads(v.Model)
	if at := slices.IndexFunc(v.Model.Steps, func(s engine.Step) bool { return s.Model != "" }); err != nil && at >= 0 {
		return memberError{v.Model.Steps[at].Model, err}
	}
	return err
}

// check refuses what could answer no request. Only a model with fixed shapes has a single trace that
// shows it. Of another's trace at some sizes only what is not supported counts, since other sizes may fit.
func (v *Version) check(ctx context.Context) error {
	if v.Model.Trace == nil {
		return v.checkSteps()
	}
	isOpen := slices.ContainsFunc(v.Model.Inputs, func(p engine.Port) bool { return p.Optional || p.AnyRank || slices.Contains(p.Shape, -1) })
	if isOpen && v.Config.Platform != config.PlatformONNX {
		return nil
	}
	inputs, err := v.SampleInputs(nil, 1)
	if err == nil {
		_, err = v.engine().Trace(ctx, &engine.Inference{Model: v.Model, Inputs: inputs})
	}
	if errors.Is(err, ir.ErrNeedsData) || isOpen && !errors.Is(err, onnx.ErrUnsupported) {
		return nil
	}
	return err
}
