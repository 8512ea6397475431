package handlers

import (
	"cmp"
	"errors"
	"io"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/service"
)

// content is a request's body, decompressed. Its errors have codes.
type content struct {
	io.Reader
	c *call
	// size is the length, or -1 if that is not known beforehand.
	size int64
	// packed is set for a compressed body.
	packed *packedBody
}

// content opens the body. Read it as a stream after calling stream, or whole with readAll.
func (c *call) content() (*content, error) {
	encoding := strings.ToLower(strings.TrimSpace(c.r.Header.Get("Content-Encoding")))
	switch encoding {
	case "", "identity":
		return &content{Reader: &c.body, c: c, size: c.r.ContentLength}, nil
	case "gzip", "x-gzip", "deflate":
		packed := &packedBody{c: c, zlib: encoding == "deflate", keep: true, kept: spool{c: c}}
		unpacked, err := packed.unpack(packed)
		return &content{Reader: unpacked, c: c, size: -1, packed: packed}, err
	}
	return nil, fault.Errorf(fault.UnsupportedEncoding, "Content-Encoding %.40q is not supported; use gzip, deflate or none", encoding)
}

// stream says that readAll will not be called.
func (b *content) stream() {
	if b.packed != nil {
		b.packed.forget()
	}
}

// readAll returns the whole content, read through r: the content itself, or a
// buffered reader on it that nothing was taken from. The memory stays reserved
// for the request; its size is the result's capacity.
func (b *content) readAll(r io.Reader, limit int, tooLarge func() error) ([]byte, error) {
	if b.size > int64(limit) {
		return nil, tooLarge()
	}
	size := int(b.size)
	if b.packed != nil {
		defer b.packed.forget()
		var err error
		size, err = b.packed.measure(r, limit, tooLarge)
		if err != nil {
			return nil, err
		}
		r, err = b.packed.unpack(b.packed.kept.reader())
		if err != nil {
			return nil, err
		}
	} else if size < 0 {
		chunks := spool{c: b.c}
		defer chunks.empty()
		if _, err := io.Copy(&chunks, io.LimitReader(r, int64(limit)+1)); err != nil {
			return nil, err
		}
		r, size = chunks.reader(), chunks.size()
		if size > limit {
			return nil, tooLarge()
		}
	}
	return b.c.ReadAll(r, size, limit, tooLarge)
}

// readText is readAll under the limit for JSON and CSV.
func (b *content) readText(r io.Reader) ([]byte, error) {
	return b.readAll(r, b.c.server.Limits.JSONBytes, b.c.TextTooLarge)
}

// readBinary returns a whole body that only the host's memory limit bounds.
func (c *call) readBinary() ([]byte, error) {
	body, err := c.content()
	if err != nil {
		return nil, err
	}
	return body.readBinary(body)
}

// modelBody is a model's upload as a stream. It holds a saved graph to the limit for JSON, and a compressed body to mostExpansion.
type modelBody struct {
	*content
	read    int
	isGraph bool
}

func (b *modelBody) Read(buffer []byte) (int, error) {
	n, err := b.content.Read(buffer)
	if b.read == 0 && n > 0 {
		b.isGraph = buffer[0] == '{' // no ONNX file begins with a brace
	}
	b.read += n
	switch {
	case b.isGraph && max(int64(b.read), b.size) > int64(b.c.server.Limits.JSONBytes):
		return 0, b.c.TextTooLarge()
	case b.packed != nil:
		err = cmp.Or(b.packed.checkExpansion(b.read), err)
	}
	return n, err
}

func (b *content) readBinary(r io.Reader) ([]byte, error) {
	limit, tooLarge := b.c.BinaryLimit()
	return b.readAll(r, limit, tooLarge)
}

// decodeJSON reads the body, and calls decode to take its one value. Errors without a code become a 400.
func (c *call) decodeJSON(decode func(*jsonscan.Scanner) error) error {
	body, err := c.content()
	if err != nil {
		return err
	}
	text, err := body.readText(body)
	if err != nil {
		return err
	}
	return c.scanJSON(text, decode)
}

// scanJSON is decodeJSON for text that has been read.
func (c *call) scanJSON(text []byte, decode func(*jsonscan.Scanner) error) error {
	text, err := jsonscan.UTF8(text, c.Reserve)
	if err != nil {
		return service.BadRequest(err)
	}
	s := jsonscan.New(text, c.server.Limits.JSONDepth)
	err = decode(s)
	if err == nil {
		err = s.End()
	}
	return service.BadRequest(jsonscan.Locate(text, err))
}

// packedBody reads a compressed body, and keeps its bytes for as long as a second pass may come.
type packedBody struct {
	c    *call
	zlib bool
	keep bool
	kept spool
	read int
}

func (p *packedBody) Read(buffer []byte) (int, error) {
	n, err := p.c.body.Read(buffer)
	p.read += n
	if p.keep {
		if _, err := p.kept.Write(buffer[:n]); err != nil {
			return 0, err
		}
	}
	return n, err
}

// mostExpansion bounds a body that unpacks to more than the limit for JSON. Gzip
// reaches 1,000, and counting such a body up to the memory limit would take seconds.
const mostExpansion = 100

func (p *packedBody) checkExpansion(unpacked int) error {
	if textLimit := p.c.server.Limits.JSONBytes; unpacked > textLimit && unpacked > mostExpansion*p.read {
		return fault.Errorf(fault.BodyTooLarge, "the body unpacks to over %d times its size, and to more than the limit of %d bytes "+
			"for such a body (--max-json-bytes); send it without compression", mostExpansion, textLimit)
	}
	return nil
}

// measure reads the unpacked body only to count it, so that one which unpacks to too much takes no memory.
func (p *packedBody) measure(unpacked io.Reader, limit int, tooLarge func() error) (size int, err error) {
	for {
		n, err := io.CopyN(io.Discard, unpacked, 1<<20)
		size += int(n)
		switch {
		case size > limit:
			return 0, tooLarge()
		case p.checkExpansion(size) != nil:
			return 0, p.checkExpansion(size)
		case errors.Is(err, io.EOF):
			return size, nil
		case err != nil:
			return 0, err
		}
	}
}

func (p *packedBody) forget() {
	p.kept.empty()
	p.keep = false
}

func (p *packedBody) unpack(source io.Reader) (unpacked io.Reader, err error) {
	if p.zlib {
		unpacked, err = zlib.NewReader(source)
	} else {
		unpacked, err = gzip.NewReader(source)
	}
	if err != nil {
		return nil, unpackError(err)
	}
	return unpackedReader{unpacked}, nil
}

type unpackedReader struct{ io.Reader }

func (r unpackedReader) Read(buffer []byte) (int, error) {
	n, err := r.Reader.Read(buffer)
	if err != nil && err != io.EOF { //nolint:errorlint // a reader's end is never wrapped
		err = unpackError(err)
	}
	return n, err
}

func unpackError(err error) error {
	if service.CodeOf(err) != fault.Internal {
		return err
	}
	return fault.Errorf(fault.Invalid, "the body does not unpack as its Content-Encoding says: %v", err) // not wrapped, or it could pass for a file's end
}
