package onnx

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"github.com/tensord/tensord/internal/ir"
)

// Errors of loading and tracing, for errors.Is.
var (
	// ErrInvalid means that a model is damaged, breaks ONNX's rules, or does not fit its inputs.
	ErrInvalid = ir.ErrInvalid
	// ErrUnsupported means that a model needs what is not implemented. Such an error matches ErrInvalid too.
	ErrUnsupported = errors.New("unsupported model")
)

type unsupportedError string

func (e unsupportedError) Error() string { return string(e) }
func (e unsupportedError) Is(target error) bool {
	return target == ErrUnsupported || target == ErrInvalid
}

func unsupportedf(format string, args ...any) {
	ir.Fail(unsupportedError(fmt.Sprintf(format, args...)))
}

func invalidf(format string, args ...any) error { return ir.Try(func() { ir.Failf(format, args...) }) }

// longestText bounds, in bytes, each piece of a model's text that a message shows.
const longestText = 120

func shorten(text string) string {
	if len(text) > longestText {
		return text[:longestText] + "..."
	}
	return text
}

// quote makes a model's text fit for a message: short, quoted and ASCII.
func quote(text string) string { return strconv.QuoteToASCII(shorten(text)) }

// label is quote without the quotation marks, for operators and other names that are mostly plain words.
func label(text string) string {
	quoted := quote(text)
	return quoted[1 : len(quoted)-1]
}

const lfsMagic = "version https://git-lfs"

func isLFSPointer(data []byte) bool { return bytes.HasPrefix(data, []byte(lfsMagic)) }

// lookalikes are the files that people load in place of a model, by the bytes at an offset.
var lookalikes = []struct {
	offset      int
	magic, what string
}{
	{0, lfsMagic, "a Git LFS pointer; run `git lfs pull` to get the model itself"},
	{0, "PK\x03\x04", "a zip archive, such as a PyTorch .pt file; export it with torch.onnx.export"},
	{0, "\x80\x02", "a Python pickle, such as a PyTorch .pt file; export it with torch.onnx.export"},
	{0, "\x80\x04", "a Python pickle; export the model to ONNX"},
	{0, "\x80\x05", "a Python pickle; export the model to ONNX"},
	{0, "\x1f\x8b", "compressed with gzip; unpack it first"},
	{0, "\x89HDF", "an HDF5 file, such as a Keras model; convert it with tf2onnx"},
	{0, "GGUF", "a GGUF file; export the model to ONNX"},
	{0, "\x93NUMPY", "a NumPy array"},
	{0, "<", "a web page or XML; check the address that it was downloaded from"},
	{0, "{", "JSON"},
	{4, "TFL3", "a TensorFlow Lite model; convert it with tf2onnx"},
	{4, "ORTM", "in ONNX Runtime's own .ort format; use the .onnx file that it was made from"},
	{6, "\x00\x00{", "a safetensors file, which holds weights but no graph; export the model to ONNX"},
}

// explain names what a file that failed to load really is, where that can be told.
func explain(data []byte, err error) error {
	if len(data) == 0 {
		return invalidf("the model's file is empty")
	}
	for _, other := range lookalikes {
		if len(data) > other.offset && bytes.HasPrefix(data[other.offset:], []byte(other.magic)) {
			return invalidf("this is not an ONNX model: it is %s", other.what)
		}
	}
	return err
}
