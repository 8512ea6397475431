// Sorting works on items whose order is total: a key that rises as the wanted
// order does, and the position, which breaks ties and so keeps the sort stable.
typedef Wrapping<T> Key;
struct alignas(2 * sizeof(Key)) Item { Key key; u32 at; };

DEVICE Item last_item() { return {(Key)-1, (u32)-1}; }
DEVICE bool before(Item x, Item y) { return x.key < y.key || (x.key == y.key && x.at < y.at); }

template <class V> DEVICE Key rising_key(V x) {
  constexpr Key sign = (Key)1 << (8 * sizeof(Key) - 1);
  if constexpr (is_half<V>) return rising_key(op_cast<f32>(x));
  else if constexpr (is_real<V>) {
    Key bits = op_bitcast<Key>(x + (V)0); // -0 becomes 0
    return x != x ? (Key)-1 : bits & sign ? ~bits : bits | sign;
  } else return (V)-1 < 0 ? (Key)x ^ sign : (Key)x;
}

DEVICE Key key_of(T x) { return DESCENDING ? ~rising_key(x) : rising_key(x); }
