package store

import (
	"errors"
	"io"

	bolt "go.etcd.io/bbolt"

	"github.com/tensord/tensord/internal/fault"
)

// ModelFile is a persisted model.
type ModelFile struct {
	Name string
	// Meta is the caller's own: whatever it needs besides the file to load the model again.
	Meta []byte
	// Path is the file, which never changes. It is removed when the name is saved again or deleted.
	Path string
}

type modelRecord struct {
	Meta  []byte       `json:"meta,omitempty"`
	Files []fileRecord `json:"files"`
}

// Persistent reports whether the store has a data folder.
func (s *Store) Persistent() bool { return s.data != nil }

// ReadOnly reports whether only sessions may write.
func (s *Store) ReadOnly() bool { return s.config.ReadOnly }

// SaveModel puts a model on disk in place of any of that name. It needs a data folder.
func (s *Store) SaveModel(name string, meta []byte, content io.Reader) (ModelFile, error) {
	if err := s.checkModelChange(name); err != nil {
		return ModelFile{}, err
	}
	if s.data == nil {
		return ModelFile{}, fault.Errorf(fault.Invalid, "saving a model needs a folder to write to; start the server with --data DIR")
	}
	file, err := s.data.createFile(".model", func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
	if err != nil {
		return ModelFile{}, writeError(err)
	}
	if err := s.data.replaceModel(name, &modelRecord{Meta: meta, Files: []fileRecord{file}}); err != nil {
		if isDiskFull(err) { // after any other error the index may name the file
			s.data.removeFile(file.Name)
		}
		return ModelFile{}, writeError(err)
	}
	return ModelFile{Name: name, Meta: meta, Path: s.data.filePath(file.Name)}, nil
}

// DeleteModel takes a model off the disk, if it is there.
func (s *Store) DeleteModel(name string) error {
	if err := s.checkModelChange(name); err != nil || s.data == nil {
		return err
	}
	if err := s.data.replaceModel(name, nil); err != nil {
		return writeError(err)
	}
	return nil
}

func (s *Store) checkModelChange(name string) error {
	if s.config.ReadOnly {
		return fault.Errorf(fault.ReadOnly, "this server is read-only (--read-only), so its models cannot change")
	}
	return CheckName("model", name)
}

func (d *dataDir) replaceModel(name string, next *modelRecord) error {
	var old modelRecord
	var created []fileRecord
	if next != nil {
		created = next.Files
	}
	err := d.update(created, func(tx *bolt.Tx) error {
		if err := getRecord(tx, modelsBucket, name, &old); err != nil {
			return err
		}
		if next == nil {
			return deleteRecord(tx, modelsBucket, name)
		}
		return putRecord(tx, modelsBucket, name, next)
	})
	if err != nil {
		return err
	}
	for _, f := range old.Files {
		d.removeFile(f.Name)
	}
	return nil
}

// Models returns the persisted models by name, once at start. It reads each
// file through, and sets the damaged ones aside.
func (s *Store) Models() ([]ModelFile, error) {
	if s.data == nil {
		return nil, nil
	}
	var models []ModelFile
	err := records(s.data, modelsBucket, func(name string, r *modelRecord) error {
		err := s.data.readFile(r.Files[0], nil)
		if errors.Is(err, errDamaged) {
			return s.data.setAside(modelsBucket, name, r.Files, err)
		}
		models = append(models, ModelFile{Name: name, Meta: r.Meta, Path: s.data.filePath(r.Files[0].Name)})
		return err
	})
	return models, err
}
