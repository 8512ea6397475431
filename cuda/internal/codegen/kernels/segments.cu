// Combines the rows of each segment by C. A block has one segment, threadIdx.x a column, and threadIdx.y every so many of the rows.
KERNEL(256, 1) {
  pdl_wait();
  idx segment = blockIdx.x, column = (idx)blockIdx.y * blockDim.x + threadIdx.x;
  idx start = p.starts[segment * p.starts_stride], end = p.starts[(segment + 1) * p.starts_stride];
  if (start < 0) start = 0;
  if (end > p.rows) end = p.rows;

  T total = p.identity;
  if (column < p.columns && start < end) {
    _Pragma("unroll 4") for (idx row = start + threadIdx.y; row < end; row += blockDim.y)
      total = C::join(total, p.in[row * p.row_stride + column * p.column_stride]);
  }
  total = along_y<C>(total);
  if (column < p.columns && threadIdx.y == 0) p.out[segment * p.columns + column] = total;
}
