// The statistics of a folded norm. A row has PARTS pairs of moments: a sum, and a sum of squares.

// RowStats are a row's. LANES neighbouring lanes, 1 or 4, share its loads. Nothing here branches, so the loads of several rows overlap.
template <int PARTS, bool CENTERED, int LANES> struct RowStats {
  f32 mean, variance;

  METHOD RowStats(const f32 *moments) {
    constexpr int VECTOR = PARTS % 2 == 0 ? 4 : 2, VECTORS = 2 * PARTS / VECTOR;
    f32 sum = 0, squares = 0;
    UNROLL for (int first = 0; first < VECTORS; first += LANES) {
      int own = first + threadIdx.x % LANES;
      f32 pairs[VECTOR] = {};
      if (own < VECTORS) load(pairs, moments + own * VECTOR);
      EACH(VECTOR / 2) sum += pairs[2 * j], squares += pairs[2 * j + 1];
    }
    UNROLL for (int distance = 1; distance < LANES; distance *= 2) {
      if (CENTERED) sum += exchange(sum, threadIdx.x % 32 ^ distance);
      squares += exchange(squares, threadIdx.x % 32 ^ distance);
    }
    constexpr f32 SHARE = 1.0f / (32 * PARTS);
    mean = CENTERED ? sum * SHARE : 0, variance = fmaf(-mean, mean, squares * SHARE);
  }

  // What is left of a row of one value is rounding, which 1 / sqrt(epsilon) would magnify.
  METHOD f32 inverse_deviation(f32 epsilon) const { return rsqrtf(variance < mean * mean * 0x1p-21f ? op_bitcast<f32>(0x7f800000) : variance + epsilon); }
};

DEVICE void add_moments(f32 (&moments)[2], f32 x) { moments[0] += x, moments[1] = fmaf(x, x, moments[1]); }

// store_moments adds up those of a quad, whose lanes have 8 elements each. All 32 lanes call it.
DEVICE void store_moments(f32 *to, const f32 (&own)[2], bool exists) {
  int lane = threadIdx.x % 32;
  f32 kept = (lane % 2 ? own[1] : own[0]) + exchange(lane % 2 ? own[0] : own[1], lane ^ 1);
  kept += exchange(kept, lane ^ 2);
  if (exists && lane % 4 < 2) to[lane % 2] = kept;
}
