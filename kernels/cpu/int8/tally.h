// One thread's best words so far for each frame. A lane is a frame, so that most words are turned
// away without a branch.
#pragma once

#include "kernels/cpu/int8/tile.h"
#include "kernels/cpu/leaders.h"

namespace glat::GLAT_ISA {

class Tally {
 public:
  static int64_t floats(int64_t frames, int64_t k) { return frames * (3 + 2 * k); }

  // `frames` is whole strips. Unless it is `scoring`, it keeps one word and no sum.
  Tally(float* memory, int64_t frames, int64_t k, bool scoring)
      : frames_(frames),
        k_(k),
        scoring_(scoring),
        totals_(memory),
        tops_(totals_ + frames),
        floors_(tops_ + frames),
        scores_(floors_ + frames),
        ids_(reinterpret_cast<int32_t*>(scores_ + frames * k)) {}

  void clear() const {
    fill(totals_, frames_, 0);
    fill(tops_, frames_ * (2 + k_), -kInf);
    __builtin_memset(ids_, 0, 4 * frames_ * k_);
  }

  // Offers `count` words to the vector of frames from `frame` on, but only to the lanes `inside`.
  // The tile's other rows repeat one of those.
  void offer(int64_t frame, Ints inside, const Floats* scores, const int32_t* ids,
             int count) const {
    Floats most = splat(-kInf);
    for (int r = 0; r < kTileRows; ++r) most = max(scores[r], most);
    if (scoring_) add_up(frame, inside, most, scores, count);
    if (!lane_bits(inside & (most >= load((scoring_ ? floors_ : scores_) + frame)))) return;
    scoring_ ? keep_leaders(frame, inside, scores, ids, count)
             : keep_best(frame, inside, scores, ids, count);
  }

  void merge(const Tally& other, int64_t f) const {
    for (int64_t at = f * k_; at < (f + 1) * k_; ++at) {
      rank(scores_ + f * k_, ids_ + f * k_, k_, other.scores_[at], other.ids_[at]);
    }
    if (!scoring_ || other.tops_[f] == -kInf) return;
    const float top = max(tops_[f], other.tops_[f]);
    totals_[f] = totals_[f] * __builtin_expf(tops_[f] - top) +
                 other.totals_[f] * __builtin_expf(other.tops_[f] - top);
    tops_[f] = top;
  }

  void report(int64_t f, int64_t* index, float* log_probs) const {
    const float log_total = scoring_ ? __builtin_logf(totals_[f]) : 0;
    for (int64_t at = f * k_; at < (f + 1) * k_; ++at) {
      index[at] = ids_[at];
      if (scoring_) log_probs[at] = scores_[at] - tops_[f] - log_total;
    }
  }

 private:
  static constexpr float kNegligible =
      -17;  // the log of what rounds to nothing in a sum of 1 or more

  void keep_best(int64_t frame, Ints inside, const Floats* scores, const int32_t* ids,
                 int count) const {
    Floats top = load(scores_ + frame);
    Ints top_id = load<Ints>(ids_ + frame);
    for (int r = 0; r < count; ++r) {
      const Ints id = Ints{} + ids[r], better = inside & beats(scores[r], id, top, top_id);
      top = better ? scores[r] : top;
      top_id = better ? id : top_id;
    }
    store(scores_ + frame, top);
    store(ids_ + frame, top_id);
  }

  void add_up(int64_t frame, Ints inside, Floats most, const Floats* scores, int count) const {
    const Floats old = load(tops_ + frame), top = max(most, old);
    const Floats shift = top > -kInf ? top : Floats{};
    Floats total = load(totals_ + frame);
    if (lane_bits(most > old)) total *= exp(old - shift);
    if (lane_bits(~(most - shift < kNegligible))) {
      for (int r = 0; r < count; ++r) total += exp(scores[r] - shift);
    }
    store(tops_ + frame, inside ? top : old);
    store(totals_ + frame, inside ? total : load(totals_ + frame));
  }

  void keep_leaders(int64_t frame, Ints inside, const Floats* scores, const int32_t* ids,
                    int count) const {
    const Floats floor = load(floors_ + frame);
    for (int r = 0; r < count; ++r) {
      for (uint32_t hits = lane_bits(inside & (scores[r] >= floor)); hits; hits &= hits - 1) {
        const int64_t lane = __builtin_ctz(hits), at = (frame + lane) * k_;
        rank(scores_ + at, ids_ + at, k_, scores[r][lane], ids[r]);
        floors_[frame + lane] = scores_[at + k_ - 1];
      }
    }
  }

  const int64_t frames_, k_;
  const bool scoring_;
  float *const totals_, *const tops_, *const floors_, *const scores_;
  int32_t* const ids_;
};

}  // namespace glat::GLAT_ISA
