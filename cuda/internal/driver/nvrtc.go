package driver

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"unsafe"
)

// NVRTC compiles CUDA C++. It needs no driver and no GPU.
type NVRTC struct {
	library
	Version string
	// Number is 1000 times the major version plus 10 times the minor.
	Number int
	archs  []int32 // rising
	first  sync.Once

	api
	version, errorString, archCount, archList  *function
	create, destroy, compile, logSize, readLog *function
	cubinSize, readCubin, ptxSize, readPTX     *function
}

func declareNVRTC() *NVRTC {
	n := &NVRTC{}
	n.version, n.errorString = n.declare("nvrtcVersion", 2), n.declare("nvrtcGetErrorString", 1)
	n.archCount, n.archList = n.declare("nvrtcGetNumSupportedArchs", 1), n.declare("nvrtcGetSupportedArchs", 1)
	n.create, n.destroy = n.declare("nvrtcCreateProgram", 6), n.declare("nvrtcDestroyProgram", 1)
	n.compile = n.declare("nvrtcCompileProgram", 3)
	n.logSize, n.readLog = n.declare("nvrtcGetProgramLogSize", 2), n.declare("nvrtcGetProgramLog", 2)
	n.cubinSize, n.readCubin = n.declare("nvrtcGetCUBINSize", 2), n.declare("nvrtcGetCUBIN", 2)
	n.ptxSize, n.readPTX = n.declare("nvrtcGetPTXSize", 2), n.declare("nvrtcGetPTX", 2)
	return n
}

// versioned returns a library's names for CUDA 12 and 13, but none newer than a driver of the given version (0: any) can run.
func versioned(name string, driverVersion int) []string {
	if driverVersion != 0 && driverVersion < 13000 {
		return []string{name + ".so.12"}
	}
	return []string{name + ".so.13", name + ".so.12"}
}

// OpenNVRTC loads the compiler for a driver of the given version, or 0 for none.
func OpenNVRTC(folders []string, driverVersion int) (*NVRTC, error) {
	n := declareNVRTC()
	var err error
	n.library, err = openLibrary(folders, versioned("libnvrtc", driverVersion)...)
	if err != nil {
		return nil, err
	}
	if err := n.resolve(n.Path, func(name string) uintptr { return dlsym(n.handle, name) }); err != nil {
		return nil, err
	}
	var major, minor, count int32
	if err := n.call(n.version, uintptr(unsafe.Pointer(&major)), uintptr(unsafe.Pointer(&minor))); err != nil {
		return nil, err
	}
	n.Number = int(1000*major + 10*minor)
	n.Version = FormatVersion(n.Number)
	if filepath.IsAbs(n.Path) { // NVRTC opens its other half by name, which finds it only if it is loaded already
		_, _ = dlopen(filepath.Join(filepath.Dir(n.Path), "libnvrtc-builtins.so."+n.Version))
	}
	if err := n.call(n.archCount, uintptr(unsafe.Pointer(&count))); err != nil {
		return nil, err
	}
	n.archs = make([]int32, max(count, 1))
	if err := n.call(n.archList, uintptr(unsafe.Pointer(&n.archs[0]))); err != nil {
		return nil, err
	}
	return n, nil
}

//go:uintptrescapes
func (n *NVRTC) call(f *function, args ...uintptr) error {
	if status := int32(f.call(0, 0, args)); status != 0 {
		return newError(f, int(status), goString(n.errorString.raw(uintptr(status))))
	}
	return nil
}

// Compile returns a module's image for a compute capability. For a GPU that is
// newer than the compiler it is PTX, which the driver finishes.
func (n *NVRTC) Compile(source string, arch int, options ...string) ([]byte, error) {
	// The first compilation of a process takes over SIGINT, SIGTERM and SIGXFSZ, and gives them back
	// without their flags. So the first is of next to nothing, and the handlers are restored at once.
	var err error
	n.first.Do(func() { keepingSignals(func() { _, err = n.build("#error", arch) }) })
	if err != nil && !IsCompileError(err) {
		return nil, err
	}
	return n.build(source, arch, options...)
}

func (n *NVRTC) build(source string, arch int, options ...string) ([]byte, error) {
	target, size, read := fmt.Sprintf("sm_%d", arch), n.cubinSize, n.readCubin
	if at, known := slices.BinarySearch(n.archs, int32(arch)); !known && at > 0 {
		target, size, read = fmt.Sprintf("compute_%d", n.archs[at-1]), n.ptxSize, n.readPTX
	} else if arch == 90 {
		target += "a" // with the instructions that Hopper alone has
	}
	var program uintptr
	if err := n.call(n.create, uintptr(unsafe.Pointer(&program)), uintptr(unsafe.Pointer(cString(source))),
		uintptr(unsafe.Pointer(cString("kernel.cu"))), 0, 0, 0); err != nil {
		return nil, err
	}
	defer func() { n.destroy.raw(uintptr(unsafe.Pointer(&program))) }()

	list := []*byte{cString("--gpu-architecture=" + target)}
	for _, option := range options {
		list = append(list, cString(option))
	}
	err := n.call(n.compile, program, uintptr(len(list)), uintptr(unsafe.Pointer(&list[0])))
	runtime.KeepAlive(list)
	if err != nil {
		log, _ := n.output(program, n.logSize, n.readLog)
		return nil, fmt.Errorf("%w: %.2000s", err, errorsFirst(untilNul(log)))
	}
	return n.output(program, size, read)
}

// errorsFirst moves the lines of a log that report errors to its top, so that warnings cannot crowd them out.
func errorsFirst(log string) string {
	var errs, rest strings.Builder
	for line := range strings.SplitSeq(log, "\n") {
		to := &rest
		if errorLine.MatchString(line) {
			to = &errs
		}
		to.WriteString(line + "\n")
	}
	return strings.TrimSpace(errs.String() + rest.String())
}

var errorLine = regexp.MustCompile(`\b(error|fatal)( #\S+)? *:`)

// IsCompileError reports whether err says that NVRTC rejects a source, as it will each time.
func IsCompileError(err error) bool {
	failed, ok := errors.AsType[*Error](err)
	return ok && failed.Call == "nvrtcCompileProgram" && failed.Status == statusCompilation
}

const statusCompilation = 6 // NVRTC_ERROR_COMPILATION

func (n *NVRTC) output(program uintptr, size, read *function) ([]byte, error) {
	var count int
	if err := n.call(size, program, uintptr(unsafe.Pointer(&count))); err != nil {
		return nil, err
	}
	data := make([]byte, count+1)
	return data[:count], n.call(read, program, uintptr(unsafe.Pointer(&data[0])))
}
