package store

import (
	"bufio"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"sync/atomic"
)

// fileRecord describes a file of the data folder, which never changes once it is written.
type fileRecord struct {
	Name string `json:"name"`
	// Header is the number of bytes before the content, and Bytes that of the content.
	Header int    `json:"header"`
	Bytes  int    `json:"bytes"`
	CRC32C uint32 `json:"crc32c"`
}

var ownFile = regexp.MustCompile(`^[0-9a-f]{32}\.(safetensors|model)$`)

func isOwnFile(name string) bool { return ownFile.MatchString(name) }

func (d *dataDir) filePath(name string) string { return filepath.Join(d.path, filesFolder, name) }

func (d *dataDir) removeFile(name string) {
	err := os.Remove(d.filePath(name))
	if errors.Is(err, fs.ErrNotExist) {
		err = os.Remove(d.filePath(name + partEnding))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		d.log.Warn("a file that is no longer needed stays until the next start", "error", err)
	}
}

// createFile writes and syncs a new file, all of which counts as content. With an error it leaves none.
// The file gets its name when update commits it.
func (d *dataDir) createFile(ending string, write func(io.Writer) error) (fileRecord, error) {
	var id [16]byte
	rand.Read(id[:])
	name := hex.EncodeToString(id[:]) + ending
	f, err := os.OpenFile(d.filePath(name+partEnding), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fileRecord{}, err
	}
	sum := crc32.New(castagnoli)
	var size int64
	if err = write(io.MultiWriter(f, sum)); err == nil {
		size, err = f.Seek(0, io.SeekCurrent)
	}
	if err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		d.removeFile(name)
		return fileRecord{}, err
	}
	return fileRecord{Name: name, Bytes: int(size), CRC32C: sum.Sum32()}, nil
}

// errDamaged marks a file that is missing or not as it was written, as opposed to one that cannot be read just now.
var errDamaged = errors.New("damaged")

// readFile has consume read a file's content, or with nil skips it, and then compares the checksum.
func (d *dataDir) readFile(record fileRecord, consume func(io.Reader) error) error {
	f, err := os.Open(d.filePath(record.Name))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %s is missing", errDamaged, record.Name)
	} else if err != nil {
		return err
	}
	defer f.Close()
	stat, err := f.Stat()
	if err != nil {
		return err
	}
	if size := int64(record.Header + record.Bytes); stat.Size() != size {
		return fmt.Errorf("%w: %s has %d bytes, not %d", errDamaged, record.Name, stat.Size(), size)
	}
	sum := crc32.New(castagnoli)
	if _, err := io.CopyN(sum, f, int64(record.Header)); err != nil {
		return err
	}
	if consume != nil {
		if err := consume(io.TeeReader(f, sum)); err != nil {
			return err
		}
	}
	if _, err := io.Copy(sum, f); err != nil {
		return err
	}
	if sum.Sum32() != record.CRC32C {
		return fmt.Errorf("%w: %s does not match its checksum", errDamaged, record.Name)
	}
	return nil
}

// segment is a file with some rows of a tensor. Versions that append share it, and the last to let go removes it.
type segment struct {
	fileRecord
	refs atomic.Int32
}

// fileSet is a persisted tensor's segments, in the order of their rows.
type fileSet struct {
	dir      *dataDir
	segments []*segment
}

func (s *fileSet) retain() *fileSet {
	for _, seg := range s.segments {
		seg.refs.Add(1)
	}
	return s
}

func (s *fileSet) release() {
	for _, seg := range s.segments {
		if seg.refs.Add(-1) == 0 {
			s.dir.removeFile(seg.Name)
		}
	}
}

func (s *fileSet) reader(offset, size int) io.Reader {
	return bufio.NewReaderSize(io.NewSectionReader(s, int64(offset), int64(size)), min(size, readChunk))
}

// ReadAt reads the tensor's elements. It keeps no file open between calls, so a reader needs no closing.
func (s *fileSet) ReadAt(p []byte, offset int64) (int, error) {
	done, skip := 0, int(offset)
	for _, seg := range s.segments {
		if done == len(p) {
			break
		}
		if skip >= seg.Bytes {
			skip -= seg.Bytes
			continue
		}
		f, err := os.Open(s.dir.filePath(seg.Name))
		if err != nil {
			return done, err
		}
		n, err := f.ReadAt(p[done:min(len(p), done+seg.Bytes-skip)], int64(seg.Header+skip))
		f.Close()
		done, skip = done+n, 0
		if err != nil {
			return done, fmt.Errorf("reading %s: %w", seg.Name, err)
		}
	}
	if done < len(p) {
		return done, io.EOF
	}
	return done, nil
}
