// Applies updates to p.out in their order, without atomics, so that equal indices
// give the same result in each run. p.order sorts the indices stably, and the thread
// of the last update to a place applies all of them.
DEVICE i64 index_at(const Params &p, idx rank) { return p.indices[p.order[rank] * p.index_stride]; }

KERNEL(256, 1) {
  pdl_wait();
  idx outer = (idx)blockIdx.x * blockDim.x + threadIdx.x;
  if (outer >= p.threads) return;
  idx inner = peel(outer, p.inner), rank = peel(outer, p.count);
  i64 index = index_at(p, rank);
  if (rank + 1 < p.count.size && index_at(p, rank + 1) == index) return;

  const T *updates = p.updates + outer * p.outer_stride + inner * p.inner_stride;
  T *target = p.out + (outer * p.size + index) * p.inner.size + inner;
#ifdef COMBINE
  idx first = rank;
  while (first > 0 && index_at(p, first - 1) == index) first--;
  T result = *target;
  for (; first <= rank; first++)
    result = op_cast<T>(COMBINE(op_cast<Wide>(result), op_cast<Wide>(updates[p.order[first] * p.update_stride])));
  *target = result;
#else
  *target = updates[p.order[rank] * p.update_stride];
#endif
}
