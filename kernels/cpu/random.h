// Counter-based random keys. glat_fast/ops/_common/random.py defines them.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"

namespace glat::GLAT_ISA {

constexpr uint32_t kStride = 0x9e3779b9;

template <class T>
inline T mix(T x) {
  x = (x ^ x >> 16) * 0x85ebca6bu;
  x = (x ^ x >> 13) * 0xc2b2ae35u;
  return x ^ x >> 16;
}

inline uint32_t row_key(uint64_t seed, int64_t row) {
  const uint32_t low = seed, high = seed >> 32;
  return mix(mix(mix(low + kStride) ^ high) + static_cast<uint32_t>(row) * kStride);
}

// The keys of kLanes columns, from `first` on.
inline Words keys(uint32_t row_key, int64_t first) {
  return mix(row_key + static_cast<uint32_t>(first) * kStride + (Words)kLane * kStride);
}

// Dropout for one row.
class Dropper {
 public:
  Dropper(const Dropout& dropout, int64_t row)
      : key_(row_key(dropout.seed, row)),
        cut_(dropout.rate * 0x1p24f),
        scale_(1 / (1 - dropout.rate)) {}

  Floats operator()(Floats v, int64_t first) const {
    if (cut_ == 0) return v;
    return (Ints)(keys(key_, first) >> 8) < cut_ ? Floats{} : v * scale_;
  }

 private:
  uint32_t key_;
  int32_t cut_;
  float scale_;
};

}  // namespace glat::GLAT_ISA
