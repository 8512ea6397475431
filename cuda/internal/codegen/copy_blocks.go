package codegen

import (
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/plan"
)

// CopyBlocks returns the kernel that copies a table of blocks. Its parameter is the table's
// address, and the grid has a column for each block, of any height.
func CopyBlocks() backend.Launch {
	s := newWriter(&backend.Kernel{})
	s.pointer("table", "const u64", Ref{})
	s.include("copy_blocks.cu")
	return s.launch("copy_blocks", plan.LaunchConfig{Block: [3]int{256}})
}
