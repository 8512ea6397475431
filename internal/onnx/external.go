package onnx

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"strconv"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/mapped"
)

// opener returns the file at a clean path within the model's folder.
type opener func(location string) (*mapped.File, error)

func givenFiles(files map[string]*mapped.File) opener {
	return func(location string) (*mapped.File, error) {
		if file, ok := files[location]; ok {
			return file, nil
		}
		return nil, errors.New("it was not sent with the model; save the model as one file, or send a tar or zip that holds both")
	}
}

func (d *decoder) externalEntry(message []byte, into *tensorFields) {
	d.countPart()
	var key, text string
	for f := range fields(message) {
		switch f.number {
		case 1:
			key = f.text()
		case 2:
			text = f.text()
		}
	}
	if into.external == nil {
		into.external = map[string]string{}
	}
	into.external[key] = text
}

// externalData returns the file and the bytes that a tensor's external_data entries point to.
func (d *decoder) externalData(c *constant, entries map[string]string, size int) (*mapped.File, []byte) {
	where := fmt.Sprintf("the tensor %s has external data in %s", d.names.quote(c.name), quote(entries["location"]))
	if !filepath.IsLocal(entries["location"]) {
		ir.Failf("%s, which is outside the model's folder", where)
	}
	location := path.Clean(entries["location"])
	file := d.external[location]
	if file == nil {
		var err error
		file, err = d.open(location)
		if err != nil {
			ir.Failf("%s: %v", where, err)
		}
		d.external[location] = file
	}
	number := func(key string, otherwise int) int {
		if entries[key] == "" {
			return otherwise
		}
		n, err := strconv.Atoi(entries[key])
		if err != nil || n < 0 {
			ir.Failf("%s, with the %s %s", where, key, quote(entries[key]))
		}
		return n
	}
	offset, length := number("offset", 0), number("length", size)
	if offset > len(file.Data) || length > len(file.Data)-offset {
		if isLFSPointer(file.Data) {
			ir.Failf("%s, which is a Git LFS pointer; run `git lfs pull` to get the data itself", where)
		}
		ir.Failf("%s: %d bytes from offset %d, but that file has only %d; it may be cut off", where, length, offset, len(file.Data))
	}
	return file, file.Data[offset : offset+length]
}
