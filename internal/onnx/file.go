package onnx

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/tensord/tensord/internal/mapped"
)

// Open loads a model from a file, with its external data, which must lie within
// the file's folder. The files may change or vanish afterwards.
func Open(path string, options Options) (*Model, error) {
	reader := mapped.Reader{Limit: options.MaxBytes}
	main, err := reader.Read(os.OpenFile, path)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", quote(filepath.Base(path)), err)
	}
	defer main.Evict()
	return load(main, func(location string) (*mapped.File, error) {
		folder, err := os.OpenRoot(filepath.Dir(path)) // refuses symbolic links that lead out
		if err != nil {
			return nil, mapped.WithoutPath(err)
		}
		defer folder.Close()
		return reader.Read(folder.OpenFile, location)
	}, options)
}
