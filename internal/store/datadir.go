package store

import (
	"errors"
	"fmt"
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
	formatVersion = 2
	formatPrefix  = "tensord data format "

	formatFile    = "FORMAT"
	indexFile     = "index.db"
	filesFolder   = "files"
	damagedFolder = "damaged"
	// partEnding follows a file's name until its commit is about to be answered.
	partEnding = ".part"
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
	current, err := d.checkFormat()
	if err != nil {
		return 0, err
	}
	misplaced, err := d.inspectIndex()
	if err != nil {
		return 0, err
	}
	if err := os.MkdirAll(filepath.Join(d.path, filesFolder), 0o750); err != nil {
		return 0, err
	}
	d.index, err = d.openIndex(false)
	if err != nil {
		return 0, err
	}
	if !current { // before the index changes, which an older release would take for damage
		if err := d.markFormat(); err != nil {
			return 0, err
		}
	}
	err = d.index.Update(func(tx *bolt.Tx) error {
		named, err := d.recoverIndex(tx, misplaced)
		if err != nil {
			return err
		}
		version = highestVersion(tx)
		return d.sweep(tx, named)
	})
	return version, err
}

func (d *dataDir) openIndex(readOnly bool) (*bolt.DB, error) {
	index, err := bolt.Open(filepath.Join(d.path, indexFile), 0o600, &bolt.Options{Timeout: 200 * time.Millisecond, ReadOnly: readOnly})
	var refused syscall.Errno
	switch {
	case err == nil:
		return index, nil
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, errors.New("another server has it locked; stop that one, or give this one a folder of its own")
	case errors.As(err, &refused) || !readOnly:
		return nil, fmt.Errorf("%s does not open: %w", indexFile, err)
	}
	return nil, damagedIndex(err)
}

// checkFormat comes before anything is changed, so that a later release's folder stays as it is.
func (d *dataDir) checkFormat() (current bool, err error) {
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
	return version == formatVersion, nil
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

func (d *dataDir) close(version int64) error {
	return errors.Join(d.index.Update(func(tx *bolt.Tx) error { return raiseVersion(tx, version) }), d.index.Close())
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
