// cp.async, ldmatrix and mma.sync, from sm_80 on.
// The tests' emulator supplies its own version of this file.
#ifndef EMULATED
DEVICE char *dynamic_shared() {
  extern __shared__ __align__(128) char base[];
  return base;
}

// cp_async_16 copies 16 bytes, or writes as many zeros.
DEVICE void cp_async_16(void *to, const void *from, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               ::"r"((unsigned)__cvta_generic_to_shared(to)), "l"(from), "r"(present ? 16 : 0) : "memory");
}

DEVICE void cp_async_4(float *to, const float *from, bool present) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;"
               ::"r"((unsigned)__cvta_generic_to_shared(to)), "l"(from), "r"(present ? 4 : 0) : "memory");
}

DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int LEFT> DEVICE void cp_async_wait() { asm volatile("cp.async.wait_group %0;" ::"n"(LEFT) : "memory"); }

// ldmatrix reads four blocks of 8 x 8 halves, each lane naming one row of them.
template <bool TRANSPOSED> DEVICE void ldmatrix(unsigned (&to)[4], const void *row) {
#define LDMATRIX(how) asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
    : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"((unsigned)__cvta_generic_to_shared(row)) : "memory")
  if constexpr (TRANSPOSED) LDMATRIX(".trans");
  else LDMATRIX("");
}

// mma_sync adds the product of 16 x 16 by 16 x 8 halves.
template <bool IS_BF16> DEVICE void mma_sync(float (&acc)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#define MMA_SYNC(type) asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 " \
    "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3]) \
    : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (IS_BF16) MMA_SYNC("bf16");
  else MMA_SYNC("f16");
}

// For integers it is 16 x 32 bytes by 32 x 8 signed ones, and the sums wrap.
template <bool IS_SIGNED> DEVICE void mma_sync(int (&acc)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#define MMA_SYNC_INT8(type) asm("mma.sync.aligned.m16n8k32.row.col.s32." type ".s8.s32 " \
    "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+r"(acc[0]), "+r"(acc[1]), "+r"(acc[2]), "+r"(acc[3]) \
    : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (IS_SIGNED) MMA_SYNC_INT8("s8");
  else MMA_SYNC_INT8("u8");
}

// pair_fma returns x * y + z for two halves at once.
template <bool IS_BF16> DEVICE unsigned pair_fma(unsigned x, unsigned y, unsigned z) {
  if constexpr (IS_BF16) asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(z));
  else asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(z));
  return x;
}

// half_twice repeats one half of a pair. Spelled so, it costs pair_fma no instruction.
template <int WHICH> DEVICE unsigned half_twice(unsigned pair) {
  if constexpr (WHICH == 0) asm("{ .reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {low, low}; }" : "+r"(pair));
  else asm("{ .reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {high, high}; }" : "+r"(pair));
  return pair;
}

// and_xor is x & mask ^ bits in one instruction, where the compiler takes two for constants.
DEVICE unsigned and_xor(unsigned x, unsigned mask, unsigned bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(x) : "r"(mask), "r"(bits));
  return x;
}
#endif
