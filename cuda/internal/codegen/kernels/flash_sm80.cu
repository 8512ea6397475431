// Flash attention in half precision: one pass over the keys with an online softmax,
// so that no score reaches memory. A warp takes 16 queries of one head. Where queries
// are few, PARTS warps take the same ones, each with its share of a tile of KEYS.
constexpr bool IS_BF16 = same<T, bf16>;
constexpr int THREADS = 128, QUERIES = 64 / PARTS, SHARE = KEYS / PARTS;
// Rows in shared memory are padded, so that eight of them start in different banks.
constexpr int K_PITCH = DEPTH + 8, V_PITCH = WIDTH + 8, Q_PITCH = K_PITCH > V_PITCH ? K_PITCH : V_PITCH;
constexpr f32 LOG2_E = 1.44269504f;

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

// The four lanes of a quad share a row.
template <class F> DEVICE f32 across_quad(f32 x, F join) {
  x = join(x, exchange(x, threadIdx.x % 32 ^ 1));
  return join(x, exchange(x, threadIdx.x % 32 ^ 2));
}

// Rows is the state of a warp's queries. A thread has parts of two rows, eight apart.
struct Rows {
  u32 queries[DEPTH / 16][4];
  f32 acc[WIDTH / 8][4] = {}, largest[2], total[2] = {};

  // A mask may hold the lowest float, so it is added before the change of base, which would overflow.
  static METHOD f32 factor(const Params &p) { return MASK_ROWS > 0 ? LOG2_E : p.scale * LOG2_E; }
  static METHOD f32 lowest() { return op_bitcast<f32>(0xff800000u); }

  // raise restates a row against a new largest score, and returns what to subtract from scores.
  METHOD f32 raise(const Params &p, int row, f32 top) {
    f32 base = top == lowest() ? 0 : top, shrink = exp2_approx((largest[row] - base) * factor(p));
    largest[row] = top, total[row] *= shrink;
    EACH(WIDTH / 4) acc[j / 2][2 * row + j % 2] *= shrink;
    return base;
  }

  // take folds in the first CHUNKS * 16 keys of a share, of which so many exist.
  template <int CHUNKS, bool IS_WHOLE> METHOD void take(const Params &p, const T *k, const T *v, const f32 (&mask)[MASK_ROWS + 1][SHARE / 4], int keys) {
    int lane = threadIdx.x % 32;
    f32 scores[2 * CHUNKS][4] = {};
    UNROLL for (int depth = 0; depth < DEPTH / 16; depth++) UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
      u32 b[4];
      ldmatrix<false>(b, k + (chunk * 16 + lane / 16 * 8 + lane % 8) * K_PITCH + depth * 16 + lane / 8 % 2 * 8);
      EACH(2) mma_sync<IS_BF16>(scores[2 * chunk + j], queries[depth], b[2 * j], b[2 * j + 1]);
    }

    UNROLL for (int row = 0; row < 2; row++) {
      f32 top = largest[row];
      EACH(4 * CHUNKS) {
        f32 &score = scores[j / 2][2 * row + j % 2];
        if constexpr (MASK_ROWS > 0) score = fmaf(score, p.scale, mask[row % MASK_ROWS][j]);
        if (!IS_WHOLE && j / 2 * 8 + lane % 4 * 2 + j % 2 >= keys) score = lowest();
        top = fmaxf(top, score);
      }
      f32 base = raise(p, row, across_quad(top, [](f32 x, f32 y) { return fmaxf(x, y); }));
      EACH(4 * CHUNKS) {
        f32 &score = scores[j / 2][2 * row + j % 2];
        total[row] += score = exp2_approx((score - base) * factor(p));
      }
    }

    UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
      u32 weights[4];
      EACH(4) weights[j] = to_pair<IS_BF16>(scores[2 * chunk + j / 2][j % 2 * 2], scores[2 * chunk + j / 2][j % 2 * 2 + 1]);
      UNROLL for (int column = 0; column < WIDTH / 16; column++) {
        u32 b[4];
        ldmatrix<true>(b, v + (chunk * 16 + lane % 16) * V_PITCH + column * 16 + lane / 16 * 8);
        EACH(2) mma_sync<IS_BF16>(acc[2 * column + j], weights, b[2 * j], b[2 * j + 1]);
      }
    }
  }

  // A warp passes its state on as STATE floats for each lane, 32 apart.
  static constexpr int STATE = WIDTH / 2 + 4;

  METHOD void give(f32 *to) const {
    EACH(2) to[32 * j] = largest[j], to[32 * (2 + j)] = total[j];
    EACH(WIDTH / 2) to[32 * (4 + j)] = acc[j / 4][j % 4];
  }

  METHOD void gather(const Params &p, const f32 *from) {
    UNROLL for (int row = 0; row < 2; row++) {
      f32 top = largest[row];
      EACH(PARTS - 1) top = fmaxf(top, from[32 * (j * STATE + row)]);
      f32 base = raise(p, row, top);
      UNROLL for (int part = 0; part < PARTS - 1; part++) {
        const f32 *other = from + 32 * part * STATE;
        f32 weight = exp2_approx((other[32 * row] - base) * factor(p));
        total[row] = fmaf(other[32 * (2 + row)], weight, total[row]);
        EACH(WIDTH / 4) {
          f32 &sum = acc[j / 2][2 * row + j % 2];
          sum = fmaf(other[32 * (4 + j / 2 * 4 + 2 * row + j % 2)], weight, sum);
        }
      }
    }
  }

  METHOD void write(const Params &p, T *to) {
    int lane = threadIdx.x % 32;
    UNROLL for (int row = 0; row < 2; row++) {
      f32 all = across_quad(total[row], [](f32 x, f32 y) { return x + y; }), share = 1 / all;
      bool weighs_nothing = p.zero_masked && !(all > 0);
      EACH(WIDTH / 8) {
        u32 pair = to_pair<IS_BF16>(acc[j][2 * row] * share, acc[j][2 * row + 1] * share);
        *(u32 *)(to + (row * 8 + lane / 4) * Q_PITCH + j * 8 + lane % 4 * 2) = weighs_nothing ? 0 : pair;
      }
    }
  }
};

