// The tile scheduler and the producer of gemm_sm90.cu.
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
  METHOD const void *weights(const Params &p, int k_tile, int half) const {
    return p.weights + ((first * TAPS + k_tile) * p.padded_n + half * p.n + packed_column) * 64;
  }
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

DEVICE void copy_weights(const Params &p, const Shared &shared, const Tile &tile, int step, int stage) {
  mbarrier_expect_bytes(shared.full(stage), A_BYTES + TAPS * HALVES * tile.weight_bytes(p));
  UNROLL for (int tap = 0; tap < TAPS; tap++)
    EACH(HALVES) tma_load_bytes(shared.b(p, stage, step) + tap * B_BYTES + j * (B_BYTES / 2), tile.weights(p, step * TAPS + tap, j), tile.weight_bytes(p), shared.full(stage));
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
    for (; ahead < tile.steps && ahead < p.stages; ahead++) copy_weights(p, shared, tile, ahead, ahead);
    if (tile.row == 0 && p.prefetches)
      for (int k_tile = ahead * TAPS; k_tile < tile.steps * TAPS; k_tile++)
        EACH(HALVES) prefetch_bytes(tile.weights(p, k_tile, j), tile.weight_bytes(p));
  }
  Cursor cursor(p, tile);
  Pipeline pipeline;
  pdl_wait();
  for (idx number = blockIdx.x;; tile = Tile(p, number), cursor = Cursor(p, tile), ahead = 0) {
    _Pragma("unroll 1") for (int step = 0; step < tile.steps; step++, pipeline.next(p)) {
      if (step >= ahead) {
        mbarrier_wait(shared.empty(pipeline.stage), pipeline.parity ^ 1);
        if (p.keeps_weights && number != blockIdx.x) mbarrier_expect_bytes(shared.full(pipeline.stage), A_BYTES);
        else copy_weights(p, shared, tile, step, pipeline.stage);
      }
      cursor.copy_next(p, shared.a(pipeline.stage), shared.full(pipeline.stage));
    }
    number += gridDim.x;
    if (number >= p.tiles) break;
  }
  prefetch_next_weights(p);
}
