// A product or convolution of half precision with packed weights, on Hopper's tensor cores.
//
// One thread, the producer, keeps a ring of stages filled, each with 64 elements
// of depth. A team of GROUPS warpgroups multiplies them into a tile of BM x BN. With
// two TEAMS, one finishes its tile while the other multiplies the next. Where tiles
// are few, the blocks of a cluster each take a part of the depth and exchange their sums.
constexpr int BM = 64 * SLABS * GROUPS, WARPS = 4 * GROUPS, CONSUMERS = 32 * WARPS * TEAMS;
constexpr int A_BYTES = BM * 128, STAGE_BYTES = A_BYTES + BN * 128;
// The weights' order gives a thread runs of 8 neighbouring columns: RUNS in each of its ROWS.
constexpr int ROWS = 2 * SLABS, RUNS = BN / 32;

// Shared memory holds the stages, the sums that other blocks send, and the barriers.
struct Shared {
  u32 stages, received, barriers;

  METHOD Shared(const Params &p, const char *base) {
    stages = shared_address(base), received = stages + p.stages * STAGE_BYTES;
    barriers = received + (p.splits > 1 ? BM * BN * 4 : 0);
  }
  METHOD u32 a(int stage) const { return stages + stage * STAGE_BYTES; }
  METHOD u32 b(int stage) const { return a(stage) + A_BYTES; }
  METHOD u32 all_received() const { return barriers; }
  METHOD u32 filled(int stage) const { return barriers + 16 * stage + 8; }
  METHOD u32 emptied(int stage) const { return barriers + 16 * stage + 16; }
};

struct Ring {
  int stage = 0, parity = 0;

  METHOD void next(const Params &p) {
    if (++stage == p.stages) stage = 0, parity ^= 1;
  }
  METHOD void skip(const Params &p, int count) { parity ^= (stage + count) / (int)p.stages & 1, stage = (stage + count) % (int)p.stages; }
};

// Tile is a block's share of the work: a corner of the result, and steps of depth.
struct Tile {
  idx row, column;
  int first, steps;

  METHOD Tile(const Params &p, idx number) {
    idx minor = peel(number, p.minor_tiles);
    row = (p.rows_first ? minor : number) * BM, column = (p.rows_first ? number : minor) * BN;
    first = blockIdx.z * p.steps >> p.split_bits, steps = ((blockIdx.z + 1) * p.steps >> p.split_bits) - first;
  }
  METHOD int weight_bytes(const Params &p) const { return 128 * (p.padded_n - column < BN ? p.padded_n - column : BN); }
  METHOD const void *weights(const Params &p, int step) const { return p.weights + ((first + step) * p.padded_n + column) * 64; }
};

// Cursor walks the left operand along a tile's depth.
#if CONVOLVES
struct Cursor {
  idx image, x, y, channel, dx, dy;

  METHOD Cursor(const Params &p, const Tile &tile) : image(tile.row), dy(tile.first) {
    x = peel(image, p.width) * p.stride_x - p.before_x, y = peel(image, p.height) * p.stride_y - p.before_y;
    channel = peel(dy, p.channel_steps) * 64, dx = peel(dy, p.taps_x);
  }
  METHOD void copy_next(const Params &p, u32 to, u32 barrier) {
    copy_pixels(to, p.a, channel, x, y, image, dx * p.dilation_x, dy * p.dilation_y, barrier);
    if ((channel += 64) < p.channel_steps.size * 64) return;
    if (channel = 0; ++dx == p.taps_x.size) dx = 0, dy++;
  }
};
#else
struct Cursor {
  idx row, depth;

  METHOD Cursor(const Params &, const Tile &tile) : row(tile.row), depth(tile.first * 64) {}
  METHOD void copy_next(const Params &p, u32 to, u32 barrier) { copy_box(to, p.a, depth, row, barrier), depth += 64; }
};
#endif

