package gpu_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/internal/backend"
)

func TestABufferGrowsInPlace(t *testing.T) {
	onBoth(t, func(t *testing.T, device backend.Backend) {
		const reach = 9<<20 + 1
		content := make([]byte, reach)
		_, _ = rand.NewChaCha8([32]byte{}).Read(content)
		buffer, err := device.(backend.Grower).AllocGrowable(100, reach)
		if err != nil {
			t.Fatal(err)
		}
		defer buffer.Release()
		filled := 0
		for _, size := range []int{100, 200, 2<<20 + 1, 7 << 20, reach} {
			if err := errors.Join(buffer.Grow(size), device.Upload(t.Context(), buffer, filled, size-filled, bytes.NewReader(content[filled:]))); err != nil {
				t.Fatal(err)
			}
			filled = size
		}
		var back bytes.Buffer
		if err := device.Download(t.Context(), &back, buffer, 0, reach); err != nil || !bytes.Equal(back.Bytes(), content) {
			t.Errorf("the content has changed: %v", err)
		}
		if used, _, _ := device.Memory().Usage(); used != reach || !errors.Is(buffer.Grow(reach+1), backend.ErrCannotGrow) {
			t.Errorf("%d bytes are in use, or it grew past its reach", used)
		}
	})
}

func TestAFailedGrowthLeavesNothingBehind(t *testing.T) {
	device, fake := emulatedGPU(t, gpu.Options{})
	for call := 1; ; call++ {
		fake.Ask("fail", call, 1)
		buffer, err := device.(backend.Grower).AllocGrowable(1, 8<<20)
		if err == nil {
			err = buffer.Grow(5 << 20)
			fake.Ask("fail", -1, 0)
			buffer.Release()
		}
		if used, _, _ := device.Memory().Usage(); used != 0 || strings.Contains(fake.Ask("live"), "map") {
			t.Fatalf("after %v, %d bytes and %s are left", err, used, fake.Ask("live"))
		}
		if err == nil {
			if call < 10 {
				t.Errorf("the failure of call %d went unnoticed", call)
			}
			return
		}
	}
}
