package backend

import (
	"context"
)

// Block is a copy of Count runs of Size bytes, each of which lies a stride after the one before.
// Joining or splitting tensors along any axis takes one for each part.
type Block struct {
	Dst, Src    Place
	Size, Count int
}

// Place is where a block's runs lie: in a Buffer, or without one in Host.
type Place struct {
	Arg
	Offset, Stride int
}

// BlockCopier is a Backend that copies many blocks for the price of one.
type BlockCopier interface {
	CopyBlocks(ctx context.Context, blocks []Block) error
}

// CopyBlocks copies between a device's buffers. No block may write what another touches.
func CopyBlocks(ctx context.Context, device Backend, blocks []Block) error {
	if copier, ok := device.(BlockCopier); ok {
		return copier.CopyBlocks(ctx, blocks)
	}
	for _, b := range blocks {
		for i := range b.Count {
			if err := device.Copy(ctx, b.Dst.Buffer, b.Dst.Offset+i*b.Dst.Stride, b.Src.Buffer, b.Src.Offset+i*b.Src.Stride, b.Size); err != nil {
				return err
			}
		}
	}
	return nil
}

// CopyOnHost copies a block whose places are both in Host.
func (b *Block) CopyOnHost() {
	for i := range b.Count {
		copy(b.Dst.Host[b.Dst.Offset+i*b.Dst.Stride:][:b.Size], b.Src.Host[b.Src.Offset+i*b.Src.Stride:])
	}
}
