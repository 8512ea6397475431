package models

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/mapped"
)

const (
	// maxArchiveEntries is enough for an export with a file for each tensor.
	maxArchiveEntries = 10_000
	// An archive may unpack to mostExpansion times its size, and to freeExpansion in any case.
	mostExpansion, freeExpansion = 100, 256 << 20
)

// archive is being unpacked. Its names are only keys of files, and never reach the file system.
type archive struct {
	files   map[string]*mapped.File
	entries int
	limit   *boundedReader
	reserve func(bytes int) error
}

// boundedReader fails with tooLarge once more than left bytes have come.
type boundedReader struct {
	io.Reader
	left     int64
	tooLarge error
}

func (b *boundedReader) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	b.left -= int64(n)
	if b.left < 0 {
		return 0, b.tooLarge
	}
	return n, err
}

// unpack returns the files of a tar, a gzipped tar or a zip, or nil if the file is none of those.
func unpack(file *mapped.File, limit int64, reserve func(bytes int) error) (map[string]*mapped.File, error) {
	limit = min(limit, max(mostExpansion*int64(len(file.Data)), freeExpansion))
	a := &archive{files: map[string]*mapped.File{}, reserve: reserve, limit: &boundedReader{left: limit, tooLarge: fault.Errorf(fault.BodyTooLarge,
		"the archive unpacks to more than %d bytes: the limit is the memory limit, and beyond %d bytes also %d times its size",
		limit, freeExpansion, mostExpansion)}}
	const tarMagicAt = 257
	var err error
	switch data := file.Data; {
	case bytes.HasPrefix(data, []byte("PK\x03\x04")):
		err = a.readZip(file)
	case bytes.HasPrefix(data, []byte{0x1f, 0x8b}):
		err = a.readGzip(file)
	case len(data) > tarMagicAt && hasTarMagic(data[tarMagicAt:]):
		err = a.readTar(file.Reader())
	default:
		return nil, nil
	}
	file.Evict()
	if err != nil && fault.CodeOf(err) == "" {
		err = fmt.Errorf("the archive does not unpack: %w", err)
	}
	return a.files, err
}

func hasTarMagic(data []byte) bool {
	return bytes.HasPrefix(data, []byte("ustar\x0000")) || bytes.HasPrefix(data, []byte("ustar  \x00"))
}

func (a *archive) readZip(file *mapped.File) error {
	z, err := zip.NewReader(file, int64(len(file.Data)))
	if err != nil {
		return err
	}
	for _, entry := range z.File {
		content, err := entry.Open()
		if err != nil {
			return fmt.Errorf("%.200q: %w", entry.Name, err)
		}
		err = a.add(strings.ReplaceAll(entry.Name, `\`, "/"), entry.Mode(), content) // PowerShell writes backslashes
		if err := errors.Join(err, content.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (a *archive) readGzip(file *mapped.File) error {
	unpacked, err := gzip.NewReader(file.Reader())
	if err != nil {
		return err
	}
	stream := &boundedReader{unpacked, a.limit.left + maxArchiveEntries<<12, a.limit.tooLarge} // with room for the headers
	if err := a.readTar(stream); err != nil {
		if a.entries == 0 && fault.CodeOf(err) == "" {
			return errors.New("it is gzip and holds no tar; send a gzipped model with Content-Encoding: gzip")
		}
		return err
	}
	_, err = io.Copy(io.Discard, stream) // the checksum is at the end
	return err
}

func (a *archive) readTar(r io.Reader) error {
	entries := tar.NewReader(r)
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		mode := header.FileInfo().Mode()
		switch header.Typeflag {
		case tar.TypeLink:
			mode = fs.ModeSymlink
		case tar.TypeXGlobalHeader:
			header.Name, mode = ".", fs.ModeDir
		}
		if err := a.add(header.Name, mode, entries); err != nil {
			return err
		}
	}
}

func (a *archive) add(name string, mode fs.FileMode, content io.Reader) (err error) {
	a.entries++
	clean := path.Clean(name)
	switch {
	case a.entries > maxArchiveEntries:
		return fmt.Errorf("it has more than %d entries", maxArchiveEntries)
	case !fs.ValidPath(clean):
		return fmt.Errorf("the path %.200q leads out of it", name)
	case mode.IsDir():
		return nil
	case !mode.IsRegular():
		return fmt.Errorf("%.200q is a link or a special file; pack the files themselves, as tar --dereference --hard-dereference does", name)
	case a.files[clean] != nil:
		return fmt.Errorf("it has %.200q twice", clean)
	}
	a.limit.Reader = content
	a.files[clean], err = mapped.Spool(a.limit, a.reserve)
	return err
}

// findModel returns the path of an archive's model: its only .onnx file, or else its only model.onnx.
func findModel(files map[string]*mapped.File) (string, error) {
	names := slices.Sorted(maps.Keys(files))
	found := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !strings.EqualFold(path.Ext(name), ".onnx") || strings.HasPrefix(path.Base(name), ".") // macOS adds ._NAME for each file
	})
	usual := slices.DeleteFunc(slices.Clone(found), func(name string) bool { return path.Base(name) != onnxFile })
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(usual) == 1:
		return usual[0], nil
	case len(found) > 1:
		return "", fmt.Errorf("the archive has several models, %.100q and %.100q among them; pack one", found[0], found[1])
	case slices.ContainsFunc(names, func(name string) bool { return path.Base(name) == "data.pkl" }):
		return "", errors.New("it is a PyTorch checkpoint, not an ONNX model; export one with torch.onnx.export")
	}
	return "", fmt.Errorf("the zip or tar archive has no .onnx file; it has %.100q", names[:min(len(names), 5)])
}

// asFolder lays an archive's files out as a model's folder with one version.
// A config.pbtxt beside the model or in the folder above it counts, with the files around it.
func asFolder(files map[string]*mapped.File, version string) (map[string]*mapped.File, error) {
	model, err := findModel(files)
	if err != nil {
		return nil, err
	}
	laidOut := map[string]*mapped.File{}
	place := func(from, to string) {
		for name, file := range files {
			if relative, within := strings.CutPrefix(name, from+"/"); within || from == "." {
				laidOut[to+relative] = file
			}
		}
	}
	for _, folder := range []string{path.Dir(path.Dir(model)), path.Dir(model)} {
		if files[path.Join(folder, configFile)] != nil {
			place(folder, "")
		}
	}
	place(path.Dir(model), version+"/")
	laidOut[version+"/"+onnxFile] = files[model]
	return laidOut, nil
}
