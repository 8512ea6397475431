// How the product of a query and a key becomes a score.
// MASK_ROWS is 0 without a mask, 1 if all queries have the same, and else 2.
constexpr f32 LOG2_E = 1.44269504f;

DEVICE f32 minus_infinity() { return op_bitcast<f32>(0xff800000u); }
DEVICE idx least(idx x, idx y) { return x < y ? x : y; }
DEVICE idx most(idx x, idx y) { return x > y ? x : y; }

// column_of returns the column of a thread's jth element of a row of mma.sync, without the share of its lane.
DEVICE constexpr int column_of(int j) { return j / 2 * 8 + j % 2; }

// Edge is where the text and one query's band end, counted from some key.
struct Edge {
  int from, to, keys;

  template <class Tile> METHOD Edge(const Params &p, const Tile &tile, idx query, idx key) {
    auto near = [&](idx place) { return (int)most(least(place - key, 1 << 20), -1); };
    keys = near(tile.keys), from = near(tile.position(query) - p.before), to = near(tile.position(query) + p.after + 1);
  }
};

// score turns a product into a score. It counts the key as the edge does, and minds that unless IS_WHOLE.
template <bool IS_WHOLE> DEVICE f32 score(const Params &p, f32 product, f32 mask, const Edge &edge, int key) {
  bool outside = !IS_WHOLE && BANDED && (key < edge.from || key >= edge.to);
  if constexpr (SOFTCAP && is_half<T>) product = 1 - __fdividef(2, exp2_approx(product * (2 * LOG2_E * p.softcap_scale)) + 1);
  else if constexpr (SOFTCAP) product = tanhf(product * p.softcap_scale);
  if constexpr (MASK_ROWS > 0) {
    if (outside) mask = FILL_ADDS ? mask + p.fill : p.fill;
    product = SELECTS && mask <= p.fill ? mask : fmaf(product, p.scale, mask);
  } else {
    product = outside ? minus_infinity() : product * p.scale;
  }
  return IS_WHOLE || key < edge.keys ? product : minus_infinity();
}
