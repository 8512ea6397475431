// The tile scheduler and the producer of gemm_sm90.cu.
constexpr int CONSUMERS = PING_PONG ? 2 : 1;
constexpr int BM = 64 * M_TILES * GROUPS, WARPS = 4 * GROUPS, CONSUMER_THREADS = 32 * WARPS * CONSUMERS;
// A gated tile has its first half of columns from the left half of the weights, and its second from the right.
constexpr int OUT_N = GATED ? BN / 2 : BN;
// With a halo a stage has TAPS K tiles of weights, and one of A with eight more pixels.
constexpr bool HAS_HALO = TAPS > 1;
constexpr int A_BYTES = (HAS_HALO ? BM + 8 : BM) * 128, B_BYTES = BN * 128, STAGE_BYTES = A_BYTES + TAPS * B_BYTES;

// Shared memory holds the stages, the accumulators that other blocks send, and the barriers.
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

// Tile is a block's share of the work: a corner of the result, and a range of steps along K, each of one stage.
struct Tile {
  idx row, column;
  int first, steps;

  METHOD Tile(const Params &p, idx number) {
    idx minor = peel(number, p.minor_tiles), row_tile = p.rows_first ? minor : number;
    row = (MULTICAST ? 2 * row_tile + blockIdx.z : row_tile) * BM, column = (p.rows_first ? number : minor) * OUT_N;
    int split = IS_LARGE ? 0 : blockIdx.z;
    first = split * p.steps >> p.log2_split_k, steps = ((split + 1) * p.steps >> p.log2_split_k) - first;
  }

  // The weights of a K tile come in PARTS copies.
  static constexpr int PARTS = GATED || MULTICAST ? 2 : 1;
  METHOD idx part_column(const Params &p, int part) const { return column + part * (GATED ? p.n : BN / 2); }
  METHOD int part_bytes(const Params &p, int part) const {
    idx left = GATED ? p.n - column : p.padded_n - part_column(p, part);
    return 128 * (left < 0 ? 0 : left < BN / PARTS ? left : BN / PARTS);
  }
  METHOD const void *weights(const Params &p, int k_tile, int part) const {
    return p.weights + ((first * TAPS + k_tile) * p.padded_n + part_column(p, part)) * 64;
  }
};

// Cursor walks the left operand along a tile's K.
#if CONVOLVES
struct Cursor {
  idx image, x, y, channel, dx, dy;

  METHOD Cursor(const Params &p, const Tile &tile) : image(tile.row), dy(tile.first) {
    x = peel(image, p.width) * p.stride_x - p.before_x, y = peel(image, p.height) * p.stride_y - p.before_y;
    dx = peel(dy, p.steps_x), channel = peel(dy, p.channel_tiles) * 64;
  }
  METHOD void copy_next(const Params &p, u32 to, u32 barrier) {
    tma_load_im2col(to, p.a, channel, x, y, image, dx * p.dilation_x, dy * p.dilation_y, barrier);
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
  int bytes = 0;
  EACH(Tile::PARTS) bytes += tile.part_bytes(p, j);
  mbarrier_expect_bytes(shared.full(stage), A_BYTES + TAPS * bytes);
  UNROLL for (int tap = 0; tap < TAPS; tap++) {
    auto to = [&](int part) { return shared.b(stage) + tap * B_BYTES + part * (B_BYTES / 2); };
    if constexpr (MULTICAST) {
      int own = blockIdx.z;
      if (tile.part_bytes(p, own) > 0) tma_multicast_bytes(to(own), tile.weights(p, step * TAPS + tap, own), tile.part_bytes(p, own), shared.full(stage));
    } else {
      EACH(Tile::PARTS) tma_load_bytes(to(j), tile.weights(p, step * TAPS + tap, j), tile.part_bytes(p, j), shared.full(stage));
    }
  }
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
    if (tile.row == 0)
      for (int k_tile = ahead * TAPS; k_tile < tile.steps * TAPS; k_tile++)
        EACH(Tile::PARTS) if (tile.part_bytes(p, j) > 0) prefetch_bytes(tile.weights(p, k_tile, j), tile.part_bytes(p, j));
  }
  Cursor cursor(p, tile);
  Pipeline pipeline;
  bool has_weights = false; // each stage holds those that it will need again
  pdl_wait();
  for (idx number = blockIdx.x;; tile = Tile(p, number), cursor = Cursor(p, tile), ahead = 0) {
    _Pragma("unroll 1") for (int step = 0; step < tile.steps; step++, pipeline.next(p)) {
      has_weights = has_weights || (p.keeps_weights && pipeline.parity == 1);
      if (step >= ahead) {
        mbarrier_wait(shared.empty(pipeline.stage), pipeline.parity ^ 1);
        if (has_weights) mbarrier_expect_bytes(shared.full(pipeline.stage), A_BYTES);
        else copy_weights(p, shared, tile, step, pipeline.stage);
      }
      cursor.copy_next(p, shared.a(pipeline.stage), shared.full(pipeline.stage));
    }
    number += gridDim.x;
    if (number >= p.tiles) break;
  }
  prefetch_next_weights(p);
  // A block must outlive the arrivals of the other one's consumers on its barriers.
  if constexpr (MULTICAST)
    for (int stage = 0; stage < p.stages; stage++, pipeline.next(p)) mbarrier_wait(shared.empty(pipeline.stage), pipeline.parity ^ 1);
}
