package models

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/mapped"
	"github.com/tensord/tensord/internal/onnx"
	"github.com/tensord/tensord/internal/store"
)

const (
	configFile = "config.pbtxt"
	onnxFile   = "model.onnx"
	graphFile  = "model.json"
	// maxSideFile bounds labels, warm-up data and saved graphs.
	maxSideFile = 256 << 20
)

// source is a model's files, laid out as a folder of a Triton repository is.
type source interface {
	// read returns a small file by its path within the model's folder.
	read(name string) ([]byte, error)
	// versions returns the version numbers in rising order.
	versions() ([]int, error)
	// open reads a version's model, from the given file or else from the usual one.
	open(version int, filename string, options onnx.Options) (content, error)
}

// content is either an ONNX model or the text of a saved graph.
type content struct {
	onnx  *onnx.Model
	graph []byte
	// counted, if not nil, is a reference to what already counts the memory of its files.
	counted *backend.Buffer
}

func versionNumber(name string) (int, bool) {
	number, err := strconv.Atoi(name)
	return number, err == nil && number >= 0 && strconv.Itoa(number) == name
}

// candidates lists where a version's model may be. model.onnx is a folder when it has external data.
func candidates(version int, filename string) []string {
	folder := strconv.Itoa(version) + "/"
	if filename != "" {
		return []string{folder + filename, folder + filename + "/" + onnxFile}
	}
	return []string{folder + onnxFile, folder + onnxFile + "/" + onnxFile, folder + graphFile}
}

func noModelFile(version int, filename string) error {
	return fmt.Errorf("there is no file %.200q; only ONNX models and saved graphs are served", candidates(version, filename)[0])
}

// folder is a model's folder in a repository.
type folder string

func (f folder) read(name string) ([]byte, error) {
	if !filepath.IsLocal(name) {
		return nil, fmt.Errorf("the path %.200q leaves the model's folder", name)
	}
	return readSideFile(filepath.Join(string(f), name))
}

func readSideFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() || info.Size() > maxSideFile {
		return nil, fmt.Errorf("%.200q is no plain file of at most %d bytes", filepath.Base(path), maxSideFile)
	}
	return os.ReadFile(path)
}

func (f folder) versions() ([]int, error) {
	entries, err := os.ReadDir(string(f))
	var versions []int
	for _, entry := range entries {
		if number, ok := versionNumber(entry.Name()); ok && isFolder(filepath.Join(string(f), entry.Name())) {
			versions = append(versions, number)
		}
	}
	slices.Sort(versions)
	return versions, err
}

// isFolder follows links, of which mounted volumes and download caches are made.
func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func (f folder) open(version int, filename string, options onnx.Options) (content, error) {
	for _, name := range candidates(version, filename) {
		full := filepath.Join(string(f), name)
		if info, err := os.Stat(full); err == nil && !info.IsDir() && filepath.IsLocal(name) {
			return fileAt(full).open(version, "", options)
		} else if errors.Is(err, fs.ErrPermission) {
			return content{}, err
		}
	}
	return content{}, noModelFile(version, filename)
}

// file is a model that is one file, and its own version 1.
type file struct {
	path    string
	isGraph bool
}

func fileAt(path string) file { return file{path, strings.EqualFold(filepath.Ext(path), ".json")} }

func (file) read(name string) ([]byte, error) { return new(fileSet).read(name) }
func (file) versions() ([]int, error)         { return []int{1}, nil }

func (f file) open(_ int, _ string, options onnx.Options) (c content, err error) {
	if f.isGraph {
		c.graph, err = readSideFile(f.path)
	} else {
		c.onnx, err = onnx.Open(f.path, options)
	}
	return c, err
}

// fileSet is a model's files that came with a request.
type fileSet struct {
	files map[string]*mapped.File
	// only, if not 0, is the one version that it stands for.
	only int
	// memory counts the files that are not mapped.
	memory *backend.Buffer
}

func (r *Repository) newFileSet(ctx context.Context, heldBytes int) (*fileSet, error) {
	memory, err := r.countMemory(ctx, heldBytes)
	return &fileSet{memory: memory}, err
}

// counterOf returns what counts more bytes for a file set.
func (r *Repository) counterOf(ctx context.Context, files *fileSet) func(bytes int) error {
	return func(bytes int) error { return r.countMore(ctx, files.memory, bytes) }
}

