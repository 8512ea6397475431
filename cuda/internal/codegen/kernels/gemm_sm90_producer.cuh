// The tile scheduler and the producers of gemm_sm90.cu.
constexpr int CONSUMERS = PING_PONG ? 2 : 1;
constexpr int BM = 64 * M_TILES * GROUPS, WARPS = 4 * GROUPS, CONSUMER_THREADS = 32 * WARPS * CONSUMERS;
// A gated tile has its first half of columns from the left half of the weights, and its second from the right.
constexpr int HALVES = GATED ? 2 : 1, OUT_N = BN / HALVES;
// With a halo a stage has TAPS K tiles of weights, and one of A with eight more pixels.
constexpr bool HAS_HALO = TAPS > 1;
constexpr int A_BYTES = (HAS_HALO ? BM + 8 : BM) * 128, B_BYTES = BN * 128;

// Shared memory holds the stages of A, those of the weights or else all of them, the accumulators that other blocks send, and the barriers.
struct Shared {
  u32 stages, weights, received, barriers;

  METHOD Shared(const Params &p, const char *base) {
    stages = shared_address(base), weights = stages + p.stages * A_BYTES;
    received = weights + (p.keeps_weights ? p.steps : p.stages) * (TAPS * B_BYTES);
    barriers = received + (p.split_k > 1 ? BM * BN * 4 : 0);
  }
  METHOD u32 a(int stage) const { return stages + stage * A_BYTES; }
  METHOD u32 b(const Params &p, int stage, int step) const { return weights + (p.keeps_weights ? step : stage) * (TAPS * B_BYTES); }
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

// Tile is a block's share of the work: a corner of the result, and a range of steps along K, each of one stage.
struct Tile {
  idx row, column, end_column, packed_column, channel = 0;
  int first, steps;

  METHOD Tile(const Params &p, idx number) {
    idx minor = peel(number, p.minor_tiles);
    row = (p.rows_first ? minor : number) * BM, column = packed_column = (p.rows_first ? number : minor) * OUT_N, end_column = p.n;
    if (p.backward) row = p.last_row - row;
#if GROUPED
    idx slab = packed_column;
    idx within_slab = peel(slab, p.slab_pitch);
    column = slab * p.slab_columns + within_slab, channel = slab * p.slab_channels;
    if ((slab + 1) * p.slab_columns < p.n) end_column = (slab + 1) * p.slab_columns;
#endif
    first = blockIdx.z * p.steps >> p.log2_split_k, steps = ((blockIdx.z + 1) * p.steps >> p.log2_split_k) - first;
  }
  METHOD int weight_bytes(const Params &p) const {
    idx left = (GATED ? p.n : p.padded_n) - packed_column;
    return 128 * (left < OUT_N ? left : OUT_N);
  }
  METHOD const char *weights(const Params &p) const { return (const char *)p.weights + (i64)(first * TAPS * p.padded_n + packed_column) * 128; }
};

// Cursor walks the left operand along a tile's K.
#if CONVOLVES
struct Cursor {
  idx image, x, y, first_channel, channel, dx, dy;

  METHOD Cursor(const Params &p, const Tile &tile) : image(tile.row), first_channel(tile.channel), dy(tile.first) {
    x = peel(image, p.width) * p.stride_x - p.before_x, y = peel(image, p.height) * p.stride_y - p.before_y;
    dx = peel(dy, p.steps_x), channel = peel(dy, p.channel_tiles) * 64;
  }
  METHOD void copy_next(const Params &p, u32 to, u32 barrier) {
    tma_load_im2col(to, p.a, first_channel + channel, x, y, image, dx * p.dilation_x, dy * p.dilation_y, barrier);
    dx++;
    if (dx < p.steps_x.size) return;
    dx = 0, channel += 64;
    if (channel == p.channel_tiles.size * 64) channel = 0, dy++;
  }
};
#else
struct Cursor {
  idx row, k;

