// A GEMM or implicit-GEMM convolution in half precision with packed weights, by TMA and wgmma.
//
// Two threads, the producers of each operand, keep a ring of stages filled, each with a K tile of 64. A consumer
// of GROUPS warpgroups multiplies them into a tile of BM x BN.
//
//  - PING_PONG: there are two consumers. One runs its epilogue while the other runs its main loop.
//  - Split-K: the blocks of a cluster each take a part of K, and exchange their accumulators.
//  - GROUPED: neighbouring groups form a slab, with zero weights between them. A tile reads the channels of its slab.
//  - A halo: a tile's pixels are fetched once for a line of TAPS taps, each of which starts a little further
//    on in shared memory. Rows then count the pixels of the padded image, and those past a line's end are dropped.

// The weights' order gives a thread runs of 8 neighbouring columns: RUNS in each of its ROWS.
constexpr int ROWS = 2 * M_TILES, RUNS = OUT_N / 32;

struct Accumulators {
  f32 of[M_TILES][BN / 2];

  METHOD void fence() { UNROLL for (int m_tile = 0; m_tile < M_TILES; m_tile++) EACH(BN / 2) fence_register(of[m_tile][j]); }
  METHOD Accumulators() {
    UNROLL for (int m_tile = 0; m_tile < M_TILES; m_tile++) EACH(BN / 2) of[m_tile][j] = 0;
    fence();
  }
  METHOD f32 at(int row, int run, int j) const { return of[row / 2][run * 16 + j / 2 * 4 + row % 2 * 2 + j % 2]; }

  // main_loop calls on_issued once the tensor cores have all of the tile's work. A small
  // tile's step is over in a hundred cycles, so it finds and tests the next stage meanwhile.
  template <class F> METHOD void main_loop(const Params &p, const Shared &shared, Pipeline &pipeline, int warp, int steps, F on_issued) {
    u32 rows = warp / 4 * M_TILES * 64 * 128;
    const u32 first_a = wgmma_descriptor(shared.a(0) + rows), first_b = wgmma_descriptor(shared.b(p, 0, 0));
    u32 a = wgmma_descriptor(shared.a(pipeline.stage) + rows), b = wgmma_descriptor(shared.b(p, pipeline.stage, 0));
    u32 held = 0; // the barrier of the stage that wgmma still reads
    bool is_full = false;
    _Pragma("unroll 1") for (int step = 0; step < steps; step++) {
      if (!is_full) mbarrier_wait(shared.full(pipeline.stage), pipeline.parity);
      u32 own = shared.empty(pipeline.stage);
      wgmma_fence();
      UNROLL for (int tap = 0; tap < TAPS; tap++) EACH(4) {
        UNROLL for (int m_tile = 0; m_tile < M_TILES; m_tile++)
          wgmma(of[m_tile], with_swizzle(a + tap * (p.tap_bytes / 16) + (m_tile * 64 * 128 + j * 32) / 16), with_swizzle(b + (tap * B_BYTES + j * 32) / 16));
        if (tap == TAPS - 1 && j == 1) {
          pipeline.next(p);
          is_full = mbarrier_test(shared.full(pipeline.stage), pipeline.parity);
        }
      }
      wgmma_commit();
      a = pipeline.stage == 0 ? first_a : a + A_BYTES / 16;
      b = pipeline.stage == 0 && !p.keeps_weights ? first_b : b + TAPS * B_BYTES / 16;
      wgmma_wait<1>();
      if (step > 0 && threadIdx.x % 32 == 0) mbarrier_arrive(held);
      held = own;
    }
    on_issued();
    wgmma_wait<0>();
    fence();
    if (threadIdx.x % 32 == 0) mbarrier_arrive(held);
  }
};

// Place is where one run of a thread lies in the result.
struct Place {
  idx row, column;

