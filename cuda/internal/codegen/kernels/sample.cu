// Draws a token from each row of logits, without a sort. A row has up to 1,024 segments, each of which
// a warp reads at once. The blocks of a row find the largest logit and the weight of each. The block that
// ends last goes on alone: it bisects for the least logit that top-k and top-p keep, in which only the few
// segments that reach so high are read again, and then finds the segment, the lane and the token of the draw.
constexpr int THREADS = 1024, SEGMENT = 32 * ITEMS;

typedef argmax<f32>::Partial Best;
struct alignas(16) Summary { Best best; f32 weight; };

DEVICE f32 lowest() { return op_bitcast<f32>(0xff800000u); }

template <class C> DEVICE typename C::Partial across_warp(typename C::Partial own) { return along_x<C, 32, 0>(own); }

template <class C> DEVICE typename C::Partial across_block(typename C::Partial own) {
  __shared__ typename C::Partial of_warp[32];
  own = across_warp<C>(own);
  __syncthreads();
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = own;
  __syncthreads();
  return across_warp<C>(of_warp[threadIdx.x % 32]);
}

// Cut is what a pivot makes of some logits: the measure and the least of those that reach it, and the largest of the rest.
struct Cut {
  f32 measure, least_kept, largest_dropped;

  typedef Cut Partial;
  static METHOD Cut join(Cut x, Cut y) { return {x.measure + y.measure, fminf(x.least_kept, y.least_kept), fmaxf(x.largest_dropped, y.largest_dropped)}; }
};

// pivot_between returns a number above low, and up to high. Small steps from the top read few
// segments. Later ones halve the floats between the two, which bounds the rounds whatever the scale.
DEVICE f32 pivot_between(f32 low, f32 high, int round) {
  auto in_order = [](i32 bits) { return bits < 0 ? bits ^ 0x7fffffff : bits; };
  f32 pivot = round < 24 ? fmaxf(low / 2 + high / 2, high - 2)
                         : op_bitcast<f32>(in_order(((i64)in_order(op_bitcast<i32>(low)) + in_order(op_bitcast<i32>(high))) >> 1));
  return pivot > low && pivot <= high ? pivot : high;
}

// pick returns the first lane at which the running sum of weights exceeds rest, and takes those before it off rest.
// Where rounding leaves none, it is the last lane with a weight.
DEVICE int pick(f32 weight, f32 &rest) {
  int lane = threadIdx.x % 32;
  f32 running = weight;
  UNROLL for (int distance = 1; distance < 32; distance *= 2) {
    f32 earlier = exchange(running, lane - distance & 31);
    if (lane >= distance) running += earlier;
  }
  u32 weighty = __ballot_sync(ALL_LANES, weight > 0);
  int picked = __ffs(__ballot_sync(ALL_LANES, weight > 0 && (running > rest || weighty >> lane == 1)) | 1u << 31) - 1;
  f32 before = exchange(running, picked - 1 & 31);
  if (picked > 0) rest -= before;
  return picked;
}

struct Row {
  const f32 *logits;
  f32 sharpness;

  METHOD f32 at(const Params &p, idx token) const { return token < p.length ? logits[token * p.stride] : lowest(); }
  METHOD void read(const Params &p, f32 (&to)[ITEMS], int segment) const { EACH(ITEMS) to[j] = at(p, segment * SEGMENT + threadIdx.x % 32 * ITEMS + j); }
  METHOD f32 weight(f32 logit, f32 top) const { return logit == lowest() ? 0 : exp2_approx((logit - top) * sharpness); }

  METHOD Summary summarise(const Params &p, int segment) const {
    f32 x[ITEMS], total = 0;
    read(p, x, segment);
    Best best = argmax<f32>::start(lowest());
    EACH(ITEMS) best = argmax<f32>::join(best, {x[j], (idx)(segment * SEGMENT + threadIdx.x % 32 * ITEMS + j)});
    best = across_warp<argmax<f32>>(best);
    EACH(ITEMS) total += weight(x[j], best.value);
    return {best, across_warp<sum<f32>>(total)};
  }

  // Large logits crowd at the common tokens, so neighbouring segments go to different warps.
  static METHOD int segment_of(int lane) { return lane * 32 + threadIdx.x / 32; }

