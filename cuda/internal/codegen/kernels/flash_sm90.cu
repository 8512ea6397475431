// Flash attention in half precision by TMA and wgmma.
//
// A block takes one tile after another. One warp, the producer, finds them and keeps rings of
// queries, keys and values filled. Each of GROUPS warpgroups takes 64 of a tile's queries, and works
// out the softmax of KEYS scores while the tensor cores weigh the values by the ones before.
constexpr int QUERIES = 64 * GROUPS, CONSUMER_WARPS = 4 * GROUPS;
// A matrix lies in shared memory as panels of 64 columns, with the 128-byte swizzle.
constexpr int K_PANELS = (DEPTH + 63) / 64, V_PANELS = (WIDTH + 63) / 64, Q_PANELS = K_PANELS > V_PANELS ? K_PANELS : V_PANELS;

// Work is a tile, as the producer hands it on. One that is empty ends the block.
struct Work {
  Tile tile;
  bool skips;
};

// Each lane gives back a slot that it has read itself. For what only wgmma reads, one does so for its warp.
template <int SLOTS, bool BY_LANE> struct Barriers {
  u64 full[SLOTS], empty[SLOTS];

  METHOD void init(int producers) {
    if (threadIdx.x % 32 < SLOTS) {
      mbarrier_init(shared_address(&full[threadIdx.x % 32]), producers);
      mbarrier_init(shared_address(&empty[threadIdx.x % 32]), (BY_LANE ? 32 : 1) * CONSUMER_WARPS);
    }
  }

  METHOD void release(u32 slot) {
    if constexpr (!BY_LANE) __syncwarp();
    if (BY_LANE || threadIdx.x % 32 == 0) mbarrier_arrive(shared_address(&empty[slot]));
  }
};

struct Shared {
  T q[Q_SLOTS][GROUPS][Q_PANELS][64 * 64]; // and, at the end, the result
  T k[STAGES][K_PANELS][KEYS * 64], v[STAGES][V_PANELS][KEYS * 64];
  f32 mask[STAGES][KEYS]; // it comes and goes with the keys
  Work work[Q_SLOTS];
  Barriers<Q_SLOTS, true> of_q;
  Barriers<STAGES, MASK_ROWS == 1> of_k;
  Barriers<STAGES, false> of_v;
};

// Ring is a place in a ring of slots.
template <int SLOTS> struct Ring {
  u32 slot = 0, parity = 0;

  METHOD void next() {
    slot++;
    if (slot == SLOTS) slot = 0, parity ^= 1;
  }
  template <class B> METHOD u32 full(B &of) const { return shared_address(&of.full[slot]); }
  template <class B> METHOD void wait_empty(B &of) const { mbarrier_wait(shared_address(&of.empty[slot]), parity ^ 1); }
  template <class B> METHOD void wait_full(B &of) const { mbarrier_wait(full(of), parity); }
  // release gives a warp's share of the slot back, and moves on.
  template <class B> METHOD void release(B &of) { of.release(slot), next(); }
};

// copy_rows fetches ROWS rows of a text from one on, with zeros for those beyond its end. For packed
// texts, the map's second axis has ROWS rows and its last moves them by one row at a time. So the
// rows that exist are made the last of the second axis, and TMA takes the next text for out of bounds.
template <int ROWS, int PANELS> DEVICE void copy_rows(T (*to)[ROWS * 64], const TensorMap &map, const Tile &tile, idx head, idx row, idx rows, u32 barrier) {
  idx present = most(least(rows - row, ROWS), 0);
  EACH(PANELS) tma_load_4d(shared_address(to[j]), map, 64 * j, PACKED ? ROWS - present : row, head, PACKED ? tile.start + row + present : tile.batch, barrier);
}

struct Producer {
  Ring<Q_SLOTS> q;
  Ring<STAGES> k, v;

  METHOD void send_queries(const Params &p, Shared &shared, const Work &work) {
    const Tile &tile = work.tile;
    int groups = tile.is_empty() ? 0 : least((tile.queries - tile.first + 63) / 64, GROUPS);
    q.wait_empty(shared.of_q);
    if (threadIdx.x % 32 == 0) {
      shared.work[q.slot] = work;
      mbarrier_expect_bytes(q.full(shared.of_q), groups * K_PANELS * 64 * 128);
      for (int j = 0; j < groups; j++) copy_rows<64, K_PANELS>(shared.q[q.slot][j], p.q_map, tile, tile.head, tile.first + 64 * j, tile.queries, q.full(shared.of_q));
    }
    q.next();
  }

