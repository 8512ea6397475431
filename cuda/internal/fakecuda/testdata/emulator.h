// Makes a kernel's source ordinary C++. The driver runs the threads of a block as
// fibers, one block at a time, so a static variable serves as shared memory.
#define EMULATED
#define DEVICE static inline
#define METHOD inline
#define __shared__ static
// Without a machine, the entry point tells the size of its parameter or its most threads.
#define KERNEL(threads, blocks)                                        \
  static void kernel(const Params &p);                                 \
  extern "C" int NAME(const Machine *m, const void *params) {          \
    if (!m) return params ? sizeof(Params) : threads;                  \
    machine = m;                                                       \
    alignas(64) Params copy;                                           \
    memcpy((void *)&copy, params, sizeof(copy));                       \
    kernel(copy);                                                      \
    return 0;                                                          \
  }                                                                    \
  static void kernel(const Params &p)

struct Dim { unsigned x, y, z; };
struct Machine {
  Dim thread, block, block_size, grid_size;
  void (*sync_block)();
  // gather_warp gives each lane the words that all 32 passed in.
  void (*gather_warp)(unsigned own, unsigned *all);
  char *dynamic_shared;
};

#ifndef DRIVER
static const Machine *machine;
#define threadIdx (machine->thread)
#define blockIdx (machine->block)
#define blockDim (machine->block_size)
#define gridDim (machine->grid_size)
#define memcpy __builtin_memcpy

#define LIBM(name) float name##f(float); double name(double);
extern "C" {
LIBM(exp) LIBM(exp2) LIBM(expm1) LIBM(log) LIBM(log1p) LIBM(sqrt) LIBM(erf) LIBM(erfc) LIBM(sin) LIBM(cos) LIBM(tan) LIBM(asin) LIBM(acos)
LIBM(atan) LIBM(sinh) LIBM(cosh) LIBM(tanh) LIBM(asinh) LIBM(acosh) LIBM(atanh) LIBM(floor) LIBM(ceil) LIBM(rint) LIBM(fabs)
float fmodf(float, float), powf(float, float), fmaf(float, float, float), fmaxf(float, float), fminf(float, float);
double fmod(double, double), pow(double, double), fma(double, double, double);
}

DEVICE void __syncthreads() { machine->sync_block(); }
DEVICE unsigned __umulhi(unsigned x, unsigned y) { return (unsigned long long)x * y >> 32; }
DEVICE int __ffs(unsigned x) { return __builtin_ffs(x); }
DEVICE int __popc(unsigned x) { return __builtin_popcount(x); }

DEVICE unsigned __shfl_sync(unsigned, unsigned own, int lane) {
  unsigned all[32];
  machine->gather_warp(own, all);
  return all[lane & 31];
}

DEVICE unsigned __ballot_sync(unsigned, bool own) {
  unsigned all[32], votes = 0;
  machine->gather_warp(own, all);
  for (int lane = 0; lane < 32; lane++) votes |= all[lane] << lane;
  return votes;
}

DEVICE bool __any_sync(unsigned mask, bool own) { return __ballot_sync(mask, own) != 0; }

DEVICE float from_f16(unsigned short bits) {
  _Float16 x;
  memcpy(&x, &bits, 2);
  return x;
}

DEVICE unsigned short to_f16(float x) {
  _Float16 narrow = (_Float16)x;
  unsigned short bits;
  memcpy(&bits, &narrow, 2);
  return bits;
}

DEVICE unsigned short to_bf16(float x) {
  unsigned bits;
  memcpy(&bits, &x, 4);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <bool IS_BF16> DEVICE unsigned to_pair(float low, float high) {
  return IS_BF16 ? to_bf16(low) | to_bf16(high) << 16 : to_f16(low) | to_f16(high) << 16;
}

DEVICE float __fdividef(float x, float y) { return x / y; }
DEVICE float exp2_approx(float x) { return exp2f(x); }
DEVICE float rcp_approx(float x) { return 1 / x; }
DEVICE float max_or_nan(float x, float y) { return x > y || x != x ? x : y; }

// What warp.cuh has, with the fragments' layouts that the PTX manual gives.
DEVICE void __syncwarp() { __ballot_sync(~0u, true); }
DEVICE char *dynamic_shared() { return machine->dynamic_shared; }
DEVICE void cp_async_commit() {}
template <int LEFT> DEVICE void cp_async_wait() {}

DEVICE void cp_async_16(void *to, const void *from, bool present) {
  struct alignas(16) Vector { char bytes[16]; };
  *(Vector *)to = present ? *(const Vector *)from : Vector{};
}

DEVICE void cp_async_4(float *to, const float *from, bool present) { *to = present ? *from : 0; }

template <bool TRANSPOSED> DEVICE void ldmatrix(unsigned (&to)[4], const void *row) {
  unsigned rows[32], lane = threadIdx.x % 32;
  machine->gather_warp((const char *)row - dynamic_shared(), rows);
  auto at = [&](int row, int column) -> unsigned { return ((unsigned short *)(dynamic_shared() + rows[row]))[column]; };
  for (int block = 0, first = lane % 4 * 2; block < 4; block++)
    to[block] = TRANSPOSED ? at(8 * block + first, lane / 4) | at(8 * block + first + 1, lane / 4) << 16
                           : at(8 * block + lane / 4, first) | at(8 * block + lane / 4, first + 1) << 16;
  __syncwarp();
}

template <bool IS_BF16> DEVICE void mma_sync(float (&acc)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  unsigned left[4][32], right[2][32], lane = threadIdx.x % 32;
  for (int i = 0; i < 4; i++) machine->gather_warp(a[i], left[i]);
  machine->gather_warp(b0, right[0]), machine->gather_warp(b1, right[1]);
  auto half = [](unsigned pair, int k) {
    unsigned bits = pair >> k % 2 * 16 << 16;
    return IS_BF16 ? *(float *)&bits : from_f16(bits >> 16);
  };
  for (int i = 0; i < 4; i++)
    for (int k = 0; k < 16; k++)
      acc[i] += half(left[k / 8 * 2 + i / 2][lane / 4 * 4 + k % 8 / 2], k) * half(right[k / 8][(lane % 4 * 2 + i % 2) * 4 + k % 8 / 2], k);
}

DEVICE void prefetch_line(const void *) {}
DEVICE void pdl_wait() {}
#endif
