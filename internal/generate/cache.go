package generate

import (
	"cmp"
	"context"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

const (
	// usualTokens and memoryShare bound a cache that is not configured.
	usualTokens = 1 << 16
	memoryShare = 4
	// maxIdle is how long an unused cache keeps its prefixes, if nothing needs its memory sooner.
	maxIdle = 5 * time.Minute
)

func (l *loop) dtype() tensor.DType {
	switch l.options.Precision {
	case backend.FP16:
		return tensor.Float16
	case backend.BF16:
		return tensor.BFloat16
	default:
		return tensor.Float32
	}
}

func (l *loop) cacheShape(layer, pages int) tensor.Shape {
	return tensor.Shape{pages, 2, l.decoder.Layers[layer].Heads, PageSize, l.decoder.Layers[layer].Size}
}

func (l *loop) pageBytes() (bytes int) {
	for layer := range l.decoder.Layers {
		bytes += l.cacheShape(layer, 1).Bytes(l.dtype())
	}
	return bytes
}

// open puts the weights on the device, and then the cache. The caller holds l.opening, and the loop is not busy.
func (l *loop) open(ctx context.Context, report *engine.Report) error {
	if err := l.plan(ctx, shapeFor(1, 1, 1, l.decoder.Context), max(l.pages, 1), false, report); err != nil || l.cache != nil {
		return err
	}
	pages, err := l.fittingPages()
	if err != nil {
		return err
	}
	var cache []*store.Tensor
	for layer := range l.decoder.Layers {
		shape := l.cacheShape(layer, pages)
		buffer, err := l.device.Alloc(shape.Bytes(l.dtype()))
		if err != nil {
			release(cache)
			return err
		}
		cache = append(cache, engine.Held("cache", l.dtype(), shape, l.device, buffer))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if pages != l.pages {
		clear(l.planned)
	}
	l.cache, l.pages, l.scheduler.pool = cache, pages, newPagePool(pages)
	l.releaseLater()
	return nil
}

// fittingPages returns the size for the cache. It is a shape of the plans, so it changes only when it must.
func (l *loop) fittingPages() (int, error) {
	_, kept, room := l.device.Memory().Usage()
	room -= kept
	for _, status := range l.engine.Residency(l.owner) {
		if status.Device == l.options.Device && !l.owner.Pin {
			room -= status.Bytes
		}
	}
	fit, pages := room/l.pageBytes(), pagesFor(l.config.CacheTokens)
	if pages == 0 {
		pages = min(pagesFor(max(usualTokens, l.decoder.Context)), l.config.Streams*pagesFor(l.decoder.Context), max(fit/memoryShare, 1))
		if l.pages > pages/2 && l.pages <= fit/2 {
			pages = l.pages
		}
	}
	if pages > fit {
		return 0, fault.Errorf(fault.OutOfMemory, "a cache of %d tokens needs %d bytes on %s, where the weights leave %d under the memory limit; raise --memory-limit",
			pages*PageSize, pages*l.pageBytes(), l.options.Device, max(room, 0))
	}
	return pages, nil
}

func release(tensors []*store.Tensor) {
	for _, t := range tensors {
		t.Release()
	}
}

// releaseLater needs l.mu.
func (l *loop) releaseLater() {
	if l.idle != nil {
		l.idle.Stop()
	}
	l.idle = time.AfterFunc(cmp.Or(l.engine.Limits().ModelIdle, maxIdle), func() { l.releaseIfIdle() })
}

// releaseIfIdle frees the cache unless a stream has it or is about to, and reports whether it did.
func (l *loop) releaseIfIdle() bool {
	if !l.opening.TryAcquire(1) {
		return false
	}
	defer l.opening.Release(1)
	return l.releaseCache()
}

// releaseAtClose waits for a request that is still on its way to being refused.
func (l *loop) releaseAtClose() {
	_ = l.opening.Acquire(context.Background(), 1) // fails only with its context
	defer l.opening.Release(1)
	l.releaseCache()
}

// releaseCache needs l.opening.
func (l *loop) releaseCache() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.busy || l.cache == nil {
		return false
	}
	release(l.cache)
	l.cache, l.scheduler.pool = nil, nil
	l.idle.Stop()
	return true
}
