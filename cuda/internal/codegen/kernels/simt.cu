// A tiled matrix product on the ordinary cores, for any dtype and layout. The
// generator supplies how A and B are read, which makes it a convolution too, and
// the epilogue. 16 x 16 threads compute a tile of BM x BN.
constexpr int BK = 16, TM = BM / 16, TN = BN / 16;
// A thread's rows and columns come in runs that one access to shared memory fetches.
constexpr int RM = TM < 4 ? TM : 4, RN = TN < 4 ? TN : 4;

// Loader carries one operand's tiles, of EXTENT lines by BK, to shared memory by way of registers.
// Neighbouring threads read along the axis that memory has densest, each a run of K at a time.
template <class Operand, int EXTENT> struct Loader {
  static constexpr bool ALONG_K = Operand::ALONG_K;
  static constexpr int RUN = Operand::RUN, RUNS = BK / RUN, COUNT = EXTENT * RUNS / 256, LINES = ALONG_K ? COUNT : 1;
  typename Operand::Line lines[LINES];
  typename Operand::Element held[COUNT][RUN];

  static METHOD int line(int j) { return ALONG_K ? threadIdx.x / RUNS + j * (256 / RUNS) : threadIdx.x % EXTENT; }
  static METHOD int k_of(int j) { return ALONG_K ? threadIdx.x % RUNS * RUN : threadIdx.x / EXTENT + j * (256 / EXTENT); }

  // Lines beyond the edge repeat the last one; their results are never stored.
  METHOD Loader(const Params &p, idx batch, idx first, idx count) {
    EACH(LINES) lines[j] = Operand::line(p, batch, first + line(j) < count ? first + line(j) : count - 1);
  }
  METHOD void fetch(const Params &p, idx start) {
    UNROLL for (int i = 0; i < COUNT; i++) {
      EACH(RUN) held[i][j] = {};
      bool present = start + k_of(i) < p.k;
      auto *from = Operand::address(p, lines[ALONG_K ? i : 0], start + k_of(i), present);
      if (present) load(held[i], from);
    }
  }
  METHOD void deposit(Acc (&tile)[BK][EXTENT + 4]) {
    UNROLL for (int i = 0; i < COUNT; i++) EACH(RUN) tile[k_of(i) + j][line(i)] = op_cast<Acc>(op_cast<Factor>(held[i][j]));
  }
};

DEVICE f32 multiply_add(f32 x, f32 y, f32 sum) { return fmaf(x, y, sum); }
DEVICE f64 multiply_add(f64 x, f64 y, f64 sum) { return fma(x, y, sum); }
template <class T> DEVICE T multiply_add(T x, T y, T sum) { return x * y + sum; }

KERNEL(256, BM * BN * sizeof(Acc) > 32768 ? 2 : 3) {
  pdl_wait();
  alignas(16) __shared__ Acc a_tiles[2][BK][BM + 4];
  alignas(16) __shared__ Acc b_tiles[2][BK][BN + 4];
  idx batch = blockIdx.x;
  idx n0 = peel(batch, p.column_tiles) * BN, m0 = peel(batch, p.row_tiles) * BM;
  // A warp covers 4 x 8 threads' parts, so that it reads few distinct values.
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  int tx = warp % 2 * 8 + lane % 8, ty = warp / 2 * 4 + lane / 8;

  Loader<A, BM> a(p, batch, m0, p.m);
  Loader<B, BN> b(p, batch, n0, p.n);
  Acc acc[TM][TN / RN][RN] = {};
  a.fetch(p, 0), b.fetch(p, 0);
  int stage = 0;
  for (idx k0 = 0; k0 < p.k; k0 += BK, stage ^= 1) {
    a.deposit(a_tiles[stage]), b.deposit(b_tiles[stage]);
    __syncthreads();
    a.fetch(p, k0 + BK), b.fetch(p, k0 + BK);
    UNROLL for (int k = 0; k < BK; k++) {
      Acc x[TM / RM][RM], y[TN / RN][RN];
      EACH(TM / RM) load(x[j], &a_tiles[stage][k][(j * 16 + ty) * RM]);
      EACH(TN / RN) load(y[j], &b_tiles[stage][k][(j * 16 + tx) * RN]);
      UNROLL for (int i = 0; i < TM; i++)
        EACH(TN) acc[i][j / RN][j % RN] = multiply_add(x[i / RM][i % RM], y[j / RN][j % RN], acc[i][j / RN][j % RN]);
    }
  }

  UNROLL for (int i = 0; i < TM; i++) {
    idx m = m0 + (i / RM * 16 + ty) * RM + i % RM;
    EACH(TN / V) {
      idx n = n0 + (j * V / RN * 16 + tx) * RN + j * V % RN;
      if (m < p.m && n < p.n) epilogue(p, batch * p.batch_rows + m, batch * p.batch_columns + n, &acc[i][j * V / RN][j * V % RN]);
    }
  }
}
