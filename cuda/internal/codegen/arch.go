package codegen

// Arch describes a kind of GPU.
type Arch struct {
	// Number is the compute capability, such as 90.
	Number          int
	Multiprocessors int
	// compiler is NVRTC's version, such as 12010, or 0 for the newest.
	compiler int
}

// feature is a set of instructions that not every GPU has.
type feature uint8

const (
	// mmaSync stands for what warp.cuh uses: cp.async, ldmatrix, and mma.sync on both half types.
	mmaSync feature = 1 << iota
	// wgmma stands for what hopper.cuh uses: TMA, clusters and wgmma. Later GPUs lack the last.
	wgmma
)

func (a Arch) has(wanted feature) bool {
	var present feature
	if a.Number >= 80 {
		present |= mmaSync
	}
	if a.Number == 90 && (a.compiler == 0 || a.compiler >= 12010) { // which brought st.async
		present |= wgmma
	}
	return present&wanted == wanted
}

// hasNewerTensorCores reports whether mma.sync reaches only a small part of the GPU's rate, and no kernel of ours the rest.
func (a Arch) hasNewerTensorCores() bool { return a.Number >= 100 && a.Number < 120 }

// sharedBytes returns the shared memory that one block may have.
func (a Arch) sharedBytes() int {
	switch a.Number {
	case 75:
		return 64 << 10
	case 80, 87:
		return 163 << 10
	case 90, 100, 103, 110:
		return 226 << 10
	default:
		return 99 << 10
	}
}