  METHOD Place(const Params &p, const Tile &tile, int warp, int own_row, int run) {
    int lane = threadIdx.x % 32;
    row = tile.row + (warp / 4 * M_TILES + own_row / 2) * 64 + warp % 4 * 16 + own_row % 2 * 8 + lane / 4;
    column = tile.column + run * 32 + lane % 4 * 8;
    if (GROUPED && column >= tile.end_column) column = p.n;
#if CONVOLVES
    if constexpr (HAS_HALO) {
      idx x = peel(row, p.width);
      row = x < p.out_width ? row * p.out_width + x : p.m;
    }
#endif
  }
  // Beyond the edge a thread fetches what it will not use, which saves a branch.
  METHOD void fetch(const Params &p, ByColumn &to) const { ::fetch(p, 0, column < p.n ? column : 0, to); }
  METHOD void fetch(const Params &p, ByPoint &to) const { ::fetch(p, row < p.m ? row : 0, column < p.n ? column : 0, to); }
  METHOD void fetch(const Params &p, ByRow &to) const { ::fetch(p, row < p.m ? row : 0, 0, to); }
  METHOD void prefetch(const Params &p) const { prefetch_point(p, row < p.m ? row : 0, column < p.n ? column : 0); }
  METHOD void epilogue(const Params &p, const f32 *acc, const ByColumn &by_column, const ByPoint &by_point, const ByRow &by_row) const {
    f32 moments[2] = {};
    EACH(8 / V) ::epilogue(p, row, column + j * V, acc + j * V, by_column, by_point, by_row, moments, row < p.m && column + j * V < p.n);
    store_row_moments(p, row * p.n + column, moments, row < p.m && column < p.n);
  }
};

// What the epilogue reads is fetched early: for as many runs as fit beside the
// accumulators before the main loop, and for the others as accumulators leave their registers.
// Those come as far as the L2 cache meanwhile.
constexpr int RUN_REGISTERS = (sizeof(ByColumn) + ROWS * sizeof(ByPoint)) / 4 + 1;
constexpr int SPARE_REGISTERS = REGISTERS - M_TILES * BN / 2 - 40 - ROWS * (int)(sizeof(ByRow) / 4), PREFETCHED_RUNS = SPARE_REGISTERS > 0 ? SPARE_REGISTERS / RUN_REGISTERS : 0;

DEVICE void consume_tiles(const Params &p, const Shared &shared, int consumer, int warp) {
  Pipeline pipeline;
  if (PING_PONG) pipeline.skip(p, consumer * p.steps);
  for (idx number = blockIdx.x + consumer * gridDim.x; number < p.tiles; number += CONSUMERS * gridDim.x) {
    Tile tile(p, number);
    pdl_wait();
    ByColumn by_column[RUNS];
    ByPoint by_point[RUNS][ROWS];
    auto fetch_runs = [&](int from, int to) {
      UNROLL for (int run = 0; run < RUNS; run++) {
        if (run < from || run >= to) continue;
        Place(p, tile, warp, 0, run).fetch(p, by_column[run]);
        EACH(ROWS) Place(p, tile, warp, j, run).fetch(p, by_point[run][j]);
      }
    };
    ByRow by_row[ROWS];
    EACH(ROWS) Place(p, tile, warp, j, 0).fetch(p, by_row[j]);
    fetch_runs(0, PREFETCHED_RUNS);
    UNROLL for (int run = PREFETCHED_RUNS; run < RUNS; run++) EACH(ROWS) Place(p, tile, warp, j, run).prefetch(p);
    Accumulators acc;
    if (PING_PONG && number != blockIdx.x) named_barrier_sync(1 + consumer, CONSUMER_THREADS);
    acc.main_loop(p, shared, pipeline, warp, tile.steps, [&] {
      if (PING_PONG && number + gridDim.x < p.tiles) named_barrier_arrive(2 - consumer, CONSUMER_THREADS);
    });
    UNROLL for (int run = 0; run < RUNS; run++) {
      fetch_runs(run == 0 ? PREFETCHED_RUNS : PREFETCHED_RUNS + 2 * run - 1, PREFETCHED_RUNS + 2 * run + 1);
      UNROLL for (int row = 0; row < ROWS; row++) {
        f32 own[GATED ? 16 : 8];
        EACH(GATED ? 16 : 8) own[j] = acc.at(row, run + j / 8 * RUNS, j % 8);
        Place(p, tile, warp, row, run).epilogue(p, own, by_column[run], by_point[run][row], by_row[row]);
      }
    }
    if (PING_PONG) pipeline.skip(p, p.steps);
  }
}

