// Types, indexing and the elementwise primitives, as internal/ir defines them.
// The generator has declared idx: int, or long long where a tensor needs it.
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
struct f16 { u16 bits; };
struct bf16 { u16 bits; };
struct alignas(128) TensorMap { char opaque[128]; };

#define UNROLL _Pragma("unroll")
#define EACH(n) UNROLL for (int j = 0; j < (n); j++)
constexpr u32 ALL_LANES = 0xffffffffu;

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T> constexpr bool is_half = same<T, f16> || same<T, bf16>;
template <class T> constexpr bool is_real = same<T, f32> || same<T, f64>;

template <int bytes> struct Word;
template <> struct Word<1> { typedef u8 type; };
template <> struct Word<2> { typedef u16 type; };
template <> struct Word<4> { typedef u32 type; };
template <> struct Word<8> { typedef u64 type; };
template <class T> using Bits = typename Word<sizeof(T)>::type;
// Integers are computed unsigned, where overflow wraps.
template <class T> using Wrapping = typename Word<sizeof(T) == 8 ? 8 : 4>::type;

template <class To, class From> DEVICE To op_bitcast(From x) {
  if constexpr (is_half<From>) x.bits = as_integer(x.bits);
  To y;
  memcpy(&y, &x, sizeof(y));
  return y;
}

// Divisor divides by a multiplication, since a GPU has no divider.
struct Divisor { idx size; u32 magic, shift; };

// peel returns rest % size, and leaves rest / size in rest.
DEVICE idx peel(idx &rest, const Divisor &by) {
  idx quotient = sizeof(idx) == 4 ? (idx)((__umulhi((u32)rest, by.magic) + (u32)rest) >> by.shift) : rest / by.size;
  idx remainder = rest - quotient * by.size;
  rest = quotient;
  return remainder;
}

DEVICE bool within(idx at, idx size) { return (Bits<idx>)at < (Bits<idx>)size; }

// load and store move N elements, aligned to their size or to 16 bytes, in the fewest accesses.
// Halves that share a u64 would be rounded one by one, at a quarter of the rate of pairs.
template <int bytes> struct Vector : Word<bytes> {};
template <> struct Vector<8> { struct alignas(8) type { u32 a, b; }; };
template <> struct Vector<16> { struct alignas(16) type { u32 a, b, c, d; }; };
template <int bytes> using AccessFor = typename Vector<(bytes < 16 ? bytes : 16)>::type;

template <class T, int N> DEVICE void load(T (&to)[N], const T *from) {
  typedef AccessFor<sizeof(to)> Access;
  Access parts[sizeof(to) / sizeof(Access)];
  EACH((int)(sizeof(to) / sizeof(Access))) parts[j] = ((const Access *)from)[j];
  memcpy(to, parts, sizeof(to));
}

template <class T, int N> DEVICE void store(T *to, const T (&from)[N]) {
  typedef AccessFor<sizeof(from)> Access;
  Access parts[sizeof(from) / sizeof(Access)];
  memcpy(parts, from, sizeof(from));
  EACH((int)(sizeof(from) / sizeof(Access))) ((Access *)to)[j] = parts[j];
}

template <class T, int N> DEVICE void load_if(bool condition, T (&to)[N], const T *from) {
  if constexpr (sizeof(to) % 16 == 0) {
    u32 words[sizeof(to) / 4];
    memcpy(words, to, sizeof(to));
    EACH((int)sizeof(to) / 16) load_vector_if(condition, words + 4 * j, (const char *)from + 16 * j);
    memcpy(to, words, sizeof(to));
  } else if (condition) {
    load(to, from);
  }
}

template <class T, int N> DEVICE void store_if(bool condition, T *to, const T (&from)[N]) {
  if constexpr (sizeof(from) % 16 == 0) {
    u32 words[sizeof(from) / 4];
    memcpy(words, from, sizeof(from));
    EACH((int)sizeof(from) / 16) store_vector_if(condition, (char *)to + 16 * j, words + 4 * j);
  } else if (condition) {
    store(to, from);
  }
}

template <class To, class From> DEVICE To op_cast(From x) {
  if constexpr (same<To, From>) return x;
  else if constexpr (same<From, f16>) return op_cast<To>(from_f16(x.bits));
  else if constexpr (same<From, bf16>) return op_cast<To>(op_bitcast<f32>((u32)x.bits << 16));
  else if constexpr (same<To, bool>) return x != 0;
  else if constexpr (same<To, f16>) return f16{to_f16((f32)x)};
  else if constexpr (same<To, bf16>) return bf16{to_bf16((f32)x)};
  else if constexpr (is_real<To> || !is_real<From>) return (To)x;
  else if constexpr (same<To, u64>) return !(x > 0) ? 0 : x >= (From)0x1p64 ? ~0ull : (u64)x;
  else return (To)(x != x ? 0 : x >= (From)0x1p63 ? (i64)(~0ull >> 1) : x <= (From)-0x1p63 ? (i64)(1ull << 63) : (i64)x);
}

#define MATH(op, name) \
  DEVICE f32 op_##op(f32 x) { return name##f(x); } \
  DEVICE f64 op_##op(f64 x) { return name(x); }
