// What the kernels of attention over pages share. The heads that have the same keys are neighbouring
// rows of one tile, so that a key is read once for all of them. A tile's keys are split among up to
// gridDim.y blocks, by their real number, and the block that ends last joins the parts in a fixed order.
constexpr int THREADS = 128, WARPS = THREADS / 32;

DEVICE idx clamped(int x, idx largest) { return least(most(x, 0), largest); }

// Tile is up to ROWS rows of one stream and one head of keys. A stream's rows count its queries' heads.
struct Tile {
  idx stream, group, start, queries, keys, first;
  int rows = 0;
  // Its queries see keys from first_seen on. Of so many splits, this block has those from first_key to end_key.
  idx first_seen, first_key, end_key;
  int splits = 0;

  static METHOD idx start_of(const Params &p, idx stream) { return stream == 0 ? 0 : clamped(p.starts[stream * p.starts_step], p.tokens); }
  static METHOD idx first_slot(const Params &p, idx stream, idx start) { return start * p.heads_per_group.size / ROWS + stream; }

  // The tiles of a stream take the slots from its first_slot on, which leaves some empty. The later ones
  // see more keys, and so come first. All lanes construct it.
  METHOD Tile(const Params &p) {
    idx slot = gridDim.x - 1 - blockIdx.x, lane = threadIdx.x % 32, end = 0;
    group = peel(slot, p.groups), stream = start = keys = 0;
    for (idx base = 0; base < p.streams; base += 32) {
      idx own = least(base + lane, p.streams - 1), own_start = start_of(p, own), own_end = start_of(p, own + 1);
      idx own_keys = clamped(p.lengths[own * p.lengths_step], p.most_keys);
      int count = __popc(__ballot_sync(ALL_LANES, base + lane < p.streams && first_slot(p, own, own_start) <= slot));
      if (count == 0) break;
      stream = base + count - 1, start = exchange(own_start, count - 1), end = exchange(own_end, count - 1), keys = exchange(own_keys, count - 1);
    }
    queries = end - start, first = (slot - first_slot(p, stream, start)) * ROWS;
    if (queries <= 0 || !within(first, queries * p.heads_per_group.size)) return;
    rows = least(queries * p.heads_per_group.size - first, ROWS);
    first_seen = most(position(query(p, 0)) - p.before, 0);
    idx from = first_seen / 16 * 16, to = most(position(query(p, rows - 1)) + 1, from);
    idx wanted = most(least((to - from) / p.least_span, gridDim.y), 1), span = ((to - from) / wanted + 64) / 64 * 64;
    splits = most((to - from + span - 1) / span, 1), first_key = least(from + blockIdx.y * span, to), end_key = least(first_key + span, to);
  }

  METHOD idx position(idx query) const { return query + keys - queries; }
  METHOD idx query(const Params &p, int row) const {
    idx rest = first + row;
    return peel(rest, p.heads_per_group), rest;
  }
  // place returns where a row lies in a tensor of tokens and heads with these strides.
  METHOD idx place(const Params &p, int row, idx token_stride, idx head_stride) const {
    idx rest = first + row, head = peel(rest, p.heads_per_group) + group * p.heads_per_group.size;
    return (start + rest) * token_stride + head * head_stride;
  }

  // Nothing else of the cache is read: it may hold anything.
  METHOD bool has(idx key) const { return key >= first_seen && key < end_key; }

  // offset returns where a key lies in the cache, or 0 beyond the block's.
  METHOD idx offset(const Params &p, idx key) const {
    if (key >= end_key) return 0;
    idx row = peel(key, p.page);
    return clamped(p.table[stream * p.table_stream + key * p.table_step], p.pages - 1) * p.cache_page + group * p.cache_head + row * p.cache_row;
  }
};

// State is a row's softmax over some keys: its weighed sums, the largest score, and the total weight.
struct alignas(16) State { f32 sums[DEPTH], largest, total; };

// Joined is four columns of a State.
struct Joined {
  f32 sums[4] = {}, largest = minus_infinity(), total = 0;

  METHOD Joined(const State *states, int count, int stride, int column) {
    _Pragma("unroll 4") for (int i = 0; i < count; i++) {
      const State &state = states[i * stride];
      f32 other[4], top = fmaxf(largest, state.largest), base = top == minus_infinity() ? 0 : top;
      f32 own_weight = exp2_approx((largest - base) * LOG2_E), weight = exp2_approx((state.largest - base) * LOG2_E);
      load(other, state.sums + column);
      EACH(4) sums[j] = fmaf(other[j], weight, sums[j] * own_weight);
      largest = top, total = fmaf(state.total, weight, total * own_weight);
    }
  }
};

template <class F> DEVICE void each_run(const Tile &tile, F visit) {
  _Pragma("unroll 1") for (int i = threadIdx.x; i < tile.rows * (DEPTH / 4); i += THREADS) visit(i / (DEPTH / 4), i % (DEPTH / 4) * 4);
}

// finish joins the states that so many warps have left in shared memory, so far apart, and writes the result.
DEVICE void finish(const Params &p, const Tile &tile, const State *of_warps, int warps, int stride) {
  State *of_splits = (State *)p.parts + blockIdx.x * gridDim.y * ROWS;
  __syncthreads();
  if (tile.splits > 1) {
    each_run(tile, [&](int row, int column) {
      Joined joined(of_warps + row, warps, stride, column);
      State &to = of_splits[blockIdx.y * ROWS + row];
      store(to.sums + column, joined.sums);
      if (column == 0) to.largest = joined.largest, to.total = joined.total;
    });
    if (!arrives_last(p.counters + blockIdx.x, tile.splits)) return;
  }
  each_run(tile, [&](int row, int column) {
    Joined joined = tile.splits > 1 ? Joined(of_splits + row, tile.splits, ROWS, column) : Joined(of_warps + row, warps, stride, column);
    T *to = p.out + tile.place(p, row, p.row_length, p.width) + column, result[4];
    f32 share = joined.total == 0 ? 0 : 1 / joined.total;
    EACH(4) result[j] = op_cast<T>(joined.sums[j] * share);
    if (p.width == DEPTH) store(to, result);
    else EACH(4) if (column + j < p.width) to[j] = result[j];
  });
}

// attend_pages is the whole of a kernel. While the one before it still runs, a block finds its tile,
// and has its first keys brought to the L2 cache, which the writes of that kernel go through.
template <class F> DEVICE void attend_pages(const Params &p, F attend) {
  if (!p.indices_are_ready) pdl_wait();
  Tile tile(p);
  bool has_work = blockIdx.y < tile.splits;
  if (!has_work && blockIdx.y > 0) return;
  idx tail = Tile::start_of(p, p.streams) * p.row_length;
  if (has_work && p.indices_are_ready)
    _Pragma("unroll 2") for (idx key = tile.first_key + threadIdx.x; key < least(tile.end_key, tile.first_key + 2 * p.least_span); key += THREADS) {
      const T *row = p.cache + tile.offset(p, key);
      for (int column = 0; column < p.width; column += 128 / sizeof(T)) prefetch_line(row + column), prefetch_line(row + p.cache_values + column);
    }
  pdl_wait();
  if (has_work) attend(tile);
  if (blockIdx.y == 0)
    for (idx i = tail + (idx)blockIdx.x * THREADS + threadIdx.x; i < p.tokens * p.row_length; i += (idx)gridDim.x * THREADS) p.out[i] = T{};
}
