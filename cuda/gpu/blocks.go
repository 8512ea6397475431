package gpu

import (
	"context"
	"encoding/binary"
	"slices"
	"sync"
	"unsafe"

	"github.com/tensord/tensord/cuda/internal/codegen"
	"github.com/tensord/tensord/cuda/internal/driver"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
)

const (
	// blockBytes is the size of a block in the kernel's table.
	blockBytes = 48
	// bytesPerThreadBlock is what one block of threads copies, unless the grid is at its full height.
	bytesPerThreadBlock = 4 << 10
	mostThreadBlocks    = 256
)

// blockCopier holds the kernel that copies blocks, from its first use on.
type blockCopier struct {
	mu     sync.Mutex
	launch backend.Launch
	module *module
}

func (c *blockCopier) load(ctx context.Context, ms *modules) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.module == nil {
		c.launch = codegen.CopyBlocks()
		c.module, err = ms.acquire(ctx, c.launch.Name, c.launch.Impl.(*codegen.Code))
	}
	return err
}

// CopyBlocks takes one launch for all, where the driver's copies would take microseconds each.
func (d *device) CopyBlocks(ctx context.Context, blocks []backend.Block) error {
	if err := d.blockCopier.load(ctx, d.modules); err != nil {
		return d.classify(err)
	}
	for some := range slices.Chunk(blocks, chunkBytes/blockBytes) {
		err := d.transfer(len(some), func(c *stagingBuffer) error {
			if !c.pinned {
				return fault.Errorf(fault.Busy, "all pinned memory for transfers is in use")
			}
			return d.launchCopy(c, some)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *device) launchCopy(c *stagingBuffer, blocks []backend.Block) error {
	table, largest := c.chunks[:0], 0
	for _, b := range blocks {
		for _, field := range [...]int{
			int(b.Dst.Buffer.Address) + b.Dst.Offset, b.Dst.Stride, int(b.Src.Buffer.Address) + b.Src.Offset, b.Src.Stride, b.Size, b.Count,
		} {
			table = binary.LittleEndian.AppendUint64(table, uint64(field))
		}
		largest = max(largest, b.Size*b.Count)
	}
	kernel := &d.blockCopier.launch
	params := slices.Clone(kernel.Impl.(*codegen.Code).Params)
	binary.LittleEndian.PutUint64(params, uint64(uintptr(unsafe.Pointer(&c.chunks[0])))) // pinned memory has the same address on the device
	grid := [3]int{len(blocks), min(1+largest/bytesPerThreadBlock, mostThreadBlocks), 1}
	return d.context.Launch(d.blockCopier.module.function, driver.Launch{Grid: grid, Block: kernel.Config.Block}, params, c.stream)
}