DEVICE void copy_weights(const Params &p, const Shared &shared, const Tile &tile, int step, int stage) {
  arrive_and_announce(shared.filled(stage), A_BYTES + tile.weight_bytes(p));
  copy_bytes(shared.b(stage), tile.weights(p, step), tile.weight_bytes(p), shared.filled(stage));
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
      for (int step = ahead; step < tile.steps; step++) prefetch_bytes(tile.weights(p, step), tile.weight_bytes(p));
  }
  Cursor cursor(p, tile);
  Ring ring;
  await_previous();
  for (idx number = blockIdx.x;; tile = Tile(p, number), cursor = Cursor(p, tile), ahead = 0) {
    _Pragma("unroll 1") for (int step = 0; step < tile.steps; step++, ring.next(p)) {
      if (step >= ahead) {
        await_phase(shared.emptied(ring.stage), ring.parity ^ 1);
        copy_weights(p, shared, tile, step, ring.stage);
      }
      cursor.copy_next(p, shared.a(ring.stage), shared.filled(ring.stage));
    }
    if ((number += gridDim.x) >= p.tiles) return prefetch_next_weights(p);
  }
}

struct Sums {
  f32 of[SLABS][BN / 2];

  METHOD void pin_all() { UNROLL for (int slab = 0; slab < SLABS; slab++) EACH(BN / 2) pin(of[slab][j]); }
  METHOD Sums() {
    UNROLL for (int slab = 0; slab < SLABS; slab++) EACH(BN / 2) of[slab][j] = 0;
    pin_all();
  }
  METHOD f32 at(int row, int run, int j) const { return of[row / 2][run * 16 + j / 2 * 4 + row % 2 * 2 + j % 2]; }

  // multiply calls on_issued once the tensor cores have all of the tile's work.
  template <class F> METHOD void multiply(const Params &p, const Shared &shared, Ring &ring, int warp, int steps, F on_issued) {
    u32 held = 0; // the barrier of the stage that products still read
    _Pragma("unroll 1") for (int step = 0; step < steps; step++, ring.next(p)) {
      u64 a = describe_tile(shared.a(ring.stage) + warp / 4 * SLABS * 64 * 128), b = describe_tile(shared.b(ring.stage));
      await_phase(shared.filled(ring.stage), ring.parity);
      begin_products();
      EACH(4) UNROLL for (int slab = 0; slab < SLABS; slab++) multiply_add(of[slab], a + (slab * 64 * 128 + j * 32) / 16, b + j * 32 / 16);
      commit_products();
      await_products<1>();
      if (step > 0 && threadIdx.x % 32 == 0) arrive(held);
      held = shared.emptied(ring.stage);
    }
    on_issued();
    await_products<0>();
    pin_all();
    if (threadIdx.x % 32 == 0) arrive(held);
  }
};

// Place is where one run of a thread lies in the result.
struct Place {
  idx row, column;

  METHOD Place(const Tile &tile, int warp, int own_row, int run) {
    int lane = threadIdx.x % 32;
    row = tile.row + (warp / 4 * SLABS + own_row / 2) * 64 + warp % 4 * 16 + own_row % 2 * 8 + lane / 4;
    column = tile.column + run * 32 + lane % 4 * 8;
  }
  // Beyond the edge a thread fetches what it will not use, which saves a branch.
  METHOD void fetch(const Params &p, ByColumn &to) const { ::fetch(p, 0, column < p.n ? column : 0, to); }
  METHOD void fetch(const Params &p, ByPoint &to) const { ::fetch(p, row < p.m ? row : 0, column < p.n ? column : 0, to); }
  METHOD void finish(const Params &p, const f32 (&sums)[8], const ByColumn &by_column, const ByPoint &by_point) const {
    EACH(8 / V) if (row < p.m && column + j * V < p.n) ::finish(p, row, column + j * V, sums + j * V, by_column, by_point);
  }
};

// What the epilogue reads is fetched early: for as many runs as fit beside the
// sums before they are multiplied, and for the others as sums leave their registers.
constexpr int RUN_REGISTERS = (sizeof(ByColumn) + ROWS * sizeof(ByPoint)) / 4 + 1;
constexpr int SPARE_REGISTERS = REGISTERS - SLABS * BN / 2 - 40, EARLY_RUNS = SPARE_REGISTERS > 0 ? SPARE_REGISTERS / RUN_REGISTERS : 0;

