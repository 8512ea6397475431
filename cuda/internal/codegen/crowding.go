package codegen

// A kernel that starts early finds the blocks of the one before it in their places. Two of its own may then get one
// multiprocessor while another stays idle, and the kernel takes twice as long. Asking for more than half of the shared
// memory prevents that. The price is that a block which finds no idle multiprocessor cannot start early.

// mayCrowd reports whether so many blocks could each have a multiprocessor, but are too many to be sure of it.
func (a Arch) mayCrowd(blocks int) bool {
	return blocks > a.Multiprocessors/2 && blocks <= a.Multiprocessors
}

// sharedBytesAlone returns what a block asks for so that no other of its kernel joins it.
func (a Arch) sharedBytesAlone(needed int) int { return max(needed, a.sharedBytes()/2+2<<10) }
