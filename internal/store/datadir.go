package store

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/tensord/tensord/internal/fault"
)

// The layout of a data folder, which docs/data-format.md describes.
const (
	formatVersion = 1
	formatPrefix  = "tensord data format "

	formatFile    = "FORMAT"
	indexFile     = "index.db"
	filesFolder   = "files"
	damagedFolder = "damaged"
)

var (
	tensorsBucket = []byte("tensors")
	modelsBucket  = []byte("models")
	stateBucket   = []byte("state")
	versionKey    = []byte("version")

	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// dataDir is an open data folder. Files are written and synced first, and become
// part of the state when one transaction of the index names them.
type dataDir struct {
	path  string
	index *bolt.DB
	log   *slog.Logger
}

// openDataDir also returns the highest version that the folder has seen.
func openDataDir(path string, log *slog.Logger) (d *dataDir, version int64, err error) {
	d = &dataDir{path: path, log: log}
	version, err = d.open()
	if err != nil {
		if d.index != nil {
			_ = d.index.Close() // the first error says more
		}
		return nil, 0, fmt.Errorf("cannot use the data folder %s: %w", path, err)
	}
	return d, version, nil
}

func (d *dataDir) open() (version int64, err error) {
	defer func() { // bbolt panics at a damaged page
		if r := recover(); r != nil {
			err = fmt.Errorf("%s is damaged (%v); restore the folder from a backup", indexFile, r)
		}
	}()
	marked, err := d.checkFormat()
	if err != nil {
		return 0, err
	}
	if err := os.MkdirAll(filepath.Join(d.path, filesFolder), 0o750); err != nil {
		return 0, err
	}
	d.index, err = bolt.Open(filepath.Join(d.path, indexFile), 0o600, &bolt.Options{Timeout: 200 * time.Millisecond})
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return 0, errors.New("another server has it locked; stop that one, or give this one a folder of its own")
	case err != nil:
		return 0, fmt.Errorf("%s does not open: %w", indexFile, err)
	}
	if !marked {
		if err := d.markFormat(); err != nil {
			return 0, err
		}
	}
	err = d.index.Update(func(tx *bolt.Tx) error {
		fresh := tx.Bucket(stateBucket) == nil
		for _, name := range [][]byte{tensorsBucket, modelsBucket, stateBucket} {
			if _, err := tx.CreateBucketIfNotExists(name); err != nil {
				return err
			}
		}
		version = highestVersion(tx)
		return d.sweep(tx, fresh)
	})
	return version, err
}

// checkFormat comes before anything is changed, so that a later release's folder stays as it is.
func (d *dataDir) checkFormat() (marked bool, err error) {
	text, err := os.ReadFile(filepath.Join(d.path, formatFile))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	number, ours := strings.CutPrefix(strings.TrimSpace(string(text)), formatPrefix)
	version, err := strconv.Atoi(number)
	switch {
	case !ours || err != nil || version < 1:
		return false, fmt.Errorf("%s reads %.60q, not %q and a number", formatFile, text, formatPrefix)
	case version > formatVersion:
		return false, fmt.Errorf("it has format %d, and this release reads up to %d; run a newer tensord", version, formatVersion)
	}
	return true, nil
}

func (d *dataDir) markFormat() error {
	path := filepath.Join(d.path, formatFile)
	if err := os.WriteFile(path+".new", fmt.Appendf(nil, "%s%d\n", formatPrefix, formatVersion), 0o600); err != nil {
		return err
	}
	if err := syncPath(path + ".new"); err != nil {
		return err
	}
	if err := os.Rename(path+".new", path); err != nil {
		return err
	}
	return errors.Join(syncPath(d.path), syncPath(filepath.Dir(d.path)))
}

func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}

// sweep removes the files of commits that a crash cut short. Where the index is
// new or has a damaged record, unnamed files may be somebody's data, and are set aside.
func (d *dataDir) sweep(tx *bolt.Tx, doubtful bool) error {
	named := map[string]bool{}
	for _, bucket := range [][]byte{tensorsBucket, modelsBucket} {
		var damaged []string
		err := tx.Bucket(bucket).ForEach(func(name, value []byte) error {
			var r struct{ Files []fileRecord }
			if decodeRecord(value, &r) != nil {
				damaged = append(damaged, string(name))
			}
			for _, f := range r.Files {
				named[f.Name] = true
			}
			return nil
		})
		if err != nil {
			return err
		}
		for _, name := range damaged {
			doubtful = true
			d.log.Error("a damaged record was dropped from the index of the data folder", "kind", string(bucket), "name", name)
			if err := tx.Bucket(bucket).Delete([]byte(name)); err != nil {
				return err
			}
		}
	}
	entries, err := os.ReadDir(filepath.Join(d.path, filesFolder))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		switch name := entry.Name(); {
		case named[name] || !isOwnFile(name):
		case doubtful:
			d.log.Error("a file that the index does not name was set aside", "file", filepath.Join(d.path, damagedFolder, name))
			if err := d.moveAside(name); err != nil {
				return err
			}
		default:
			d.removeFile(name)
		}
	}
	return nil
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

func highestVersion(tx *bolt.Tx) int64 {
	version, _ := strconv.ParseInt(string(tx.Bucket(stateBucket).Get(versionKey)), 10, 64) // without one the clock decides
	return version
}

// raiseVersion guards against a clock that is set back while the server is down.
func raiseVersion(tx *bolt.Tx, version int64) error {
	if version <= highestVersion(tx) {
		return nil
	}
	return tx.Bucket(stateBucket).Put(versionKey, strconv.AppendInt(nil, version, 10))
}

func (d *dataDir) close(version int64) error {
	return errors.Join(d.index.Update(func(tx *bolt.Tx) error { return raiseVersion(tx, version) }), d.index.Close())
}

// putRecord stores a record as JSON behind its checksum, since bbolt checks only its own meta pages.
func putRecord(bucket *bolt.Bucket, name string, record any) error {
	text, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return bucket.Put([]byte(name), append(binary.BigEndian.AppendUint32(nil, crc32.Checksum(text, castagnoli)), text...))
}

func decodeRecord(value []byte, record any) error {
	if len(value) < crc32.Size || binary.BigEndian.Uint32(value) != crc32.Checksum(value[crc32.Size:], castagnoli) {
		return errors.New("a record of the index does not match its checksum")
	}
	return json.Unmarshal(value[crc32.Size:], record)
}

// records calls visit with each name of a bucket in order, outside any transaction.
func records[R any](d *dataDir, bucket []byte, visit func(name string, record *R) error) error {
	var names []string
	var found []*R
	err := d.index.View(func(tx *bolt.Tx) error {
		return tx.Bucket(bucket).ForEach(func(name, value []byte) error {
			names, found = append(names, string(name)), append(found, new(R))
			return decodeRecord(value, found[len(found)-1])
		})
	})
	for i := 0; err == nil && i < len(names); i++ {
		err = visit(names[i], found[i])
	}
	return err
}

func isDiskFull(err error) bool {
	for _, full := range []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG} {
		// bbolt passes some errors on as text alone.
		if errors.Is(err, full) || strings.HasSuffix(err.Error(), full.Error()) {
			return true
		}
	}
	return false
}

func writeError(err error) error {
	if isDiskFull(err) {
		return fault.Errorf(fault.DiskFull, "the disk under --data is full, and nothing has changed; free some space: %w", err)
	}
	return fmt.Errorf("writing to the data folder: %w", err)
}