  METHOD void send_keys(const Params &p, Shared &shared, const Tile &tile, idx key) {
    k.wait_empty(shared.of_k);
    if (threadIdx.x % 32 == 0) {
      mbarrier_expect_bytes(k.full(shared.of_k), sizeof(shared.k[0]));
      copy_rows<KEYS, K_PANELS>(shared.k[k.slot], p.k_map, tile, tile.group, key, tile.keys, k.full(shared.of_k));
    }
    if constexpr (MASK_ROWS == 1) {
      int lane = threadIdx.x % 32;
      EACH(KEYS / 32) cp_async_4(&shared.mask[k.slot][32 * j + lane], tile.mask_row(p, 0) + tile.mask_column(p, key + 32 * j + lane), true);
      cp_async_arrive(k.full(shared.of_k));
    }
    k.next();
  }

  METHOD void send_values(const Params &p, Shared &shared, const Tile &tile, idx key) {
    v.wait_empty(shared.of_v);
    if (threadIdx.x % 32 == 0) {
      mbarrier_expect_bytes(v.full(shared.of_v), sizeof(shared.v[0]));
      copy_rows<KEYS, V_PANELS>(shared.v[v.slot], p.v_map, tile, tile.group, key, tile.keys, v.full(shared.of_v));
    }
    v.next();
  }

  METHOD void run(const Params &p, Shared &shared) {
    each_tile<QUERIES>(p, p.run, [&](const Tile &tile) {
      Work work = {tile, tile.may_skip(p, tile.first, QUERIES)};
      Keys keys = tile.visited(p, tile.first, QUERIES, work.skips);
      send_keys(p, shared, tile, keys.first);
      send_queries(p, shared, work);
      _Pragma("unroll 1") for (idx key = keys.first; key < keys.end; key += KEYS) {
        if (key + KEYS < keys.end) send_keys(p, shared, tile, key + KEYS);
        send_values(p, shared, tile, key);
      }
    });
    send_queries(p, shared, {});
    cp_async_commit(), cp_async_wait<0>();
  }
};

template <int N> DEVICE void fence_registers(f32 (&acc)[N][4]) { EACH(4 * N) fence_register(acc[j / 4][j % 4]); }

struct Consumer : Softmax {
  Ring<Q_SLOTS> q;
  Ring<STAGES> k, v;

  METHOD void start_scores(Shared &shared, int group, f32 (&scores)[KEYS / 8][4]) {
    u64 a = wgmma_descriptor(shared_address(shared.q[q.slot][group])), b = wgmma_descriptor(shared_address(shared.k[k.slot]));
    k.wait_full(shared.of_k);
    wgmma_fence();
    score_first(scores, a, b);
    UNROLL for (int j = 1; j < DEPTH / 16; j++) score_more(scores, a + (j / 4 * 64 * 128 + j % 4 * 32) / 16, b + (j / 4 * KEYS * 128 + j % 4 * 32) / 16);
    wgmma_commit();
  }

  METHOD void start_sums(Shared &shared, f32 (&acc)[WIDTH / 8][4], const u32 (&weights)[KEYS / 16][4]) {
    u64 b = wgmma_descriptor_of_columns(shared_address(shared.v[v.slot]), KEYS * 128);
    fence_registers(acc);
    wgmma_fence();
    EACH(KEYS / 16) sum_values(acc, weights[j], b + j * 16 * 128 / 16);
    wgmma_commit();
  }

  template <bool IS_WHOLE>
  METHOD void score_all(const Params &p, Shared &shared, const Tile &tile, idx query, idx key, f32 (&scores)[KEYS / 8][4], const f32 (&bias)[2][KEYS / 4]) {
    int lane = threadIdx.x % 32;
    Edge edges[2] = {{p, tile, query + lane / 4, key + lane % 4 * 2}, {p, tile, query + lane / 4 + 8, key + lane % 4 * 2}};
    UNROLL for (int n = 0; n < KEYS / 8; n++) {
      f32 by_key[2] = {};
      if constexpr (MASK_ROWS == 1) load(by_key, &shared.mask[k.slot][8 * n + lane % 4 * 2]);
      EACH(4) scores[n][j] = score<IS_WHOLE>(p, scores[n][j], MASK_ROWS == 2 ? bias[j / 2][2 * n + j % 2] : by_key[j % 2], edges[j / 2], 8 * n + j % 2);
    }
  }

  // apply_mask returns what the scores must still be multiplied by. Most tiles need no other step.
  METHOD f32 apply_mask(const Params &p, Shared &shared, const Tile &tile, idx query, idx key, f32 (&scores)[KEYS / 8][4], const f32 (&bias)[2][KEYS / 4]) {
    int lane = threadIdx.x % 32;
    bool is_whole = tile.sees_all(p, query, 16, key, KEYS), is_masked = MASK_ROWS == 2 || SOFTCAP;
    if constexpr (MASK_ROWS == 1 && !SOFTCAP) {
      EACH(KEYS / 32) is_masked |= shared.mask[k.slot][32 * j + lane] != 0;
      is_masked = __any_sync(ALL_LANES, is_masked);
    }
    if (is_whole && !is_masked) return p.scale;
    if (is_whole) score_all<true>(p, shared, tile, query, key, scores, bias);
    else score_all<false>(p, shared, tile, query, key, scores, bias);
    return 1;
  }

