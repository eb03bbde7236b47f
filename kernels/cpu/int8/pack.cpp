// Weights as bytes. Each row is read from memory once.
#include "kernels/cpu/int8/rounding.h"
#include "kernels/cpu/parallel.h"

namespace glat::GLAT_ISA {
namespace {

constexpr float kMostOfFour = 256;  // the products' 258, less what rounding can add

// The scale at which any four weights that share a 16-bit sum fit it. `row` is padded with zeros
// to whole strips, and then one more.
float least_scale(const float* row, int64_t depth) {
  Floats most{};
  for (int64_t i = 0; i < depth; i += kLanes) {
    const Floats a = load(row + i), b = load(row + i + 1);
    const Floats c = load(row + i + 4), d = load(row + i + 5);
    const Floats twice_of_one_sign = abs(a) + abs(b) + abs(c) + abs(d) + abs(a + b + c + d);
    const Ints first_of_four = ((kLane + static_cast<int32_t>(i)) & 5) == 0;
    most = first_of_four ? max(most, twice_of_one_sign) : most;
  }
  return lane_max(most) / (2 * kMostOfFour);
}

}  // namespace

void int8_pack(const Int8Pack& a, int threads) {
  const int64_t depth = in_strips(a.inputs);
  const auto pack_strips = [&](int64_t begin, int64_t end, float* row) {
    fill(row, depth + kStrip, 0);
    for (int64_t output = begin * kStrip; output < end * kStrip; ++output) {
      if (output < a.outputs) {
        __builtin_memcpy(row, a.weight + output * a.inputs, 4 * a.inputs);
      } else {
        fill(row, depth, 0);
      }
      float scale = signed_scale<8>(row, depth);
      if (kActivationBits < 8) scale = max(scale, least_scale(row, depth));
      int8_t* column = a.strips + output / kStrip * kStrip * depth + output % kStrip * 4;
      a.sums[output] = scale * to_column(row, depth, 1 / scale, column);
      a.scales[output] = output < a.outputs ? scale : 0;
    }
  };
  parallel(threads, ceil_div(a.outputs, kStrip), kStrip * depth, depth + kStrip, pack_strips);
}

void int8_pack_words(const Int8PackWords& a, int threads) {
  const int64_t depth = in_strips(a.width);
  parallel(threads, a.vocab, depth, 0, [&](int64_t begin, int64_t end, float*) {
    for (int64_t word = begin; word < end; ++word) {
      const float* row = a.weight + word * a.width;
      uint8_t* to = a.words + word * depth;
      __builtin_memset(to + depth - kStrip, 0, kStrip);
      const Grid grid = to_grid<8>(row, a.width, row + a.width, to);
      a.lows[word] = grid.low;
      a.steps[word] = grid.step;
    }
  });
}

}  // namespace glat::GLAT_ISA
