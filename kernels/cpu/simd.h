// One small vector type, as wide as the instruction set being compiled.
//
// Kernels use no inline code from the standard library: the linker keeps a single copy of such a
// function, and it could be the AVX-512 one.
#pragma once

#include <cstdint>

#ifdef __AVX2__
#ifndef __clang__
// GCC 12 warns about the deliberately undefined operands in its own intrinsics.
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>
#endif

namespace glat::GLAT_ISA {

#if defined(__AVX512F__)
#define GLAT_EACH_LANE(f)                                                                        \
  f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), f(8), f(9), f(10), f(11), f(12), f(13), f(14), \
      f(15)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
#define GLAT_EACH_LANE(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
constexpr int kLanes = 8;
#else
#define GLAT_EACH_LANE(f) f(0), f(1), f(2), f(3)
constexpr int kLanes = 4;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));  // a comparison gives -1 or 0
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));
using Bytes = uint8_t __attribute__((vector_size(kLanes)));

constexpr float kInf = __builtin_inff();
constexpr Ints kLane = {GLAT_EACH_LANE()};

template <class T>
inline T min(T a, T b) {
  return a < b ? a : b;  // b, if either is NaN
}
template <class T>
inline T max(T a, T b) {
  return a > b ? a : b;  // b, if either is NaN
}
inline int64_t ceil_div(int64_t n, int64_t step) { return (n + step - 1) / step; }
inline int64_t padded(int64_t n) { return ceil_div(n, kLanes) * kLanes; }
inline Floats splat(float x) { return x - Floats{}; }
inline Floats abs(Floats v) { return (Floats)((Words)v & 0x7fffffff); }

template <class V = Floats>
inline V load(const void* from) {
  V v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}
template <class V>
inline void store(void* to, V v) {
  __builtin_memcpy(to, &v, sizeof v);
}

// Loads n <= kLanes floats, and fills the other lanes.
inline Floats load(const float* from, int n, float fill = 0) {
  if (n == kLanes) return load(from);
#ifdef __AVX512F__
  return _mm512_mask_loadu_ps(splat(fill), (1u << n) - 1, from);
#else
  Floats v = splat(fill);
  for (int i = 0; i < n; ++i) v[i] = from[i];
  return v;
#endif
}
inline void store(float* to, Floats v, int n) {
  if (n == kLanes) return store(to, v);
#ifdef __AVX512F__
  _mm512_mask_storeu_ps(to, (1u << n) - 1, v);
#else
  for (int i = 0; i < n; ++i) to[i] = v[i];
#endif
}

// Calls body(start, lanes) over [0, n). In the main loop `lanes` is a constant.
template <class Body>
__attribute__((always_inline, flatten)) inline void each_vector(int64_t n, Body body) {
  int64_t i = 0;
  for (; i + kLanes <= n; i += kLanes) body(i, kLanes);
  if (i < n) body(i, static_cast<int>(n - i) & (kLanes - 1));
}

inline void fill(float* to, int64_t n, float value) {
  each_vector(n, [&](int64_t i, int lanes) { store(to + i, splat(value), lanes); });
}

inline Floats fma(Floats a, Floats b, Floats c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#else
  return a * b + c;
#endif
}

// Each lane takes the one at its place among a's and then b's.
template <class V>
inline V shuffle(V a, V b, Ints places) {
#ifdef __clang__
  V picked;
#pragma unroll
  for (int i = 0; i < kLanes; ++i) {
    const int at = places[i] & (kLanes - 1);
    picked[i] = places[i] & kLanes ? b[at] : a[at];
  }
  return picked;
#else
  return __builtin_shuffle(a, b, places);
#endif
}
template <class V>
inline V shuffle(V v, Ints places) {
#ifdef __clang__
  return shuffle(v, v, places);
#else
  return __builtin_shuffle(v, places);
#endif
}

template <int kStep = kLanes / 2, class V, class Combine>
inline auto reduce(V v, Combine combine) {
  v = combine(v, shuffle(v, kLane ^ kStep));
  if constexpr (kStep == 1) {
    return +v[0];
  } else {
    return reduce<kStep / 2>(v, combine);
  }
}
template <class V>
inline auto lane_sum(V v) {
  return reduce(v, [](V a, V b) { return a + b; });
}
// Lane i is the lane_sum of rows[i], which are overwritten.
template <int kStep = kLanes / 2, class V>
inline V lane_sums(V* rows) {
  const Ints upper = (kLane & kStep) != 0, own = kLane + (upper & kLanes);
#pragma GCC unroll 8
  for (int i = 0; i < kStep; ++i) {
    const V a = rows[i], b = rows[i + kStep];
    rows[i] = shuffle(a, b, own) + shuffle(a, b, own ^ kStep);
  }
  if constexpr (kStep == 1) {
    return rows[0];
  } else {
    return lane_sums<kStep / 2>(rows);
  }
}
inline float lane_max(Floats v) {
  return reduce(v, [](Floats a, Floats b) { return max(a, b); });
}

