// Flash attention on the ordinary cores, in float32, for any strides. A warp takes
// 16 queries, and its threads hold the scores as tensor cores would leave them.
constexpr int THREADS = 128, QUERIES = 64, PITCH = DEPTH + 4;

struct Tiles { f32 q[QUERIES * PITCH], k[KEYS * PITCH], v[KEYS * WIDTH]; };

// copy_tile fills what lies beyond so many rows and columns with zeros.
template <int ROWS, int COLUMNS, int TO_PITCH> DEVICE void copy_tile(f32 *to, const T *from, idx row_step, idx column_step, idx rows, idx columns) {
  _Pragma("unroll 16") for (int j = 0; j < ROWS * COLUMNS / THREADS; j++) {
    int row = (j * THREADS + threadIdx.x) / COLUMNS, column = (j * THREADS + threadIdx.x) % COLUMNS;
    to[row * TO_PITCH + column] = row < rows && column < columns ? op_cast<f32>(from[row * row_step + column * column_step]) : 0;
  }
}

DEVICE void multiply_keys(f32 (&scores)[KEYS / 8][4], const f32 *q, const f32 *k) {
  _Pragma("unroll 4") for (int depth = 0; depth < DEPTH; depth += 4) {
    f32 queries[2][4], key[4];
    EACH(2) load(queries[j], q + j * 8 * PITCH + depth);
    UNROLL for (int n = 0; n < KEYS / 4; n++) {
      load(key, k + column_of(n) * PITCH + depth);
      EACH(8) scores[n / 2][j / 4 * 2 + n % 2] = fmaf(queries[j / 4][j % 4], key[j % 4], scores[n / 2][j / 4 * 2 + n % 2]);
    }
  }
}

// A thread sums four neighbours of each 16 columns of the values.
DEVICE void multiply_values(f32 (&acc)[2][WIDTH / 4], const f32 (&weights)[KEYS / 8][4], const f32 *v) {
  UNROLL for (int key = 0; key < KEYS; key++) {
    f32 weight[2], value[4];
    EACH(2) weight[j] = exchange(weights[key / 8][2 * j + key % 2], threadIdx.x % 32 / 4 * 4 + key % 8 / 2);
    UNROLL for (int n = 0; n < WIDTH / 16; n++) {
      load(value, v + key * WIDTH + n * 16);
      EACH(8) acc[j / 4][n * 4 + j % 4] = fmaf(weight[j / 4], value[j % 4], acc[j / 4][n * 4 + j % 4]);
    }
  }
}

DEVICE void attend(const Params &p, const Tile &tile) {
  Tiles &tiles = *(Tiles *)dynamic_shared();
  int lane = threadIdx.x % 32;
  idx own = tile.first + threadIdx.x / 32 * 16;
  copy_tile<QUERIES, DEPTH, PITCH>(tiles.q, tile.q(p), p.q_row, p.q_column, tile.queries - tile.first, p.depth);
  bool skips = tile.may_skip(p, tile.first, QUERIES);
  Keys all = tile.visited(p, tile.first, QUERIES, skips), needed = tile.visited(p, own, 16, skips);
  Softmax softmax;
  softmax.reset();
  f32 acc[2][WIDTH / 4] = {};
  for (idx key = all.first; key < all.end; key += KEYS) {
    if (key != all.first) __syncthreads();
    copy_tile<KEYS, DEPTH, PITCH>(tiles.k, tile.k(p) + key * p.k_row, p.k_row, p.k_column, tile.keys - key, p.depth);
    copy_tile<KEYS, WIDTH, WIDTH>(tiles.v, tile.v(p) + key * p.v_row, p.v_row, p.v_column, tile.keys - key, p.width);
    __syncthreads();
    if (own >= tile.queries || key >= needed.end || key + KEYS <= needed.first) continue;
    f32 scores[KEYS / 8][4] = {};
    multiply_keys(scores, tiles.q + (own - tile.first + lane / 4) * PITCH, tiles.k + lane % 4 * 2 * PITCH);
    UNROLL for (int row = 0; row < 2; row++) {
      idx query = own + row * 8 + lane / 4, lane_key = key + lane % 4 * 2;
      Edge edge(p, tile, query, lane_key);
      EACH(KEYS / 4) {
        f32 &x = scores[j / 2][2 * row + j % 2];
        x = score<false>(p, x, MASK_ROWS > 0 ? tile.mask_row(p, query)[tile.mask_column(p, lane_key + column_of(j))] : 0, edge, column_of(j));
      }
    }
    f32 shrink[2];
    softmax.weigh(scores, 1, shrink);
    EACH(WIDTH / 2) acc[j % 2][j / 2] *= shrink[j % 2];
    multiply_values(acc, scores, tiles.v + lane % 4 * 4);
  }
  UNROLL for (int row = 0; row < 2; row++) {
    idx query = own + row * 8 + lane / 4;
    f32 share = softmax.share(p, row);
    if (query >= tile.queries) continue;
    T *out = tile.result(p, query);
    EACH(WIDTH / 4) if (int column = j / 4 * 16 + lane % 4 * 4 + j % 4; column < p.width) out[column] = op_cast<T>(acc[row][j] * share);
    if (p.zero_nan && share != share)
      for (int column = lane % 4 * 4; column < p.width; column += column % 4 == 3 ? 13 : 1) out[column] = op_cast<T>(zero_weighed(p, tile, column));
  }
}

KERNEL(THREADS, WIDTH <= 64 ? 4 : 2) {
  attend_and_clear<QUERIES, 1>(p, [&](const Tile &tile) { attend(p, tile); });
}
