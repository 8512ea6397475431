package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// bbolt checksums only its two meta pages and trusts the rest, so one wrong bit can make it
// loop forever, read outside its mapping, or hand out a page that is in use. Its own
// Tx.Check has the same trust. This file walks the pages first, with bounds on everything.

// bbolt's layout, in the host's byte order.
const (
	pageHeaderSize   = 16 // id, kind, count, overflow
	elementSize      = 16
	bucketHeaderSize = 16 // root page, sequence; with root 0 the bucket's only page follows

	branchPage   = 0x01
	leafPage     = 0x02
	freelistPage = 0x10

	metaRootAt, metaFreelistAt, metaPagesAt, metaTxAt = 32, 48, 56, 64
)

var native = binary.NativeEndian

type pageWalk struct {
	file     io.ReaderAt
	pageSize uint64
	seen     []bool
	// misplaced says that a branch's key is not its child's first, so that lookups can miss.
	misplaced bool
}

// checkPages returns an error unless bbolt can safely read and write the state of a transaction.
func checkPages(file io.ReaderAt, fileSize int64, pageSize, tx int) (misplaced bool, err error) {
	meta := make([]byte, metaTxAt+8)
	if _, err := file.ReadAt(meta, int64(tx%2*pageSize)); err != nil { // transactions alternate between the two
		return false, err
	}
	pages := native.Uint64(meta[metaPagesAt:])
	if pages > uint64(fileSize)/uint64(pageSize) {
		return false, errors.New("it is cut short")
	}
	w := &pageWalk{file: file, pageSize: uint64(pageSize), seen: make([]bool, pages)}
	if _, err := w.tree(native.Uint64(meta[metaRootAt:]), true); err != nil {
		return false, err
	}
	return w.misplaced, w.freelist(native.Uint64(meta[metaFreelistAt:]))
}

func (w *pageWalk) claim(id uint64) error {
	if id < 2 || id >= uint64(len(w.seen)) || w.seen[id] {
		return fmt.Errorf("page %d is out of range, or used twice", id)
	}
	w.seen[id] = true
	return nil
}

// read claims a page and those that it overflows into.
func (w *pageWalk) read(id uint64) ([]byte, error) {
	if err := w.claim(id); err != nil {
		return nil, err
	}
	header := make([]byte, pageHeaderSize)
	if _, err := w.file.ReadAt(header, int64(id*w.pageSize)); err != nil {
		return nil, err
	}
	if native.Uint64(header) != id {
		return nil, fmt.Errorf("page %d has another's number", id)
	}
	overflow := uint64(native.Uint32(header[12:]))
	for i := range overflow {
		if err := w.claim(id + 1 + i); err != nil {
			return nil, err
		}
	}
	page := make([]byte, (1+overflow)*w.pageSize)
	_, err := w.file.ReadAt(page, int64(id*w.pageSize))
	return page, err
}

// tree checks a page and all below it, and returns its first key. The top tree holds buckets, and they hold values.
func (w *pageWalk) tree(id uint64, top bool) (first []byte, err error) {
	page, err := w.read(id)
	if err != nil {
		return nil, err
	}
	return w.node(page, top)
}

var errMalformedPage = errors.New("a page is malformed")

func (w *pageWalk) node(page []byte, top bool) (first []byte, err error) {
	if len(page) < pageHeaderSize {
		return nil, errMalformedPage
	}
	kind, count := native.Uint16(page[8:]), int(native.Uint16(page[10:]))
	if pageHeaderSize+count*elementSize > len(page) || kind != leafPage && (kind != branchPage || count == 0) {
		return nil, errMalformedPage
	}
	for i := range count {
		check := w.leafElement
		if kind == branchPage {
			check = w.branchElement
		}
		key, err := check(page[pageHeaderSize+i*elementSize:], top)
		if err != nil {
			return nil, err
		}
		if i == 0 {
			first = key
		}
	}
	return first, nil
}

// A branch's element is its key's offset and size, and a page.
func (w *pageWalk) branchElement(element []byte, top bool) (key []byte, err error) {
	at, size := uint64(native.Uint32(element)), uint64(native.Uint32(element[4:]))
	if size == 0 || at+size > uint64(len(element)) {
		return nil, errMalformedPage
	}
	key = element[at : at+size]
	below, err := w.tree(native.Uint64(element[8:]), top)
	w.misplaced = w.misplaced || !bytes.Equal(key, below)
	return key, err
}

// A leaf's element is a flag for a bucket, an offset, and the sizes of the key and the value there.
func (w *pageWalk) leafElement(element []byte, top bool) (key []byte, err error) {
	flags, at := native.Uint32(element), uint64(native.Uint32(element[4:]))
	valueAt := at + uint64(native.Uint32(element[8:]))
	end := valueAt + uint64(native.Uint32(element[12:]))
	if flags > 1 || (flags == 1) != top || valueAt == at || end > uint64(len(element)) {
		return nil, errMalformedPage
	}
	key, value := element[at:valueAt], element[valueAt:end]
	switch {
	case !top:
	case len(value) < bucketHeaderSize:
		err = errMalformedPage
	case native.Uint64(value) != 0:
		_, err = w.tree(native.Uint64(value), false)
	case len(value) < bucketHeaderSize+pageHeaderSize || native.Uint64(value[bucketHeaderSize:]) != 0:
		err = errMalformedPage // bbolt would free the page that an inline one claims to be
	default:
		_, err = w.node(value[bucketHeaderSize:], false)
	}
	return key, err
}

func (w *pageWalk) freelist(id uint64) error {
	page, err := w.read(id)
	if err != nil {
		return err
	}
	count, ids := uint64(native.Uint16(page[10:])), page[pageHeaderSize:]
	if count == 0xFFFF { // a longer list starts with its length
		count, ids = native.Uint64(ids), ids[8:]
	}
	if native.Uint16(page[8:]) != freelistPage || count > uint64(len(ids)/8) {
		return errMalformedPage
	}
	for i := range count {
		if err := w.claim(native.Uint64(ids[8*i:])); err != nil {
			return err
		}
	}
	return nil
}
