// The ways to combine a row, and the means to combine it across threads.
#define COMBINER(name, op) template <class T> struct name { \
    typedef T Partial; \
    static METHOD T lift(T x, idx) { return x; } \
    static METHOD T start(T identity) { return identity; } \
    static METHOD T join(T x, T y) { return op_##op(x, y); } \
    static METHOD T finish(T x) { return x; } \
  };
COMBINER(sum, add) COMBINER(product, mul) COMBINER(largest, max) COMBINER(smallest, min)

template <class T, bool highest> struct Extreme {
  struct Partial { T value; idx at; };
  static METHOD Partial lift(T x, idx at) { return {x, at}; }
  static METHOD Partial start(T identity) { return {identity, (idx)((Bits<idx>)-1 >> 1)}; }
  static METHOD Partial join(Partial x, Partial y) {
    bool x_nan = x.value != x.value, y_nan = y.value != y.value;
    if (x.value == y.value || (x_nan && y_nan)) return x.at < y.at ? x : y;
    return x_nan || (highest ? x.value > y.value : x.value < y.value) ? x : y;
  }
  static METHOD i64 finish(Partial x) { return x.at; }
};
template <class T> using argmax = Extreme<T, true>;
template <class T> using argmin = Extreme<T, false>;

// along_x joins the partial results of the threads that share threadIdx.y, and gives the total
// to each. Their count is a power of two or a multiple of 32, and LANES unless that is 0.
// A kernel calls each USE once, so no barrier has to protect its memory afterwards.
template <class C, int LANES, int USE> DEVICE typename C::Partial along_x(typename C::Partial total) {
  u32 lanes = LANES > 0 ? LANES : blockDim.x, lane = (threadIdx.y * lanes + threadIdx.x) % 32;
  UNROLL for (u32 distance = 16; distance > 0; distance /= 2)
    if (distance < lanes) total = C::join(total, exchange(total, lane ^ distance));
  if (lanes <= 32) return total;

  __shared__ typename C::Partial of_warp[32];
  int warps = lanes / 32, first = threadIdx.y * warps;
  if (lane == 0) of_warp[first + threadIdx.x / 32] = total;
  __syncthreads();
  total = of_warp[first];
  _Pragma("unroll (LANES > 0 ? 32 : 1)") for (int warp = 1; warp < warps; warp++) total = C::join(total, of_warp[first + warp]);
  return total;
}

// shared_bytes is the same memory for all who ask for as much.
template <int BYTES> DEVICE void *shared_bytes() {
  __shared__ Vector<16>::type vectors[BYTES / 16];
  return vectors;
}

// along_y is along_x for the threads that share threadIdx.x, in a block of at most 256, and for several rows.
// It takes as many at once as keep a kernel of any reductions within the limit of static shared memory.
template <class C, int ROWS> DEVICE void along_y(typename C::Partial (&of_rows)[ROWS]) {
  typedef typename C::Partial Partial;
  constexpr int N = sizeof(of_rows) <= 32 ? ROWS : 32 / sizeof(Partial);
  if (blockDim.y == 1) return;
  auto *of_thread = (Partial (*)[256])shared_bytes<N * 256 * sizeof(Partial)>();
  int own = threadIdx.y * blockDim.x + threadIdx.x;
  UNROLL for (int first = 0; first < ROWS; first += N) {
    Partial *totals = of_rows + first;
    EACH(N) of_thread[j][own] = totals[j];
    __syncthreads();
    _Pragma("unroll 1") for (int distance = blockDim.y / 2; distance > 0; distance /= 2) {
      if (threadIdx.y < distance) {
        EACH(N) totals[j] = C::join(totals[j], of_thread[j][own + distance * blockDim.x]);
        EACH(N) of_thread[j][own] = totals[j];
      }
      __syncthreads();
    }
    EACH(N) totals[j] = of_thread[j][threadIdx.x];
    __syncthreads();
  }
}

// each_step visits a thread's positions along a row. N go without a branch between them, so that their
// loads overlap. One beyond the end repeats the first of them, and is told that it does not exist.
template <int N, class F> DEVICE void each_step(idx first, idx stride, idx length, F visit) {
  idx left = length - first;
  _Pragma("unroll 1") for (; left > stride; left -= N * stride) EACH(N) visit(length - left + (left > j * stride ? j * stride : 0), left > j * stride);
  if (left > 0) visit(length - left, true);
}

template <class C> DEVICE void join_if(bool exists, typename C::Partial &total, typename C::Partial more) {
  typename C::Partial joined = C::join(total, more);
  total = exists ? joined : total;
}
