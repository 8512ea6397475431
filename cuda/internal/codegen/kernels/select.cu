// The first p.keep items of each row, for up to 32, in one read of the row. Each
// warp keeps its best so far, sorted, one to a lane; few elements beat the worst of
// them. A long row is cut into parts, whose winners a second launch selects from.
constexpr int VECTOR = 16 / sizeof(T);

struct Best {
  Item own = last_item(), worst = last_item();

  // offer takes one candidate from each lane.
  METHOD void offer(Item candidate, int keep) {
    int lane = threadIdx.x % 32;
    for (u32 pending; (pending = __ballot_sync(ALL_LANES, before(candidate, worst))) != 0;) {
      int giver = __ffs(pending) - 1;
      Item item = exchange(candidate, giver), ahead = exchange(own, (lane - 1) & 31);
      if (lane == giver) candidate = last_item();
      if (before(item, own)) own = lane > 0 && before(item, ahead) ? ahead : item;
      worst = exchange(own, keep - 1);
    }
  }
};

DEVICE void fetch(const Params &p, const T *in, idx at, T (&x)[VECTOR]) {
  if (p.stride == 1 && at >= 0 && at + VECTOR <= p.length) load(x, in + at);
  else EACH(VECTOR) x[j] = within(at + j, p.length) ? in[(at + j) * p.stride] : T();
}

DEVICE void select_elements(const Params &p, Best &best, idx row) {
  const T *in = p.in + row_offset(p, row);
  idx skew = p.stride == 1 ? (idx)((u64)in % 16 / sizeof(T)) : 0; // so that whole vectors are aligned
  idx step = (idx)gridDim.y * blockDim.x * VECTOR, at = ((idx)blockIdx.y * blockDim.x + threadIdx.x) * VECTOR - skew;
  T next[VECTOR];
  fetch(p, in, at, next);
  for (; at - (idx)(threadIdx.x % 32 * VECTOR) < p.length; at += step) {
    Key keys[VECTOR];
    EACH(VECTOR) keys[j] = key_of(next[j]);
    fetch(p, in, at + step, next);
    // Each lane offers its best element first, after which the others rarely matter.
    for (u32 offered = 0;;) {
      Item item = last_item();
      int chosen = 0;
      EACH(VECTOR) {
        Item element = {keys[j], (u32)(at + j)};
        if (!(offered >> j & 1) && within(at + j, p.length) && before(element, item)) item = element, chosen = j;
      }
      if (!__any_sync(ALL_LANES, before(item, best.worst))) break;
      best.offer(item, p.keep);
      offered |= 1u << chosen;
    }
  }
}

KERNEL(256, 4) {
  release_next();
  await_previous();
  idx row = blockIdx.x;
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  Item *winners = (Item *)p.winners + row * p.row_items;
  Best best;
  if (p.from_winners) {
    for (idx i = threadIdx.x; i - lane < p.row_items; i += blockDim.x)
      best.offer(i < p.row_items ? winners[i] : last_item(), p.keep);
  } else {
    select_elements(p, best, row);
  }

  __shared__ Item of_warp[8][32];
  for (int warps = blockDim.x / 32; warps > 1; warps /= 2) {
    if (warp >= warps / 2 && warp < warps) of_warp[warp][lane] = lane < p.keep ? best.own : last_item();
    __syncthreads();
    if (warp < warps / 2) best.offer(of_warp[warp + warps / 2][lane], p.keep);
  }
  if (threadIdx.x >= p.keep) return;
  if (gridDim.y > 1) winners[blockIdx.y * p.keep + lane] = best.own;
  else p.out[row * p.keep + lane] = best.own.at;
}
