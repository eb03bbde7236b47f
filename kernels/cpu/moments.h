// What a layer norm needs to know of a row.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"

namespace glat::GLAT_ISA {

struct Moments {
  float mean, inverse_deviation;
};

inline Moments moments(const float* row, int64_t width, Norm norm) {
  Floats sum{}, squares{};
  if (norm.centred) each_vector(width, [&](int64_t i, int n) { sum += load(row + i, n); });
  const float mean = lane_sum(sum) / width;
  each_vector(width, [&](int64_t i, int n) {
    const Floats centred = load(row + i, n, mean) - mean;
    squares = fma(centred, centred, squares);
  });
  return {mean, 1 / __builtin_sqrtf(lane_sum(squares) / width + norm.epsilon)};
}

}  // namespace glat::GLAT_ISA
