// A GEMM or implicit-GEMM convolution in half precision with packed weights, by TMA and wgmma.
//
// One thread, the producer, keeps a ring of stages filled, each with a K tile of 64. A consumer
// of GROUPS warpgroups multiplies them into a tile of BM x BN. With PING_PONG there are two
// consumers: one runs its epilogue while the other runs its main loop. With split-K, the blocks
// of a cluster each take a part of K, and exchange their accumulators.
constexpr int CONSUMERS = PING_PONG ? 2 : 1;
constexpr int BM = 64 * M_TILES * GROUPS, WARPS = 4 * GROUPS, CONSUMER_THREADS = 32 * WARPS * CONSUMERS;
constexpr int A_BYTES = BM * 128, STAGE_BYTES = A_BYTES + BN * 128;
// The weights' order gives a thread runs of 8 neighbouring columns: RUNS in each of its ROWS.
constexpr int ROWS = 2 * M_TILES, RUNS = BN / 32;

// Shared memory holds the stages, the accumulators that other blocks store_to_cluster, and the barriers.
struct Shared {
  u32 stages, received, barriers;

  METHOD Shared(const Params &p, const char *base) {
    stages = shared_address(base), received = stages + p.stages * STAGE_BYTES;
    barriers = received + (p.split_k > 1 ? BM * BN * 4 : 0);
  }
  METHOD u32 a(int stage) const { return stages + stage * STAGE_BYTES; }
  METHOD u32 b(int stage) const { return a(stage) + A_BYTES; }
  METHOD u32 all_received() const { return barriers; }
  METHOD u32 full(int stage) const { return barriers + 16 * stage + 8; }
  METHOD u32 empty(int stage) const { return barriers + 16 * stage + 16; }
};

struct Pipeline {
  int stage = 0, parity = 0;

  METHOD void next(const Params &p) {
    stage++;
    if (stage == p.stages) stage = 0, parity ^= 1;
  }
  METHOD void skip(const Params &p, int count) { parity ^= (stage + count) / (int)p.stages & 1, stage = (stage + count) % (int)p.stages; }
};

// Tile is a block's share of the work: a corner of the result, and a range of K tiles.
struct Tile {
  idx row, column;
  int first, k_tiles;

  METHOD Tile(const Params &p, idx number) {
    idx minor = peel(number, p.minor_tiles);
    row = (p.rows_first ? minor : number) * BM, column = (p.rows_first ? number : minor) * BN;
    first = blockIdx.z * p.k_tiles >> p.log2_split_k, k_tiles = ((blockIdx.z + 1) * p.k_tiles >> p.log2_split_k) - first;
  }
  METHOD int weight_bytes(const Params &p) const { return 128 * (p.padded_n - column < BN ? p.padded_n - column : BN); }
  METHOD const void *weights(const Params &p, int k_tile) const { return p.weights + ((first + k_tile) * p.padded_n + column) * 64; }
};

// Cursor walks the left operand along a tile's K.
#if CONVOLVES
struct Cursor {
  idx image, x, y, channel, dx, dy;

  METHOD Cursor(const Params &p, const Tile &tile) : image(tile.row), dy(tile.first) {
    x = peel(image, p.width) * p.stride_x - p.before_x, y = peel(image, p.height) * p.stride_y - p.before_y;
    channel = peel(dy, p.channel_tiles) * 64, dx = peel(dy, p.taps_x);
  }
  METHOD void copy_next(const Params &p, u32 to, u32 barrier) {
    tma_load_im2col(to, p.a, channel, x, y, image, dx * p.dilation_x, dy * p.dilation_y, barrier);
    channel += 64;
    if (channel < p.channel_tiles.size * 64) return;
    channel = 0, dx++;
    if (dx == p.taps_x.size) dx = 0, dy++;
  }
};
#else
struct Cursor {
  idx row, k;

  METHOD Cursor(const Params &, const Tile &tile) : row(tile.row), k(tile.first * 64) {}
  METHOD void copy_next(const Params &p, u32 to, u32 barrier) { tma_load_2d(to, p.a, k, row, barrier), k += 64; }
};
#endif

DEVICE void copy_weights(const Params &p, const Shared &shared, const Tile &tile, int k_tile, int stage) {
  mbarrier_expect_bytes(shared.full(stage), A_BYTES + tile.weight_bytes(p));
  tma_load_bytes(shared.b(stage), tile.weights(p, k_tile), tile.weight_bytes(p), shared.full(stage));
}

DEVICE void prefetch_next_weights(const Params &p) {
  constexpr u32 PIECE = 4096; // a tensor of packed weights has a whole number of them
  u32 block = blockIdx.z * gridDim.x + blockIdx.x;
  for (u32 at = block * PIECE; at < p.next_bytes; at += gridDim.x * gridDim.z * PIECE) prefetch_bytes(p.next_weights + at, PIECE);
}

