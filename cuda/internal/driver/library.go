// Package driver opens NVIDIA's libraries at run time and calls them. It holds
// all of the CUDA backend's cgo, and needs nothing of CUDA to build.
//
// Each constant that ends in a comment with a C name is checked against NVIDIA's headers by a test.
package driver

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"unsafe"
)

// PathVariable names folders, separated as in PATH, that are searched for libraries before any other.
const PathVariable = "TENSORD_CUDA_PATH"

// library is an opened shared object.
type library struct {
	// Path is the name that it was opened by.
	Path   string
	handle uintptr
}

// openLibrary tries each of the names: in the given folders, by the system's
// rules, and then where CUDA's installer, conda and pip put libraries.
func openLibrary(folders []string, names ...string) (library, error) {
	var firstProblem error
	for _, folder := range slices.Concat(folders, filepath.SplitList(os.Getenv(PathVariable)), []string{""}, usualFolders()) {
		for _, name := range names {
			path := filepath.Join(folder, name)
			if _, err := os.Stat(path); folder != "" && err != nil {
				continue
			}
			handle, err := dlopen(path)
			if err == nil {
				return library{path, handle}, nil
			}
			if firstProblem == nil || folder != "" {
				firstProblem = err
			}
		}
	}
	return library{}, firstProblem
}

// FindLibrary returns the name that opens one of the driver's libraries, which it seeks as it does libcuda, or "".
func FindLibrary(name string) string {
	found, _ := openLibrary(nil, name)
	return found.Path
}

func usualFolders() []string {
	folders := []string{"/usr/local/cuda/lib64", "/usr/local/nvidia/lib64", "/usr/lib/wsl/lib"}
	prefixes := []string{os.Getenv("CUDA_HOME"), os.Getenv("CONDA_PREFIX"), os.Getenv("VIRTUAL_ENV"), "/usr/local"}
	if home, err := os.UserHomeDir(); err == nil {
		prefixes = append(prefixes, filepath.Join(home, ".local"))
	}
	for _, bin := range filepath.SplitList(os.Getenv("PATH")) {
		if filepath.Base(bin) == "bin" {
			prefixes = append(prefixes, filepath.Dir(bin))
		}
	}
	for _, prefix := range prefixes {
		if !filepath.IsAbs(prefix) {
			continue
		}
		wheels, _ := filepath.Glob(filepath.Join(prefix, "lib/python3*/*-packages/nvidia/*/lib"))
		folders = append(append(folders, filepath.Join(prefix, "lib64"), filepath.Join(prefix, "lib")), wheels...)
	}
	return folders
}

// function is an entry point. Its arity is checked against the headers, and against each call.
type function struct {
	name    string
	arity   int
	address uintptr
}

// api lists the functions of one library.
type api []*function

func (a *api) declare(name string, arity int) *function {
	f := &function{name: name, arity: arity}
	*a = append(*a, f)
	return f
}

func (a api) resolve(path string, find func(name string) uintptr) error {
	for _, f := range a {
		if f.address = find(f.name); f.address == 0 {
			return fmt.Errorf("%s lacks %s", path, f.name)
		}
	}
	return nil
}

func (f *function) call(bind, context uintptr, args []uintptr) uintptr {
	if len(args) != f.arity {
		panic(fmt.Sprintf("driver: %s takes %d arguments, not %d", f.name, f.arity, len(args)))
	}
	return invoke(f.address, bind, context, args)
}

// raw calls f without a context.
//
//go:uintptrescapes
func (f *function) raw(args ...uintptr) uintptr { return f.call(0, 0, args) }

// Error is a failed call.
type Error struct {
	Call   string
	Status int
	Name   string // of the status
	Site   string // file and line of the call from outside this package
}

func (e *Error) Error() string {
	return fmt.Sprintf("%s failed at %s with %s (%d)", e.Call, e.Site, e.Name, e.Status)
}

func newError(f *function, status int, name string) *Error {
	callers := make([]uintptr, 16)
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers)])
	frame, more := frames.Next()
	for more && strings.Contains(frame.Function, "/internal/driver.") {
		frame, more = frames.Next()
	}
	return &Error{Call: f.name, Status: status, Name: name, Site: fmt.Sprintf("%s:%d", filepath.Base(frame.File), frame.Line)}
}

func cString(text string) *byte { return &append([]byte(text), 0)[0] }

func untilNul(text []byte) string {
	before, _, _ := strings.Cut(string(text), "\x00")
	return before
}

// CallText calls a function from C string to C string. Tests script their fake driver through it.
func CallText(path, symbol, text string) (string, error) {
	handle, err := dlopen(path)
	if err != nil {
		return "", err
	}
	f := &function{symbol, 1, dlsym(handle, symbol)}
	if f.address == 0 {
		return "", fmt.Errorf("%s lacks %s", path, symbol)
	}
	return goString(f.raw(uintptr(unsafe.Pointer(cString(text))))), nil
}
