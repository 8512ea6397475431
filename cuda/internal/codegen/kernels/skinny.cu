// A skinny GEMM in half precision: so few rows that its time is that of reading the weights.
// They are the left operand of mma.sync, whose right one has only 8 rows of x.
//
// A block computes BM x BN from a ring of STAGES, each with BK of K. A warp takes a strip of 32
// columns, and the WARPS_K warps of a strip share each stage's steps of 32 along K.
// With split-K, the block that ends last adds the sums of all, in a fixed order.

// A gated tile has its first half of strips from the left half of the weights, and its second from the right.
constexpr int HALVES = GATED ? 2 : 1, OUT_N = BN / HALVES, RUNS = OUT_N / 8;
constexpr int STEPS = BK / 32 / WARPS_K, SUM_PITCH = BN + 4;

struct Stage {
  Factor x[BK / 64][BM * 64];
  Strip::Stage strips[WARPS_N];
};

// Rows is a thread's share of x. Those beyond the edge are not copied: nothing of them reaches another row.
struct Rows {
  static constexpr int ROW_CHUNKS = BK / 8, ROW_STEP = THREADS / ROW_CHUNKS;
  const Factor *first;
  int left;

  static METHOD u32 own_row() { return threadIdx.x / ROW_CHUNKS; }
  static METHOD u32 own_chunk() { return threadIdx.x % ROW_CHUNKS; }

  METHOD Rows(const Params &p, idx m0, int rows) : first(p.x + (m0 + (idx)own_row()) * p.x_row + own_chunk() * 8), left(rows - own_row()) {}

  METHOD void start_copy(const Params &p, Stage &stage, idx k) const {
    EACH((BM + ROW_STEP - 1) / ROW_STEP) if (j * ROW_STEP < left)
      cp_async_16(stage.x[own_chunk() / 8] + swizzled(j * ROW_STEP + own_row(), own_chunk()), first + (j * ROW_STEP * p.x_row + k), k + (idx)own_chunk() * 8 < p.k);
  }
};

// Run is 8 neighbouring results of a row, with what their epilogue loads. A quad of lanes has 32.
struct Run {
  int own_row, own_column;
  idx row, column;
  bool exists;
  ByColumn by_column;
  ByPoint by_point;
  ByRow by_row;

  METHOD void place(const Params &p, idx m0, idx n0, int number) {
    own_row = number / RUNS, own_column = number % RUNS * 8, row = m0 + own_row, column = n0 + own_column;
    exists = own_row < BM && row < p.m && column < p.n;
  }

  // All 32 lanes call fetch_loads and finish.
  METHOD void fetch_loads(const Params &p) {
    idx some_row = row < p.m ? row : 0, some_column = column < p.n ? column : 0;
    fetch(p, 0, some_column, by_column), fetch(p, some_row, some_column, by_point), fetch(p, some_row, 0, by_row);
  }

  METHOD void finish(const Params &p, const f32 *sums) const {
    f32 moments[2] = {};
    EACH(8 / V) epilogue(p, row, column + j * V, sums + j * V, by_column, by_point, by_row, moments, exists && column + j * V < p.n);
    store_row_moments(p, row * p.n + column, moments, exists);
  }

  // add_warps undoes the order of the packed columns.
  METHOD void add_warps(f32 (&sums)[HALVES * 8], const f32 *of_warps) const {
    if (exists) UNROLL for (int warp = 0; warp < WARPS_K; warp++) EACH(HALVES * 4) {
      f32 pair[2];
      load(pair, of_warps + (warp * BM + own_row) * SUM_PITCH + j / 4 * OUT_N + own_column / 32 * 32 + j % 4 * 8 + own_column % 32 / 4);
      sums[2 * j] += pair[0], sums[2 * j + 1] += pair[1];
    }
  }

  METHOD f32 *part(const Params &p, int split) const {
    return p.parts + ((blockIdx.x * gridDim.y + split) * BM + own_row) * BN + own_column * HALVES;
  }

  METHOD void add_splits(const Params &p, f32 (&sums)[HALVES * 8]) const {
    if (exists) _Pragma("unroll 4") for (int split = 0; split < gridDim.y; split++) {
      f32 other[HALVES * 8];
      load(other, part(p, split));
      EACH(HALVES * 8) sums[j] += other[j];
    }
  }
};

