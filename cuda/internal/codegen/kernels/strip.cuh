// A strip of 32 packed columns, as the warps of skinny.cu that share it read it.
constexpr bool IS_BF16 = same<Factor, bf16>;
constexpr int THREADS = 256, WARPS_N = BN / 32, WARPS_K = THREADS / 32 / WARPS_N, STRIP_THREADS = 32 * WARPS_K;
// A strip's share of a K tile of 64 is one block of memory.
constexpr int TILE_BYTES = 256 * BITS;

DEVICE u32 strip_thread() { return threadIdx.x % STRIP_THREADS; }
DEVICE int warp_n() { return threadIdx.x / STRIP_THREADS; }
DEVICE int warp_k() { return threadIdx.x / 32 % WARPS_K; }

// swizzled returns where 8 elements of a row lie in their K tile, so that ldmatrix meets no bank twice.
DEVICE int swizzled(u32 row, u32 chunk) { return row * 64 + (chunk ^ row) % 8 * 8; }

// Tiles walks a thread's share of a strip along K. Quantised strips lie one after the other, and others side by side.
struct Tiles {
  const char *next;
  idx left;

  static METHOD i64 pitch(const Params &p) { return QUANTIZED ? TILE_BYTES : (i64)p.strips * TILE_BYTES; }

  METHOD Tiles(const Params &p, idx strip, idx first_k) {
    idx tile = first_k / 64 + strip_thread() * 16 / TILE_BYTES;
    next = p.weights + (i64)strip * (QUANTIZED ? p.k_tiles : 1) * TILE_BYTES + tile * pitch(p) + strip_thread() * 16 % TILE_BYTES;
    left = p.k_tiles - tile;
  }

  METHOD void start_copy(const Params &p, void *to) {
    EACH(BK / 64 * TILE_BYTES / 16 / STRIP_THREADS) {
      int byte = j * STRIP_THREADS * 16;
      cp_async_16((char *)to + byte + strip_thread() * 16, next + byte / TILE_BYTES * pitch(p) + byte % TILE_BYTES, byte / TILE_BYTES < left);
    }
    next += BK / 64 * pitch(p), left -= BK / 64;
  }

  // prefetch has so much more of K brought to the L2 cache.
  METHOD void prefetch(const Params &p, idx length) const {
    constexpr int LINES = TILE_BYTES / 128;
    const char *first = next - strip_thread() * 16 / TILE_BYTES * pitch(p) - strip_thread() * 16 % TILE_BYTES;
    _Pragma("unroll 1") for (idx line = strip_thread(); line / LINES * 64 < length; line += STRIP_THREADS)
      prefetch_line(first + line / LINES * pitch(p) + line % LINES * 128);
  }
};

#if !QUANTIZED
struct Strip : Tiles {
  struct Stage { Factor tiles[BK / 64][32 * 64]; };

  METHOD Strip(const Params &p, idx strip, idx first_k) : Tiles(p, strip, first_k) {}
  METHOD void start_copy(const Params &p, Stage &stage, idx) { Tiles::start_copy(p, &stage); }

  // load_scales gives what multiplies the sums of a lane's four columns.
  static METHOD void load_scales(const Params &, idx, f32 (&to)[4]) { EACH(4) to[j] = 1; }

  // load_fragments reads a step of 32 along K as left operands of mma.sync: by 16 columns, and then by 16 of K.
  METHOD void load_fragments(u32 (&to)[2][2][4], const Stage &stage, u32 step) const {
    u32 lane = threadIdx.x % 32;
    EACH(4) ldmatrix<false>(to[j / 2][j % 2], stage.tiles[step / 2] + swizzled(lane % 16, step * 4 + j % 2 * 2 + lane / 16) + j / 2 * 16 * 64);
  }
};
#endif
