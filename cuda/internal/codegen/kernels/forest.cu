// A block takes 32 rows, one for each lane, through a group of trees, which its warps
// share out. With few features their ordinals are STAGED in shared memory.
struct alignas(16) Node { i64 cut; i32 column, left; };

// ordinal is ir.Ordinal, and HIGHEST for a NaN.
DEVICE i64 ordinal(f64 x) {
  i64 bits = op_bitcast<i64>(x), size = bits & 0x7fffffffffffffff;
  return x != x ? HIGHEST : bits < 0 ? -size : size;
}

KERNEL(1024, 1) {
  __shared__ i64 staged[STAGED ? STAGED : 1][32];
  __shared__ f64 of_warp[32][32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  idx tile = blockIdx.x;
  const idx group = peel(tile, p.groups), first = tile * 32, first_column = (idx)blockIdx.y * COLUMNS;
  // Rows beyond the last one repeat it, and write nothing.
  auto feature = [&](idx row, idx column) {
    return ordinal(p.x[(first + row < p.rows ? first + row : p.rows - 1) * p.row_stride + column * p.feature_stride]);
  };

  pdl_wait();
  for (idx i = threadIdx.x; i < 32 * STAGED; i += blockDim.x) {
    idx row = i, column = peel(row, p.features);
    staged[column][row] = feature(row, column);
  }
  __syncthreads();

  f64 totals[COLUMNS];
  EACH(COLUMNS) totals[j] = p.identity;
  const Node *nodes = (const Node *)p.nodes;
  for (idx tree = p.starts[group] + warp, end = p.starts[group + 1]; tree < end; tree += warps) {
    Node node = nodes[p.roots[2 * tree]];
    while (node.cut <= HIGHEST) {
      i64 x = STAGED ? staged[node.column >> 1][lane] : feature(lane, node.column >> 1);
      node = nodes[node.left + (x == HIGHEST ? node.column & 1 : x > node.cut)];
    }
    const f64 *values = p.leaves + (idx)(0x7fffffffffffffff - node.cut) * p.width + first_column;
    EACH(COLUMNS) if (first_column + j < p.width) totals[j] = COMBINE(totals[j], values[j]);
  }

  EACH(COLUMNS) {
    of_warp[warp][lane] = totals[j];
    __syncthreads();
    if (warp == 0 && first + lane < p.rows && first_column + j < p.width) {
      for (int other = 1; other < warps; other++) totals[j] = COMBINE(totals[j], of_warp[other][lane]);
      p.out[((first + lane) * p.groups.size + group) * p.width + first_column + j] = totals[j];
    }
    __syncthreads();
  }
}
