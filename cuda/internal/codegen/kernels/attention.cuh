// What the flash kernels share: which queries and keys a tile has.

// Keys is a range of them.
struct Keys { idx first, end; };

// Tile is some queries of one head and one text. Queries and keys are counted from the text's start.
struct Tile {
  idx batch, head, group, start, queries, keys, first;

  METHOD bool is_empty() const { return !within(first, queries); }
  METHOD idx position(idx query) const { return query + keys - queries; }

  METHOD const f32 *mask_row(const Params &p, idx query) const {
    const f32 *row = p.mask + batch * p.mask_batch + head * p.mask_head + start * p.mask_text;
    return MASK_ROWS == 2 ? row + least(query, queries - 1) * p.mask_row : row;
  }

  METHOD idx mask_column(const Params &p, idx key) const { return least(key, least(keys, p.mask_keys) - 1) * p.mask_column; }

  METHOD const T *q(const Params &p) const { return p.q + batch * p.q_batch + head * p.q_head + (start + first) * p.q_row; }
  METHOD const T *k(const Params &p) const { return p.k + batch * p.k_batch + group * p.k_head + start * p.k_row; }
  METHOD const T *v(const Params &p) const { return p.v + batch * p.v_batch + group * p.v_head + start * p.v_row; }
  METHOD T *result(const Params &p, idx query) const { return p.out + ((batch * p.queries + start + query) * p.heads.size + head) * p.width; }
  METHOD idx result_pitch(const Params &p) const { return p.heads.size * p.width; }

  // may_skip reports whether the keys outside the bands of count queries weigh nothing.
  // They do if each band has a key that is not masked, which is sought at its ends and at the query's own place. All lanes call it.
  METHOD bool may_skip(const Params &p, idx query, int count) const {
    if (!BANDED || MASK_ROWS == 0 || p.fill == minus_infinity()) return BANDED;
    bool masked = false;
    for (idx i = query + threadIdx.x % 32; i < least(query + count, queries); i += 32) {
      auto mask_at = [&](idx key) { return mask_row(p, i)[mask_column(p, most(key, 0))]; };
      masked |= position(i) < 0 || !(fmaxf(mask_at(position(i)), fmaxf(mask_at(position(i) - p.before), mask_at(position(i) + p.after))) >= p.fill / 2);
    }
    return !__any_sync(ALL_LANES, masked);
  }

  // visited returns the keys that count queries, from one on, are scored against.
  METHOD Keys visited(const Params &p, idx query, int count, bool skips) const {
    if (!BANDED || !skips) return {0, keys};
    return {most(position(query) - p.before, 0), least(position(query + count) + p.after, keys)};
  }

  // sees_all reports whether count keys exist, and lie in the band of each of so many queries.
  METHOD bool sees_all(const Params &p, idx query, int rows, idx key, int count) const {
    return key + count <= keys && (!BANDED || (key >= position(query) + rows - 1 - p.before && key + count - 1 <= position(query) + p.after));
  }
};

DEVICE idx text_start(const Params &p, idx text) { return text == 0 ? 0 : most(least(p.starts[text * p.starts_step], p.queries), 0); }

// find_tile returns a head's tile of so many queries. The tiles of packed text i take the slots from
// starts[i] / QUERIES + i on, which needs no prefix sum, and leaves some slots empty. All lanes call it.
template <int QUERIES> DEVICE Tile find_tile(const Params &p, idx batch, idx head, idx slot) {
  Tile tile = {batch, head, head, 0, p.queries, p.keys, slot * QUERIES};
  peel(tile.group, p.heads_per_group);
  if constexpr (PACKED) {
    idx text = 0, count = least(p.texts, slot + 1), lane = threadIdx.x % 32;
    for (idx step = 0; step != 1;) {
      step = (count + 31) / 32;
      idx own = text + least(lane * step, count - 1), start = text_start(p, own), end = text_start(p, own + 1);
      int last = most(__popc(__ballot_sync(ALL_LANES, lane * step < count && start / QUERIES + own <= slot)) - 1, 0);
      text += last * step, count = least(step, count - last * step);
      tile.start = exchange(start, last), tile.queries = tile.keys = most(exchange(end, last) - tile.start, 0);
    }
    tile.first = (slot - tile.start / QUERIES - text) * QUERIES;
  }
  return tile;
}

