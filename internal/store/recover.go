package store

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	bolt "go.etcd.io/bbolt"
)

// The buckets of an index, in their order.
var (
	bucketsOfFormat1 = []string{"models", "state", "tensors"}
	bucketsOfFormat2 = []string{"models", "retired", "state", "tensors"}
)

// inspectIndex refuses an index whose pages or buckets are damaged. misplaced says that lookups may miss keys.
func (d *dataDir) inspectIndex() (misplaced bool, err error) {
	stat, err := os.Stat(filepath.Join(d.path, indexFile))
	if errors.Is(err, fs.ErrNotExist) || err == nil && stat.Size() == 0 {
		return false, nil
	}
	index, err := d.openIndex(true)
	if err != nil {
		return false, err
	}
	defer index.Close()
	file, err := os.Open(index.Path())
	if err != nil {
		return false, err
	}
	defer file.Close()
	err = index.View(func(tx *bolt.Tx) error {
		misplaced, err = checkPages(file, stat.Size(), index.Info().PageSize, tx.ID())
		if err != nil {
			return err
		}
		var names []string
		_ = tx.ForEach(func(name []byte, _ *bolt.Bucket) error {
			names = append(names, string(name))
			return nil
		})
		unused := tx.ID() <= 1 && len(names) == 0 // bbolt makes a file with two empty transactions
		if !unused && !slices.Equal(names, bucketsOfFormat1) && !slices.Equal(names, bucketsOfFormat2) {
			return fmt.Errorf("its buckets are %.40q", names)
		}
		return nil
	})
	if err != nil {
		return false, damagedIndex(err)
	}
	return misplaced, nil
}

func damagedIndex(cause error) error {
	return fmt.Errorf("%s is damaged (%w), and nothing was changed; restore the folder from a backup, "+
		"or move that file away to start empty, with the data files in %s/", indexFile, cause, damagedFolder)
}

// recoverIndex brings the index to the current format, with only sound records, and returns the files that they name.
func (d *dataDir) recoverIndex(tx *bolt.Tx, misplaced bool) (named map[string]bool, err error) {
	read := unseal
	migrate := tx.Bucket(retiredBucket) == nil // FORMAT is ahead of the index after a crash in a migration
	if migrate {
		read = unsealFormat1
	}
	named = map[string]bool{}
	for _, name := range [][]byte{tensorsBucket, modelsBucket, stateBucket} {
		bucket, err := tx.CreateBucketIfNotExists(name)
		if err != nil {
			return nil, err
		}
		sound, rewrite := map[string][]byte{}, misplaced || migrate
		_ = bucket.ForEach(func(key, value []byte) error {
			text, ok := read(name, string(key), value)
			if !ok {
				rewrite = true // a damaged key may be out of order, where Delete would miss it
				d.log.Error("a damaged record was dropped from the index of the data folder", "kind", string(name), "name", string(key[:min(len(key), maxNameLength)]))
				return nil
			}
			sound[string(key)] = text
			for _, f := range filesOf(text) {
				named[f.Name] = true
			}
			return nil
		})
		if rewrite {
			if err := refill(tx, name, sound); err != nil {
				return nil, err
			}
		}
	}
	return named, nil
}

// refill replaces a bucket with one that holds these records.
func refill(tx *bolt.Tx, name []byte, texts map[string][]byte) error {
	if err := tx.DeleteBucket(name); err != nil {
		return err
	}
	bucket, err := tx.CreateBucket(name)
	if err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(texts)) {
		if err := bucket.Put([]byte(key), seal(name, key, texts[key])); err != nil {
			return err
		}
	}
	return nil
}

// sweep settles the files that a crash left. It removes one only on proof that nobody was promised it:
// its commit was never answered, or a later one let go of it. Any other that no record names is set aside.
func (d *dataDir) sweep(tx *bolt.Tx, named map[string]bool) error {
	retired := map[string]bool{}
	if bucket := tx.Bucket(retiredBucket); bucket != nil {
		_ = bucket.ForEach(func(file, _ []byte) error {
			retired[string(file)] = true
			return nil
		})
	}
	entries, err := os.ReadDir(filepath.Join(d.path, filesFolder))
	for _, entry := range entries {
		name, unanswered := strings.CutSuffix(entry.Name(), partEnding)
		switch {
		case named[name] && unanswered:
			err = errors.Join(err, os.Rename(d.filePath(entry.Name()), d.filePath(name)))
		case named[name] || !isOwnFile(name):
		case unanswered || retired[name]:
			d.removeFile(name)
		default:
			d.log.Error("a file that the index does not name was set aside", "file", filepath.Join(d.path, damagedFolder, name))
			err = errors.Join(err, d.moveAside(name))
		}
	}
	if err = errors.Join(err, syncPath(filepath.Join(d.path, filesFolder))); err != nil {
		return err
	}
	if tx.Bucket(retiredBucket) != nil {
		return refill(tx, retiredBucket, nil)
	}
	_, err = tx.CreateBucket(retiredBucket)
	return err
}

func (d *dataDir) moveAside(file string) error {
	if err := os.MkdirAll(filepath.Join(d.path, damagedFolder), 0o750); err != nil {
		return err
	}
	err := os.Rename(d.filePath(file), filepath.Join(d.path, damagedFolder, file))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// setAside takes a name with a damaged file out of the index, and keeps its files and its record for a person to look at.
func (d *dataDir) setAside(bucket []byte, name string, files []fileRecord, cause error) error {
	folder := filepath.Join(d.path, damagedFolder)
	d.log.Error("a damaged file was set aside, and its name is no longer served", "kind", string(bucket), "name", name, "error", cause, "folder", folder)
	return d.index.Update(func(tx *bolt.Tx) error {
		for _, f := range files {
			if err := d.moveAside(f.Name); err != nil {
				return err
			}
		}
		note := fmt.Appendf(nil, "%s %s: %v\n%s\n", bucket, name, cause, tx.Bucket(bucket).Get([]byte(name))[crc32.Size:])
		if err := os.WriteFile(filepath.Join(folder, files[0].Name+".txt"), note, 0o600); err != nil {
			d.log.Warn("the note on a damaged file was not written", "error", err)
		}
		return tx.Bucket(bucket).Delete([]byte(name))
	})
}
