// Attention of half precision in one pass over the keys, with a running softmax,
// so that no score reaches memory. A block takes 64 queries of one head, a warp 16.
constexpr bool IS_BF16 = same<T, bf16>;
constexpr int TILE = 64, THREADS = 128;
// Rows in shared memory are padded, so that eight of them start in different banks.
constexpr int K_PITCH = DEPTH + 8, V_PITCH = WIDTH + 8, Q_PITCH = K_PITCH > V_PITCH ? K_PITCH : V_PITCH;
constexpr f32 LOG2_E = 1.44269504f;

struct Tiles {
  T q[TILE * Q_PITCH]; // and, at the end, the result
  struct { T k[TILE * K_PITCH], v[TILE * V_PITCH]; } stages[2];
};

// start_tile fills what lies beyond so many rows and columns with zeros.
template <int COLUMNS, int PITCH> DEVICE void start_tile(T *to, const T *from, idx stride, idx rows, idx columns) {
  EACH(TILE * COLUMNS / 8 / THREADS) {
    u32 chunk = j * THREADS + threadIdx.x;
    int row = chunk / (COLUMNS / 8), column = chunk % (COLUMNS / 8) * 8;
    bool present = row < rows && column < columns;
    start_copy(to + row * PITCH + column, from + (present ? row * stride + column : 0), present);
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
  f32 sums[WIDTH / 8][4] = {}, largest[2], total[2] = {};

  // take folds in the first CHUNKS * 16 keys of a tile, of which so many exist.
  template <int CHUNKS, bool IS_WHOLE> METHOD void take(const Params &p, const T *k, const T *v, const f32 (&mask)[MASK_ROWS + 1][16], int keys) {
    int lane = threadIdx.x % 32;
    f32 scores[2 * CHUNKS][4] = {};
    UNROLL for (int depth = 0; depth < DEPTH / 16; depth++) UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
      u32 b[4];
      load_blocks<false>(b, k + (chunk * 16 + lane / 16 * 8 + lane % 8) * K_PITCH + depth * 16 + lane / 8 % 2 * 8);
      EACH(2) multiply_add<IS_BF16>(scores[2 * chunk + j], queries[depth], b[2 * j], b[2 * j + 1]);
    }

    // A mask may hold the lowest float, so it is added before the change of base, which would overflow.
    f32 factor = MASK_ROWS > 0 ? LOG2_E : p.scale * LOG2_E, lowest = op_bitcast<f32>(0xff800000u);
    UNROLL for (int row = 0; row < 2; row++) {
      f32 top = largest[row];
      EACH(4 * CHUNKS) {
        f32 &score = scores[j / 2][2 * row + j % 2];
        if constexpr (MASK_ROWS > 0) score = fmaf(score, p.scale, mask[row % MASK_ROWS][j]);
        if (!IS_WHOLE && j / 2 * 8 + lane % 4 * 2 + j % 2 >= keys) score = lowest;
        top = fmaxf(top, score);
      }
      top = across_quad(top, [](f32 x, f32 y) { return fmaxf(x, y); });
      f32 base = top == lowest ? 0 : top, shrink = quick_exp2((largest[row] - base) * factor);
      largest[row] = top, total[row] *= shrink;
      EACH(WIDTH / 4) sums[j / 2][2 * row + j % 2] *= shrink;
      EACH(4 * CHUNKS) {
        f32 &score = scores[j / 2][2 * row + j % 2];
        total[row] += score = quick_exp2((score - base) * factor);
      }
    }

    UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
      u32 weights[4];
      EACH(4) weights[j] = to_pair<IS_BF16>(scores[2 * chunk + j / 2][j % 2 * 2], scores[2 * chunk + j / 2][j % 2 * 2 + 1]);
      UNROLL for (int column = 0; column < WIDTH / 16; column++) {
        u32 b[4];
        load_blocks<true>(b, v + (chunk * 16 + lane % 16) * V_PITCH + column * 16 + lane / 16 * 8);
        EACH(2) multiply_add<IS_BF16>(sums[2 * column + j], weights, b[2 * j], b[2 * j + 1]);
      }
    }
  }

  METHOD void write(const Params &p, T *to) {
    int lane = threadIdx.x % 32;
    UNROLL for (int row = 0; row < 2; row++) {
      f32 all = across_quad(total[row], [](f32 x, f32 y) { return x + y; }), share = 1 / all;
      bool weighs_nothing = p.zero_masked && !(all > 0);
      EACH(WIDTH / 8) {
        u32 pair = to_pair<IS_BF16>(sums[j][2 * row] * share, sums[j][2 * row + 1] * share);
        *(u32 *)(to + (row * 8 + lane / 4) * Q_PITCH + j * 8 + lane % 4 * 2) = weighs_nothing ? 0 : pair;
      }
    }
  }
};

KERNEL(THREADS, DEPTH + WIDTH <= 128 && MASK_ROWS < 2 ? 4 : 2) {
  release_next();
  Tiles &tiles = *(Tiles *)dynamic_shared();
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  idx batch = blockIdx.x, first = peel(batch, p.query_tiles) * TILE, head = peel(batch, p.heads), group = head;
  peel(group, p.heads_per_group);
  idx own = first + warp * 16;
  const T *k = p.k + batch * p.k_batch + group * p.k_head, *v = p.v + batch * p.v_batch + group * p.v_head;
  auto start_keys = [&](idx from) {
    if (from < p.keys) {
      start_tile<DEPTH, K_PITCH>(tiles.stages[from / TILE % 2].k, k + from * p.k_row, p.k_row, p.keys - from, p.depth);
      start_tile<WIDTH, V_PITCH>(tiles.stages[from / TILE % 2].v, v + from * p.v_row, p.v_row, p.keys - from, p.width);
    }
    commit_copies();
  };
  await_previous();
  start_tile<DEPTH, Q_PITCH>(tiles.q, p.q + batch * p.q_batch + head * p.q_head + first * p.q_row, p.q_row, p.queries - first, p.depth);
  start_keys(0), start_keys(TILE);

  Rows rows;
  EACH(2) rows.largest[j] = op_bitcast<f32>(0xff800000u);
  T *own_rows = tiles.q + warp * 16 * Q_PITCH;
  for (idx from = 0; from < p.keys; from += TILE) {
    f32 mask[MASK_ROWS + 1][16];
    UNROLL for (int row = 0; row < MASK_ROWS; row++) {
      idx query = own + row * 8 + lane / 4;
      const f32 *line = p.mask + batch * p.mask_batch + head * p.mask_head + (query < p.queries ? query : 0) * p.mask_row;
      EACH(16) {
        idx key = from + j / 2 * 8 + lane % 4 * 2 + j % 2;
        mask[row][j] = key < p.keys ? line[key * p.mask_key] : 0;
      }
    }
    await_copies<1>();
    __syncthreads();
    if (own < p.queries) {
      if (from == 0) EACH(DEPTH / 16) load_blocks<false>(rows.queries[j], own_rows + lane % 16 * Q_PITCH + j * 16 + lane / 16 * 8);
      auto &stage = tiles.stages[from / TILE % 2];
      if (idx left = p.keys - from; left >= TILE) rows.take<4, true>(p, stage.k, stage.v, mask, TILE);
      else if (left > 16) rows.take<4, false>(p, stage.k, stage.v, mask, left);
      else rows.take<1, false>(p, stage.k, stage.v, mask, left);
    }
    if (from + 2 * TILE < p.keys) __syncthreads();
    start_keys(from + 2 * TILE);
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
