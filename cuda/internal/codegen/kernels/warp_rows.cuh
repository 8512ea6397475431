// Attention of 16 queries by mma.sync. A warp has a share of the keys that are in shared memory.
constexpr int SHARE = KEYS / PARTS;
// Rows in shared memory are padded, so that eight of them start in different banks.
constexpr int K_PITCH = DEPTH + 8, V_PITCH = WIDTH + 8, Q_PITCH = K_PITCH > V_PITCH ? K_PITCH : V_PITCH;

// Rows is the state of a warp's queries.
struct Rows : Softmax {
  u32 queries[DEPTH / 16][4];
  f32 acc[WIDTH / 8][4] = {};

  METHOD void shrink(int row, f32 factor) { EACH(WIDTH / 4) acc[j / 2][2 * row + j % 2] *= factor; }

  // take folds in the first CHUNKS * 16 keys of a share.
  template <int CHUNKS, bool IS_WHOLE>
  METHOD void take(const Params &p, const T *k, const T *v, const f32 (&mask)[2][SHARE / 4], const Edge (&edges)[2]) {
    int lane = threadIdx.x % 32;
    f32 scores[2 * CHUNKS][4] = {};
    UNROLL for (int depth = 0; depth < DEPTH / 16; depth++) UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
      u32 b[4];
      ldmatrix<false>(b, k + (chunk * 16 + lane / 16 * 8 + lane % 8) * K_PITCH + depth * 16 + lane / 8 % 2 * 8);
      EACH(2) mma_sync<IS_BF16>(scores[2 * chunk + j], queries[depth], b[2 * j], b[2 * j + 1]);
    }

    constexpr bool IS_PLAIN = IS_WHOLE && MASK_ROWS == 0 && !SOFTCAP;
    if constexpr (!IS_PLAIN) UNROLL for (int row = 0; row < 2; row++) EACH(4 * CHUNKS) {
      f32 &x = scores[j / 2][2 * row + j % 2];
      x = score<IS_WHOLE>(p, x, mask[MASK_ROWS == 2 ? row : 0][j], edges[row], column_of(j));
    }
    f32 factors[2];
    weigh(scores, IS_PLAIN ? p.scale : 1, factors);
    EACH(2) shrink(j, factors[j]);

    UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
      u32 weights[4];
      EACH(4) weights[j] = to_pair<IS_BF16>(scores[2 * chunk + j / 2][j % 2 * 2], scores[2 * chunk + j / 2][j % 2 * 2 + 1]);
      UNROLL for (int column = 0; column < WIDTH / 16; column++) {
        u32 b[4];
        ldmatrix<true>(b, v + (chunk * 16 + lane % 16) * V_PITCH + column * 16 + lane / 16 * 8);
        EACH(2) mma_sync<IS_BF16>(acc[2 * column + j], weights, b[2 * j], b[2 * j + 1]);
      }
    }
  }
};
