package driver

import (
	"errors"
	"unsafe"
)

const (
	allocationPinned = 1 // CU_MEM_ALLOCATION_TYPE_PINNED
	locationDevice   = 1 // CU_MEM_LOCATION_TYPE_DEVICE
	accessReadWrite  = 3 // CU_MEM_ACCESS_FLAGS_PROT_READWRITE
	granularityBest  = 1 // CU_MEM_ALLOC_GRANULARITY_RECOMMENDED

	allocationPropertiesBytes = 32 // sizeof(CUmemAllocationProp)
	accessDescriptionBytes    = 12 // sizeof(CUmemAccessDesc)
)

// mappingAPI is the driver's virtual memory management.
type mappingAPI struct {
	granularity, reserveAddresses, freeAddresses *function
	createMemory, releaseMemory                  *function
	mapMemory, unmapMemory, setAccess            *function
}

func (d *Driver) declareMapping() {
	d.granularity = d.declare("cuMemGetAllocationGranularity", 3)
	d.reserveAddresses, d.freeAddresses = d.declare("cuMemAddressReserve", 5), d.declare("cuMemAddressFree", 2)
	d.createMemory, d.releaseMemory = d.declare("cuMemCreate", 4), d.declare("cuMemRelease", 1)
	d.mapMemory, d.unmapMemory = d.declare("cuMemMap", 5), d.declare("cuMemUnmap", 2)
	d.setAccess = d.declare("cuMemSetAccess", 4)
}

// Mapping is a range of addresses with memory behind its start, to which more
// can be added while kernels read it. Only one goroutine at a time may call its methods.
type Mapping struct {
	Address uintptr

	context                   *Context
	granule, reserved, mapped int
	pieces                    []int // their sizes: each is unmapped as it was mapped
}

// allocationProperties is a CUmemAllocationProp: its type, no handle to share, then the location.
func (c *Context) allocationProperties() *[allocationPropertiesBytes / 4]int32 {
	return &[allocationPropertiesBytes / 4]int32{allocationPinned, 0, locationDevice, int32(c.device)}
}

// NewMapping reserves addresses for reach bytes, as yet without memory.
func (c *Context) NewMapping(reach int) (*Mapping, error) {
	m := &Mapping{context: c}
	err := c.call(c.driver.granularity, uintptr(unsafe.Pointer(&m.granule)), uintptr(unsafe.Pointer(c.allocationProperties())), granularityBest)
	if err != nil {
		return nil, err
	}
	m.reserved = m.roundUp(reach)
	if err := c.call(c.driver.reserveAddresses, uintptr(unsafe.Pointer(&m.Address)), uintptr(m.reserved), 0, 0, 0); err != nil {
		return nil, err
	}
	return m, nil
}

func (m *Mapping) roundUp(size int) int { return (size + m.granule - 1) / m.granule * m.granule }

// Grow puts memory behind the first size bytes. With an error the mapping is as it was.
func (m *Mapping) Grow(size int) error {
	c, at, more := m.context, m.Address+uintptr(m.mapped), m.roundUp(size)-m.mapped
	if more <= 0 {
		return nil
	}
	var memory uintptr
	if err := c.call(c.driver.createMemory, uintptr(unsafe.Pointer(&memory)), uintptr(more), uintptr(unsafe.Pointer(c.allocationProperties())), 0); err != nil {
		return err
	}
	if err := c.call(c.driver.mapMemory, at, uintptr(more), 0, memory, 0); err != nil {
		return errors.Join(err, c.call(c.driver.releaseMemory, memory))
	}
	access := &[accessDescriptionBytes / 4]int32{locationDevice, int32(c.device), accessReadWrite}
	// Once its handle is released, the memory lasts until it is unmapped.
	if err := errors.Join(c.call(c.driver.releaseMemory, memory), c.call(c.driver.setAccess, at, uintptr(more), uintptr(unsafe.Pointer(access)), 1)); err != nil {
		return errors.Join(err, c.call(c.driver.unmapMemory, at, uintptr(more)))
	}
	m.pieces, m.mapped = append(m.pieces, more), m.mapped+more
	return nil
}

// Free gives back the memory and the addresses, which no stream uses any more.
func (m *Mapping) Free() (err error) {
	c, at := m.context, m.Address
	for _, size := range m.pieces {
		err = errors.Join(err, c.call(c.driver.unmapMemory, at, uintptr(size)))
		at += uintptr(size)
	}
	return errors.Join(err, c.call(c.driver.freeAddresses, m.Address, uintptr(m.reserved)))
}