  // pass lets keys go by that the warpgroup does not need.
  METHOD void pass(Shared &shared) {
    k.wait_full(shared.of_k), k.release(shared.of_k);
    v.wait_full(shared.of_v), v.release(shared.of_v);
  }

  // attend takes the keys from one on that the warpgroup needs, and returns the first that it has left.
  METHOD idx attend(const Params &p, Shared &shared, const Tile &tile, int warp, idx key, idx end) {
    idx query = tile.first + 16 * warp;
    f32 acc[WIDTH / 8][4] = {}, scores[KEYS / 8][4], bias[2][KEYS / 4], shrink[2];
    u32 weights[KEYS / 16][4];
    auto soften = [&] {
      fence_registers(scores);
      f32 unit = apply_mask(p, shared, tile, query, key, scores, bias);
      if (MASK_ROWS == 2 && key + KEYS < end) load_bias(bias, p, tile, query, key + KEYS);
      Ring<STAGES> own = k;
      k.release(shared.of_k);
      weigh(scores, unit, shrink);
      // The values' ring is in step with the keys'. The wait's loop also keeps the
      // assembler from moving the wait for the sums up, in front of the softmax.
      fence_registers(scores);
      EACH(2) fence_register(total[j]);
      own.wait_full(shared.of_v);
    };
    auto round_weights = [&] { EACH(KEYS / 4) weights[j / 4][j % 4] = to_pair<IS_BF16>(scores[j / 2][j % 2 * 2], scores[j / 2][j % 2 * 2 + 1]); };
    auto end_sums = [&] {
      wgmma_wait<0>();
      fence_registers(acc);
      v.release(shared.of_v);
    };
    reset();
    if constexpr (MASK_ROWS == 2) load_bias(bias, p, tile, query, key);
    start_scores(shared, warp / 4, scores);
    wgmma_wait<0>();
    soften();
    round_weights();
    _Pragma("unroll 1") for (key += KEYS; key < end; key += KEYS) {
      start_scores(shared, warp / 4, scores);
      start_sums(shared, acc, weights);
      wgmma_wait<1>();
      soften();
      end_sums();
      EACH(WIDTH / 2) acc[j / 4][j % 4] *= shrink[j % 4 / 2];
      round_weights();
    }
    start_sums(shared, acc, weights);
    end_sums();
    finish(p, tile, query, acc, [&](int row, int vector) {
      return shared.q[q.slot][warp / 4][vector / 8] + (warp % 4 * 16 + row) * 64 + (vector ^ row) % 8 * 8;
    });
    fence_async_proxy();
    return key;
  }

  METHOD void run(const Params &p, Shared &shared, int warp) {
    pdl_wait();
    if constexpr (PACKED) clear_tail<8>(p, 32 * CONSUMER_WARPS);
    while (true) {
      q.wait_full(shared.of_q);
      const Work &work = shared.work[q.slot];
      const Tile &tile = work.tile;
      if (tile.is_empty()) return;
      Keys all = tile.visited(p, tile.first, QUERIES, work.skips), own = tile.visited(p, tile.first + warp / 4 * 64, 64, work.skips);
      idx key = all.first;
      if (tile.first + warp / 4 * 64 < tile.queries) {
        for (; key + KEYS <= own.first; key += KEYS) pass(shared);
        key = attend(p, shared, tile, warp, key, own.end);
      }
      q.release(shared.of_q);
      for (; key < all.end; key += KEYS) pass(shared);
    }
  }
};

// Registers move between whole warpgroups, so a producer that leaves its own brings three idle warps.
KERNEL(128 * GROUPS + (GROUPS > 1 ? 128 : 32), BLOCKS) {
  extern __shared__ __align__(1024) char swizzled[];
  Shared &shared = *(Shared *)swizzled;
  int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
  if (warp == CONSUMER_WARPS) {
    if (threadIdx.x % 32 == 0) prefetch_tensor_map(p.q_map), prefetch_tensor_map(p.k_map), prefetch_tensor_map(p.v_map);
    shared.of_q.init(1), shared.of_k.init(MASK_ROWS == 1 ? 33 : 1), shared.of_v.init(1);
    fence_mbarrier_init();
  }
  __syncthreads();
  if (warp >= CONSUMER_WARPS) {
    if constexpr (GROUPS > 1) setmaxnreg_dec<GROUPS == 2 ? 40 : 32>();
    if (warp == CONSUMER_WARPS) Producer().run(p, shared);
  } else {
    if constexpr (GROUPS > 1) setmaxnreg_inc<GROUPS == 2 ? 232 : GROUPS == 3 ? 160 : 112>();
    Consumer().run(p, shared, warp);
  }
}
