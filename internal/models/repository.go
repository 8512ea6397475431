// Package models keeps the models that a server serves: it finds and loads
// them, follows their configurations, and batches their requests.
package models

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
)

// Config sets a Repository up. Only Engine is required.
type Config struct {
	Engine *engine.Engine
	// Folders are Triton repositories, which may also hold plain .onnx and .json files.
	Folders []string
	// Explicit loads only the models in LoadAtStart, where "*" stands for all.
	Explicit    bool
	LoadAtStart []string
	// Lazy reads the others on their first request.
	Lazy bool
	// ConfigName picks configs/NAME.pbtxt in place of config.pbtxt, for the models that have it.
	ConfigName string
	// MaxNodes bounds an ONNX model; zero takes the default.
	MaxNodes int
	// MaxBatchTokens bounds a batch of texts; zero takes the default.
	MaxBatchTokens int
	// MaxSequences bounds the open sequences of each stateful model; zero takes the default.
	MaxSequences int

	Pretrained PretrainedConfig

	Hub *events.Hub
	Log *slog.Logger
}

// Repository is the set of models. It is safe for concurrent use, and changes
// take turns without ever holding a request up.
type Repository struct {
	Config

	// named are the models of --model, and namedErr is why Start refuses them.
	named    map[string]found
	namedErr error

	// changing is held through each load, unload and scan.
	changing *semaphore.Weighted
	// logged holds the notes on ignored settings that are in the log. It needs changing.
	logged map[string]bool
	// generation rises with each change of what is served.
	generation atomic.Uint64
	collecting atomic.Bool
	// downloads holds the hub.Progress of each, by its client.
	downloads     sync.Map
	tokenObserver atomic.Pointer[TokenObserver]

	// mu guards entries and their fields. Whoever holds changing may read them without it.
	mu      sync.RWMutex
	entries map[string]*entry
}

// State is where a model or a version stands, in Triton's words.
type State string

// The states.
const (
	StateReady       State = "READY"
	StateLoading     State = "LOADING"
	StateUnavailable State = "UNAVAILABLE"
)

// ReasonUnloaded is the reason of what was unloaded on purpose.
const ReasonUnloaded = "unloaded"

// entry is a name that was loaded, or tried.
type entry struct {
	// versions are served, and retired ones were. Both rise.
	versions []*Version
	retired  []int
	loading  bool
	// reason says why there is no version, or why the last reload failed.
	reason  string
	changed time.Time

	// failedAtStart lasts until the model is served or unloaded.
	failedAtStart bool
	// lacks is the member over which the last load failed, if it was one.
	lacks string
	// unread says that the next request reads the model, in lazy mode. stats keeps its counts meanwhile, by version.
	unread bool
	stats  map[int]*Stats

	// uploads are what PUT /v1/models gave, in rising order. They outlast an unload, and hide a folder's model.
	uploads []*upload
	// overridden says that the served files came with a load request.
	overridden bool
	// stamp is that of the folder's files at the last try to load them.
	stamp string
	// along lists the members that were loaded only for this ensemble.
	along []string
}

// New returns an empty repository.
func New(config Config) *Repository {
	config.Log = cmp.Or(config.Log, slog.Default())
	named, err := findNamed(config.Pretrained.Named)
	return &Repository{Config: config, named: named, namedErr: err, changing: semaphore.NewWeighted(1), logged: map[string]bool{}, entries: map[string]*entry{}}
}

// Open returns a version of a model, for an empty one the highest. The caller releases it.
func (r *Repository) Open(name, version string) (*Version, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	e := r.entries[name]
	if e == nil {
		return nil, unknownModel(name, "is not loaded; GET /v1/models lists the models")
	}
	for _, v := range slices.Backward(e.versions) {
		if version == "" || version == v.Model.Version {
			v.refs.Add(1)
			return v, nil
		}
	}
	number, isNumber := versionNumber(version)
	switch {
	case e.loading && len(e.versions) == 0:
		return nil, fault.Errorf(fault.ModelUnavailable, "model %q is still loading", name)
	case isNumber && slices.Contains(e.retired, number):
		return nil, fault.Errorf(fault.ModelUnavailable, "version %d of model %q is not ready: it was unloaded", number, name)
	case len(e.versions) == 0:
		return nil, unknownModel(name, "has no available versions: "+e.reason)
	}
	return nil, unknownModel(name, fmt.Sprintf("has no version %.20q", version))
}

