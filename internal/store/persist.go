package store

import (
	"context"
	"errors"
	"io"
	"math/bits"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/tensor"
)

// tensorRecord is a persisted tensor's entry in the index.
type tensorRecord struct {
	DType     tensor.DType  `json:"dtype"`
	Shape     tensor.Shape  `json:"shape"`
	Version   int64         `json:"version"`
	Device    string        `json:"device"`
	TTL       time.Duration `json:"ttl_ns,omitzero"`
	ExpiresAt time.Time     `json:"expires_at,omitzero"`
	Files     []fileRecord  `json:"files"`
}

func recordOf(t *Tensor) *tensorRecord {
	r := &tensorRecord{DType: t.DType, Shape: t.Shape, Version: t.Version, Device: t.Device, TTL: t.ttl, ExpiresAt: t.ExpiresAt.UTC()}
	for _, seg := range t.files.segments {
		r.Files = append(r.Files, seg.fileRecord)
	}
	return r
}

// commit puts changes on disk in one step, and gives each persisted tensor its files.
func (d *dataDir) commit(ctx context.Context, changes []change) error {
	abandon := func(err error) error {
		for _, c := range changes {
			if c.next != nil && c.next.files != nil {
				c.next.files.release()
			}
		}
		return writeError(err)
	}
	var created []fileRecord
	for _, c := range changes {
		if c.next != nil && c.next.Persisted {
			written, err := d.writeTensor(ctx, c)
			if err != nil {
				return abandon(err)
			}
			created = append(created, written...)
		}
	}
	switch err := d.update(created, func(tx *bolt.Tx) error { return applyChanges(tx, changes) }); {
	case err == nil:
		return nil
	case isDiskFull(err):
		return abandon(err)
	default: // the transaction may have reached the disk, so its files stay for the next start to judge
		return writeError(err)
	}
}

func applyChanges(tx *bolt.Tx, changes []change) error {
	for _, c := range changes {
		var err error
		if c.next != nil && c.next.Persisted {
			err = putRecord(tx, tensorsBucket, c.name, recordOf(c.next))
		} else {
			err = deleteRecord(tx, tensorsBucket, c.name)
		}
		if err == nil && c.next != nil {
			err = raiseVersion(tx, c.next.Version)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// writeTensor writes what the files of the replaced tensor lack.
func (d *dataDir) writeTensor(ctx context.Context, c change) (created []fileRecord, err error) {
	t := c.next
	files := &fileSet{dir: d}
	offset := 0
	if c.extends && c.old.files != nil {
		files.segments = slices.Clip(unmerged(c.old.files.segments, t.Bytes-c.old.Bytes))
		for _, seg := range files.segments {
			offset += seg.Bytes
		}
	}
	if offset < t.Bytes || len(files.segments) == 0 {
		size := t.Bytes - offset
		rows := &tensor.Stream{DType: t.DType, Shape: slices.Clone(t.Shape), Reader: t.Reader(ctx, offset, size)}
		if t.DType == tensor.String { // which safetensors lacks
			rows.DType, rows.Shape = tensor.Uint8, tensor.Shape{size}
		} else if offset > 0 {
			rows.Shape[0] -= offset / t.Shape[1:].Bytes(t.DType)
		}
		file, err := tensor.NewFile(tensor.Safetensors, tensor.Named{Name: "data", Stream: rows})
		if err != nil {
			return nil, err
		}
		record, err := d.createFile(".safetensors", file.Write)
		if err != nil {
			return nil, err
		}
		record.Header, record.Bytes = record.Bytes-size, size
		files.segments = append(files.segments, &segment{fileRecord: record})
		created = append(created, record)
	}
	t.files = files.retain()
	return created, nil
}

// Small appends would leave a file each. So mergeWidth segments of one size class
// become one of the next, up to mergeBelow: a row is written a few times at most,
// and a tensor has few files.
const (
	mergeWidth = 16
	mergeBelow = 16 << 20
)

func sizeClass(bytes int) int { return (bits.Len(uint(bytes)) + 3) / 4 }

// unmerged returns the leading segments that stay as they are when some bytes are
// appended. The others go into the new file.
func unmerged(segments []*segment, added int) []*segment {
	for added > 0 {
		first, merged := len(segments), added
		for first > 0 && segments[first-1].Bytes < mergeBelow && sizeClass(segments[first-1].Bytes) <= sizeClass(added) {
			first--
			merged += segments[first].Bytes
		}
		if len(segments)-first < mergeWidth-1 {
			break
		}
		segments, added = segments[:first], merged
	}
	return segments
}

// Restore brings back the persisted tensors, before any other call. Each goes to
// the first of devices(the one that it was on) that has room, and else stays on Disk.
// A tensor with a damaged file is set aside and logged.
func (s *Store) Restore(ctx context.Context, devices func(was string) []backend.Backend) error {
	if s.data == nil {
		return nil
	}
	return records(s.data, tensorsBucket, func(name string, r *tensorRecord) error {
		t := &Tensor{ttl: r.TTL, files: &fileSet{dir: s.data}, Info: Info{
			Name: name, DType: r.DType, Shape: r.Shape,
			Device: Disk, Version: r.Version, ExpiresAt: r.ExpiresAt, Persisted: true,
		}}
		for _, f := range r.Files {
			t.files.segments = append(t.files.segments, &segment{fileRecord: f})
			t.Bytes += f.Bytes
		}
		t.files.retain()
		if !t.expired() { // else its timer removes it at once
			if err := s.load(ctx, t, devices(r.Device)); errors.Is(err, errDamaged) {
				return s.data.setAside(tensorsBucket, name, r.Files, err)
			} else if err != nil {
				return err
			}
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.set(key{name: name}, t)
		return nil
	})
}

// load checks a tensor's files, and on the way copies them to the first device that takes them.
func (s *Store) load(ctx context.Context, t *Tensor, devices []backend.Backend) error {
	for _, device := range devices {
		buffer, err := t.allocOn(device)
		if err != nil {
			continue
		}
		offset := 0
		for _, seg := range t.files.segments {
			if err = s.data.readFile(seg.fileRecord, func(r io.Reader) error { return device.Upload(ctx, buffer, offset, seg.Bytes, r) }); err != nil {
				break
			}
			offset += seg.Bytes
		}
		if err == nil && t.DType == tensor.String {
			err = indexLoaded(t, buffer)
		}
		if err == nil {
			t.Backend, t.Buffer, t.Device = device, buffer, device.Device().ID
			return nil
		}
		buffer.Release()
		if fault.CodeOf(err) == "" { // the file's fault, not the device's
			return err
		}
	}
	for _, seg := range t.files.segments {
		if err := s.data.readFile(seg.fileRecord, nil); err != nil {
			return err
		}
	}
	s.config.Log.Warn("a persisted tensor fits in no device's memory, and stays on disk", "tensor", t.Name, "bytes", t.Bytes)
	return nil
}
