package handlers

import (
	"io"
	"strconv"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
)

type compressor interface {
	io.WriteCloser
	Reset(io.Writer)
}

// Many clients ask for compression unbidden, and tensors shrink little, so speed comes first.
var compressors = map[string]*sync.Pool{
	"gzip": {New: func() any {
		w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed)
		return w
	}},
	"deflate": {New: func() any {
		w, _ := zlib.NewWriterLevel(nil, zlib.BestSpeed)
		return w
	}},
}

// acceptedEncoding returns gzip or deflate if one of them has the highest quality, and else "".
func acceptedEncoding(accept string) string {
	best, bestQuality := "", 0.0
	for offer := range strings.SplitSeq(strings.ToLower(accept), ",") {
		name, parameter, _ := strings.Cut(offer, ";")
		quality, err := strconv.ParseFloat(strings.TrimPrefix(strings.TrimSpace(parameter), "q="), 64)
		if err != nil {
			quality = 1
		}
		name = strings.TrimSpace(name)
		switch {
		case quality <= bestQuality:
		case name == "identity":
			best, bestQuality = "", quality
		case compressors[name] != nil:
			best, bestQuality = name, quality
		}
	}
	return best
}

func (c *call) sendCompressed(contentType, encoding string, parts [][]byte) error {
	c.w.Header().Set("Content-Encoding", encoding)
	answer := c.textAnswer(contentType)
	w := compressors[encoding].Get().(compressor)
	defer compressors[encoding].Put(w)
	w.Reset(answer)
	for _, part := range parts {
		if _, err := w.Write(part); err != nil {
			return err
		}
	}
	if err := w.Close(); err != nil {
		return err
	}
	return answer.finish()
}