DEVICE void consume_tiles(const Params &p, const Shared &shared, int team, int warp) {
  Ring ring;
  if (TEAMS > 1) ring.skip(p, team * p.steps);
  await_previous();
  for (idx number = blockIdx.x + team * gridDim.x; number < p.tiles; number += TEAMS * gridDim.x) {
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
    fetch_runs(0, EARLY_RUNS);
    Sums sums;
    if (TEAMS > 1 && number != blockIdx.x) await_turn(1 + team, CONSUMERS);
    sums.multiply(p, shared, ring, warp, tile.steps, [&] {
      if (TEAMS > 1 && number + gridDim.x < p.tiles) pass_turn(2 - team, CONSUMERS);
    });
    UNROLL for (int run = 0; run < RUNS; run++) {
      fetch_runs(run == 0 ? EARLY_RUNS : EARLY_RUNS + 2 * run - 1, EARLY_RUNS + 2 * run + 1);
      UNROLL for (int row = 0; row < ROWS; row++) {
        f32 own[8];
        EACH(8) own[j] = sums.at(row, run, j);
        Place(tile, warp, row, run).finish(p, own, by_column[run], by_point[run][row]);
      }
    }
    if (TEAMS > 1) ring.skip(p, p.steps);
  }
}

// A piece is one run of each lane of a warp, 1024 bytes. The blocks of a cluster
// own the pieces in turn, and add their parts in a fixed order.
DEVICE void consume_part(const Params &p, const Shared &shared, const char *base, int warp) {
  constexpr int PIECES = WARPS * ROWS * RUNS, MOST_OWNED = ROWS * RUNS / 2;
  int lane = threadIdx.x % 32, rank = blockIdx.z;
  Tile tile(p, blockIdx.x);
  auto owned = [&](int j) { return ((j * WARPS + warp) << p.split_bits) + rank; };
  auto place = [&](int piece) { return Place(tile, piece % WARPS, piece / WARPS % ROWS, piece / WARPS / ROWS); };
  if (threadIdx.x == 0) arrive_and_announce(shared.all_received(), BM * BN * 4);
  ByColumn by_column[MOST_OWNED];
  ByPoint by_point[MOST_OWNED];
  await_previous();
  EACH(MOST_OWNED) if (owned(j) < PIECES) place(owned(j)).fetch(p, by_column[j]), place(owned(j)).fetch(p, by_point[j]);

  Ring ring;
  Sums sums;
  sums.multiply(p, shared, ring, warp, tile.steps, [] {});
  UNROLL for (int run = 0; run < RUNS; run++) UNROLL for (int row = 0; row < ROWS; row++) {
    int piece = (run * ROWS + row) * WARPS + warp, owner = piece & (p.splits - 1);
    EACH(2) send(owner, shared.received + (piece - owner + rank) * 1024 + j * 512 + lane * 16, shared.all_received(),
                 sums.at(row, run, 4 * j), sums.at(row, run, 4 * j + 1), sums.at(row, run, 4 * j + 2), sums.at(row, run, 4 * j + 3));
  }

  await_phase(shared.all_received(), 0);
  const f32 *received = (const f32 *)(base + (shared.received - shared.stages)) + lane * 4;
  UNROLL for (int i = 0; i < MOST_OWNED; i++) {
    if (owned(i) >= PIECES) break;
    f32 total[8] = {};
    _Pragma("unroll 2") for (int part = owned(i) - rank; part < owned(i) - rank + p.splits; part++) {
      f32 halves[2][4];
      EACH(2) load(halves[j], received + part * 256 + j * 128);
      EACH(8) total[j] += halves[j / 4][j % 4];
    }
    place(owned(i)).finish(p, total, by_column[i], by_point[i]);
  }
}

// Registers move between whole warpgroups, so a producer that leaves its own brings three idle warps.
KERNEL(CONSUMERS + (IS_LARGE ? 128 : 32), IS_LARGE ? 1 : 2) {
  extern __shared__ __align__(1024) char base[];
  Shared shared(p, base);
  int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  if (warp == CONSUMERS / 32) {
    if (lane == 0) prefetch_map(p.a);
    if (lane < p.stages) barrier_init(shared.filled(lane), 1), barrier_init(shared.emptied(lane), WARPS);
    if (lane == 0 && p.splits > 1) barrier_init(shared.all_received(), 1);
    publish_barriers();
  }
  __syncthreads();
  if (!IS_LARGE && p.splits > 1) sync_cluster();

  if (warp >= CONSUMERS / 32) {
    if constexpr (IS_LARGE) leave_registers<CONSUMERS == 256 ? 40 : 32>();
    if (warp == CONSUMERS / 32 && lane == 0) produce(p, shared);
  } else if constexpr (IS_LARGE) {
    take_registers<REGISTERS>();
    consume_tiles(p, shared, warp / WARPS, warp % WARPS);
  } else if (p.splits > 1) {
    consume_part(p, shared, base, warp);
  } else {
    consume_tiles(p, shared, 0, warp);
  }
}
