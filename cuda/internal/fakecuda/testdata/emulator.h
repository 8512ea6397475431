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
    drop_copies();                                                     \
    return 0;                                                          \
  }                                                                    \
  static void kernel(const Params &p)

struct Dim { unsigned x, y, z; };
typedef unsigned Words[12];
struct Machine {
  Dim thread, block, block_size, grid_size;
  void (*sync_block)();
  // gather_warp returns the words that each of the 32 lanes passed in. They last until the next call.
  const Words *(*gather_warp)(const void *own, int bytes);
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

DEVICE unsigned __shfl_sync(unsigned, unsigned own, int lane) { return machine->gather_warp(&own, 4)[lane & 31][0]; }

DEVICE unsigned __ballot_sync(unsigned, bool own) {
  unsigned votes = 0, vote = own;
  const Words *all = machine->gather_warp(&vote, 4);
  for (int lane = 0; lane < 32; lane++) votes |= all[lane][0] << lane;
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

DEVICE unsigned as_integer(unsigned short bits) { return bits; }

template <bool IS_BF16> DEVICE unsigned to_pair(float low, float high) {
  return IS_BF16 ? to_bf16(low) | to_bf16(high) << 16 : to_f16(low) | to_f16(high) << 16;
}

DEVICE float __fdividef(float x, float y) { return x / y; }
DEVICE float exp2_approx(float x) { return exp2f(x); }
struct alignas(16) Quad { unsigned a, b, c, d; };
DEVICE void load_vector_if(bool condition, unsigned *words, const void *from) {
  if (!condition) return;
  Quad quad = *(const Quad *)from;
  memcpy(words, &quad, sizeof(quad));
}
DEVICE void store_vector_if(bool condition, void *to, const unsigned *words) {
  if (condition) *(Quad *)to = {words[0], words[1], words[2], words[3]};
}
DEVICE float rcp_approx(float x) { return 1 / x; }
DEVICE float rsqrtf(float x) { return 1 / sqrtf(x); }
DEVICE float max_or_nan(float x, float y) { return x > y || x != x ? x : y; }

// What warp.cuh has, with the fragments' layouts that the PTX manual gives.
DEVICE void __syncwarp() { machine->gather_warp("", 0); }
DEVICE char *dynamic_shared() { return machine->dynamic_shared; }

// A copy spoils its target at once, and fills it only when it is waited for: so a missing wait or barrier shows.
static struct Copies {
  struct { void *to; const void *from; int bytes, group; } ring[256];
  int started, ended, groups;
} copies[1024];

DEVICE void cp_async(void *to, const void *from, int bytes, bool present) {
  Copies &own = copies[threadIdx.x];
  if (((unsigned long)to | (unsigned long)from) % bytes != 0 || own.started - own.ended == 256) __builtin_trap();
  __builtin_memset(to, 0xff, bytes);
  own.ring[own.started++ % 256] = {to, present ? from : "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0", bytes, own.groups};
}

DEVICE void cp_async_16(void *to, const void *from, bool present) { cp_async(to, from, 16, present); }
DEVICE void cp_async_4(float *to, const float *from, bool present) { cp_async(to, from, 4, present); }
DEVICE void cp_async_commit() { copies[threadIdx.x].groups++; }

template <int LEFT> DEVICE void cp_async_wait() {
  for (Copies &own = copies[threadIdx.x]; own.ended < own.started && own.ring[own.ended % 256].group < own.groups - LEFT; own.ended++) {
    auto &copy = own.ring[own.ended % 256];
    memcpy(copy.to, copy.from, copy.bytes);
  }
}

DEVICE void drop_copies() { copies[threadIdx.x].ended = copies[threadIdx.x].started; }

template <bool TRANSPOSED> DEVICE void ldmatrix(unsigned (&to)[4], const void *row) {
  unsigned lane = threadIdx.x % 32;
  if ((unsigned long)row % 16 != 0) __builtin_trap();
  const Words *rows = machine->gather_warp(row, 16);
  auto at = [&](int row, int column) -> unsigned { return ((const unsigned short *)rows[row])[column]; };
  for (int block = 0, first = lane % 4 * 2; block < 4; block++)
    to[block] = TRANSPOSED ? at(8 * block + first, lane / 4) | at(8 * block + first + 1, lane / 4) << 16
                           : at(8 * block + lane / 4, first) | at(8 * block + lane / 4, first + 1) << 16;
}

template <bool IS_BF16> DEVICE float half_of(unsigned pair, int which) {
  unsigned bits = pair >> which * 16 << 16;
  return IS_BF16 ? *(float *)&bits : from_f16(bits >> 16);
}

template <bool IS_BF16> DEVICE void mma_sync(float (&acc)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  float own[12];
  for (int i = 0; i < 12; i++) own[i] = half_of<IS_BF16>(i < 8 ? a[i / 2] : i < 10 ? b0 : b1, i % 2);
  unsigned lane = threadIdx.x % 32;
  auto all = (const float(*)[12])machine->gather_warp(own, sizeof(own));
  for (int i = 0; i < 4; i++)
    for (int quad = 0; quad < 4; quad++) {
      const float *left = all[lane / 4 * 4 + quad] + i / 2 * 2, *right = all[(lane % 4 * 2 + i % 2) * 4 + quad] + 8;
      acc[i] += left[0] * right[0] + left[1] * right[1] + left[4] * right[2] + left[5] * right[3];
    }
}

template <bool IS_SIGNED> DEVICE void mma_sync(int (&acc)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  unsigned own[6] = {a[0], a[1], a[2], a[3], b0, b1}, lane = threadIdx.x % 32;
  auto all = (const signed char(*)[12][4])machine->gather_warp(own, sizeof(own));
  for (int i = 0; i < 4; i++)
    for (int k = 0; k < 32; k++) {
      int left = all[lane / 4 * 4 + k % 16 / 4][k / 16 * 2 + i / 2][k % 4], right = all[(lane % 4 * 2 + i % 2) * 4 + k % 16 / 4][4 + k / 16][k % 4];
      acc[i] = (unsigned)acc[i] + (IS_SIGNED ? left : left & 0xff) * right;
    }
}

template <bool IS_BF16> DEVICE unsigned pair_fma(unsigned x, unsigned y, unsigned z) {
  auto one = [&](int which) { return fmaf(half_of<IS_BF16>(x, which), half_of<IS_BF16>(y, which), half_of<IS_BF16>(z, which)); };
  return to_pair<IS_BF16>(one(0), one(1));
}

template <int WHICH> DEVICE unsigned half_twice(unsigned pair) { return (pair >> 16 * WHICH & 0xffff) * 0x10001; }
DEVICE unsigned and_xor(unsigned x, unsigned mask, unsigned bits) { return x & mask ^ bits; }

DEVICE unsigned count_round(unsigned *counter, unsigned last) {
  unsigned old = *counter;
  return *counter = old >= last ? 0 : old + 1, old;
}

DEVICE void prefetch_line(const void *) {}
DEVICE void pdl_launch_next() {}
DEVICE void pdl_wait() {}
#endif
