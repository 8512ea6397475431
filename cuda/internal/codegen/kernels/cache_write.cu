// Writes keys and values into their slots of a paged cache. A thread has one element of each.
KERNEL(256, 1) {
  pdl_launch_next(); // attention looks its pages up meanwhile
  pdl_wait();
  idx token = (idx)blockIdx.x * blockDim.x + threadIdx.x;
  if (token >= p.threads) return;
  idx column = peel(token, p.depth), head = peel(token, p.groups);
  int slot = p.slots[token * p.slot_stride];
  if (slot < 0 || slot >= p.slot_count) return;

  idx page = slot, row = peel(page, p.page), half_page = p.groups.size * p.page.size * p.depth.size;
  idx at = 2 * page * half_page + (head * p.page.size + row) * p.depth.size + column;
  p.cache[at] = p.k[token * p.k_token + head * p.k_head + column * p.k_column];
  p.cache[at + half_page] = p.v[token * p.v_token + head * p.v_head + column * p.v_column];
}
