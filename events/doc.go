// Package events reports what happens to NVIDIA GPUs, and judges their health.
//
// A [Set] waits for one GPU's NVML events. A [Monitor] watches every GPU,
// explains what it sees and applies a [Policy] to it. A [Hub] numbers the
// resulting events and keeps them for its subscribers.
//
// NVML needs cgo. Without it there is no Set, and a Monitor knows only what it
// is told.
//
// Other programs may import this package: its exported names keep working in
// later releases.
package events
