//go:build !unix

package onnx

import (
	"errors"
	"os"
)

func mapCopy(*os.File, int64) (*contents, error) { return nil, errors.ErrUnsupported }

func (c *contents) evict() {}
