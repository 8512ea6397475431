// A GEMM or implicit-GEMM convolution in half precision, by cp.async and mma.sync. The generator
// supplies where the elements of A and B lie, which covers batches, groups and any strides.
//
// WARPS_M x WARPS_N warps compute a tile of BM x BN, from a ring of STAGES tiles of BK.
// The accumulators then pass through shared memory, so that the epilogue has whole vectors.
// With integer sums a Factor is two bytes, which are signed in B, and in A if it is.
constexpr bool MMA_VARIANT = same<Factor, bf16> || same<Factor, i16>;
constexpr int THREADS = 32 * WARPS_M * WARPS_N, WM = BM / WARPS_M, WN = BN / WARPS_N;
constexpr int STAGE_ELEMENTS = (BM + BN) * BK, ACC_PITCH = BN + 8;

// Tile is EXTENT lines of an operand by BK, as rows along the axis that memory has densest.
// A row is made of chunks of 8 elements, swizzled so that ldmatrix meets no bank twice.
template <class Operand, int EXTENT> struct Tile {
  static constexpr bool ALONG_K = Operand::ALONG_K;
  static constexpr int ROW_CHUNKS = (ALONG_K ? BK : EXTENT) / 8, CHUNKS = EXTENT * BK / 8, COUNT = (CHUNKS + THREADS - 1) / THREADS;
  // A thread's chunks have different lines and one k, or the same lines and different k.
  static constexpr int LINES = ALONG_K ? COUNT : Operand::RUN == 8 ? 1 : 8;
  typename Operand::Line lines[LINES];

  static METHOD int place(u32 row, u32 chunk) {
    u32 swizzle = ROW_CHUNKS >= 8 ? row % 8 : row * ROW_CHUNKS / 8 % ROW_CHUNKS;
    return (row * ROW_CHUNKS + (chunk ^ swizzle)) * 8;
  }
  static METHOD int own_row(int j) { return threadIdx.x / ROW_CHUNKS + j * (THREADS / ROW_CHUNKS); }
  static METHOD int own_chunk() { return threadIdx.x % ROW_CHUNKS; }

  // line_at gives the operand's line for one of the tile. Lines beyond the edge repeat an earlier one, and are never stored.
  template <class F> METHOD Tile(const Params &p, idx batch, F line_at) {
    EACH(LINES) lines[j] = Operand::line(p, batch, line_at(ALONG_K ? own_row(j) : own_chunk() * 8 + j));
  }

  METHOD void start_copy(const Params &p, Factor *tile, idx first_k) const {
    UNROLL for (int i = 0; i < COUNT; i++) {
      if (CHUNKS % THREADS != 0 && i * THREADS + threadIdx.x >= CHUNKS) break;
      Factor *to = tile + place(own_row(i), own_chunk());
      idx k = first_k + (ALONG_K ? own_chunk() * 8 : own_row(i));
      if constexpr (Operand::RUN == 8) {
        bool present = k < p.k;
        const Factor *from = Operand::address(p, lines[ALONG_K ? i : 0], k, present);
        cp_async_16(to, from, present);
      } else {
        Factor chunk[8] = {};
        EACH(8) {
          bool present = k + (ALONG_K ? j : 0) < p.k;
          const Factor *from = Operand::address(p, lines[ALONG_K ? i : j], k + (ALONG_K ? j : 0), present);
          if (present) chunk[j] = *from;
        }
        store(to, chunk);
      }
    }
  }

  // load_fragment reads 16 lines by 16 of k as four blocks of 8 x 8. Those of A go line first, those of B k first.
  template <bool LINE_FIRST> static METHOD void load_fragment(u32 (&to)[4], const Factor *tile, int line, int k) {
    u32 lane = threadIdx.x % 32, low = lane / 8 % 2 * 8, high = lane / 16 * 8;
    line += LINE_FIRST ? low : high, k += LINE_FIRST ? high : low;
    ldmatrix<!ALONG_K>(to, tile + (ALONG_K ? place(line + lane % 8, k / 8) : place(k + lane % 8, line / 8)));
  }
};