DEVICE void produce(const Params &p, const Shared &shared) {
  // The first tile's weights travel while the kernel before this one still runs.
  Tile tile(p, blockIdx.x);
  int ahead = 0;
  if (p.weights_are_ready) {
    for (; ahead < tile.k_tiles && ahead < p.stages; ahead++) copy_weights(p, shared, tile, ahead, ahead);
    if (tile.row == 0)
      for (int k_tile = ahead; k_tile < tile.k_tiles; k_tile++) prefetch_bytes(tile.weights(p, k_tile), tile.weight_bytes(p));
  }
  Cursor cursor(p, tile);
  Pipeline pipeline;
  pdl_wait();
  for (idx number = blockIdx.x;; tile = Tile(p, number), cursor = Cursor(p, tile), ahead = 0) {
    _Pragma("unroll 1") for (int k_tile = 0; k_tile < tile.k_tiles; k_tile++, pipeline.next(p)) {
      if (k_tile >= ahead) {
        mbarrier_wait(shared.empty(pipeline.stage), pipeline.parity ^ 1);
        copy_weights(p, shared, tile, k_tile, pipeline.stage);
      }
      cursor.copy_next(p, shared.a(pipeline.stage), shared.full(pipeline.stage));
    }
    number += gridDim.x;
    if (number >= p.tiles) return prefetch_next_weights(p);
  }
}

struct Accumulators {
  f32 of[M_TILES][BN / 2];

  METHOD void fence() { UNROLL for (int m_tile = 0; m_tile < M_TILES; m_tile++) EACH(BN / 2) fence_register(of[m_tile][j]); }
  METHOD Accumulators() {
    UNROLL for (int m_tile = 0; m_tile < M_TILES; m_tile++) EACH(BN / 2) of[m_tile][j] = 0;
    fence();
  }
  METHOD f32 at(int row, int run, int j) const { return of[row / 2][run * 16 + j / 2 * 4 + row % 2 * 2 + j % 2]; }