// Acquire implements engine.Models.
func (r *Repository) Acquire(name, version string) (*engine.Model, func(), error) {
	v, err := r.Open(name, version)
	if err != nil {
		return nil, nil, err
	}
	return v.Model, v.Release, nil
}

// Status is what is known of a name.
type Status struct {
	Name string
	// State is empty for a model in a folder that was never loaded.
	State State
	// Reason says why the model is unavailable, or why its last reload failed.
	Reason string
	// Versions are served, and Retired ones were. Both rise.
	Versions, Retired []string
	Persisted         bool
	// Digests holds the SHA-256 of each uploaded version's file.
	Digests map[string]string
}

func (e *entry) status(name string) Status {
	s := Status{Name: name, State: StateUnavailable, Reason: e.reason, Versions: []string{}}
	switch {
	case len(e.versions) > 0:
		s.State = StateReady
	case e.unread:
		s.State, s.Reason = StateReady, ReasonUnread
	case e.loading:
		s.State, s.Reason = StateLoading, ""
	}
	for _, v := range e.versions {
		s.Versions = append(s.Versions, v.Model.Version)
	}
	for _, number := range e.retired {
		s.Retired = append(s.Retired, strconv.Itoa(number))
	}
	for _, u := range e.uploads {
		if s.Digests == nil {
			s.Digests = map[string]string{}
		}
		s.Persisted, s.Digests[strconv.Itoa(u.number)] = u.path != "", u.sha256
	}
	return s
}

// Status returns one name's status.
func (r *Repository) Status(name string) (Status, error) {
	r.mu.RLock()
	if e := r.entries[name]; e != nil {
		status := e.status(name)
		r.mu.RUnlock()
		return r.withMembers(status), nil
	}
	r.mu.RUnlock()
	if inFolders, _ := r.scan(); inFolders[name].path == "" {
		return Status{}, unknownModel(name, "is not found; GET /v1/models lists the models")
	}
	return r.neverLoaded(name), nil
}

func (r *Repository) neverLoaded(name string) Status {
	if r.Lazy {
		return (&entry{unread: true}).status(name)
	}
	return Status{Name: name, Versions: []string{}}
}

// List returns the status of each name, in order, with those that are only in the folders.
func (r *Repository) List() []Status {
	inFolders, _ := r.scan() // what is served is listed even when a folder has gone
	all := map[string]Status{}
	for name := range inFolders {
		all[name] = r.neverLoaded(name)
	}
	r.mu.RLock()
	for name, e := range r.entries {
		all[name] = e.status(name)
	}
	r.mu.RUnlock()
	for name, status := range all {
		if len(status.Versions) > 0 {
			all[name] = r.withMembers(status)
		}
	}
	return slices.SortedFunc(maps.Values(all), func(x, y Status) int { return cmp.Compare(x.Name, y.Name) })
}

// Close unloads everything. Versions that are still held are freed on their release.
func (r *Repository) Close() {
	done, _ := r.lock(context.Background())
	defer done()
	r.mu.Lock()
	entries := r.entries
	r.entries = map[string]*entry{}
	r.mu.Unlock()
	for _, e := range entries {
		releaseAll(e.versions)
		for _, u := range e.uploads {
			u.release()
		}
	}
}

// collectSoon has the memory of a large model returned, which an idle server's collector would put off for minutes.
func (r *Repository) collectSoon(bytes int) {
	const large = 8 << 20
	if bytes >= large && !r.collecting.Swap(true) {
		time.AfterFunc(250*time.Millisecond, func() {
			r.collecting.Store(false)
			debug.FreeOSMemory()
		})
	}
}