KERNEL(THREADS, DEPTH + WIDTH <= 64 && MASK_ROWS < 2 ? 6 : DEPTH + WIDTH <= 128 && MASK_ROWS < 2 ? 4 : 2) {
  Tiles &tiles = *(Tiles *)dynamic_shared();
  int lane = threadIdx.x % 32, query_tile = threadIdx.x / 32 / PARTS, part = threadIdx.x / 32 % PARTS;
  idx batch = blockIdx.x, first = peel(batch, p.query_tiles) * QUERIES, head = peel(batch, p.heads), group = head;
  peel(group, p.heads_per_group);
  idx own = first + query_tile * 16;
  const T *k = p.k + batch * p.k_batch + group * p.k_head, *v = p.v + batch * p.v_batch + group * p.v_head;
  const f32 *masks = p.mask + batch * p.mask_batch + head * p.mask_head;
  auto start_keys = [&](idx from) {
    if (auto &stage = tiles.stages[from / KEYS % 2]; from < p.keys) {
      start_tile<KEYS, DEPTH, K_PITCH>(stage.k, k + from * p.k_row, p.k_row, p.keys - from, p.depth);
      start_tile<KEYS, WIDTH, V_PITCH>(stage.v, v + from * p.v_row, p.v_row, p.keys - from, p.width);
      if (idx key = from + threadIdx.x; MASK_ROWS == 1 && threadIdx.x < KEYS)
        cp_async_4(stage.mask + threadIdx.x, masks + (key < p.keys ? key * p.mask_key : 0), key < p.keys);
    }
    cp_async_commit();
  };
  pdl_wait();
  start_tile<QUERIES, DEPTH, Q_PITCH>(tiles.q, p.q + batch * p.q_batch + head * p.q_head + first * p.q_row, p.q_row, p.queries - first, p.depth);
  start_keys(0), start_keys(KEYS);

  Rows rows;
  EACH(2) rows.largest[j] = Rows::lowest();
  T *own_rows = tiles.q + query_tile * 16 * Q_PITCH;
  for (idx from = 0; from < p.keys; from += KEYS) {
    auto place = [&](int j) { return part * SHARE + j / 2 * 8 + lane % 4 * 2 + j % 2; }; // of a thread's keys in the tile
    f32 mask[MASK_ROWS + 1][SHARE / 4];
    if constexpr (MASK_ROWS == 2) UNROLL for (int row = 0; row < 2; row++) {
      idx query = own + row * 8 + lane / 4;
      const f32 *line = masks + (query < p.queries ? query : 0) * p.mask_row;
      EACH(SHARE / 4) mask[row][j] = from + place(j) < p.keys ? line[(from + place(j)) * p.mask_key] : 0;
    }
    cp_async_wait<1>();
    __syncthreads();
    if (idx left = p.keys - from - part * SHARE; own < p.queries && left > 0) {
      if (from == 0) EACH(DEPTH / 16) ldmatrix<false>(rows.queries[j], own_rows + lane % 16 * Q_PITCH + j * 16 + lane / 16 * 8);
      auto &stage = tiles.stages[from / KEYS % 2];
      if constexpr (MASK_ROWS == 1) EACH(SHARE / 8) load(*(f32(*)[2])&mask[0][2 * j], stage.mask + place(2 * j));
      const T *own_k = stage.k + part * SHARE * K_PITCH, *own_v = stage.v + part * SHARE * V_PITCH;
      if (SHARE == 64 && left >= SHARE) rows.take<SHARE / 16, true>(p, own_k, own_v, mask, SHARE);
      else if (SHARE == 64 && left <= 16) rows.take<1, false>(p, own_k, own_v, mask, left);
      else rows.take<SHARE / 16, false>(p, own_k, own_v, mask, left < SHARE ? left : SHARE);
    }
    if (from + 2 * KEYS < p.keys) __syncthreads();
    start_keys(from + 2 * KEYS);
  }

  if constexpr (PARTS > 1) {
    f32 *states = (f32 *)tiles.stages + query_tile * (PARTS - 1) * 32 * Rows::STATE + lane;
    __syncthreads();
    if (part > 0) rows.give(states + (part - 1) * 32 * Rows::STATE);
    __syncthreads();
    if (part > 0) return;
    rows.gather(p, states);
  }

  // Through shared memory, so that the result leaves in whole vectors.
  __syncwarp();
  rows.write(p, own_rows);
  __syncwarp();
  EACH(WIDTH / 16) {
    u32 chunk = j * 32 + lane;
    int row = chunk / (WIDTH / 8), column = chunk % (WIDTH / 8) * 8;
    T vector[8];
    load(vector, own_rows + row * Q_PITCH + column);
    if (own + row < p.queries && column < p.width) store(p.out + ((batch * p.queries + own + row) * p.heads.size + head) * p.width + column, vector);
  }
}
