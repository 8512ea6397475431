// Combines the rows of each segment by C. A block has one segment, threadIdx.x a column, and threadIdx.y every so many of the rows.
KERNEL(256, 1) {
  pdl_wait();
  idx segment = blockIdx.x, column = (idx)blockIdx.y * blockDim.x + threadIdx.x;
  idx start = p.starts[segment * p.starts_stride], end = p.starts[(segment + 1) * p.starts_stride];
  if (start < 0) start = 0;
  if (end > p.rows) end = p.rows;

  T total[1] = {p.identity};
  if (column < p.columns && start < end)
    each_step<4>(start + threadIdx.y, blockDim.y, end, [&](idx row, bool exists) { join_if<C>(exists, total[0], p.in[row * p.row_stride + column * p.column_stride]); });
  along_y<C>(total);
  if (column < p.columns && threadIdx.y == 0) p.out[segment * p.columns + column] = total[0];
}
