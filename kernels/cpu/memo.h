#pragma once

#include "kernels/cpu/simd.h"

namespace glat::GLAT_ISA {

// The latest value for each of 2^kBits hashes of a key, which is some 64-bit words.
template <int kWords, class Value, int kBits>
class Memo {
 public:
  template <class Compute>
  Value get(const uint64_t (&key)[kWords], Compute compute) {
    uint64_t hash = 0;
    for (const uint64_t word : key) hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    const uint64_t at = hash >> (64 - kBits), bit = uint64_t{1} << at % 64;
    Entry& entry = entries_[at];
    if (!(filled_[at / 64] & bit) || __builtin_memcmp(entry.key, key, sizeof key) != 0) {
      __builtin_memcpy(entry.key, key, sizeof key);
      entry.value = compute();
      filled_[at / 64] |= bit;
    }
    return entry.value;
  }

 private:
  struct Entry {
    uint64_t key[kWords];
    Value value;
  } entries_[1 << kBits];
  uint64_t filled_[(1 << kBits) / 64] = {};
};

inline uint64_t both(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

}  // namespace glat::GLAT_ISA
