package models

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/generate"
	"github.com/tensord/tensord/internal/hub"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/mapped"
	"github.com/tensord/tensord/internal/models/config"
	"github.com/tensord/tensord/internal/onnx"
	"github.com/tensord/tensord/internal/pastkv"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/internal/tasks"
	"github.com/tensord/tensord/internal/transformer"
)

// PlatformTransformer is that of a graph which is built from config.json and safetensors.
const PlatformTransformer = "tensord_transformer"

// PretrainedConfig is about models that are laid out as on the Hugging Face Hub.
type PretrainedConfig struct {
	// Named are the values of --model, each [NAME=]ID_OR_FOLDER.
	Named []string
	// Client downloads them. Without one there are only folders.
	Client *hub.Client
	// Precision is their default on a GPU. Empty means fp16.
	Precision backend.Precision
	Limits    tasks.Limits
	// Generate bounds each decoder.
	Generate generate.Config
}

// pretrained is a model of the Hub, or a folder like one. It is its own version 1.
type pretrained struct {
	folder
	// id stands in for the folder.
	id string
}

func (p pretrained) read(name string) ([]byte, error) {
	if p.id != "" {
		return file{}.read(name)
	}
	return p.folder.read(name)
}

func (pretrained) versions() ([]int, error) { return []int{1}, nil }

