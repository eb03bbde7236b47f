// Kernels compute in fp32. These helpers hand them fp32 rows in place, and half-precision rows
// through a scratch buffer.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"

namespace glat::GLAT_ISA {

inline Floats widen(Halves h, DType dtype) {
  const Words bits = __builtin_convertvector(h, Words);
  if (dtype == DType::kBF16) return (Floats)(bits << 16);
#if defined(__AVX512F__)
  return _mm512_cvtph_ps((__m256i)h);
#elif defined(__AVX2__)
  return _mm256_cvtph_ps((__m128i)h);
#else
  const Words size = bits & 0x7fff;
  const Words normal = (size << 13) + (size >= 0x7c00 ? Words{} + 224 : Words{} + 112) * (1 << 23);
  const Floats small = __builtin_convertvector((Ints)size, Floats) * 0x1p-24f;
  return (Floats)((size < 0x400 ? (Words)small : normal) | (bits & 0x8000) << 16);
#endif
}

// Rounds to nearest, ties to even.
inline Halves narrow(Floats v, DType dtype) {
  const Words bits = (Words)v;
  if (dtype == DType::kBF16) {
    const Words rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return __builtin_convertvector(v == v ? rounded : Words{} + 0x7fc0, Halves);
  }
#if defined(__AVX512F__)
  return (Halves)_mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__AVX2__)
  return (Halves)_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT);
#else
  const Words size = bits & 0x7fffffff;
  const Words normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  const Words small = (Words)((Floats)size + 0.5f) - 0x3f000000;  // an ulp of 0.5 is 2^-24
  const Words finite = (Floats)size < 0x1p-14f ? small : min(normal, Words{} + 0x7c00);
  return __builtin_convertvector((v == v ? finite : Words{} + 0x7e00) | (bits >> 16 & 0x8000),
                                 Halves);
#endif
}

constexpr int64_t size_of(DType dtype) {
  return dtype == DType::kF32 ? 4 : dtype == DType::kI8 ? 1 : 2;
}

inline void* address(const Rows& rows, int64_t row, int64_t column = 0) {
  return static_cast<char*>(rows.data) + (row * rows.stride + column) * size_of(rows.dtype);
}

inline float read_one(const void* data, DType dtype, int64_t index) {
  if (dtype == DType::kF32) return static_cast<const float*>(data)[index];
  return widen(Halves{static_cast<const uint16_t*>(data)[index]}, dtype)[0];
}

inline void copy_in(const void* from, DType dtype, int64_t n, float* to) {
  each_vector(n, [&](int64_t i, int lanes) {
    if (dtype == DType::kF32) {
      store(to + i, load(static_cast<const float*>(from) + i, lanes), lanes);
    } else {
      Halves h{};
      __builtin_memcpy(&h, static_cast<const uint16_t*>(from) + i, 2 * lanes);
      store(to + i, widen(h, dtype), lanes);
    }
  });
}

inline void copy_out(const float* from, int64_t n, void* to, DType dtype) {
  if (dtype == DType::kF32) return copy_in(from, dtype, n, static_cast<float*>(to));
  each_vector(n, [&](int64_t i, int lanes) {
    const Halves h = narrow(load(from + i, lanes), dtype);
    __builtin_memcpy(static_cast<uint16_t*>(to) + i, &h, 2 * lanes);
  });
}

// Where to compute a row; `commit` then puts it in place.
inline float* stage(const Rows& rows, int64_t row, float* scratch) {
  return rows.dtype == DType::kF32 ? static_cast<float*>(address(rows, row)) : scratch;
}

// A row's values, at the address that `stage` gives.
inline float* read(const Rows& rows, int64_t row, int64_t n, float* scratch) {
  if (rows.dtype != DType::kF32) copy_in(address(rows, row), rows.dtype, n, scratch);
  return stage(rows, row, scratch);
}

inline void commit(const Rows& rows, int64_t row, int64_t n, const float* staged) {
  if (rows.dtype != DType::kF32) copy_out(staged, n, address(rows, row), rows.dtype);
}

}  // namespace glat::GLAT_ISA