func (u *fileSet) read(name string) ([]byte, error) {
	file, ok := u.files[path.Clean(name)]
	if !ok {
		return nil, fmt.Errorf("%.200q: %w", name, fs.ErrNotExist)
	} else if len(file.Data) > maxSideFile {
		return nil, fmt.Errorf("%.200q has more than %d bytes", name, maxSideFile)
	}
	return io.ReadAll(file.Reader())
}

func (u *fileSet) versions() ([]int, error) {
	if u.only != 0 {
		return []int{u.only}, nil
	}
	versions := map[int]bool{}
	for name := range u.files {
		first, _, nested := strings.Cut(name, "/")
		if number, ok := versionNumber(first); ok && nested {
			versions[number] = true
		}
	}
	return slices.Sorted(maps.Keys(versions)), nil
}

func (u *fileSet) open(version int, filename string, options onnx.Options) (c content, err error) {
	for _, name := range candidates(version, filename) {
		file, ok := u.files[name]
		if !ok {
			continue
		}
		external := map[string]*mapped.File{}
		for other, data := range u.files {
			if relative, beside := strings.CutPrefix(other, path.Dir(name)+"/"); beside && other != name {
				external[relative] = data
			}
		}
		if fileAt(name).isGraph {
			c.graph = file.Data
		} else {
			c.onnx, err = onnx.Load(file, external, options)
		}
		if err != nil {
			return c, err
		}
		c.counted = u.memory.Retain()
		return c, nil
	}
	return c, noModelFile(version, filename)
}

// isSavedGraph tells JSON, in any of its encodings, from the bytes of an ONNX model.
func isSavedGraph(data []byte) bool {
	head, err := jsonscan.UTF8(data[:min(len(data)&^1, 1024)], nil)
	return (err == nil && bytes.HasPrefix(bytes.TrimSpace(head), []byte("{"))) || jsonscan.UTF16Order(data) != nil
}

// found is a model in the repositories.
type found struct {
	path string
	// named says that --model gives it, and onHub that path is an id there.
	named, onHub bool
	// err is why it cannot be loaded whatever it holds.
	err error
}

func (f found) source() source {
	switch {
	case f.onHub:
		return pretrained{id: f.path}
	case f.isPretrained():
		return pretrained{folder: folder(f.path)}
	case isFolder(f.path):
		return folder(f.path)
	}
	return fileAt(f.path)
}

// scan lists the models of the repositories by name.
func scan(repositories []string) (map[string]found, error) {
	all := map[string]found{}
	for _, repository := range repositories {
		if strings.Contains(repository, "://") {
			return nil, fmt.Errorf("the model repository %q is no folder; mount it, or copy it to one", repository)
		}
		entries, err := os.ReadDir(repository)
		if err != nil {
			return nil, fmt.Errorf("the model repository cannot be read: %w", err)
		}
		for _, entry := range entries {
			name, full := entry.Name(), filepath.Join(repository, entry.Name())
			if strings.HasPrefix(name, ".") || name == "lost+found" {
				continue
			}
			if entry.Type().IsRegular() || !isFolder(full) {
				ending := filepath.Ext(name)
				if !strings.EqualFold(ending, ".onnx") && !fileAt(name).isGraph {
					continue
				}
				name = strings.TrimSuffix(name, ending)
			}
			model := found{path: full, err: store.CheckName("model", name)}
			if other, twice := all[name]; twice {
				model.err = fmt.Errorf("both %q and %q have its name; rename one", other.path, full)
			}
			all[name] = model
		}
	}
	return all, nil
}

// stamp changes when one of the model's files does.
func (f found) stamp() string {
	digest := sha256.New()
	var visit func(path string, depth int)
	visit = func(path string, depth int) {
		info, err := os.Stat(path)
		if err != nil {
			return
		}
		fmt.Fprintln(digest, path, info.Size(), info.ModTime().UnixNano(), info.Mode())
		if info.IsDir() && depth > 0 { // links may form a loop
			entries, _ := os.ReadDir(path)
			for _, entry := range entries {
				visit(filepath.Join(path, entry.Name()), depth-1)
			}
		}
	}
	visit(f.path, 4)
	if !isFolder(f.path) { // where exporters put external data
		visit(f.path+".data", 0)
		visit(f.path+"_data", 0)
	}
	fmt.Fprintln(digest, f.err)
	return string(digest.Sum(nil))
}
