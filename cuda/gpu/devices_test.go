package gpu_test

import (
	"os"
	"sync"
	"testing"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/cuda/internal/fakecuda"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu"
)

var host = sync.OnceValue(func() backend.Backend {
	b, err := cpu.New(cpu.Options{})
	if err != nil {
		panic(err)
	}
	return b
})

// realGPU opens the first GPU, or skips the test. TENSORD_CACHE keeps kernels between test runs.
func realGPU(t testing.TB, options gpu.Options) backend.Backend {
	t.Helper()
	options.CacheDir = os.Getenv("TENSORD_CACHE")
	devices, err := gpu.Open(options)
	if err != nil && os.Getenv("TENSORD_REQUIRE_GPU") == "1" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip("no GPU")
	}
	t.Cleanup(func() {
		if used, _, _ := devices[0].Memory().Usage(); used != 0 {
			t.Errorf("%d bytes are still in use", used)
		}
		for _, device := range devices {
			if err := device.Close(); err != nil {
				t.Error(err)
			}
		}
	})
	return devices[0]
}

// emulatedGPU opens a GPU of the fake driver. The test fails if it breaks one of the driver's rules or leaks.
func emulatedGPU(t testing.TB, options gpu.Options) (backend.Backend, *fakecuda.Fake) {
	t.Helper()
	fake := fakecuda.New(t)
	options.LibraryFolders, options.WithoutLibrary = []string{fake.Folder}, true
	devices, err := gpu.Open(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		failed := devices[0].Fault() != nil
		if err := devices[0].Close(); err != nil {
			t.Error(err)
		}
		if misuse := fake.Ask("misuse"); misuse != "" {
			t.Errorf("the driver was misused: %s", misuse)
		}
		if live := fake.Ask("live"); live != "" && !failed {
			t.Errorf("not freed: %s", live)
		}
	})
	return devices[0], fake
}

// onBoth runs a test on the emulator, and on a real GPU.
func onBoth(t *testing.T, test func(t *testing.T, device backend.Backend)) {
	t.Run("emulated", func(t *testing.T) {
		device, _ := emulatedGPU(t, gpu.Options{})
		test(t, device)
	})
	t.Run("gpu", func(t *testing.T) { test(t, realGPU(t, gpu.Options{})) })
}
