// What only a GPU can do. NVRTC brings no headers, so it is spelled in PTX.
// The tests' emulator supplies its own version of this file.
#ifndef EMULATED
#define DEVICE static __device__ __forceinline__
#define METHOD __device__ __forceinline__
#define KERNEL(threads, blocks) extern "C" __global__ void __launch_bounds__(threads, blocks) NAME(const __grid_constant__ Params p)

DEVICE float from_f16(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

DEVICE unsigned short to_f16(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

DEVICE unsigned short to_bf16(float x) {
#if __CUDA_ARCH__ >= 800
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  unsigned bits = __float_as_uint(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

// as_integer hides from the assembler that bits are those of a half. It would store their low byte by converting the number.
DEVICE unsigned as_integer(unsigned short bits) {
  unsigned wide;
  asm("cvt.u32.u16 %0, %1;" : "=r"(wide) : "h"(bits));
  return wide;
}

// to_pair rounds two values to half precision, the first into the low bits. It needs sm_80.
template <bool IS_BF16> DEVICE unsigned to_pair(float low, float high) {
  unsigned pair;
  if constexpr (IS_BF16) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// exp2_approx is right to two units in the last place, and gives 0 for what is subnormal.
DEVICE float exp2_approx(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float rcp_approx(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float max_or_nan(float x, float y) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
#else
  return x > y || x != x ? x : y;
#endif
}

// count_round returns a counter and raises it, from last to 0. It releases what the block has stored, and acquires what earlier callers had.
DEVICE unsigned count_round(unsigned *counter, unsigned last) {
  asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %0;" : "+r"(last) : "l"(counter) : "memory");
  return last;
}

// load_vector_if and store_vector_if move 16 bytes under a predicate, where the compiler would branch.
DEVICE void load_vector_if(bool condition, unsigned *words, const void *from) {
  asm volatile("{\n.reg .pred loads;\nsetp.ne.u32 loads, %4, 0;\n@loads ld.global.v4.u32 {%0, %1, %2, %3}, [%5];\n}"
               : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3]) : "r"((unsigned)condition), "l"(from) : "memory");
}

DEVICE void store_vector_if(bool condition, void *to, const unsigned *words) {
  asm volatile("{\n.reg .pred stores;\nsetp.ne.u32 stores, %0, 0;\n@stores st.global.v4.u32 [%1], {%2, %3, %4, %5};\n}"
               ::"r"((unsigned)condition), "l"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory");
}

DEVICE void prefetch_line(const void *address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// pdl_launch_next lets the next kernel start even before pdl_wait, which suits a brief kernel before one that takes long to set out.
DEVICE void pdl_launch_next() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// With programmatic dependent launch, from sm_90 on, a kernel may start while the one before
// it still runs. It must call pdl_wait before it touches any memory but weights. Only then may
// the next one start: blocks that come sooner crowd onto the few multiprocessors with room.
DEVICE void pdl_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  pdl_launch_next();
}
#endif
