// The feed-forward block's activation functions, with their derivatives.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"

namespace glat::GLAT_ISA {

struct Activated {
  Floats value, slope;
};

// exp(-x) for x >= 0. It ends at 1e-13, so that no denormal reaches the products that follow.
inline Floats decay(Floats x) { return x > 30.f ? Floats{} : exp(-min(splat(30), x)); }

// x sigmoid(z), where z grows with x at the rate dz.
inline Activated times_sigmoid(Floats x, Floats z, Floats dz) {
  const Floats e = decay(abs(z)), larger = 1.f / (1.f + e), smaller = e * larger;
  const Floats sigmoid = z < 0 ? smaller : larger;
  return {x * sigmoid, fma(smaller * larger * x, dz, sigmoid)};
}

struct Relu {
  Activated operator()(Floats x) const { return {max(Floats{}, x), x > 0 ? splat(1) : Floats{}}; }
};

// The normal tail comes from Abramowitz and Stegun's formula 7.1.26, which is within 1e-7.
struct Gelu {
  Activated operator()(Floats x) const {
    const Floats bell = decay(0.5f * x * x);
    const Floats t = 1.f / fma(abs(x), splat(0.3275911f * 0.70710678f), splat(1));
    Floats p = splat(1.061405429f);
    p = fma(p, t, splat(-1.453152027f));
    p = fma(p, t, splat(1.421413741f));
    p = fma(p, t, splat(-0.284496736f));
    p = fma(p, t, splat(0.254829592f));
    const Floats tail = 0.5f * t * p * bell, below = x < 0 ? tail : 1.f - tail;
    return {x * below, fma(x * 0.39894228f, bell, below)};
  }
};

// (1 + tanh(u)) / 2 is sigmoid(2 u).
struct GeluTanh {
  Activated operator()(Floats x) const {
    constexpr float kLinear = 1.59576912f, kCubic = 0.044715f * kLinear;  // sqrt(8 / pi)
    return times_sigmoid(x, x * fma(x * x, splat(kCubic), splat(kLinear)),
                         fma(x * x, splat(3 * kCubic), splat(kLinear)));
  }
};

struct Silu {
  Activated operator()(Floats x) const { return times_sigmoid(x, x, splat(1)); }
};

// Calls body(function), which is compiled once for each.
template <class Body>
inline void with_activation(Activation activation, Body body) {
  switch (activation) {
    case Activation::kRelu:
      return body(Relu{});
    case Activation::kGelu:
      return body(Gelu{});
    case Activation::kGeluTanh:
      return body(GeluTanh{});
    case Activation::kSilu:
      return body(Silu{});
  }
}

}  // namespace glat::GLAT_ISA
