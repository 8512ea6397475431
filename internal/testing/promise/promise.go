// Package promise holds the project to its first promise: a program that was written against the
// last release keeps working. A test lists what programs can rely on, one thing a line, and
// none of the release's lines may go. A release records its own with
//
//	go test ./internal/testing/promise ./cmd/server -run Promise -release
package promise

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
)

var release = flag.Bool("release", false, "record what programs can rely on from now on")

// Check fails the test for each line of a file that is not among the present ones, and returns the file's lines.
// Lines that contain one of mayGo are only recorded.
func Check(t *testing.T, file string, present []string, mayGo ...string) (promised []string) {
	t.Helper()
	present = slices.Compact(slices.Sorted(slices.Values(present)))
	if *release {
		if err := os.WriteFile(file, []byte(strings.Join(present, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	promised = strings.Split(strings.TrimSuffix(string(text), "\n"), "\n")
	for _, line := range promised {
		_, kept := slices.BinarySearch(present, line)
		if !kept && !slices.ContainsFunc(mayGo, func(part string) bool { return strings.Contains(line, part) }) {
			t.Errorf("the last release had: %s", line)
		}
	}
	return promised
}
