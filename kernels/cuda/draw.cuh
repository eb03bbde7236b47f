// Which of a row's positions are revealed. glat_fast/ops/_common/random.py defines the keys.
#pragma once

#include "kernels/cuda/warp.cuh"

namespace glat::gpu {

// All the lanes of a warp build one together, and get the same.
class RowDraw {
 public:
  __device__ RowDraw(const Draw& a, int64_t row)
      : target_(a.target + row * a.length), length_(a.length), pad_id_(a.pad_id) {
    const uint64_t seed = a.seed_at ? *a.seed_at : a.seed;
    const uint32_t low = seed, high = seed >> 32;
    row_key_ = mix(mix(mix(low + kStride) ^ high) + static_cast<uint32_t>(row) * kStride);

    int size = 0, errors = 0;
    for (int t = lane(); t - lane() < length_; t += kWarp) {
      const bool counted = real(t);
      size += count_lanes(counted);
      errors += count_lanes(counted && a.pred[row * length_ + t] != target_[t]);
    }
    distance = a.given ? a.given[row] : errors;
    const float ratio = a.ratios ? a.ratios[row] : a.ratio;
    if (distance < 0 || !(ratio >= 0 && ratio <= 3e38f)) {
      distance = -1;
      return;
    }
    const float wanted = fminf(ratio * static_cast<float>(distance), size);
    if (a.count == Count::kBernoulli) {
      cut_ = static_cast<uint64_t>(wanted * 0x1p32f) / (size ? size : 1);
    } else {
      find_cut(a.count == Count::kRound ? (static_cast<int>(2 * wanted) + 1) / 2
                                        : static_cast<int>(wanted));
    }
  }

  __device__ bool drawn(int t) const { return real(t) && key(t) < cut_; }

  int64_t distance;  // -1 after a bad value, and then nothing is drawn

 private:
  static constexpr uint32_t kStride = 0x9e3779b9;

  __device__ static uint32_t mix(uint32_t x) {
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
  }
  __device__ uint32_t key(uint32_t t) const { return mix(row_key_ + t * kStride); }
  __device__ bool real(int t) const { return t < length_ && target_[t] != pad_id_; }

  // Keys are distinct, so a cut with exactly `count` below it is found bit by bit.
  __device__ void find_cut(int count) {
    int below = 0;
    for (uint64_t bit = uint64_t{1} << 32; bit && below != count; bit >>= 1) {
      cut_ |= bit;
      below = 0;
      for (int t = lane(); t - lane() < length_; t += kWarp) below += count_lanes(drawn(t));
      if (below > count) cut_ ^= bit;
    }
  }

  const int64_t* const target_;
  const int64_t length_, pad_id_;
  uint32_t row_key_;
  uint64_t cut_ = 0;
};

}  // namespace glat::gpu
