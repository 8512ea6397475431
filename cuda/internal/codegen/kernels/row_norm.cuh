// RowNorm sums a row of a product's left operand while the tensor cores read the same stages. The four
// lanes of a quad share it. The order of its elements does not matter, and so nor does the swizzle.
struct RowNorm {
  f32 sum = 0, squares = 0;

  // add takes the row's 128 bytes of one stage. Neighbouring rows start in different banks.
  METHOD void add(u32 row) {
    int lane = threadIdx.x % 32;
    UNROLL for (int half = 0; half < 2; half++) {
      u32 words[4];
      asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(row + (lane % 8 ^ 4 * half) * 16));
      EACH(8) {
        f32 x = op_cast<f32>(Left{(u16)(words[j / 2] >> j % 2 * 16)});
        if constexpr (CENTERED) sum += x;
        squares = fmaf(x, x, squares);
      }
    }
  }

  METHOD f32 factor(const Params &p) {
    EACH(2) sum += exchange(sum, threadIdx.x % 32 ^ 1 << j), squares += exchange(squares, threadIdx.x % 32 ^ 1 << j);
    f32 mean = CENTERED ? sum * p.inverse_length : 0, variance = fmaf(-mean, mean, squares * p.inverse_length);
    // A row of one value becomes zeros, where the rounding of the centred weights would leave noise.
    return CENTERED && variance < 0x1p-21f * mean * mean ? 0 : rsqrtf(variance + p.epsilon);
  }
};