  // each_reaching calls visit with the logits of each of the warp's segments whose largest, which a lane has, reaches a pivot.
  template <class F> METHOD void each_reaching(const Params &p, f32 own_largest, f32 pivot, F visit) const {
    for (u32 pending = __ballot_sync(ALL_LANES, own_largest >= pivot); pending != 0; pending &= pending - 1) {
      f32 x[ITEMS];
      read(p, x, segment_of(__ffs(pending) - 1));
      visit(x, __ffs(pending) - 1);
    }
  }

  // threshold returns the largest logit, from low on, such that the measure of those that reach it is enough.
  template <class F> METHOD f32 threshold(const Params &p, f32 own_largest, f32 low, f32 high, f32 enough, F measure) const {
    for (int round = 0; low < high; round++) {
      f32 pivot = pivot_between(low, high, round);
      Cut cut = {0, high, own_largest < pivot ? fmaxf(own_largest, low) : low};
      each_reaching(p, own_largest, pivot, [&](const f32 (&x)[ITEMS], int) {
        EACH(ITEMS) cut = Cut::join(cut, x[j] >= pivot ? Cut{measure(x[j]), x[j], low} : Cut{0, high, x[j]});
      });
      cut = across_block<Cut>(cut);
      if (cut.measure >= enough) low = cut.least_kept;
      else high = cut.largest_dropped;
    }
    return low;
  }

  // kept_weight returns that of the lane's segment, of the logits from least on.
  METHOD f32 kept_weight(const Params &p, const Summary &own, f32 least, f32 top) const {
    if (least == lowest()) return own.weight * weight(own.best.value, top);
    f32 kept = 0;
    each_reaching(p, own.best.value, least, [&](const f32 (&x)[ITEMS], int lane) {
      f32 total = 0;
      EACH(ITEMS) total += x[j] >= least ? weight(x[j], top) : 0;
      total = across_warp<sum<f32>>(total);
      if (lane == threadIdx.x % 32) kept = total;
    });
    return kept;
  }
};

KERNEL(THREADS, 1) {
  int lane = threadIdx.x % 32;
  pdl_wait();
  auto setting = [&](int column) { return p.settings[blockIdx.x * p.settings_row + column * p.settings_column]; };
  f32 temperature = setting(0), top_k = setting(1), top_p = setting(2), uniform = setting(3);
  Row row = {p.in + row_offset(p, blockIdx.x), fminf(1.44269504f / temperature, 3e38f)};
  Summary *summaries = (Summary *)p.summaries + blockIdx.x * p.segments;
  for (int segment = blockIdx.y * 32 + threadIdx.x / 32; segment < p.segments; segment += gridDim.y * 32) {
    Summary summary = row.summarise(p, segment);
    if (lane == 0) summaries[segment] = summary;
  }
  __syncthreads();
  if (gridDim.y > 1 && !arrives_last(p.counters + blockIdx.x, gridDim.y)) return;

  Summary own = Row::segment_of(lane) < p.segments ? summaries[Row::segment_of(lane)] : Summary{argmax<f32>::start(lowest()), 0};
  Best best = across_block<argmax<f32>>(own.best);
  if (threadIdx.x == 0) p.out[blockIdx.x] = best.at;
  f32 top = best.value, least = lowest();
  if (!(temperature > 0 && top - top == 0 && uniform < 1)) return;
  if (top_k >= 1 && top_k < p.length) least = row.threshold(p, own.best.value, least, top, top_k, [](f32) { return 1.0f; });
  if (top_p < 1) {
    f32 total = across_block<sum<f32>>(row.kept_weight(p, own, least, top));
    least = row.threshold(p, own.best.value, least, top, top_p * total, [&](f32 logit) { return row.weight(logit, top); });
  }

  __shared__ f32 of_segment[32][33];
  of_segment[lane][threadIdx.x / 32] = row.kept_weight(p, own, least, top);
  __syncthreads();
  if (threadIdx.x >= 32) return;
  f32 of_lane = 0;
  EACH(32) of_lane += of_segment[lane][j];
  f32 rest = uniform * across_warp<sum<f32>>(of_lane);
  int run = pick(of_lane, rest), segment = run * 32 + pick(of_segment[run][lane], rest);
  auto kept = [&](idx token) { return row.at(p, token) >= least ? row.weight(row.at(p, token), top) : 0; };
  of_lane = 0;
  EACH(ITEMS) of_lane += kept(segment * SEGMENT + lane * ITEMS + j);
  idx first = segment * SEGMENT + pick(of_lane, rest) * ITEMS, drawn = first + pick(lane < ITEMS ? kept(first + lane) : 0, rest);
  if (lane == 0 && kept(drawn) > 0) p.out[blockIdx.x] = drawn;
}
