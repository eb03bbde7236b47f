// A trained ReLU leaves most of a row zero. The product after it may then add up only the weights
// of the inputs that fire, and its sums stay the same.
#pragma once

#include "kernels/cpu/int8/tile.h"

namespace glat::GLAT_ISA {

constexpr int kVectorBytes = 4 * kLanes;
constexpr int kSparseVectors = kLanes == 16 ? 4 : 2;  // of bytes: each has four vectors of sums

inline uint64_t nonzero_bytes(Floats v) {
#if defined(__AVX512F__)
  return _mm512_test_epi8_mask((__m512i)v, (__m512i)v);
#elif defined(__AVX2__)
  return uint32_t(~_mm256_movemask_epi8(_mm256_cmpeq_epi8((__m256i)v, __m256i{})));
#else
  uint64_t bits = 0;
  for (int i = 0; i < kVectorBytes; ++i)
    bits |= uint64_t{((Words)v)[i / 4] >> i % 4 * 8 & 0xff ? 1u : 0u} << i;
  return bits;
#endif
}

// A row's bytes that are not zero, padded to whole fours. It lies in the row's depth + kStrip
// floats.
class Firing {
 public:
  Firing(float* memory, int64_t depth)
      : memory_(reinterpret_cast<uint8_t*>(memory)), depth_(depth) {}

  int32_t count() const { return load<int32_t>(memory_); }
  int64_t input(int64_t i) const { return load<uint16_t>(inputs() + 2 * i); }
  Ints four(int64_t i) const { return Ints{} + load<int32_t>(levels() + i); }

  // First this, and `list` only if that pays. `bytes` is a multiple of 4.
  void count_in(const uint8_t* row, int64_t bytes) const {
    int32_t count = 0;
    for (int64_t first = 0; first < bytes; first += 64)
      count += __builtin_popcountll(nonzero(row + first, bytes - first));
    store(memory_, count);
  }

  void list(const uint8_t* row, int64_t bytes) const {
    int32_t count = 0;
    for (int64_t first = 0; first < bytes; first += 64) {
      uint64_t bits = nonzero(row + first, bytes - first);
      const int32_t end = count + __builtin_popcountll(bits);
      do {  // four at a time, whatever there are, since a loop over the bits is hard to predict
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i, bits &= bits - 1) {
          store<uint16_t>(inputs() + 2 * count++,
                          first + __builtin_ctzll(bits | uint64_t{1} << 63));
        }
      } while (bits);
      count = end;
    }
    for (int32_t i = 0; i < count; ++i) levels()[i] = row[input(i)];
    store(inputs() + 2 * count, uint64_t{0});
    store(levels() + count, uint32_t{0});
  }

 private:
  // A bit for each of up to 64 bytes.
  static uint64_t nonzero(const uint8_t* from, int64_t bytes) {
    uint64_t bits = 0;
    each_vector(min<int64_t>(64, bytes) / 4, [&](int64_t i, int n) {
      bits |= nonzero_bytes(load(reinterpret_cast<const float*>(from) + i, n)) << 4 * i;
    });
    return bits;
  }

  uint8_t* inputs() const { return memory_ + 4; }
  uint8_t* levels() const { return inputs() + 2 * (depth_ + 4); }

  uint8_t* const memory_;
  const int64_t depth_;
};

// Within each 16 bytes, alternates the units of a's and b's lower or upper half.
template <class Unit, bool kUpper>
inline Ints interleave(Ints a, Ints b) {
#if defined(__AVX512F__)
  const __m512i x = (__m512i)a, y = (__m512i)b;
  if (sizeof(Unit) == 1)
    return (Ints)(kUpper ? _mm512_unpackhi_epi8(x, y) : _mm512_unpacklo_epi8(x, y));
  return (Ints)(kUpper ? _mm512_unpackhi_epi16(x, y) : _mm512_unpacklo_epi16(x, y));
#elif defined(__AVX2__)
  const __m256i x = (__m256i)a, y = (__m256i)b;
  if (sizeof(Unit) == 1)
    return (Ints)(kUpper ? _mm256_unpackhi_epi8(x, y) : _mm256_unpacklo_epi8(x, y));
  return (Ints)(kUpper ? _mm256_unpackhi_epi16(x, y) : _mm256_unpacklo_epi16(x, y));
#else
  constexpr int kUnits = 16 / sizeof(Unit);
  Unit x[kUnits], y[kUnits], both[kUnits];
  store(x, a), store(y, b);
  for (int i = 0, from = kUpper ? kUnits / 2 : 0; i < kUnits; i += 2, ++from) {
    both[i] = x[from], both[i + 1] = y[from];
  }
  return load<Ints>(both);
#endif
}

// Writes the sums of kVectors * kVectorBytes outputs, from weights whose rows are the inputs'.
// Meanwhile those of the `next` row are fetched.
template <int kVectors>
inline void sum_firing(const Firing& row, const Firing& next, const int8_t* weights, int64_t stride,
                       int32_t* to) {
  Ints sums[kVectors][4] = {};
  const auto fetch = [&](int64_t i) {
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) {
      const int8_t* from = weights + next.input(i + j) * stride;
#pragma GCC unroll 4
      for (int at = 0; at < kVectors * kVectorBytes; at += 64) __builtin_prefetch(from + at, 0, 2);
    }
  };
  const int64_t count = row.count(), ahead = next.count();
  for (int64_t i = (count + 3) / 4 * 4; i < ahead; i += 4) fetch(i);
  for (int64_t i = 0; i < count; i += 4) {
    if (i < ahead) fetch(i);
    const int8_t* of[4];
    for (int j = 0; j < 4; ++j) of[j] = weights + row.input(i + j) * stride;
    const Ints four = row.four(i);
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const auto w = [&](int j) { return load<Ints>(of[j] + v * kVectorBytes); };
      const Ints a = interleave<int8_t, false>(w(0), w(1)),
                 b = interleave<int8_t, false>(w(2), w(3));
      dot4(sums[v][0], four, interleave<int16_t, false>(a, b));
      dot4(sums[v][1], four, interleave<int16_t, true>(a, b));
      const Ints c = interleave<int8_t, true>(w(0), w(1)), d = interleave<int8_t, true>(w(2), w(3));
      dot4(sums[v][2], four, interleave<int16_t, false>(c, d));
      dot4(sums[v][3], four, interleave<int16_t, true>(c, d));
    }
  }
  // Lane 4 * part + i of sums[v][j] has output 16 * part + 4 * j + i of that vector.
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) {
      int32_t lanes[kLanes];
      store(lanes, sums[v][j]);
#pragma GCC unroll 4
      for (int part = 0; part < kLanes / 4; ++part) {
        __builtin_memcpy(to + v * kVectorBytes + 16 * part + 4 * j, lanes + 4 * part, 16);
      }
    }
  }
}

}  // namespace glat::GLAT_ISA
