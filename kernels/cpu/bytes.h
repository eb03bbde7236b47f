// What every rounding of floats to bytes needs.
#pragma once

#include "kernels/cpu/simd.h"

namespace glat::GLAT_ISA {

constexpr float kLeastStep = 1e-30f;  // for a row whose values are all alike

// Rounds values between -128 and 255 to bytes, ties to even.
inline Bytes to_bytes(Floats v) {
  const Ints rounded = (Ints)(v + 12582912.f);  // 1.5 * 2^23 leaves the integer in the low bits
#if defined(__AVX512F__)
  return (Bytes)_mm512_cvtepi32_epi8((__m512i)rounded);
#elif defined(__AVX2__)
  const __m256i each_half = _mm256_shuffle_epi8((__m256i)rounded, _mm256_set1_epi32(0x0c080400));
  const __m128i joined =
      _mm_unpacklo_epi32(_mm256_castsi256_si128(each_half), _mm256_extracti128_si256(each_half, 1));
  return load<Bytes>(&joined);
#else
  return __builtin_convertvector(rounded, Bytes);
#endif
}

// The scale at which the row's largest size is the largest signed integer of kBits.
template <int kBits>
inline float signed_scale(const float* row, int64_t width) {
  constexpr float kLevels = (1 << (kBits - 1)) - 1;
  Floats most{};
  each_vector(width, [&](int64_t i, int n) { most = max(most, abs(load(row + i, n))); });
  return max(lane_max(most) / kLevels, kLeastStep);
}

}  // namespace glat::GLAT_ISA
