package store

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	bolt "go.etcd.io/bbolt"
)

var (
	tensorsBucket = []byte("tensors")
	modelsBucket  = []byte("models")
	stateBucket   = []byte("state")
	// retiredBucket's keys are files that a commit has let go of, and that may still be on disk.
	retiredBucket = []byte("retired")

	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

const versionKey = "version"

// update commits a change of the index. created are the files from createFile that it names first.
// With an error other than a full disk the commit may have happened, so they stay for the next start to judge.
func (d *dataDir) update(created []fileRecord, change func(*bolt.Tx) error) error {
	folder := filepath.Join(d.path, filesFolder)
	if len(created) > 0 {
		if err := syncPath(folder); err != nil {
			return err
		}
	}
	err := d.index.Update(func(tx *bolt.Tx) error {
		if err := d.forgetRemoved(tx.Bucket(retiredBucket)); err != nil {
			return err
		}
		return change(tx)
	})
	if err != nil || len(created) == 0 {
		return err
	}
	for _, f := range created {
		err = errors.Join(err, os.Rename(d.filePath(f.Name+partEnding), d.filePath(f.Name)))
	}
	if err = errors.Join(err, syncPath(folder)); err != nil {
		return &unsettledError{err}
	}
	return nil
}

// unsettledError is a failure after the commit, whose files must stay whatever the cause.
type unsettledError struct{ cause error }

func (e *unsettledError) Error() string {
	return "the write is committed (" + e.cause.Error() + "), and shows after a restart"
}

func (d *dataDir) forgetRemoved(retired *bolt.Bucket) error {
	var removed [][]byte
	err := retired.ForEach(func(file, _ []byte) error {
		if _, err := os.Lstat(d.filePath(string(file))); errors.Is(err, fs.ErrNotExist) {
			removed = append(removed, slices.Clone(file))
		}
		return nil
	})
	for _, file := range removed {
		err = errors.Join(err, retired.Delete(file))
	}
	return err
}

// putRecord stores a record in place of any under that name. Its field "files" lists its files.
func putRecord(tx *bolt.Tx, bucket []byte, name string, record any) error {
	text, err := json.Marshal(record)
	if err != nil {
		return err
	}
	if err := retireFiles(tx, bucket, name, filesOf(text)); err != nil {
		return err
	}
	return tx.Bucket(bucket).Put([]byte(name), seal(bucket, name, text))
}

func deleteRecord(tx *bolt.Tx, bucket []byte, name string) error {
	if err := retireFiles(tx, bucket, name, nil); err != nil {
		return err
	}
	return tx.Bucket(bucket).Delete([]byte(name))
}

// retireFiles lets a start remove the files of a name's record, but for those that its next record keeps.
func retireFiles(tx *bolt.Tx, bucket []byte, name string, kept []fileRecord) (err error) {
	text, _ := unseal(bucket, name, tx.Bucket(bucket).Get([]byte(name)))
	retired := tx.Bucket(retiredBucket)
	for _, f := range filesOf(text) {
		err = errors.Join(err, retired.Put([]byte(f.Name), nil))
	}
	for _, f := range kept {
		err = errors.Join(err, retired.Delete([]byte(f.Name)))
	}
	return err
}

func filesOf(text []byte) []fileRecord {
	var r struct{ Files []fileRecord }
	_ = json.Unmarshal(text, &r) // what is no object has none
	return r.Files
}

// getRecord leaves record as it is if the name has none.
func getRecord(tx *bolt.Tx, bucket []byte, name string, record any) error {
	value := tx.Bucket(bucket).Get([]byte(name))
	if value == nil {
		return nil
	}
	text, ok := unseal(bucket, name, value)
	if !ok {
		return errors.New("a record of the index does not match its checksum")
	}
	return json.Unmarshal(text, record)
}

// records calls visit with each name of a bucket in order, outside any transaction.
func records[R any](d *dataDir, bucket []byte, visit func(name string, record *R) error) error {
	var names []string
	var found []*R
	err := d.index.View(func(tx *bolt.Tx) error {
		return tx.Bucket(bucket).ForEach(func(name, _ []byte) error {
			names, found = append(names, string(name)), append(found, new(R))
			return getRecord(tx, bucket, string(name), found[len(found)-1])
		})
	})
	for i := 0; err == nil && i < len(names); i++ {
		err = visit(names[i], found[i])
	}
	return err
}

// seal puts a checksum before a record's JSON. It covers the bucket and the name too, so that no damage renames a record.
func seal(bucket []byte, name string, text []byte) []byte {
	sum := crc32.Update(crc32.Checksum([]byte(string(bucket)+"\x00"+name+"\x00"), castagnoli), castagnoli, text)
	return append(binary.BigEndian.AppendUint32(nil, sum), text...)
}

func unseal(bucket []byte, name string, value []byte) (text []byte, ok bool) {
	if len(value) < crc32.Size || !slices.Equal(value, seal(bucket, name, value[crc32.Size:])) {
		return nil, false
	}
	return value[crc32.Size:], true
}

// unsealFormat1 reads a value of format 1, whose checksums cover the JSON alone, and whose version has none.
func unsealFormat1(bucket []byte, _ string, value []byte) (text []byte, ok bool) {
	if slices.Equal(bucket, stateBucket) {
		return value, json.Unmarshal(value, new(int64)) == nil
	}
	if len(value) < crc32.Size || binary.BigEndian.Uint32(value) != crc32.Checksum(value[crc32.Size:], castagnoli) {
		return nil, false
	}
	return value[crc32.Size:], true
}

func highestVersion(tx *bolt.Tx) (version int64) {
	_ = getRecord(tx, stateBucket, versionKey, &version) // without one the clock decides
	return version
}

// raiseVersion guards against a clock that is set back while the server is down.
func raiseVersion(tx *bolt.Tx, version int64) error {
	if version <= highestVersion(tx) {
		return nil
	}
	return putRecord(tx, stateBucket, versionKey, version)
}
