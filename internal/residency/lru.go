package residency

import "container/list"

// lru keeps values up to a total cost, and always the one used last. Its owner locks it.
type lru[K comparable, V any] struct {
	limit, cost int
	entries     map[K]*list.Element
	order       list.List // of *lruEntry, the most recently used first
}

type lruEntry[K comparable, V any] struct {
	key   K
	value V
	cost  int
}

func (c *lru[K, V]) get(key K) (V, bool) { return c.use(c.entries[key]) }

// use returns the value of one of the entries, which may be nil.
func (c *lru[K, V]) use(element *list.Element) (value V, ok bool) {
	if element == nil {
		return value, false
	}
	c.order.MoveToFront(element)
	return element.Value.(*lruEntry[K, V]).value, true
}

// put adds a value or sets its cost anew, and returns those that had to go.
func (c *lru[K, V]) put(key K, value V, cost int) (evicted []V) {
	if c.entries == nil {
		c.entries = map[K]*list.Element{}
	}
	c.delete(key)
	c.entries[key] = c.order.PushFront(&lruEntry[K, V]{key, value, cost})
	for c.cost += cost; c.cost > c.limit && c.order.Len() > 1; {
		evicted = append(evicted, c.remove(c.order.Back()))
	}
	return evicted
}

func (c *lru[K, V]) remove(element *list.Element) V {
	entry := c.order.Remove(element).(*lruEntry[K, V])
	delete(c.entries, entry.key)
	c.cost -= entry.cost
	return entry.value
}

func (c *lru[K, V]) delete(key K) {
	if element := c.entries[key]; element != nil {
		c.remove(element)
	}
}
