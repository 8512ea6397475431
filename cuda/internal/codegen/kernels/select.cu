// The first p.keep items of each row, for up to 32. Each warp keeps its best so far,
// sorted, one to a lane; few elements beat the worst of them. A long row is cut into
// p.parts. A first launch finds the best key of each, and the second reads only the
// p.keep best parts again, since the others can hold no winner.
constexpr int VECTOR = 16 / sizeof(T);

// order_pair leaves the earlier of two lanes' items to one of them.
DEVICE Item order_pair(Item own, int partner, bool keeps_earlier) {
  Item other = exchange(own, partner);
  return before(other, own) == keeps_earlier ? other : own;
}

// settle sorts each run of lanes whose items rise and then fall, or fall and then rise.
DEVICE Item settle(Item own, int run, bool rising) {
  int lane = threadIdx.x % 32;
  UNROLL for (int distance = run / 2; distance > 0; distance /= 2) own = order_pair(own, lane ^ distance, !(lane & distance) == rising);
  return own;
}

struct Best {
  Item own = last_item(), worst = last_item();

  METHOD void merge(Item falling, int keep) {
    own = settle(before(falling, own) ? falling : own, 32, true);
    if (Item last = exchange(own, keep - 1); before(last, worst)) worst = last;
  }

  // offer takes one candidate from each lane.
  METHOD void offer(Item candidate, int keep) {
    int lane = threadIdx.x % 32;
    for (u32 pending; (pending = __ballot_sync(ALL_LANES, before(candidate, worst))) != 0;) {
      if (__popc(pending) > 6) {
        UNROLL for (int run = 2; run <= 32; run *= 2) candidate = settle(candidate, run, lane & run);
        return merge(candidate, keep);
      }
      int giver = __ffs(pending) - 1;
      Item item = exchange(candidate, giver), ahead = exchange(own, (lane - 1) & 31);
      if (lane == giver) candidate = last_item();
      if (before(item, own)) own = lane > 0 && before(item, ahead) ? ahead : item;
      if (Item last = exchange(own, keep - 1); before(last, worst)) worst = last;
    }
  }

  // join returns the best of all warps of the block, sorted.
  METHOD const Item *join(int keep) {
    __shared__ Item of_warp[32][32];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    __syncthreads();
    for (int warps = blockDim.x / 32; warps > 0; warps /= 2) {
      if (warp >= warps / 2 && warp < warps) of_warp[warp][lane] = own;
      __syncthreads();
      if (warp < warps / 2) merge(of_warp[warp + warps / 2][31 - lane], keep);
    }
    return of_warp[0];
  }
};

struct Row {
  const T *in;
  idx skew; // the row starts so many elements into a vector

  METHOD Row(const Params &p) : in(p.in + row_offset(p, blockIdx.x)), skew(p.stride == 1 ? (u64)in % 16 / sizeof(T) : 0) {}

  // keys gives those outside the row the last key.
  METHOD void keys(const Params &p, idx at, Key (&to)[VECTOR]) const {
    if (T x[VECTOR]; p.stride == 1 && at >= 0 && at + VECTOR <= p.length) {
      load(x, in + at);
      EACH(VECTOR) to[j] = key_of(x[j]);
    } else {
      EACH(VECTOR) to[j] = within(at + j, p.length) ? key_of(in[(at + j) * p.stride]) : (Key)-1;
    }
  }

  // offer has each lane offer the best of a vector first, after which the others rarely matter.
  METHOD void offer(const Params &p, Best &best, idx at) const {
    Key of[VECTOR];
    keys(p, at, of);
    for (u32 offered = 0;;) {
      Item item = last_item();
      int chosen = 0;
      EACH(VECTOR) {
        Item element = {of[j], (u32)(at + j)};
        if (!(offered >> j & 1) && within(at + j, p.length) && before(element, item)) item = element, chosen = j;
      }
      if (!__any_sync(ALL_LANES, before(item, best.worst))) break;
      best.offer(item, p.keep);
      offered |= 1u << chosen;
    }
  }
};

// A warp reads a span in one go. A part has p.spans of them.
constexpr int SPAN = 32 * VECTOR;

DEVICE void survey(const Params &p, const Row &row, Key *of_part) {
  idx lane = threadIdx.x % 32, part = blockIdx.y * (blockDim.x / 32) + threadIdx.x / 32;
  if (part >= p.parts) return;
  Key first = -1, keys[VECTOR];
  idx start = part * p.spans.size * SPAN - row.skew;
  auto fold = [&](Key key) { first = key < first ? key : first; };
  if (p.stride == 1 && start >= 0 && start + p.spans.size * SPAN <= p.length) { // without a test, loads overlap
    _Pragma("unroll 4") for (idx span = 0; span < p.spans.size; span++) {
      T x[VECTOR];
      load(x, row.in + start + span * SPAN + lane * VECTOR);
      EACH(VECTOR) fold(key_of(x[j]));
    }
  } else {
    for (idx span = 0; span < p.spans.size; span++) {
      row.keys(p, start + span * SPAN + lane * VECTOR, keys);
      EACH(VECTOR) fold(keys[j]);
    }
  }
  UNROLL for (int distance = 16; distance > 0; distance /= 2) fold(exchange(first, lane ^ distance));
  if (lane == 0) of_part[part] = first;
}

KERNEL(1024, 1) {
  idx lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  Row row(p);
  Key *of_part = (Key *)p.keys_of_parts + blockIdx.x * p.parts;
  pdl_wait();
  if (p.surveys) return survey(p, row, of_part);

  Best best;
  if (p.parts == 0) {
    for (idx at = warp * SPAN - row.skew; at < p.length; at += warps * SPAN) row.offer(p, best, at + lane * VECTOR);
  } else {
    for (idx part = threadIdx.x; part - lane < p.parts; part += blockDim.x)
      best.offer(part < p.parts ? Item{of_part[part], (u32)part} : last_item(), p.keep);
    const Item *parts = best.join(p.keep);
    best = {last_item(), {parts[p.keep - 1].key, (u32)-1}};
    for (idx number = warp; number < p.keep * p.spans.size; number += warps) {
      idx rank = number, span = peel(rank, p.spans);
      row.offer(p, best, ((idx)parts[rank].at * p.spans.size + span) * SPAN + lane * VECTOR - row.skew);
    }
  }
  const Item *winners = best.join(p.keep);
  if (threadIdx.x < p.keep) p.out[blockIdx.x * p.keep + lane] = winners[lane].at;
}
