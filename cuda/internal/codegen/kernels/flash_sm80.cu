// Flash attention in half precision: one pass over the keys with an online softmax,
// so that no score reaches memory. A warp takes 16 queries of one head. Where queries
// are few, PARTS warps take the same ones, each with its share of a tile of KEYS.
constexpr int THREADS = 128, QUERIES = 64 / PARTS;

struct Tiles {
  T q[QUERIES * Q_PITCH]; // and, at the end, the result
  struct { T k[KEYS * K_PITCH], v[KEYS * V_PITCH]; f32 mask[KEYS]; } stages[2];
};

// start_tile fills what lies beyond so many rows and columns with zeros.
template <int ROWS, int COLUMNS, int PITCH> DEVICE void start_tile(T *to, const T *from, idx stride, idx rows, idx columns) {
  constexpr int CHUNKS = ROWS * COLUMNS / 8;
  EACH((CHUNKS + THREADS - 1) / THREADS) {
    u32 chunk = j * THREADS + threadIdx.x % THREADS;
    int row = chunk / (COLUMNS / 8), column = chunk % (COLUMNS / 8) * 8;
    bool present = row < rows && column < columns;
    if (chunk < CHUNKS) cp_async_16(to + row * PITCH + column, from + (present ? row * stride + column : 0), present);
  }
}

// SharedRows are those of one of PARTS warps.
struct SharedRows : Rows {
  // A warp passes its state on as STATE floats for each lane, 32 apart.
  static constexpr int STATE = WIDTH / 2 + 4;

  METHOD void give(f32 *to) const {
    EACH(2) to[32 * j] = largest[j], to[32 * (2 + j)] = total[j];
    EACH(WIDTH / 2) to[32 * (4 + j)] = acc[j / 4][j % 4];
  }

  METHOD void gather(const f32 *from) {
    UNROLL for (int row = 0; row < 2; row++) {
      f32 top = largest[row];
      EACH(PARTS - 1) top = fmaxf(top, from[32 * (j * STATE + row)]);
      shrink(row, raise(row, top));
      UNROLL for (int part = 0; part < PARTS - 1; part++) {
        const f32 *other = from + 32 * part * STATE;
        f32 weight = exp2_approx((other[32 * row] - top) * LOG2_E);
        total[row] = fmaf(other[32 * (2 + row)], weight, total[row]);
        EACH(WIDTH / 4) {
          f32 &sum = acc[j / 2][2 * row + j % 2];
          sum = fmaf(other[32 * (4 + j / 2 * 4 + 2 * row + j % 2)], weight, sum);
        }
      }
    }
  }
};

DEVICE void attend(const Params &p, const Tile &tile) {
  Tiles &tiles = *(Tiles *)dynamic_shared();
  int lane = threadIdx.x % 32, query_tile = threadIdx.x / 32 / PARTS, part = threadIdx.x / 32 % PARTS;
  idx own = tile.first + query_tile * 16;
  const T *k = tile.k(p), *v = tile.v(p);
  start_tile<QUERIES, DEPTH, Q_PITCH>(tiles.q, tile.q(p), p.q_row, tile.queries - tile.first, p.depth);
  bool skips = tile.may_skip(p, tile.first, QUERIES);
  Keys all = tile.visited(p, tile.first, QUERIES, skips), needed = tile.visited(p, own, 16, skips);
  auto stage_of = [&](idx from) -> auto & { return tiles.stages[(from - all.first) / KEYS % 2]; };
  auto start_keys = [&](idx from) {
    if (auto &stage = stage_of(from); from < all.end) {
      start_tile<KEYS, DEPTH, K_PITCH>(stage.k, k + from * p.k_row, p.k_row, tile.keys - from, p.depth);
      start_tile<KEYS, WIDTH, V_PITCH>(stage.v, v + from * p.v_row, p.v_row, tile.keys - from, p.width);
      if (MASK_ROWS == 1 && threadIdx.x < KEYS) cp_async_4(stage.mask + threadIdx.x, tile.mask_row(p, 0) + tile.mask_column(p, from + threadIdx.x), true);
    }
    cp_async_commit();
  };
  start_keys(all.first), start_keys(all.first + KEYS);

  SharedRows rows;
  rows.reset();
  T *own_rows = tiles.q + query_tile * 16 * Q_PITCH;
  for (idx from = all.first; from < all.end; from += KEYS) {
    idx key = from + part * SHARE, lane_key = key + lane % 4 * 2;
    bool has_work = own < tile.queries && key < needed.end && key + SHARE > needed.first;
    f32 mask[2][SHARE / 4];
    if (MASK_ROWS == 2 && has_work) load_bias(mask, p, tile, own, key);
    cp_async_wait<1>();
    __syncthreads();
    if (from == all.first) EACH(DEPTH / 16) ldmatrix<false>(rows.queries[j], own_rows + lane % 16 * Q_PITCH + j * 16 + lane / 16 * 8);
    if (has_work) {
      auto &stage = stage_of(from);
      if constexpr (MASK_ROWS == 1) EACH(SHARE / 8) load(*(f32(*)[2])&mask[0][2 * j], stage.mask + (lane_key - from) + j * 8);
      const T *own_k = stage.k + part * SHARE * K_PITCH, *own_v = stage.v + part * SHARE * V_PITCH;
      Edge edges[2] = {{p, tile, own + lane / 4, lane_key}, {p, tile, own + lane / 4 + 8, lane_key}};
      if (SHARE == 64 && tile.sees_all(p, own, 16, key, SHARE)) rows.take<SHARE / 16, true>(p, own_k, own_v, mask, edges);
      else if (SHARE == 64 && needed.end - key <= 16) rows.take<1, false>(p, own_k, own_v, mask, edges);
      else rows.take<SHARE / 16, false>(p, own_k, own_v, mask, edges);
    }
    if (from + 2 * KEYS < all.end) __syncthreads();
    start_keys(from + 2 * KEYS);
  }

  if constexpr (PARTS > 1) {
    f32 *states = (f32 *)tiles.stages + query_tile * (PARTS - 1) * 32 * SharedRows::STATE + lane;
    __syncthreads();
    if (part > 0) rows.give(states + (part - 1) * 32 * SharedRows::STATE);
    __syncthreads();
    if (part > 0) return;
    rows.gather(states);
  }
  __syncwarp();
  rows.finish(p, tile, own, rows.acc, [&](int row, int vector) { return own_rows + row * Q_PITCH + vector * 8; });
}

KERNEL(THREADS, MASK_ROWS == 2 || DEPTH + WIDTH > 128 ? 2 : DEPTH + WIDTH > 64 ? 4 : PACKED || BANDED ? 5 : 6) {
  attend_and_clear<QUERIES, 8>(p, [&](const Tile &tile) { attend(p, tile); });
}