  METHOD Cursor(const Params &, const Tile &tile) : row(tile.row), k(tile.first * 64) {}
  METHOD void copy_next(const Params &p, u32 to, u32 barrier) { tma_load_2d(to, p.a, k, row, barrier), k += 64; }
};
#endif

DEVICE void prefetch_next_weights(const Params &p) {
  constexpr u32 PIECE = 4096; // a tensor of packed weights has a whole number of them
  u32 block = blockIdx.z * gridDim.x + blockIdx.x;
  for (u32 at = block * PIECE; at < p.next_bytes; at += gridDim.x * gridDim.z * PIECE) prefetch_bytes(p.next_weights + at, PIECE);
}

// produce_weights starts while the kernel before this one still runs.
DEVICE void produce_weights(const Params &p, const Shared &shared) {
  Pipeline pipeline;
  if (!p.weights_are_ready) pdl_wait();
  for (idx number = blockIdx.x; number < p.tiles; number += gridDim.x) {
    Tile tile(p, number);
    const char *from = tile.weights(p);
    i64 pitch = (i64)p.padded_n * 128, right_half = (i64)p.n * 128;
    bool is_first = number == blockIdx.x;
    int bytes = tile.weight_bytes(p), copied_steps = is_first || !p.keeps_weights ? tile.steps : 0;
    // Once the ring is full, the first row of tiles has the rest of the weights brought to the L2 cache.
    int prefetch_at = is_first && p.prefetches && tile.row == (p.backward ? p.last_row : 0) ? p.stages : -1;
    _Pragma("unroll 1") for (int step = 0; step < copied_steps; step++, pipeline.next(p), from += TAPS * pitch) {
      if (step == prefetch_at)
        _Pragma("unroll 1") for (int k_tile = 0; k_tile < (tile.steps - step) * TAPS; k_tile++) EACH(HALVES) prefetch_bytes(from + k_tile * pitch + j * right_half, bytes);
      u32 to = shared.b(p, pipeline.stage, step), full = shared.full(pipeline.stage);
      mbarrier_wait(shared.empty(pipeline.stage), pipeline.parity ^ 1);
      mbarrier_expect_bytes(full, TAPS * HALVES * bytes);
      UNROLL for (int tap = 0; tap < TAPS; tap++) EACH(HALVES) tma_load_bytes(to + tap * B_BYTES + j * (B_BYTES / 2), from + tap * pitch + j * right_half, bytes, full);
    }
    _Pragma("unroll 1") for (int step = copied_steps; step < tile.steps; step++, pipeline.next(p)) {
      mbarrier_wait(shared.empty(pipeline.stage), pipeline.parity ^ 1);
      mbarrier_arrive(shared.full(pipeline.stage));
    }
  }
}

DEVICE void produce_left(const Params &p, const Shared &shared) {
  Tile tile(p, blockIdx.x);
  Cursor cursor(p, tile);
  Pipeline pipeline;
  // The first stages are empty, and all that is left to do for them after the wait is their copies.
  int step = tile.steps < p.stages ? tile.steps : p.stages;
  _Pragma("unroll 1") for (int stage = 0; stage < step; stage++, pipeline.next(p)) mbarrier_expect_bytes(shared.full(stage), A_BYTES);
  pdl_wait();
  _Pragma("unroll 1") for (int stage = 0; stage < step; stage++) cursor.copy_next(p, shared.a(stage), shared.full(stage));
  for (idx number = blockIdx.x;; tile = Tile(p, number), cursor = Cursor(p, tile), step = 0) {
    _Pragma("unroll 1") for (; step < tile.steps; step++, pipeline.next(p)) {
      mbarrier_wait(shared.empty(pipeline.stage), pipeline.parity ^ 1);
      mbarrier_expect_bytes(shared.full(pipeline.stage), A_BYTES);
      cursor.copy_next(p, shared.a(pipeline.stage), shared.full(pipeline.stage));
    }
    number += gridDim.x;
    if (number >= p.tiles) break;
  }
  prefetch_next_weights(p);
}