// One bit for each lane of a comparison.
inline uint32_t lane_bits(Ints mask) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask((__m512i)mask);
#elif defined(__AVX2__)
  return _mm256_movemask_ps((__m256)mask);
#else
  return lane_sum(mask & (1 << kLane));
#endif
}

// One bit for each of n <= kLanes ids: does a[i] differ from b[i], or from b itself?
template <class Other>
inline uint32_t differing(const int64_t* a, Other b, int n) {
  constexpr bool kScalar = __is_same(Other, int64_t);
  uint32_t bits = 0;
  int i = 0;
#if defined(__AVX512F__)
  for (; i < n; i += 8) {
    const __mmask8 used = ((1u << n) - 1) >> i;
    __m512i other;
    if constexpr (kScalar) {
      other = _mm512_set1_epi64(b);
    } else {
      other = _mm512_maskz_loadu_epi64(used, b + i);
    }
    bits |= _mm512_mask_cmpneq_epi64_mask(used, _mm512_maskz_loadu_epi64(used, a + i), other) << i;
  }
#elif defined(__AVX2__)
  for (; i + 4 <= n; i += 4) {
    __m256i other;
    if constexpr (kScalar) {
      other = _mm256_set1_epi64x(b);
    } else {
      other = load<__m256i>(b + i);
    }
    bits |= (_mm256_movemask_pd((__m256d)_mm256_cmpeq_epi64(load<__m256i>(a + i), other)) ^ 15)
            << i;
  }
#endif
  for (; i < n; ++i) {
    if constexpr (kScalar) {
      bits |= uint32_t{a[i] != b} << i;
    } else {
      bits |= uint32_t{a[i] != b[i]} << i;
    }
  }
  return bits;
}

// Transposes a kLanes x kLanes block: each round interleaves row i with row i + kLanes / 2.
inline void transpose(Floats (&rows)[kLanes]) {
  const Ints low = (kLane >> 1) + (kLane & 1) * kLanes, high = low + kLanes / 2;
#pragma GCC unroll 4
  for (int round = 1; round < kLanes; round *= 2) {
    Floats next[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      next[2 * i] = shuffle(rows[i], rows[i + kLanes / 2], low);
      next[2 * i + 1] = shuffle(rows[i], rows[i + kLanes / 2], high);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
}

// exp(x) for x < 88, to 2 ulp. It is 0 below -87, where results turn denormal, and keeps NaN.
inline Floats exp(Floats x) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves that integer in the low bits.
  const Floats shifted = fma(x, splat(1.44269504f), splat(12582912.f));
  const Floats n = shifted - 12582912.f;
  const Floats r = fma(n, splat(2.12194440e-4f), fma(n, splat(-0.693359375f), x));
  Floats p = splat(1.f / 5040);
  p = fma(p, r, splat(1.f / 720));
  p = fma(p, r, splat(1.f / 120));
  p = fma(p, r, splat(1.f / 24));
  p = fma(p, r, splat(1.f / 6));
  p = fma(p, r, splat(0.5f));
  p = fma(p, r, splat(1));
  p = fma(p, r, splat(1));
  const Floats power = (Floats)(((Words)shifted + 127) << 23);
  return x < -87.f ? Floats{} : p * power;
}

// log(exp(a) + exp(b)), for a and b below +inf.
inline Floats log_add(Floats a, Floats b) {
  const Floats top = max(a, b), gap = min(a, b) - top;
  // The floor stands in for -inf - -inf, and keeps the squares below from turning denormal.
  const Floats e = exp(max(gap, splat(-30)));
  // log(1 + e) = 2 atanh(z), with z at most 1/3.
  const Floats z = e / (e + 2.f), z2 = z * z;
  Floats p = splat(2.f / 13);
  p = fma(p, z2, splat(2.f / 11));
  p = fma(p, z2, splat(2.f / 9));
  p = fma(p, z2, splat(2.f / 7));
  p = fma(p, z2, splat(2.f / 5));
  p = fma(p, z2, splat(2.f / 3));
  p = fma(p, z2, splat(2));
  return gap > -30.f ? fma(p, z, top) : top;
}

}  // namespace glat::GLAT_ISA
