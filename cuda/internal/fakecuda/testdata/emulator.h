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
float fmodf(float, float), powf(float, float), fmaf(float, float, float), fmaxf(float, float);
double fmod(double, double), pow(double, double), fma(double, double, double);
}

DEVICE void __syncthreads() { machine->sync_block(); }
DEVICE unsigned __umulhi(unsigned x, unsigned y) { return (unsigned long long)x * y >> 32; }
DEVICE int __ffs(unsigned x) { return __builtin_ffs(x); }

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

DEVICE void release_next() {}
DEVICE void await_previous() {}
#endif