// clear_tail zeroes the rows behind the last packed text, N elements at a time, with so many threads of each block.
template <int N> DEVICE void clear_tail(const Params &p, int threads) {
  const T zeros[N] = {};
  idx row = p.heads.size * p.width;
  for (idx i = text_start(p, p.texts) * row + ((idx)blockIdx.x * threads + threadIdx.x) * N; i < p.queries * row; i += (idx)gridDim.x * threads * N) store(p.out + i, zeros);
}

// tile_of numbers the tiles. Packed ones come by slot, so that the empty texts are last. Others come by head,
// which shares keys, and then from both ends in turn: under a causal mask, each two take about as long.
template <int QUERIES> DEVICE Tile tile_of(const Params &p, idx item) {
  idx turn = PACKED ? 0 : peel(item, p.slots), head = peel(item, p.heads);
  if (PACKED) return find_tile<QUERIES>(p, 0, head, item);
  return find_tile<QUERIES>(p, item, head, turn % 2 ? turn / 2 : p.slots.size - 1 - turn / 2);
}

// each_tile calls work with the tiles of a block, which takes runs of so many items in turn with the
// others. It finds the first while the kernel before this one still runs, if the starts allow.
template <int QUERIES, class F> DEVICE void each_tile(const Params &p, int run, F work) {
  if (PACKED && !p.starts_are_ready) pdl_wait();
  idx tokens = PACKED ? text_start(p, p.texts) : 1;
  _Pragma("unroll 1") for (idx item = blockIdx.x * run; item < p.items; item += run == 2 && item % 2 == 0 ? 1 : (gridDim.x - 1) * run + 1) {
    Tile tile = tile_of<QUERIES>(p, item);
    if (tile.start >= tokens) break;
    if (tile.is_empty()) continue;
    pdl_wait();
    work(tile);
  }
}

// attend_and_clear is the whole of a kernel whose threads all take each tile.
template <int QUERIES, int N, class F> DEVICE void attend_and_clear(const Params &p, F attend) {
  if constexpr (PACKED) {
    each_tile<QUERIES>(p, 1, [&](const Tile &tile) { attend(tile), __syncthreads(); });
    pdl_wait();
    clear_tail<N>(p, blockDim.x);
  } else {
    pdl_wait();
    attend(tile_of<QUERIES>(p, blockIdx.x));
  }
}

// zero_weighed returns the sum of a column of the values by weights of zero, which is NaN unless all are finite.
DEVICE f32 zero_weighed(const Params &p, const Tile &tile, idx column) {
  const T *v = tile.v(p) + column * p.v_column;
  f32 sum = 0;
  _Pragma("unroll 1") for (idx key = 0; key < tile.keys; key++) sum += 0 * op_cast<f32>(v[key * p.v_row]);
  return sum;
}

// load_bias reads a thread's share of a full mask, for a warp's 16 queries and 4 * N keys.
template <int N> DEVICE void load_bias(f32 (&bias)[2][N], const Params &p, const Tile &tile, idx query, idx key) {
  int lane = threadIdx.x % 32;
  bool is_dense = p.mask_column == 1 && key + 4 * N <= least(tile.keys, p.mask_keys);
  key += lane % 4 * 2;
  UNROLL for (int row = 0; row < 2; row++) {
    const f32 *line = tile.mask_row(p, query + row * 8 + lane / 4);
    if (is_dense && (u64)(line + key) % 8 == 0) EACH(N / 2) load(*(f32(*)[2])&bias[row][2 * j], line + key + 8 * j);
    else if (is_dense) EACH(N) bias[row][j] = line[key + column_of(j)];
    else EACH(N) bias[row][j] = line[tile.mask_column(p, key + column_of(j))];
  }
}