MATH(exp, exp) MATH(expm1, expm1) MATH(log, log) MATH(log1p, log1p) MATH(sqrt, sqrt) MATH(erf, erf) MATH(erfc, erfc)
MATH(sin, sin) MATH(cos, cos) MATH(tan, tan) MATH(asin, asin) MATH(acos, acos) MATH(atan, atan)
MATH(sinh, sinh) MATH(cosh, cosh) MATH(tanh, tanh) MATH(asinh, asinh) MATH(acosh, acosh) MATH(atanh, atanh)
MATH(floor, floor) MATH(ceil, ceil) MATH(round, rint) MATH(abs, fabs)

#define UNARY(op) template <class T> DEVICE T op_##op(T x)
#define BINARY(op) template <class T> DEVICE T op_##op(T x, T y)
#define ARITHMETIC(op, sign) BINARY(op) { \
    if constexpr (is_real<T>) return x sign y; \
    else return (T)((Wrapping<T>)x sign (Wrapping<T>)y); \
  }
ARITHMETIC(add, +) ARITHMETIC(sub, -) ARITHMETIC(mul, *)

UNARY(neg) {
  if constexpr (is_real<T>) return -x;
  else return op_sub((T)0, x);
}
UNARY(abs) { return x > 0 || (T)-1 > 0 ? x : op_neg(x); }
UNARY(sign) { return x > 0 ? (T)1 : x == 0 ? (T)0 : x != x ? x : (T)-1; }
UNARY(not) {
  if constexpr (same<T, bool>) return !x;
  else return (T)~x;
}
// The exponent is never positive, so nothing overflows and tiny results keep their digits.
UNARY(sigmoid) {
  T e = op_exp(-op_abs(x));
  return (x >= 0 ? 1 : e) / (1 + e);
}
UNARY(gelu) { return x / 2 * op_erfc(x * (T)-0.70710678118654752440); }

// gelu_approx is erf GELU to within 1e-6, far below half precision's rounding. The
// polynomial is fitted to the logarithm of the normal distribution's tail.
DEVICE f64 gelu_approx(f64 x) { return op_gelu(x); }
DEVICE f32 gelu_approx(f32 x) {
  f32 t = fminf(fabsf(x), 6), tail = -0.00048762839f;
  tail = fmaf(fmaf(fmaf(tail, t, 0.007194378f), t, -0.052131646f), t, -0.4596201f);
  return fmaf(-t, exp2_approx(fmaf(fmaf(tail, t, -1.1509822f), t, -1.0000051f)), max_or_nan(x, 0));
}

// These are within 1e-6 too, in a few instructions.
DEVICE f64 sigmoid_approx(f64 x) { return op_sigmoid(x); }
DEVICE f32 sigmoid_approx(f32 x) { return rcp_approx(1 + exp2_approx(x * -1.44269504f)); }
DEVICE f64 tanh_approx(f64 x) { return op_tanh(x); }
DEVICE f32 tanh_approx(f32 x) { return fmaf(2, rcp_approx(1 + exp2_approx(x * -2.88539008f)), -1); }

template <class T> DEVICE bool is_minus_one(T x) { return (T)-1 < 0 && x == (T)-1; }

BINARY(div) {
  if constexpr (is_real<T>) return x / y;
  else return y == 0 ? (T)0 : is_minus_one(y) ? op_neg(x) : (T)(x / y);
}
BINARY(rem) {
  if constexpr (same<T, f32>) return fmodf(x, y);
  else if constexpr (same<T, f64>) return fmod(x, y);
  else return y == 0 || is_minus_one(y) ? (T)0 : (T)(x % y);
}
BINARY(pow) {
  if constexpr (same<T, f32>) return powf(x, y);
  else if constexpr (same<T, f64>) return pow(x, y);
  else {
    if (!(y > 0) && y != 0) return x == 1 ? x : !is_minus_one(x) ? (T)0 : y & 1 ? x : (T)1;
    T result = 1;
    for (; y != 0; y >>= 1, x = op_mul(x, x))
      if (y & 1) result = op_mul(result, x);
    return result;
  }
}
BINARY(max) {
  if constexpr (same<T, f32>) return max_or_nan(x, y);
  else return x > y || x != x ? x : y;
}
BINARY(min) { return x < y || x != x ? x : y; }
BINARY(and) { return (T)(x & y); }
BINARY(or) { return (T)(x | y); }
BINARY(xor) { return (T)(x ^ y); }
BINARY(shl) { return (Bits<T>)y >= 8 * sizeof(T) ? (T)0 : (T)((Wrapping<T>)x << y); }
BINARY(shr) { return (Bits<T>)y < 8 * sizeof(T) ? (T)(x >> y) : x > 0 || x == 0 ? (T)0 : (T)-1; }
template <class T> DEVICE bool op_equal(T x, T y) { return x == y; }
template <class T> DEVICE bool op_less(T x, T y) { return x < y; }
template <class T> DEVICE bool op_less_equal(T x, T y) { return x <= y; }
template <class T> DEVICE T op_where(bool condition, T x, T y) { return condition ? x : y; }

DEVICE i64 op_check_index(i64 index, i64 size, u32 *flag) {
  if (index < 0) index += size;
  if ((u64)index < (u64)size) return index;
  *flag = 1;
  return 0;
}

// exchange returns the value that another lane of the warp holds. All 32 lanes call it.
template <class T> DEVICE T exchange(T value, int lane) {
  u32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
  EACH((int)(sizeof(words) / 4)) words[j] = __shfl_sync(ALL_LANES, words[j], lane);
  memcpy(&value, words, sizeof(T));
  return value;
}