// A piece is one run of each lane of a warp, 1024 bytes. The blocks of a cluster
// own the pieces in turn, and add their parts in a fixed order.
DEVICE void consume_split_k(const Params &p, const Shared &shared, const char *base, int warp) {
  constexpr int PIECES = WARPS * ROWS * RUNS, MOST_OWNED = ROWS * RUNS / 2;
  int lane = threadIdx.x % 32, rank = blockIdx.z;
  Tile tile(p, blockIdx.x);
  auto owned = [&](int j) { return ((j * WARPS + warp) << p.log2_split_k) + rank; };
  auto place = [&](int piece) { return Place(p, tile, piece % WARPS, piece / WARPS % ROWS, piece / WARPS / ROWS); };
  if (threadIdx.x == 0) mbarrier_expect_bytes(shared.all_received(), BM * BN * 4);
  ByColumn by_column[MOST_OWNED];
  ByPoint by_point[MOST_OWNED];
  pdl_wait();
  EACH(MOST_OWNED) if (owned(j) < PIECES) place(owned(j)).fetch(p, by_column[j]), place(owned(j)).fetch(p, by_point[j]);
  ByRow by_row[MOST_OWNED];
  EACH(MOST_OWNED) if (owned(j) < PIECES) place(owned(j)).fetch(p, by_row[j]);

  Pipeline pipeline;
  Accumulators acc;
  acc.main_loop(p, shared, pipeline, warp, tile.steps, [] {});
  UNROLL for (int run = 0; run < RUNS; run++) UNROLL for (int row = 0; row < ROWS; row++) {
    int piece = (run * ROWS + row) * WARPS + warp, owner = piece & (p.split_k - 1);
    EACH(2) store_to_cluster(owner, shared.received + (piece - owner + rank) * 1024 + j * 512 + lane * 16, shared.all_received(),
                 acc.at(row, run, 4 * j), acc.at(row, run, 4 * j + 1), acc.at(row, run, 4 * j + 2), acc.at(row, run, 4 * j + 3));
  }

  mbarrier_wait(shared.all_received(), 0);
  const f32 *received = (const f32 *)(base + (shared.received - shared.stages)) + lane * 4;
  UNROLL for (int i = 0; i < MOST_OWNED; i++) {
    if (owned(i) >= PIECES) break;
    f32 total[8] = {};
    _Pragma("unroll 2") for (int part = owned(i) - rank; part < owned(i) - rank + p.split_k; part++) {
      f32 halves[2][4];
      EACH(2) load(halves[j], received + part * 256 + j * 128);
      EACH(8) total[j] += halves[j / 4][j % 4];
    }
    place(owned(i)).epilogue(p, total, by_column[i], by_point[i], by_row[i]);
  }
}

// Registers move between whole warpgroups, so producers that leave their own bring two idle warps.
KERNEL(CONSUMER_THREADS + (IS_LARGE ? 128 : 64), IS_LARGE ? 1 : 2) {
  extern __shared__ __align__(1024) char base[];
  Shared shared(p, base);
  int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  if (warp == CONSUMER_THREADS / 32) {
    if (lane == 0) prefetch_tensor_map(p.a);
    if (lane < p.stages) mbarrier_init(shared.full(lane), 2), mbarrier_init(shared.empty(lane), WARPS);
    if (lane == 0 && p.split_k > 1) mbarrier_init(shared.all_received(), 1);
    fence_mbarrier_init();
  }
  __syncthreads();
  if (!IS_LARGE && p.split_k > 1) cluster_sync();

  if (warp >= CONSUMER_THREADS / 32) {
    if constexpr (IS_LARGE) setmaxnreg_dec<CONSUMER_THREADS == 256 ? 40 : 32>();
    if (warp == CONSUMER_THREADS / 32) {
      if (elect_one()) produce_left(p, shared);
    } else if (warp == CONSUMER_THREADS / 32 + 1) {
      if (elect_one()) produce_weights(p, shared);
    }
  } else if constexpr (IS_LARGE) {
    setmaxnreg_inc<REGISTERS>();
    consume_tiles(p, shared, warp / WARPS, warp % WARPS);
  } else if (!GATED && !HAS_HALO && p.split_k > 1) {
    consume_split_k(p, shared, base, warp);
  } else {
    consume_tiles(p, shared, 0, warp);
  }
}