KERNEL(THREADS, BLOCKS) {
  typedef Tile<A, BM> TileA;
  typedef Tile<B, BN> TileB;
  // A gated tile has its first half of columns from the left half of B, and its second from the right.
  constexpr int OUT_N = GATED ? BN / 2 : BN;
  Factor *stages = (Factor *)dynamic_shared();
  int lane = threadIdx.x % 32, warp_m = threadIdx.x / 32 / WARPS_N * WM, warp_n = threadIdx.x / 32 % WARPS_N * WN;
  idx batch = blockIdx.x;
  idx group = peel(batch, p.groups), n0 = peel(batch, p.column_tiles) * OUT_N, m0 = peel(batch, p.row_tiles) * BM;
  batch += group;
  TileA a(p, batch, [&](int i) { return m0 + i < p.m ? m0 + i : 0; });
  TileB b(p, batch, [&](int i) { return (n0 + i % OUT_N < p.n ? n0 + i % OUT_N : 0) + (GATED && i >= OUT_N ? p.n : 0); });
  auto start_stage = [&](int stage, idx first_k) {
    if (first_k < p.k) {
      a.start_copy(p, stages + stage * STAGE_ELEMENTS, first_k);
      b.start_copy(p, stages + stage * STAGE_ELEMENTS + BM * BK, first_k);
    }
    cp_async_commit();
  };
  pdl_wait();
  _Pragma("unroll 1") for (int stage = 0; stage < STAGES - 1; stage++) start_stage(stage, stage * BK);

  Acc acc[WM / 16][WN / 8][4] = {};
  int stage = 0;
  _Pragma("unroll 1") for (idx first_k = 0; first_k < p.k; first_k += BK) {
    cp_async_wait<STAGES - 2>();
    __syncthreads();
    const Factor *a_tile = stages + stage * STAGE_ELEMENTS, *b_tile = a_tile + BM * BK;
    UNROLL for (int k = 0; k < BK; k += 16) {
      u32 x[WM / 16][4], y[WN / 16][4];
      EACH(WM / 16) TileA::load_fragment<true>(x[j], a_tile, warp_m + j * 16, k);
      EACH(WN / 16) TileB::load_fragment<false>(y[j], b_tile, warp_n + j * 16, k);
      UNROLL for (int i = 0; i < WM / 16; i++) EACH(WN / 8) mma_sync<MMA_VARIANT>(acc[i][j], x[i], y[j / 2][j % 2 * 2], y[j / 2][j % 2 * 2 + 1]);
      // The stage before this one is free, and the tensor cores have work while its addresses are computed.
      if (k == 0) start_stage(stage == 0 ? STAGES - 1 : stage - 1, first_k + (STAGES - 1) * BK);
    }
    stage = stage == STAGES - 1 ? 0 : stage + 1;
  }

  Acc *results = (Acc *)dynamic_shared();
  __syncthreads();
  UNROLL for (int i = 0; i < WM / 8; i++) EACH(WN / 8) {
    Acc pair[2] = {acc[i / 2][j][i % 2 * 2], acc[i / 2][j][i % 2 * 2 + 1]};
    store(results + (warp_m + i * 8 + lane / 4) * ACC_PITCH + warp_n + j * 8 + lane % 4 * 2, pair);
  }
  __syncthreads();

  // A thread keeps its columns, and takes its rows in groups whose loads are in flight together.
  constexpr int RUNS = OUT_N / 8, ROW_STEP = THREADS / RUNS, OWN_ROWS = (BM + ROW_STEP - 1) / ROW_STEP, GROUP = OWN_ROWS < 4 ? OWN_ROWS : 4;
  int run = threadIdx.x % RUNS * 8;
  idx column = batch * p.batch_columns + n0 + run, first_row = batch * p.batch_rows + m0;
  if (n0 + run >= p.n) return;
  ByColumn by_column;
  fetch(p, 0, column, by_column);
  _Pragma("unroll 1") for (int first = threadIdx.x / RUNS; first < BM && m0 + first < p.m; first += GROUP * ROW_STEP) {
    ByPoint by_point[GROUP];
    EACH(GROUP) fetch(p, first_row + first + (m0 + first + j * ROW_STEP < p.m ? j * ROW_STEP : 0), column, by_point[j]);
    UNROLL for (int i = 0; i < GROUP; i++) {
      int row = first + i * ROW_STEP;
      if (m0 + row >= p.m) break;
      Acc own[GATED ? 2 : 1][8];
      EACH(GATED ? 2 : 1) load(own[j], results + row * ACC_PITCH + j * OUT_N + run);
      EACH(8 / V) if (n0 + run + j * V < p.n) epilogue(p, first_row + row, column + j * V, (Acc *)own + j * V, by_column, by_point[i]);
    }
  }
}
