// An inclusive scan of each row by C. A long row is cut into p.parts parts, and
// takes two launches: the first leaves each part's total in p.totals.
KERNEL(256, 1) {
  pdl_wait();
  idx row = blockIdx.x, part = blockIdx.y;
  const T *in = p.in + row_offset(p, row);
  T *totals = p.totals + row * p.parts;
  idx begin = part * p.part_length, end = p.length - begin < p.part_length ? p.length : begin + p.part_length;

  T carry = p.identity;
  if (p.totals_only) {
    for (idx i = begin + threadIdx.x; i < end; i += blockDim.x) carry = C::join(carry, in[i * p.stride]);
    carry = along_x<C, 0, 0>(carry);
    if (threadIdx.x == 0) totals[part] = carry;
    return;
  }
  if (part > 0) {
    for (idx i = threadIdx.x; i < part; i += blockDim.x) carry = C::join(carry, totals[i]);
    carry = along_x<C, 0, 0>(carry);
  }

  __shared__ T of_warp[8];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  for (idx tile = begin; tile < end; tile += blockDim.x) {
    idx i = tile + threadIdx.x;
    T x = i < end ? in[i * p.stride] : p.identity;
    UNROLL for (int distance = 1; distance < 32; distance *= 2) {
      T earlier = exchange(x, (lane - distance) & 31);
      if (lane >= distance) x = C::join(earlier, x);
    }
    if (lane == 31) of_warp[warp] = x;
    __syncthreads();
    for (int w = 0; w < blockDim.x / 32; w++) {
      if (w == warp && i < end) p.out[row * p.length + i] = C::join(carry, x);
      carry = C::join(carry, of_warp[w]);
    }
    __syncthreads();
  }
}
