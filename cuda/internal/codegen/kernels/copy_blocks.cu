// Copies the blocks that p.table lists, one for each blockIdx.x. The table lies in pinned host memory.
struct Block { u64 dst, dst_stride, src, src_stride, size, count; };

template <typename W> DEVICE void copy_words(const Block &b) {
  u64 words = b.size / sizeof(W);
  for (u64 i = (u64)blockIdx.y * blockDim.x + threadIdx.x; i < words * b.count; i += (u64)gridDim.y * blockDim.x) {
    u64 run = i / words, word = i % words;
    ((W *)(b.dst + run * b.dst_stride))[word] = ((const W *)(b.src + run * b.src_stride))[word];
  }
}

KERNEL(256, 1) {
  __shared__ u64 fields[6];
  if (threadIdx.x < 6) fields[threadIdx.x] = p.table[6 * blockIdx.x + threadIdx.x];
  __syncthreads();
  Block b = {fields[0], fields[1], fields[2], fields[3], fields[4], fields[5]};
  if ((b.dst | b.dst_stride | b.src | b.src_stride | b.size) % 4 == 0) {
    copy_words<u32>(b);
  } else {
    copy_words<u8>(b);
  }
}
