// The best few of many scores, kept in order.
#pragma once

#include <cstdint>

namespace glat::GLAT_ISA {

// A tie goes to the lowest id.
template <class Score, class Id>
inline auto beats(Score score, Id id, Score other, Id other_id) -> decltype(id < id) {
  return score > other || (score == other && id < other_id);
}

// Puts a score in its place among `count`, and drops the last. It may be that one.
template <class Id>
inline void rank(float* scores, Id* ids, int64_t count, float score, Id id) {
  int64_t at = count - 1;
  if (!beats(score, id, scores[at], ids[at])) return;
  for (; at > 0 && beats(score, id, scores[at - 1], ids[at - 1]); --at) {
    scores[at] = scores[at - 1];
    ids[at] = ids[at - 1];
  }
  scores[at] = score;
  ids[at] = id;
}

}  // namespace glat::GLAT_ISA
