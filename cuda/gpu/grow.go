package gpu

import (
	"github.com/tensord/tensord/cuda/internal/driver"
	"github.com/tensord/tensord/internal/backend"
)

// AllocGrowable implements backend.Grower. Its memory comes from the driver, not from the pool.
func (d *device) AllocGrowable(size, reach int) (*backend.Buffer, error) {
	if err := d.Fault(); err != nil {
		return nil, err
	}
	return backend.NewBuffer(d.account, size, func(b *backend.Buffer) (func(), error) {
		mapping, err := d.context.NewMapping(reach)
		if err != nil {
			return nil, d.classify(err)
		}
		free := func() {
			if d.context.Fault() == nil { // unmapping waits for the GPU, and a stuck one would never answer
				d.report(mapping.Free())
			}
		}
		grow := func(size int) error {
			err := mapping.Grow(size)
			if driver.IsOutOfMemory(err) {
				if err = d.giveBackIdle(); err == nil {
					err = mapping.Grow(size)
				}
			}
			return d.classify(err)
		}
		if err := grow(size); err != nil {
			free()
			return nil, err
		}
		b.Address = mapping.Address
		b.SetGrowth(reach, grow)
		return free, nil
	})
}
