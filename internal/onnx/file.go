package onnx

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/tensord/tensord/internal/mapped"
)

// Open loads a model from a file, with its external data, which must lie within the file's folder. Where the
// file is a link, as in a Hugging Face cache, data may also lie beside its target. The files may change or vanish afterwards.
func Open(path string, options Options) (*Model, error) {
	reader := mapped.Reader{Limit: options.MaxBytes}
	main, err := reader.Read(os.OpenFile, path)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", quote(filepath.Base(path)), err)
	}
	defer main.Evict()
	return load(main, func(location string) (*mapped.File, error) {
		folder, location := locate(path, location)
		root, err := os.OpenRoot(folder) // refuses symbolic links that lead out
		if err != nil {
			return nil, mapped.WithoutPath(err)
		}
		defer root.Close()
		return reader.Read(root.OpenFile, location)
	}, options)
}

// locate returns the folder that a model's external data must not leave, and its path within that.
func locate(model, location string) (folder, within string) {
	folder = filepath.Dir(model)
	target, err := filepath.EvalSymlinks(model)
	if err != nil {
		return folder, location
	}
	beside := filepath.Dir(target)
	switch data, err := filepath.EvalSymlinks(filepath.Join(folder, location)); {
	case errors.Is(err, fs.ErrNotExist):
		return beside, location
	case err == nil && filepath.Dir(data) == beside:
		return beside, filepath.Base(data)
	}
	return folder, location
}
