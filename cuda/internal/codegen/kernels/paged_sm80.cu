// Attention over pages in half precision, by mma.sync. Each warp has 16 rows of a prompt's tile, and all
// keys. Where a tile has 16 rows at most, as in decoding, the warps have the same, and share the keys.
struct Tiles {
  T q[ROWS * K_PITCH];
  struct { T k[KEYS * K_PITCH], v[KEYS * V_PITCH]; } stages[STAGES];
};

// each_chunk calls visit with a lane's vectors of 16 rows.
template <class F> DEVICE void each_chunk(F visit) {
  EACH(DEPTH / 16) {
    u32 chunk = j * 32 + threadIdx.x % 32;
    visit(chunk / (DEPTH / 8), chunk % (DEPTH / 8) * 8);
  }
}

DEVICE void attend(const Params &p, const Tile &tile) {
  Tiles &tiles = *(Tiles *)dynamic_shared();
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  bool shares_keys = tile.rows <= 16;
  int own = shares_keys ? 0 : warp * 16, steps = (tile.end_key - tile.first_key + KEYS - 1) / KEYS;
  each_chunk([&](int row, int column) {
    bool present = own + row < tile.rows && column < p.width;
    cp_async_16(tiles.q + (warp * 16 + row) * K_PITCH + column, p.q + (present ? tile.place(p, own + row, p.q_token, p.q_head) + column : 0), present);
  });

  // A warp copies 16 keys of each step, which lie in one page. Its lanes look up those of 32 steps at once.
  idx offsets = 0;
  auto start_step = [&](int step) {
    idx key = tile.first_key + step * KEYS + warp * 16;
    if (step < steps) {
      if (step % 32 == 0) offsets = tile.offset(p, key + lane * KEYS);
      const T *page = p.cache + exchange(offsets, step % 32);
      auto &stage = tiles.stages[step % STAGES];
      each_chunk([&](int row, int column) {
        bool present = tile.has(key + row) && column < p.width;
        const T *from = page + (present ? row * p.cache_row + column : 0);
        cp_async_16(stage.k + (warp * 16 + row) * K_PITCH + column, from, present);
        cp_async_16(stage.v + (warp * 16 + row) * V_PITCH + column, from + p.cache_values, present);
      });
    }
    cp_async_commit();
  };
  // Warps that share the keys read only what they have copied.
  auto barrier = [&] { shares_keys ? __syncwarp() : __syncthreads(); };
  _Pragma("unroll 1") for (int step = 0; step < STAGES; step++) start_step(step);

  Rows rows;
  rows.reset();
  const f32 no_mask[2][SHARE / 4] = {};
  idx queries[2] = {tile.query(p, own + lane / 4), tile.query(p, own + lane / 4 + 8)};
  idx earliest = tile.position(tile.query(p, own)), latest = tile.position(tile.query(p, own + 15));
  _Pragma("unroll 1") for (int step = 0; step < steps; step++) {
    cp_async_wait<STAGES - 1>();
    barrier();
    if (step == 0) EACH(DEPTH / 16) ldmatrix<false>(rows.queries[j], tiles.q + (warp * 16 + lane % 16) * K_PITCH + j * 16 + lane / 16 * 8);
    int share = shares_keys ? warp * 16 : 0;
    idx key = tile.first_key + step * KEYS + share;
    if (own < tile.rows && key <= latest) {
      const T *k = tiles.stages[step % STAGES].k + share * K_PITCH, *v = tiles.stages[step % STAGES].v + share * V_PITCH;
      Edge edges[2] = {{p, tile, queries[0], key + lane % 4 * 2}, {p, tile, queries[1], key + lane % 4 * 2}};
      if (shares_keys) rows.take<1, false>(p, k, v, no_mask, edges);
      else if (key >= latest - p.before && key + KEYS - 1 <= earliest) rows.take<KEYS / 16, true>(p, k, v, no_mask, edges);
      else rows.take<KEYS / 16, false>(p, k, v, no_mask, edges);
    }
    if (step + STAGES < steps) barrier();
    start_step(step + STAGES);
  }

  State *states = (State *)dynamic_shared();
  cp_async_wait<0>();
  __syncthreads();
  UNROLL for (int row = 0; row < 2; row++) {
    State &state = states[warp * 16 + row * 8 + lane / 4];
    f32 total = across_quad(rows.total[row], [](f32 x, f32 y) { return x + y; });
    EACH(DEPTH / 8) {
      f32 pair[2] = {rows.acc[j][2 * row], rows.acc[j][2 * row + 1]};
      store(state.sums + j * 8 + lane % 4 * 2, pair);
    }
    if (lane % 4 == 0) state.largest = rows.largest[row], state.total = total;
  }
  finish(p, tile, states, shares_keys ? WARPS : 1, 16);
}

KERNEL(THREADS, DEPTH > 64 ? 2 : 3) {
  attend_pages(p, [&](const Tile &tile) { attend(p, tile); });
}
