package config

import (
	"cmp"
	"fmt"
	"slices"
)

func (m *Model) activeGroups() []InstanceGroup {
	return slices.DeleteFunc(slices.Clone(m.InstanceGroups), func(g InstanceGroup) bool { return g.Passive })
}

// GPUs returns the devices that the instance groups confine the model to, or nil if any GPU will do.
func (m *Model) GPUs() (devices []string) {
	for _, group := range m.activeGroups() {
		if group.Kind != KindCPU && len(group.GPUs) == 0 {
			return nil
		}
		for _, gpu := range group.GPUs {
			devices = append(devices, fmt.Sprint("cuda:", gpu))
		}
	}
	slices.Sort(devices)
	return slices.Compact(devices)
}

// Device returns the device that the parameters or the instance groups name, or "".
func (m *Model) Device() string {
	groups, device := m.activeGroups(), ""
	onCPU, onGPU := 0, 0
	for _, group := range groups {
		if group.Kind == KindCPU {
			onCPU++
		} else if group.Kind == KindGPU || len(group.GPUs) > 0 {
			onGPU++
		}
	}
	switch gpus := m.GPUs(); {
	case onCPU > 0 && onCPU == len(groups):
		device = "cpu"
	case onCPU > 0 || onGPU == 0:
	case len(gpus) == 1:
		device = gpus[0]
	default:
		device = "cuda"
	}
	return cmp.Or(m.Parameters["device"].StringValue, device)
}

// Instances returns how many runs the instance groups ask for at once, where a group that lists no GPU spans so many devices.
func (m *Model) Instances(devices int) (instances int) {
	for _, group := range m.activeGroups() {
		spanned := cmp.Or(len(group.GPUs), devices)
		if group.Kind == KindCPU {
			spanned = 1
		}
		instances += max(int(group.Count), 1) * spanned
	}
	return cmp.Or(instances, devices)
}
