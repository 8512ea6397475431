package store

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	bolt "go.etcd.io/bbolt"

	"github.com/tensord/tensord/internal/fault"
)

// ModelFile is a persisted model.
type ModelFile struct {
	Name    string
	Version int
	// SHA256 is the digest of the file, in hexadecimal.
	SHA256 string
	// Meta is the caller's own: whatever it needs besides the file to load the model again.
	Meta []byte
	// Path is the file, which never changes. It is removed when the version is saved again or deleted.
	Path string
}

type modelRecord struct {
	Meta   []byte       `json:"meta,omitempty"`
	Files  []fileRecord `json:"files"`
	SHA256 string       `json:"sha256,omitempty"`
}

// modelKey is NAME for version 1, and NAME/N for the others.
func modelKey(name string, version int) string {
	if version == 1 {
		return name
	}
	return name + "/" + strconv.Itoa(version)
}

func parseModelKey(key string) (name string, version int) {
	name, number, _ := strings.Cut(key, "/")
	version, _ = strconv.Atoi(number)
	return name, max(version, 1)
}

// Persistent reports whether the store has a data folder.
func (s *Store) Persistent() bool { return s.data != nil }

// ReadOnly reports whether only sessions may write.
func (s *Store) ReadOnly() bool { return s.config.ReadOnly }

// SaveModel puts a version on disk, in place of all of that name or of the one with its number, and sets its Path. It needs a data folder.
func (s *Store) SaveModel(m ModelFile, replaceAll bool, content io.Reader) (ModelFile, error) {
	if err := s.checkModelChange(m.Name); err != nil {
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
	if err := s.data.replaceModel(m.Name, m.Version, replaceAll, &modelRecord{Meta: m.Meta, Files: []fileRecord{file}, SHA256: m.SHA256}); err != nil {
		if isDiskFull(err) { // after any other error the index may name the file
			s.data.removeFile(file.Name)
		}
		return ModelFile{}, writeError(err)
	}
	m.Path = s.data.filePath(file.Name)
	return m, nil
}

// DeleteModel takes a version off the disk, or for 0 all, if they are there.
func (s *Store) DeleteModel(name string, version int) error {
	if err := s.checkModelChange(name); err != nil || s.data == nil {
		return err
	}
	if err := s.data.replaceModel(name, version, version == 0, nil); err != nil {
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

// replaceModel removes one version or all, and adds next, if there is one, in the same commit.
func (d *dataDir) replaceModel(name string, version int, all bool, next *modelRecord) error {
	var created, removed []fileRecord
	if next != nil {
		created = next.Files
	}
	err := d.update(created, func(tx *bolt.Tx) error {
		keys := []string{modelKey(name, version)}
		if all {
			keys = modelKeys(tx, name)
		}
		for _, key := range keys {
			var old modelRecord
			if err := errors.Join(getRecord(tx, modelsBucket, key, &old), deleteRecord(tx, modelsBucket, key)); err != nil {
				return err
			}
			removed = append(removed, old.Files...)
		}
		if next == nil {
			return nil
		}
		return putRecord(tx, modelsBucket, modelKey(name, version), next)
	})
	if err != nil {
		return err
	}
	for _, f := range removed {
		d.removeFile(f.Name)
	}
	return nil
}

func modelKeys(tx *bolt.Tx, name string) []string {
	keys, prefix := []string{name}, []byte(name+"/")
	cursor := tx.Bucket(modelsBucket).Cursor()
	for key, _ := cursor.Seek(prefix); bytes.HasPrefix(key, prefix); key, _ = cursor.Next() {
		keys = append(keys, string(key))
	}
	return keys
}

// Models returns the persisted models by name and version, once at start. It
// reads each file through, and sets the damaged ones aside.
func (s *Store) Models() ([]ModelFile, error) {
	if s.data == nil {
		return nil, nil
	}
	var models []ModelFile
	err := records(s.data, modelsBucket, func(key string, r *modelRecord) error {
		err := s.data.readFile(r.Files[0], r.fillDigest)
		if errors.Is(err, errDamaged) {
			return s.data.setAside(modelsBucket, key, r.Files, err)
		}
		name, version := parseModelKey(key)
		models = append(models, ModelFile{Name: name, Version: version, SHA256: r.SHA256, Meta: r.Meta, Path: s.data.filePath(r.Files[0].Name)})
		return err
	})
	slices.SortFunc(models, func(x, y ModelFile) int {
		return cmp.Or(cmp.Compare(x.Name, y.Name), cmp.Compare(x.Version, y.Version))
	})
	return models, err
}

// fillDigest is for the records of format 1, which have none.
func (r *modelRecord) fillDigest(content io.Reader) error {
	if r.SHA256 != "" {
		return nil
	}
	digest := sha256.New()
	_, err := io.Copy(digest, content)
	r.SHA256 = hex.EncodeToString(digest.Sum(nil))
	return err
}