DEVICE void multiply(f32 (&acc)[BM / 8][2][4], const Stage &stage, const Strip &strip) {
  u32 lane = threadIdx.x % 32;
  UNROLL for (int i = 0; i < STEPS; i++) {
    u32 step = warp_k() * STEPS + i;
    u32 weights[2][2][4];
    strip.load_fragments(weights, stage.strips[warp_n()], step);
    UNROLL for (int rows = 0; rows < BM / 8; rows++) {
      u32 x[4];
      ldmatrix<false>(x, stage.x[step / 2] + swizzled(lane % 8, step * 4 + lane / 8) + rows * 8 * 64);
      EACH(4) mma_sync<IS_BF16>(acc[rows][j % 2], weights[j % 2][j / 2], x[j / 2 * 2], x[j / 2 * 2 + 1]);
    }
  }
}

KERNEL(THREADS, 2) {
  Stage *stages = (Stage *)dynamic_shared();
  idx n0 = blockIdx.x, m0 = peel(n0, p.row_tiles) * BM;
  n0 *= OUT_N;
  int rows = p.m - m0 < BM ? p.m - m0 : BM, lane = threadIdx.x % 32, runs = rows * RUNS;
  idx first_k = blockIdx.y * p.split_length, end_k = first_k + p.split_length < p.k ? first_k + p.split_length : p.k;
  // A strip beyond the edge repeats the first, and is never stored.
  idx own_column = n0 + warp_n() * 32 % OUT_N, own_strip = ((own_column < p.n ? own_column : n0) + warp_n() * 32 / OUT_N * p.n) / 32;

  if (!p.starts_early) pdl_wait();
  Strip strip(p, own_strip, first_k);
  Rows x(p, m0, rows);
  auto start_stage = [&](int stage, idx k, bool with_weights) {
    if (k < end_k && with_weights) strip.start_copy(p, stages[stage].strips[warp_n()], k);
    if (k < end_k) x.start_copy(p, stages[stage], k);
    cp_async_commit();
  };
  // The first weights travel while the kernel before this one still runs.
  if (p.starts_early) {
    _Pragma("unroll 1") for (int stage = 0; stage < STAGES && first_k + stage * BK < end_k; stage++)
      strip.start_copy(p, stages[stage].strips[warp_n()], first_k + stage * BK);
    if (p.prefetches && m0 == 0) strip.prefetch(p, end_k - first_k - STAGES * BK);
    pdl_wait();
  }
  _Pragma("unroll 1") for (int stage = 0; stage < STAGES - 1; stage++) start_stage(stage, first_k + stage * BK, !p.starts_early);

  // Where registers allow, the epilogue's loads do not wait for the main loop.
  constexpr bool FETCHES_EARLY = BM <= 16;
  Run run;
  f32 scales[4];
  if (FETCHES_EARLY) Strip::load_scales(p, own_strip, scales);
  run.place(p, m0, n0, threadIdx.x);
  if (FETCHES_EARLY && threadIdx.x - lane < runs) run.fetch_loads(p);

  f32 acc[BM / 8][2][4] = {};
  int stage = 0;
  _Pragma("unroll 1") for (idx k = first_k; k < end_k; k += BK) {
    cp_async_wait<STAGES - 2>();
    __syncthreads();
    start_stage(stage == 0 ? STAGES - 1 : stage - 1, k + (STAGES - 1) * BK, k > first_k || !p.starts_early);
    multiply(acc, stages[stage], strip);
    stage = stage == STAGES - 1 ? 0 : stage + 1;
  }

  f32 *of_warps = (f32 *)dynamic_shared();
  if (!FETCHES_EARLY) Strip::load_scales(p, own_strip, scales);
  __syncthreads();
  UNROLL for (int i = 0; i < BM / 4; i++) EACH(4)
    of_warps[(warp_k() * BM + i / 2 * 8 + lane % 4 * 2 + i % 2) * SUM_PITCH + warp_n() * 32 + j * 8 + lane / 4] =
        acc[i / 2][j / 2][j % 2 * 2 + i % 2] * scales[j];
  __syncthreads();

  if (gridDim.y > 1) {
    _Pragma("unroll 1") for (int number = threadIdx.x; number < runs; number += THREADS) {
      f32 sums[HALVES * 8] = {};
      run.place(p, m0, n0, number);
      run.add_warps(sums, of_warps);
      if (run.exists) store(run.part(p, blockIdx.y), sums);
    }
    if (!arrives_last(p.counters + blockIdx.x, gridDim.y)) return;
  }
  _Pragma("unroll 1") for (int number = threadIdx.x; number - lane < runs; number += THREADS) {
    f32 sums[HALVES * 8] = {};
    run.place(p, m0, n0, number);
    if (!FETCHES_EARLY || number >= THREADS) run.fetch_loads(p);
    if (gridDim.y > 1) run.add_splits(p, sums);
    else run.add_warps(sums, of_warps);
    run.finish(p, sums);
  }
}