// isPretrained tells such a folder from one of a Triton repository.
func (f found) isPretrained() bool {
	has := func(name string) bool { return exists(filepath.Join(f.path, name)) }
	versions, err := folder(f.path).versions()
	return err == nil && len(versions) == 0 && (f.named && !has(configFile) || slices.ContainsFunc(tasks.Marks, has))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// pull downloads a model, unless the cache has it.
func (r *Repository) pull(ctx context.Context, id string) (*hub.Repo, error) {
	if r.Pretrained.Client == nil {
		return nil, invalidf("this server downloads no models")
	}
	client := *r.Pretrained.Client
	client.Progress = func(p hub.Progress) {
		r.downloads.Store(&client, p)
		if tell := r.Pretrained.Client.Progress; tell != nil {
			tell(p)
		}
	}
	defer r.downloads.Delete(&client)
	repo, err := client.Pull(ctx, id)
	if err == nil && repo.Stale != nil {
		r.Log.Warn("serving the cached model", "model", id, "reason", repo.Stale)
	}
	return repo, err
}

// Downloads returns those that have been under way for a second or more.
func (r *Repository) Downloads() (all []hub.Progress) {
	for _, progress := range r.downloads.Range {
		all = append(all, progress.(hub.Progress))
	}
	slices.SortFunc(all, func(x, y hub.Progress) int { return strings.Compare(x.Repo, y.Repo) })
	return all
}

// findNamed finds the models of --model, by the names that they are served under.
func findNamed(values []string) (map[string]found, error) {
	all := map[string]found{}
	for _, value := range values {
		name, location, hasName := strings.Cut(value, "=")
		if !hasName || exists(value) {
			name, location = "", value
		}
		model := found{path: location, named: true, onHub: !exists(location)}
		switch full, _ := filepath.Abs(location); { // without a working folder there is no such path
		case model.onHub && !hub.IsID(location):
			return nil, fmt.Errorf("--model %q is neither a folder nor the OWNER/NAME of a model on the Hub", value)
		case model.onHub:
			id, _, _ := strings.Cut(location, "@")
			name = cmp.Or(name, path.Base(id))
		case isFolder(location):
			name = cmp.Or(name, filepath.Base(full))
		default:
			name = cmp.Or(name, strings.TrimSuffix(filepath.Base(full), filepath.Ext(full)))
		}
		if _, taken := all[name]; taken || store.CheckName("model", name) != nil {
			return nil, fmt.Errorf("--model %q: the name %.200q is unfit or taken; give another, as in NAME=%s", value, name, location)
		}
		all[name] = model
	}
	return all, nil
}

// scan lists the models of the repositories, and those of --model, which hide them.
func (r *Repository) scan() (map[string]found, error) {
	all, err := scan(r.Folders)
	if all == nil {
		all = map[string]found{}
	}
	maps.Copy(all, r.named)
	return all, cmp.Or(r.namedErr, err)
}

// loadNamed loads the models of --model. Unlike a repository's, one that fails ends the start.
func (r *Repository) loadNamed(ctx context.Context) error {
	for _, name := range slices.Sorted(maps.Keys(r.named)) {
		if e := r.entries[name]; e != nil && e.uploads != nil {
			r.Log.Warn("an uploaded model hides that of --model", "model", name)
		}
		if err := r.loadKnown(ctx, name, "", nil); err != nil {
			return fmt.Errorf("--model %s: %w", r.named[name].path, err)
		}
	}
	return nil
}

// fileOrHub returns the source of a command's argument, which is a path unless it can only be an id on the Hub.
func fileOrHub(location string) source {
	onHub := hub.IsID(location) && !exists(filepath.Dir(location)) && filepath.Ext(location) != ".onnx" && !fileAt(location).isGraph
	return found{path: location, onHub: onHub}.source()
}

// isHubReference tells {"hub": ID} from a saved graph.
func isHubReference(text []byte) bool {
	var fields map[string]json.RawMessage
	return len(text) <= 4096 && json.Unmarshal(text, &fields) == nil && fields["hub"] != nil
}

func parseHubReference(text []byte) (id string, err error) {
	var fields map[string]string
	if json.Unmarshal(text, &fields) != nil || len(fields) > 1 || !hub.IsID(fields["hub"]) {
		return "", invalidf(`a model of the Hub is named as {"hub": "OWNER/NAME"}, with no other field; a folder needs --model`)
	}
	return fields["hub"], nil
}

// pinReference downloads a model before its upload takes its turn. It returns a reference
// to the commit, so that a restart gives the same vectors whatever the Hub has by then.
func (r *Repository) pinReference(ctx context.Context, text []byte) (io.Reader, error) {
	id, err := parseHubReference(text)
	if err != nil {
		return nil, err
	}
	repo, err := r.pull(ctx, id)
	if err != nil {
		return nil, err
	}
	return strings.NewReader(fmt.Sprintf(`{"hub": "%s@%s"}`, repo.ID, repo.Commit)), nil
}

// readReferenced reads the model that a file {"hub": ID} names.
func (v *Version) readReferenced(ctx context.Context, file content) (*engine.Model, error) {
	id, err := parseHubReference(file.graph)
	if file.counted != nil {
		file.counted.Release()
	}
	if err != nil {
		return nil, err
	}
	return v.readPretrained(ctx, pretrained{id: id})
}

// readPretrained returns the graph of the model's task, or where it has none the network itself.
func (v *Version) readPretrained(ctx context.Context, from pretrained) (*engine.Model, error) {
	r := v.repository
	repo := &hub.Repo{Dir: string(from.folder)}
	if from.id != "" {
		var err error
		repo, err = r.pull(ctx, from.id)
		if err != nil {
			return nil, err
		}
	}
	reader := &mapped.Reader{Limit: r.fileLimit(), Immutable: from.id != ""}
	described, err := tasks.ReadFolder(repo.Dir, reader)
	if err != nil {
		return nil, err
	}
	described.ID, described.Revision = repo.ID, repo.Commit
	network, err := v.readNetwork(ctx, described, reader)
	if err != nil {
		return nil, err
	}
	v.Defaults.Precision = cmp.Or(r.Pretrained.Precision, backend.FP16)
	if pastkv.Resembles(network) { // its task waits for the proof
		v.exportedTo = described
		return network, nil
	}
	if v.decoder != nil {
		v.Task, err = tasks.NewGenerating(described, network, v.decoder, r.TaskLimits())
	} else {
		v.Task, err = tasks.New(described, network, r.TaskLimits())
	}
	switch {
	case errors.Is(err, tasks.ErrNoTask):
		r.Log.Warn("a model has no route for texts or images", "model", v.Config.Name, "reason", err)
		return network, nil
	case err != nil:
		return nil, err
	case v.Task.Graph == nil:
		return network, nil
	}
	if len(v.Config.Inputs) == 0 && v.Config.MaxBatch() == 0 { // so that the metadata shows the optional ones too
		for _, in := range v.Task.Graph.Inputs {
			v.Config.Inputs = append(v.Config.Inputs, config.Input{Tensor: config.Tensor{Name: in.Name}, Optional: in.Optional})
		}
	}
	return v.Task.Graph, nil
}

// readNetwork builds the network from its safetensors if it can, and else reads its ONNX file.
func (v *Version) readNetwork(ctx context.Context, from *tasks.Folder, reader *mapped.Reader) (*engine.Model, error) {
	built, err := transformer.Open(from.Network, from.Config, reader)
	if from.Config.Buildable() != nil || errors.Is(err, transformer.ErrNoWeights) {
		exported, err := openExport(from.Network, onnx.Options{MaxNodes: v.repository.MaxNodes, MaxBytes: reader.Limit}, err)
		if err != nil {
			return nil, err
		}
		v.Config.Platform, v.Config.Backend = config.PlatformONNX, config.BackendONNX
		return fromONNX(exported), v.count(ctx, content{onnx: exported})
	} else if err != nil {
		return nil, err
	}
	v.Config.Platform, v.Config.Backend, v.Bytes = PlatformTransformer, "", int(built.Bytes())
	memory, err := v.repository.countMemory(ctx, int(built.HeldBytes()))
	if err != nil {
		return nil, err
	}
	v.memory = append(v.memory, memory)
	if !from.Embeds() {
		v.decoder = built.Decoder()
	}
	return byNames(built.Inputs, built.Outputs, built.Trace), nil
}

func openExport(folder string, options onnx.Options, notBuilt error) (*onnx.Model, error) {
	beside, _ := fs.Glob(os.DirFS(folder), "*.onnx") // the patterns are well formed
	below, _ := fs.Glob(os.DirFS(folder), "*/*.onnx")
	name := hub.ONNXFile(slices.Concat(beside, below))
	if name == "" && !exists(filepath.Join(folder, transformer.ConfigFile)) {
		return nil, fmt.Errorf("its folder has neither a %s nor a %s", transformer.ConfigFile, onnxFile)
	} else if name == "" {
		return nil, fmt.Errorf("%w. It has no %s either; make one with `optimum-cli export onnx --model FOLDER NEW_FOLDER`, and serve that", notBuilt, onnxFile)
	}
	return onnx.Open(filepath.Join(folder, name), options)
}

// byNames returns the model of a graph that takes its inputs by name.
func byNames(inputs, outputs []ir.Port, trace func(context.Context, *ir.Builder, map[string]*ir.Value) []*ir.Value) *engine.Model {
	return &engine.Model{Inputs: inputs, Outputs: outputs, Trace: func(ctx context.Context, b *ir.Builder, values []*ir.Value) []*ir.Value {
		feed := make(map[string]*ir.Value, len(values))
		for i, v := range values {
			if v != nil {
				feed[inputs[i].Name] = v
			}
		}
		return trace(ctx, b, feed)
	}}
}
