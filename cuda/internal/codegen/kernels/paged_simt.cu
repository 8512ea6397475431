// Attention over pages on the ordinary cores. The warps take runs of 32 keys in turn, for all of a
// tile's rows. A lane scores one key, and then sums every 32nd column of their values.
constexpr int COLUMNS = (DEPTH + 31) / 32;

struct Shared {
  f32 q[ROWS][DEPTH], weights[WARPS][32][ROWS];
  State states[WARPS * ROWS];
};

template <class F> DEVICE f32 across_warp(f32 x, F join) {
  UNROLL for (int distance = 16; distance > 0; distance /= 2) x = join(x, exchange(x, threadIdx.x % 32 ^ distance));
  return x;
}

DEVICE void multiply(const Params &p, f32 (&products)[ROWS], const Shared &shared, const T *key) {
  _Pragma("unroll 4") for (int column = 0; column < p.width; column += RUN) {
    T k[RUN];
    load(k, key + column * p.cache_column);
    UNROLL for (int row = 0; row < ROWS; row++) {
      f32 q[RUN];
      load(q, shared.q[row] + column);
      EACH(RUN) products[row] = fmaf(q[j], op_cast<f32>(k[j]), products[row]);
    }
  }
}

DEVICE void attend(const Params &p, const Tile &tile) {
  Shared &shared = *(Shared *)dynamic_shared();
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  for (int i = threadIdx.x; i < ROWS * DEPTH; i += THREADS) {
    int row = i / DEPTH, column = i % DEPTH;
    shared.q[row][column] = row < tile.rows && column < p.width ? op_cast<f32>(p.q[tile.place(p, row, p.q_token, p.q_head) + column * p.q_column]) : 0;
  }
  __syncthreads();

  f32 sums[ROWS][COLUMNS] = {}, largest[ROWS], total[ROWS] = {};
  EACH(ROWS) largest[j] = minus_infinity();
  for (idx first = tile.first_key + warp * 32; first < tile.end_key; first += THREADS) {
    idx offset = tile.offset(p, first + lane);
    f32 weights[ROWS] = {};
    if (tile.has(first + lane)) multiply(p, weights, shared, p.cache + offset);
    UNROLL for (int row = 0; row < ROWS; row++) {
      f32 own = score<false>(p, weights[row], 0, Edge(p, tile, tile.query(p, row), first), lane);
      f32 top = fmaxf(largest[row], across_warp(own, [](f32 x, f32 y) { return fmaxf(x, y); })), base = top == minus_infinity() ? 0 : top;
      f32 shrink = exp2_approx((largest[row] - base) * LOG2_E);
      weights[row] = exp2_approx((own - base) * LOG2_E), largest[row] = top, total[row] = fmaf(total[row], shrink, weights[row]);
      EACH(COLUMNS) sums[row][j] *= shrink;
    }
    __syncwarp();
    store(shared.weights[warp][lane], weights);
    __syncwarp();

    // The values of several keys are in flight together.
    constexpr int BATCH = COLUMNS > 4 ? 4 : 8;
    _Pragma("unroll 1") for (int key = 0; key < 32 && first + key < tile.end_key; key += BATCH) {
      f32 values[BATCH][COLUMNS];
      UNROLL for (int i = 0; i < BATCH; i++) {
        const T *v = p.cache + p.cache_values + exchange(offset, key + i);
        EACH(COLUMNS) values[i][j] = tile.has(first + key + i) && j * 32 + lane < p.width ? op_cast<f32>(v[(j * 32 + lane) * p.cache_column]) : 0;
      }
      UNROLL for (int i = 0; i < BATCH; i++) {
        load(weights, shared.weights[warp][key + i]);
        UNROLL for (int row = 0; row < ROWS; row++) EACH(COLUMNS) sums[row][j] = fmaf(weights[row], values[i][j], sums[row][j]);
      }
    }
  }

  UNROLL for (int row = 0; row < ROWS; row++) {
    State &state = shared.states[warp * ROWS + row];
    f32 all = across_warp(total[row], [](f32 x, f32 y) { return x + y; });
    EACH(COLUMNS) if (j * 32 + lane < DEPTH) state.sums[j * 32 + lane] = sums[row][j];
    if (lane == 0) state.largest = largest[row], state.total = all;
  }
  finish(p, tile, shared.states, WARPS, ROWS);
}

KERNEL(THREADS, 2) {
  attend_pages(p, [&](const Tile &tile) { attend(p, tile); });
}
