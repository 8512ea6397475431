package picture

import (
	"encoding/base64"
	"errors"
	"strings"
)

// StartsText reports whether s starts as an image does in base64, or as its data URI.
func StartsText(s string) bool {
	const enough = 16 // characters, for the twelve bytes that tell a format
	start, _ := base64.StdEncoding.DecodeString(s[:min(len(s), enough)])
	return strings.HasPrefix(s, "data:image/") || Starts(start)
}

// FromText returns the file that base64 or a data URI holds. Its error completes "it takes images, and this input".
func FromText(encoded string) ([]byte, error) {
	if strings.HasPrefix(encoded, "data:") {
		_, encoded, _ = strings.Cut(encoded, ";base64,")
	} else if strings.Contains(encoded[:min(len(encoded), 16)], "://") {
		return nil, errors.New("is a URL, which the server never fetches; send the image itself")
	}
	file, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "=\r\n"))
	if err != nil || len(file) == 0 {
		return nil, errors.New("is none in base64 or as a data URI")
	}
	return file, nil
}
