// Package web holds the dashboard's files, which are served as they are written.
//
// It serves the handlers package, and is not promised to other programs.
package web

import "embed"

// Files has the folder static, with index.html and all that it loads.
//
//go:embed static
var Files embed.FS
