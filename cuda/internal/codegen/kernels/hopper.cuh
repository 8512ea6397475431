// Hopper's asynchronous units: mbarriers, TMA and
// wgmma. Addresses in shared memory are 32-bit offsets.
DEVICE u32 shared_address(const void *pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// A barrier's phase ends when its arrivals, and the bytes that they expect, are all in.
DEVICE void mbarrier_init(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

DEVICE void fence_mbarrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

DEVICE void mbarrier_arrive(u32 barrier) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory"); }

DEVICE void mbarrier_expect_bytes(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

DEVICE void mbarrier_wait(u32 barrier, int parity) {
  asm volatile("{\n.reg .pred ended;\nAGAIN:\nmbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n@!ended bra AGAIN;\n}"
               ::"r"(barrier), "r"(parity) : "memory");
}

// mbarrier_test reports whether mbarrier_wait would return at once.
DEVICE bool mbarrier_test(u32 barrier, int parity) {
  u32 ended;
  asm volatile("{\n.reg .pred ended;\nmbarrier.test_wait.parity.shared::cta.b64 ended, [%1], %2;\nselp.u32 %0, 1, 0, ended;\n}"
               : "=r"(ended) : "r"(barrier), "r"(parity) : "memory");
  return ended;
}

// elect_one is true in one lane. The assembler knows that, and so needs no loop over the lanes around TMA's instructions.
DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{\n.reg .pred elected;\nelect.sync _|elected, 0xffffffff;\nselp.u32 %0, 1, 0, elected;\n}" : "=r"(elected));
  return elected;
}

// A named barrier completes when so many threads have arrived or synced on it.
DEVICE void named_barrier_sync(int number, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory"); }
DEVICE void named_barrier_arrive(int number, int threads) { asm volatile("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory"); }

DEVICE void cluster_sync() { asm volatile("barrier.cluster.arrive.relaxed.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory"); }

// store_to_cluster writes four floats to a block of the cluster, and counts their bytes on its barrier.
DEVICE void store_to_cluster(int block, u32 to, u32 barrier, f32 a, f32 b, f32 c, f32 d) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(to) : "r"(block));
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(barrier) : "r"(block));
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];"
               ::"r"(to), "r"(barrier), "f"(a), "f"(b), "f"(c), "f"(d) : "memory");
}

DEVICE void prefetch_tensor_map(const TensorMap &map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

DEVICE void prefetch_bytes(const void *from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

DEVICE void tma_load_bytes(u32 to, const void *from, int bytes, u32 barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(to), "l"(from), "r"(bytes), "r"(barrier) : "memory");
}

DEVICE void tma_load_2d(u32 to, const TensorMap &map, int column, int row, u32 barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(column), "r"(row) : "memory");
}

DEVICE void tma_load_4d(u32 to, const TensorMap &map, int x, int y, int z, int w, u32 barrier) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], [%2];"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z), "r"(w) : "memory");
}

// cp_async_arrive arrives at a barrier once the thread's copies by cp.async have ended.
DEVICE void cp_async_arrive(u32 barrier) { asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory"); }

// fence_async_proxy orders a thread's accesses to shared memory before those of TMA and wgmma.
DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// tma_load_im2col walks a convolution's windows from the one with its corner at x and y, and takes the pixel at dx and dy of each.
DEVICE void tma_load_im2col(u32 to, const TensorMap &map, int channel, int x, int y, int image, u16 dx, u16 dy, u32 barrier) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(image), "h"(dx), "h"(dy) : "memory");
}

template <int COUNT> DEVICE void setmaxnreg_inc() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> DEVICE void setmaxnreg_dec() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }

// wgmma_descriptor describes a K-major tile with the 128-byte swizzle, whose groups of eight rows lie 1024 bytes apart.
// Only its low word, which with_swizzle takes, depends on the address.
DEVICE u64 with_swizzle(u32 low) { return 1ull << 62 | (1024ull >> 4) << 32 | low; }
DEVICE u64 wgmma_descriptor(u32 address) { return with_swizzle(1 << 16 | (address & 0x3ffff) >> 4); }

// wgmma_descriptor_of_columns describes an N-major tile of that kind, whose panels of 64 columns lie so many bytes apart.
DEVICE u64 wgmma_descriptor_of_columns(u32 address, u32 panel_bytes) { return wgmma_descriptor(address) + ((panel_bytes >> 4) - 1 << 16); }

DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int LEFT> DEVICE void wgmma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(LEFT) : "memory"); }

// fence_register keeps the compiler from moving an accumulator's uses across the calls above.
DEVICE void fence_register(f32 &acc) { asm volatile("" : "+f"(acc)::"memory"); }
