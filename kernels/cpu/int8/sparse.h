// A trained ReLU leaves most of a row zero. A tile may skip the groups of four bytes that are zero
// in all its rows, and its sums stay the same.
#pragma once

#include "kernels/cpu/int8/tile.h"

namespace glat::GLAT_ISA {

constexpr int64_t kMarkedBytes = 4 * 64;  // of a row, by one word of marks

// Sets a bit for each group that is not zero. `bytes` is a multiple of 4.
inline void mark_groups(const uint8_t* row, int64_t bytes, uint64_t* marks) {
  for (int64_t first = 0; first < bytes; first += kMarkedBytes) {
    const float* groups = reinterpret_cast<const float*>(row + first);
    uint64_t used = 0;
    each_vector(min(kMarkedBytes, bytes - first) / 4, [&](int64_t i, int n) {
      used |= uint64_t{lane_bits((Ints)load(groups + i, n) != 0)} << i;
    });
    *marks++ = used;
  }
}

// A walk for `tile` over the groups that any of some rows has marked.
struct MarkedGroups {
  static constexpr int kBytes = 4;
  const uint64_t* marks;
  int64_t rows, words;  // the marks are [rows, words]

  uint64_t any(int64_t word) const {
    uint64_t used = 0;
    for (int64_t r = 0; r < rows; ++r) used |= marks[r * words + word];
    return used;
  }

  int64_t count() const {
    int64_t total = 0;
    for (int64_t word = 0; word < words; ++word) total += __builtin_popcountll(any(word));
    return total;
  }

  template <class Body>
  void operator()(int64_t, Body body) const {
    for (int64_t word = 0; word < words; ++word) {
      for (uint64_t used = any(word); used; used &= used - 1) {
        body(word * kMarkedBytes + 4 * __builtin_ctzll(used));
      }
    }
  }
};

}  // namespace glat::GLAT_ISA
