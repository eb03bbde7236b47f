// Passes over a row of logits.
#pragma once

#include "kernels/cpu/simd.h"

namespace glat::GLAT_ISA {

// NaN counts as +inf: it wins, as it does in torch.
inline Floats ordered(Floats v) { return min(v, splat(kInf)); }

// For each lane, the largest value that falls in it.
inline Floats lane_tops(const float* row, int64_t n) {
  Floats top[4] = {splat(-kInf), splat(-kInf), splat(-kInf), splat(-kInf)};
  int64_t i = 0;
  for (; i + 4 * kLanes <= n; i += 4 * kLanes) {
    for (int k = 0; k < 4; ++k) top[k] = max(top[k], ordered(load(row + i + k * kLanes)));
  }
  each_vector(n - i, [&](int64_t j, int lanes) {
    top[0] = max(top[0], ordered(load(row + i + j, lanes, -kInf)));
  });
  return max(max(top[0], top[1]), max(top[2], top[3]));
}

inline float row_max(const float* row, int64_t n) { return lane_max(lane_tops(row, n)); }

inline float sum_exp(const float* row, int64_t n, float shift) {
  Floats total{};
  each_vector(n, [&](int64_t i, int lanes) { total += exp(load(row + i, lanes, -kInf) - shift); });
  return lane_sum(total);
}

// exp(x), or 0 where the product of two such could be a denormal number, which is slow.
inline Floats probability(Floats x) { return x < -40.f ? Floats{} : exp(x); }

}  // namespace glat::GLAT_ISA
