// The online softmax over the accumulators of tensor cores. A thread has parts of two
// rows, eight apart: of each eight columns two, and its quad of lanes has the rest.
constexpr bool IS_BF16 = same<T, bf16>;

template <class F> DEVICE f32 across_quad(f32 x, F join) {
  x = join(x, exchange(x, threadIdx.x % 32 ^ 1));
  return join(x, exchange(x, threadIdx.x % 32 ^ 2));
}

struct Softmax {
  f32 largest[2], total[2];

  METHOD void reset() { EACH(2) largest[j] = minus_infinity(), total[j] = 0; }

  // raise restates a row's total against a new largest score. It returns the factor
  // that does so, and leaves in top what to subtract from scores.
  METHOD f32 raise(int row, f32 &top) {
    f32 base = top == minus_infinity() ? 0 : top, shrink = exp2_approx((largest[row] - base) * LOG2_E);
    largest[row] = top, total[row] *= shrink, top = base;
    return shrink;
  }

  // weigh turns scores, which unit has yet to multiply, into powers. It gives the factors for what the rows have summed so far.
  template <int N> METHOD void weigh(f32 (&scores)[N][4], f32 unit, f32 (&shrink)[2]) {
    f32 tops[2];
    UNROLL for (int row = 0; row < 2; row++) {
      f32 even = scores[0][2 * row], odd = scores[0][2 * row + 1];
      EACH(N - 1) even = fmaxf(even, scores[j + 1][2 * row]), odd = fmaxf(odd, scores[j + 1][2 * row + 1]);
      tops[row] = fmaxf(largest[row], unit * across_quad(fmaxf(even, odd), [](f32 x, f32 y) { return fmaxf(x, y); }));
      shrink[row] = raise(row, tops[row]);
    }
    // One multiply-add scales, subtracts and changes the base, but loses the digits that the largest score has.
    if (!is_half<T> || __any_sync(ALL_LANES, fmaxf(fabsf(tops[0]), fabsf(tops[1])) > 256)) {
      EACH(4 * N) scores[j / 4][j % 4] = scores[j / 4][j % 4] * unit - tops[j % 4 / 2];
      unit = 1, tops[0] = tops[1] = 0;
    }
    EACH(4 * N) {
      f32 &score = scores[j / 4][j % 4];
      total[j % 4 / 2] += score = exp2_approx(fmaf(score, unit * LOG2_E, -tops[j % 4 / 2] * LOG2_E));
    }
  }

  // share returns what turns a row's sums into its result.
  METHOD f32 share(const Params &p, int row) const {
    f32 all = across_quad(total[row], [](f32 x, f32 y) { return x + y; });
    return p.zero_masked && all == 0 ? 0 : is_half<T> ? rcp_approx(all) : 1 / all;
  }

  // finish divides the sums of a warp's 16 queries by their totals, and writes them
  // in whole vectors. They pass through its own 16 rows of shared memory.
  template <class Tile, int N, class F> METHOD void finish(const Params &p, const Tile &tile, idx query, const f32 (&acc)[N][4], F shared_at) {
    int lane = threadIdx.x % 32;
    T *first = tile.result(p, query);
    idx rows = tile.queries - query, pitch = tile.result_pitch(p);
    f32 factors[2] = {share(p, 0), share(p, 1)};
    auto at = [&](int row, int j) { return (u32 *)shared_at(row * 8 + lane / 4, j) + lane % 4; };
    UNROLL for (int row = 0; row < 2; row++) EACH(N) *at(row, j) = to_pair<IS_BF16>(acc[j][2 * row] * factors[row], acc[j][2 * row + 1] * factors[row]);
    UNROLL for (int row = 0; row < 2; row++) if (p.zero_nan && factors[row] != factors[row])
      _Pragma("unroll 1") for (int j = 0; j < p.width / 8; j++)
        *at(row, j) = to_pair<IS_BF16>(zero_weighed(p, tile, j * 8 + lane % 4 * 2), zero_weighed(p, tile, j * 8 + lane % 4 * 2 + 1));
    __syncwarp();
    T vectors[N / 2][8];
    EACH(N / 2) load(vectors[j], shared_at((j * 32u + lane) / N, (j * 32u + lane) % N));
    EACH(N / 2) {
      int row = (j * 32u + lane) / N, column = (j * 32u + lane) % N * 8;
      store_if(row < rows && column < p.width, first + (row * pitch + column), vectors[j]);
    }
  }
};