  // main_loop calls on_issued once the tensor cores have all of the tile's work.
  template <class F> METHOD void main_loop(const Params &p, const Shared &shared, Pipeline &pipeline, int warp, int k_tiles, F on_issued) {
    u32 held = 0; // the barrier of the stage that wgmma still reads
    _Pragma("unroll 1") for (int k_tile = 0; k_tile < k_tiles; k_tile++, pipeline.next(p)) {
      u64 a = wgmma_descriptor(shared.a(pipeline.stage) + warp / 4 * M_TILES * 64 * 128), b = wgmma_descriptor(shared.b(pipeline.stage));
      mbarrier_wait(shared.full(pipeline.stage), pipeline.parity);
      wgmma_fence();
      EACH(4) UNROLL for (int m_tile = 0; m_tile < M_TILES; m_tile++) wgmma(of[m_tile], a + (m_tile * 64 * 128 + j * 32) / 16, b + j * 32 / 16);
      wgmma_commit();
      wgmma_wait<1>();
      if (k_tile > 0 && threadIdx.x % 32 == 0) mbarrier_arrive(held);
      held = shared.empty(pipeline.stage);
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

  METHOD Place(const Tile &tile, int warp, int own_row, int run) {
    int lane = threadIdx.x % 32;
    row = tile.row + (warp / 4 * M_TILES + own_row / 2) * 64 + warp % 4 * 16 + own_row % 2 * 8 + lane / 4;
    column = tile.column + run * 32 + lane % 4 * 8;
  }
  // Beyond the edge a thread fetches what it will not use, which saves a branch.
  METHOD void fetch(const Params &p, ByColumn &to) const { ::fetch(p, 0, column < p.n ? column : 0, to); }
  METHOD void fetch(const Params &p, ByPoint &to) const { ::fetch(p, row < p.m ? row : 0, column < p.n ? column : 0, to); }
  METHOD void epilogue(const Params &p, const f32 (&acc)[8], const ByColumn &by_column, const ByPoint &by_point) const {
    EACH(8 / V) if (row < p.m && column + j * V < p.n) ::epilogue(p, row, column + j * V, acc + j * V, by_column, by_point);
  }
};

// What the epilogue reads is fetched early: for as many runs as fit beside the
// accumulators before the main loop, and for the others as accumulators leave their registers.
constexpr int RUN_REGISTERS = (sizeof(ByColumn) + ROWS * sizeof(ByPoint)) / 4 + 1;
constexpr int SPARE_REGISTERS = REGISTERS - M_TILES * BN / 2 - 40, PREFETCHED_RUNS = SPARE_REGISTERS > 0 ? SPARE_REGISTERS / RUN_REGISTERS : 0;

DEVICE void consume_tiles(const Params &p, const Shared &shared, int consumer, int warp) {
  Pipeline pipeline;
  if (PING_PONG) pipeline.skip(p, consumer * p.k_tiles);
  pdl_wait();
  for (idx number = blockIdx.x + consumer * gridDim.x; number < p.tiles; number += CONSUMERS * gridDim.x) {
    Tile tile(p, number);
    ByColumn by_column[RUNS];
    ByPoint by_point[RUNS][ROWS];
    auto fetch_runs = [&](int from, int to) {
      UNROLL for (int run = 0; run < RUNS; run++) {
        if (run < from || run >= to) continue;
        Place(tile, warp, 0, run).fetch(p, by_column[run]);
        EACH(ROWS) Place(tile, warp, j, run).fetch(p, by_point[run][j]);
      }
    };
    fetch_runs(0, PREFETCHED_RUNS);
    Accumulators acc;
    if (PING_PONG && number != blockIdx.x) named_barrier_sync(1 + consumer, CONSUMER_THREADS);
    acc.main_loop(p, shared, pipeline, warp, tile.k_tiles, [&] {
      if (PING_PONG && number + gridDim.x < p.tiles) named_barrier_arrive(2 - consumer, CONSUMER_THREADS);
    });
    UNROLL for (int run = 0; run < RUNS; run++) {
      fetch_runs(run == 0 ? PREFETCHED_RUNS : PREFETCHED_RUNS + 2 * run - 1, PREFETCHED_RUNS + 2 * run + 1);
      UNROLL for (int row = 0; row < ROWS; row++) {
        f32 own[8];
        EACH(8) own[j] = acc.at(row, run, j);
        Place(tile, warp, row, run).epilogue(p, own, by_column[run], by_point[run][row]);
      }
    }
    if (PING_PONG) pipeline.skip(p, p.k_tiles);
  }
}

// A piece is one run of each lane of a warp, 1024 bytes. The blocks of a cluster
// own the pieces in turn, and add their parts in a fixed order.
DEVICE void consume_split_k(const Params &p, const Shared &shared, const char *base, int warp) {
  constexpr int PIECES = WARPS * ROWS * RUNS, MOST_OWNED = ROWS * RUNS / 2;
  int lane = threadIdx.x % 32, rank = blockIdx.z;
  Tile tile(p, blockIdx.x);
  auto owned = [&](int j) { return ((j * WARPS + warp) << p.log2_split_k) + rank; };
  auto place = [&](int piece) { return Place(tile, piece % WARPS, piece / WARPS % ROWS, piece / WARPS / ROWS); };
  if (threadIdx.x == 0) mbarrier_expect_bytes(shared.all_received(), BM * BN * 4);
  ByColumn by_column[MOST_OWNED];
  ByPoint by_point[MOST_OWNED];
  pdl_wait();
  EACH(MOST_OWNED) if (owned(j) < PIECES) place(owned(j)).fetch(p, by_column[j]), place(owned(j)).fetch(p, by_point[j]);

  Pipeline pipeline;
  Accumulators acc;
  acc.main_loop(p, shared, pipeline, warp, tile.k_tiles, [] {});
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
    place(owned(i)).epilogue(p, total, by_column[i], by_point[i]);
  }
}

// Registers move between whole warpgroups, so a producer that leaves its own brings three idle warps.
KERNEL(CONSUMER_THREADS + (IS_LARGE ? 128 : 32), IS_LARGE ? 1 : 2) {
  extern __shared__ __align__(1024) char base[];
  Shared shared(p, base);
  int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  if (warp == CONSUMER_THREADS / 32) {
    if (lane == 0) prefetch_tensor_map(p.a);
    if (lane < p.stages) mbarrier_init(shared.full(lane), 1), mbarrier_init(shared.empty(lane), WARPS);
    if (lane == 0 && p.split_k > 1) mbarrier_init(shared.all_received(), 1);
    fence_mbarrier_init();
  }
  __syncthreads();
  if (!IS_LARGE && p.split_k > 1) cluster_sync();

  if (warp >= CONSUMER_THREADS / 32) {
    if constexpr (IS_LARGE) setmaxnreg_dec<CONSUMER_THREADS == 256 ? 40 : 32>();
    if (warp == CONSUMER_THREADS / 32 && lane == 0) produce(p, shared);
  } else if constexpr (IS_LARGE) {
    setmaxnreg_inc<REGISTERS>();
    consume_tiles(p, shared, warp / WARPS, warp % WARPS);
  } else if (p.split_k > 1) {
    consume_split_k(p, shared, base, warp);
  } else {
    consume_tiles(p, shared, 0, warp);
  }
}
