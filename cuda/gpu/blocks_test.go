package gpu_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/tensord/tensord/internal/backend"
)

func TestCopyBlocks(t *testing.T) {
	onBoth(t, func(t *testing.T, device backend.Backend) {
		const room = 40_000 // for each block
		random := rand.New(rand.NewPCG(1, 2))
		data, want := make([]byte, 12*room), make([]byte, 12*room)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		var buffers [2]*backend.Buffer
		for i, content := range [][]byte{data, want} {
			buffer, err := device.Alloc(len(content))
			if err == nil {
				defer buffer.Release()
				err = device.Upload(t.Context(), buffer, 0, len(content), bytes.NewReader(content))
			}
			if err != nil {
				t.Fatal(err)
			}
			buffers[i] = buffer
		}
		var blocks []backend.Block
		for i := range 12 {
			unit := 1 + 3*(i%2)
			size := unit * random.IntN(1500)
			place := func(buffer *backend.Buffer, host []byte) backend.Place {
				return backend.Place{Arg: backend.Arg{Buffer: buffer, Host: host}, Offset: i*room + unit*random.IntN(9), Stride: size + unit*random.IntN(9)}
			}
			blocks = append(blocks, backend.Block{Dst: place(buffers[1], want), Src: place(buffers[0], data), Size: size, Count: i % 5})
			blocks[i].CopyOnHost()
		}
		var got bytes.Buffer
		err := errors.Join(backend.CopyBlocks(t.Context(), device, blocks), device.Download(t.Context(), &got, buffers[1], 0, len(want)))
		if err != nil || !bytes.Equal(got.Bytes(), want) {
			t.Errorf("the bytes differ from those of the host's copies (%v)", err)
		}
	})
}
