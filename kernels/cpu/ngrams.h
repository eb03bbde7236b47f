// Look-ups in an n-gram model.
#pragma once

#include "kernels/cpu/kernels.h"

namespace glat::GLAT_ISA {

struct Scored {
  float log_prob;
  int32_t state;
};

inline int32_t word_of(const NGrams& lm, uint32_t token) {
  return token < lm.pieces ? lm.by_id[token] : NGrams::kUnknown;
}

// `state` is the node of the longest end of the history that the model holds.
inline Scored score(const NGrams& lm, int32_t state, int32_t word) {
  float backed_off = 0;
  for (; state != 0; state = lm.suffixes[state]) {
    int32_t at = lm.children[state];
    if (int32_t count = lm.children[state + 1] - at; count > 0) {
      for (; count > 1; count -= count / 2) at += lm.words[at + count / 2] <= word ? count / 2 : 0;
      if (lm.words[at] == word) return {backed_off + lm.log_probs[at], at};
    }
    backed_off += lm.backoffs[state];
  }
  return {backed_off + lm.log_probs[1 + word], 1 + word};
}

}  // namespace glat::GLAT_ISA
