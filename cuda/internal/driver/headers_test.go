package driver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unsafe"
)

const headerChecks = `
#include <cstddef>
#include <type_traits>
#include <cuda.h>
#include <nvrtc.h>
#include <cublasLt.h>
template <class R, class... A> constexpr int words(R (*)(A...)) {
  return ((std::is_scalar_v<A> && !std::is_floating_point_v<A> && sizeof(A) <= 8) && ...) ? sizeof...(A) : -1;
}
`

// TestDeclarationsMatchNVIDIAsHeaders has a C++ compiler confirm each constant, arity and offset that this package states.
func TestDeclarationsMatchNVIDIAsHeaders(t *testing.T) {
	include := os.Getenv("TENSORD_CUDA_INCLUDE")
	if include == "" {
		t.Skip("TENSORD_CUDA_INCLUDE does not name a folder with NVIDIA's headers")
	}
	claims := []string{
		fmt.Sprint("offsetof(CUlaunchConfig, hStream) == ", unsafe.Offsetof(launchConfig{}.stream)),
		fmt.Sprint("offsetof(CUlaunchConfig, numAttrs) == ", unsafe.Offsetof(launchConfig{}.count)),
		fmt.Sprint("offsetof(CUlaunchAttribute, value) == ", unsafe.Offsetof(launchAttribute{}.value)),
		"offsetof(cublasLtMatmulHeuristicResult_t, algo) == 0",
	}
	for _, f := range slices.Concat(declareDriver().api, declareNVRTC().api, declareBLAS().api) {
		claims = append(claims, fmt.Sprintf("words(%s) == %d", f.name, f.arity))
	}
	files, _ := filepath.Glob("*.go")
	constants := 0
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range regexp.MustCompile(`(?m)= (\d+) +// (CU\w+|sizeof\(\w+\))$`).FindAllStringSubmatch(string(text), -1) {
			claims, constants = append(claims, match[2]+" == "+match[1]), constants+1
		}
	}
	if constants < 35 {
		t.Fatalf("found only %d constants", constants)
	}
	compiler := exec.Command("g++", "-std=c++17", "-fsyntax-only", "-w", "-I", include, "-x", "c++", "-")
	compiler.Stdin = strings.NewReader(headerChecks + "static_assert(" + strings.Join(claims, ");\nstatic_assert(") + ");\n")
	if output, err := compiler.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, output)
	}
}
