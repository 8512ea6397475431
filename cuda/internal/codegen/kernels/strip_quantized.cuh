// A strip of quantised weights. A lane's codes of a step lie together, so that a shift and a mask make
// two halves of them, in their place for mma.sync: a code fills the last bits of the number MAGIC.
//
// A column has a scale in float32, which multiplies its sums. With blocks of GROUP along K, each also
// has a Level: a word with its share of that scale, and MAGIC plus its zero point. A zero point that
// need not be whole does not fit beside MAGIC: the word then has the weight of the code CENTRE.
// Without blocks, a column's word has its zero point in two parts: what the nearest code exceeds it by, and MAGIC plus that code.
constexpr int PAIRS_IN_WORD = 16 / BITS, CENTRE = 1 << BITS - 1, STAGE_GROUPS = GROUP > 0 && GROUP < BK ? BK / GROUP : 1;

DEVICE u32 twice(f32 x) { return to_pair<IS_BF16>(x, x); }

// plus_magic returns the two codes in the last bits of a word's halves.
DEVICE u32 plus_magic(u32 word) {
  if constexpr (!IS_BF16) return and_xor(word, BITS == 4 ? 0x000f000f : 0x00ff00ff, 0x64006400);
  else if constexpr (BITS == 4) return and_xor(word, 0x000f000f, 0x43004300);
  // bfloat16 has room for seven bits. The eighth chooses between -256 and -128.
  else return pair_fma<true>(and_xor(word, 0x007f007f, 0x43004300), twice(1), and_xor(word, 0x00800080, 0xc380c380));
}

DEVICE u32 unpack(u32 word, u32 level) {
  u32 first = half_twice<0>(level), second = half_twice<1>(level);
  u32 steps = pair_fma<IS_BF16>(WHOLE_ZEROS || GROUP == 0 ? second : twice(MAGIC + CENTRE), twice(-1), plus_magic(word));
  if constexpr (GROUP == 0) return WHOLE_ZEROS ? steps : pair_fma<IS_BF16>(steps, twice(1), first);
  else return pair_fma<IS_BF16>(steps, first, WHOLE_ZEROS ? twice(-0.0f) : second);
}

struct Strip : Tiles {
  struct Stage { u32 codes[BK / 32][BITS / 4][32][4], levels[STAGE_GROUPS][8][4]; };
  const char *levels;
  u32 of_column[4];

  METHOD Strip(const Params &p, idx strip, idx first_k) : Tiles(p, strip, first_k) {
    levels = p.levels + (i64)strip * p.groups * 128 + strip_thread() * 16;
    if constexpr (GROUP == 0) EACH(4) {
      f32 zero = ((const f32 *)p.levels)[column_of(p, strip, j) * p.levels_step], whole = fminf(fmaxf(rintf(zero), 0), 2 * CENTRE - 1);
      of_column[j] = to_pair<IS_BF16>(whole - zero, MAGIC + whole);
    }
  }

  static METHOD idx column_of(const Params &p, idx strip, int j) {
    idx column = strip * 32 + threadIdx.x % 32 / 8 * 8 + j * 2 + threadIdx.x / 4 % 2;
    return column < p.all_columns ? column : 0;
  }

  static METHOD void load_scales(const Params &p, idx strip, f32 (&to)[4]) { EACH(4) to[j] = p.scales[column_of(p, strip, j) * p.scales_step]; }

  METHOD void start_copy(const Params &p, Stage &stage, idx k) {
    Tiles::start_copy(p, stage.codes);
    if constexpr (GROUP > 0) EACH((STAGE_GROUPS * 8 + STRIP_THREADS - 1) / STRIP_THREADS) {
      u32 vector = j * STRIP_THREADS + strip_thread();
      Bits<idx> group = (Bits<idx>)k / GROUP;
      if (vector < STAGE_GROUPS * 8) cp_async_16((char *)stage.levels + vector * 16, levels + group * 128 + j * STRIP_THREADS * 16, group + vector / 8 < p.groups);
    }
  }

  METHOD void load_fragments(u32 (&to)[2][2][4], const Stage &stage, u32 step) const {
    u32 lane = threadIdx.x % 32, words[BITS / 4][4], own[2][4];
    EACH(BITS / 4) load(words[j], stage.codes[step][j][lane]);
    UNROLL for (int half = 0; half < 2; half++) {
      if constexpr (GROUP == 0) EACH(4) own[half][j] = of_column[j];
      else load(own[half], stage.levels[(step * 32 + (GROUP < 32 ? half * 16 : 0)) / GROUP][lane / 4]);
    }
    EACH(16) {
      int column = j / 4, k = j % 4, word = j / PAIRS_IN_WORD;
      to[column / 2][k / 2][k % 2 * 2 + column % 2] = unpack(words[word / 4][word % 4] >> j % PAIRS_IN_WORD * BITS, own[k / 2][column]);
    }
  }
};
