// A stable sort of each row that keeps the first p.keep items. The first launch
// sorts runs of p.width items in shared memory, and each later one merges pairs
// of runs. No run holds more than p.keep, so a large top-k stays cheap.
constexpr int TILE = 2048;

DEVICE idx least(idx x, idx y) { return x < y ? x : y; }

DEVICE idx run_length(const Params &p, idx run) {
  idx rest = p.length - run * p.width;
  return rest < 0 ? 0 : least(least(rest, p.width), p.keep);
}

DEVICE void put(const Params &p, idx row, idx run, idx width, idx rank, Item item) {
  if (rank >= p.keep) return;
  if (p.last) p.out[row * p.keep + rank] = item.at;
  else ((Item *)p.to)[row * p.row_items + run * least(width, p.keep) + rank] = item;
}

DEVICE void sort_run(const Params &p, idx row, idx run) {
  __shared__ Item items[TILE];
  const T *in = p.in + row_offset(p, row);
  for (int i = threadIdx.x; i < p.width; i += blockDim.x) {
    idx at = run * p.width + i;
    items[i] = at < p.length ? Item{key_of(in[at * p.stride]), (u32)at} : last_item();
  }
  __syncthreads();
  for (int span = 2; span <= p.width; span *= 2) {
    for (int distance = span / 2; distance > 0; distance /= 2) {
      for (int pair = threadIdx.x; pair < p.width / 2; pair += blockDim.x) {
        int low = 2 * pair - (pair & (distance - 1));
        Item x = items[low], y = items[low + distance];
        if (before(y, x) == ((low & span) == 0)) items[low] = y, items[low + distance] = x;
      }
      __syncthreads();
    }
  }
  for (int i = threadIdx.x; i < run_length(p, run); i += blockDim.x) put(p, row, run, p.width, i, items[i]);
}

// An item's place among two runs is its place in its own, plus the items of the other that come before it.
DEVICE void merge_item(const Params &p, idx row, idx slot) {
  idx capacity = least(p.width, p.keep), run = slot / capacity, rank = slot % capacity;
  if (rank >= run_length(p, run)) return;
  const Item *items = (const Item *)p.from + row * p.row_items, *other = items + (run ^ 1) * capacity;
  Item item = items[slot];
  idx low = 0, high = run_length(p, run ^ 1);
  while (low < high) {
    idx middle = (low + high) / 2;
    if (before(other[middle], item)) low = middle + 1;
    else high = middle;
  }
  put(p, row, run / 2, 2 * p.width, rank + low, item);
}

KERNEL(256, 1) {
  pdl_wait();
  idx row = blockIdx.x / p.row_blocks, block = blockIdx.x % p.row_blocks;
  if (p.merging) merge_item(p, row, block * blockDim.x + threadIdx.x);
  else sort_run(p, row, block);
}
