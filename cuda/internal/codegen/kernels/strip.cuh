// A strip of 32 packed columns, as the warps of skinny.cu that share it read it.
constexpr bool IS_BF16 = same<Factor, bf16>;
constexpr int THREADS = 256, WARPS_N = BN / 32, WARPS_K = THREADS / 32 / WARPS_N, STRIP_THREADS = 32 * WARPS_K;
// A strip's share of a K tile of 64 is one block of memory.
constexpr int TILE_BYTES = 256 * BITS;

DEVICE int warp_n() { return threadIdx.x / STRIP_THREADS; }
DEVICE int warp_k() { return threadIdx.x / 32 % WARPS_K; }

// swizzled returns where 8 elements of a row lie in their K tile, so that ldmatrix meets no bank twice.
DEVICE int swizzled(u32 row, u32 chunk) { return row * 64 + (chunk ^ row) % 8 * 8; }

struct Tiles {
  const char *first;

  METHOD Tiles(const Params &p, idx strip) : first(p.weights + (i64)strip * p.strip_stride * TILE_BYTES) {}
  METHOD const char *at(const Params &p, idx tile) const { return first + (i64)tile * p.tile_stride * TILE_BYTES; }

  METHOD void start_copy(const Params &p, void *to, idx first_k) const {
    EACH(BK / 64 * TILE_BYTES / 16 / STRIP_THREADS) {
      u32 byte = (j * STRIP_THREADS + threadIdx.x % STRIP_THREADS) * 16;
      idx tile = first_k / 64 + byte / TILE_BYTES;
      bool present = tile * 64 < p.k;
      cp_async_16((char *)to + byte, at(p, present ? tile : 0) + byte % TILE_BYTES, present);
    }
  }

  // prefetch has a range of K brought to the L2 cache.
  METHOD void prefetch(const Params &p, idx first_k, idx end_k) const {
    constexpr int LINES = TILE_BYTES / 128;
    _Pragma("unroll 1") for (idx line = first_k / 64 * LINES + threadIdx.x % STRIP_THREADS; line / LINES * 64 < end_k; line += STRIP_THREADS)
      prefetch_line(at(p, line / LINES) + line % LINES * 128);
  }
};

#if !QUANTISED
struct Strip : Tiles {
  struct Stage { Factor tiles[BK / 64][32 * 64]; };

  METHOD Strip(const Params &p, idx strip) : Tiles(p, strip) {}
  METHOD void start_copy(const Params &p, Stage &stage, idx first_k) const { Tiles::start_copy(p, &stage, first_k); }

  // load_fragments reads a step of 32 along K as left operands of mma.sync: by 16 columns, and then by 16 of K.
  METHOD void load_fragments(u32 (&to)[2][2][4], const Stage &stage, u32 step) const {
    u32 lane = threadIdx.x % 32;
    EACH(4) ldmatrix<false>(to[j / 2][j % 2], stage.tiles[step / 2] + swizzled(lane % 16, step * 4 + j % 2 * 2 + lane / 16) + j / 2 * 16 * 64);
  }

  // scaled completes a sum for the jth of a lane's four columns.
  METHOD f32 scaled(f32 sum, int) const { return sum; }
};
#endif
