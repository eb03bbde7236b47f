// The output projection and its argmax. Here the words are the rows and the frames the columns: a
// lane then keeps one frame's best word with no branch, and a shortlist is just a list of pointers.
#include "kernels/cpu/int8/rounding.h"
#include "kernels/cpu/int8/thread_team.h"
#include "kernels/cpu/int8/tile.h"

namespace glat::GLAT_ISA {
namespace {

// These stay in the L2 cache while every panel of frames goes by.
constexpr int64_t kBlockWords = 240;

// One thread's best word so far for each frame.
struct Best {
  float* scores;
  int32_t* ids;
};

class Search {
 public:
  static int64_t floats(const Int8Argmax& a, int threads) {
    return in_strips(a.frames) * (2 + in_strips(a.width) / 4 + 2 * threads);
  }

  Search(const Int8Argmax& a, float* scratch)
      : a_(a), depth_(in_strips(a.width)), frames_(in_strips(a.frames)), sums_(scratch) {
    scales_ = sums_ + frames_;
    strips_ = reinterpret_cast<int8_t*>(scales_ + frames_);
    bests_ = scales_ + frames_ + frames_ * depth_ / 4;
  }

  void run(ThreadTeam team) {
    const Best best = best_of(team.member);
    fill(best.scores, frames_, -kInf);
    for (int64_t f = 0; f < frames_; f += kLanes) store(best.ids + f, Ints{});
    for (int64_t s = team.begin(frames_ / kStrip); s < team.end(frames_ / kStrip); ++s) pack(s);
    team.meet();

    for (int64_t s; (s = take_next(next_sentence_)) < a_.sentences;) search_own(s, best);
    const int64_t blocks = ceil_div(a_.count, kBlockWords);
    for (int64_t b = team.begin(blocks); b < team.end(blocks); ++b) search_common(b, best);
    team.meet();

    for (int64_t f = team.begin(a_.frames); f < team.end(a_.frames); ++f) {
      Best winner = best_of(0);
      for (int member = 1; member < team.size; ++member) {
        const Best other = best_of(member);
        if (beats(other.scores[f], other.ids[f], winner.scores[f], winner.ids[f])) winner = other;
      }
      a_.index[f] = winner.ids[f];
    }
  }

 private:
  template <class Score, class Id>
  static auto beats(Score score, Id id, Score other, Id other_id) -> decltype(id < id) {
    return score > other || (score == other && id < other_id);
  }

  Best best_of(int member) const {
    float* scores = bests_ + 2 * member * frames_;
    return {scores, reinterpret_cast<int32_t*>(scores + frames_)};
  }

  void pack(int64_t strip) const {
    int8_t* to = strips_ + strip * kStrip * depth_;
    __builtin_memset(to, 0, kStrip * depth_);
    fill(sums_ + strip * kStrip, kStrip, 0);
    fill(scales_ + strip * kStrip, kStrip, 0);
    for (int64_t f = strip * kStrip; f < min(a_.frames, (strip + 1) * kStrip); ++f, to += 4) {
      const float* row = a_.hidden + f * a_.width;
      scales_[f] = signed_scale<kActivationBits>(row, a_.width);
      sums_[f] = to_column(row, a_.width, 1 / scales_[f], to);
    }
  }

  void search_common(int64_t block, Best best) const {
    int32_t ids[kBlockWords];
    const int64_t first = block * kBlockWords, count = min(kBlockWords, a_.count - first);
    for (int64_t i = 0; i < count; ++i) ids[i] = a_.common ? a_.common[first + i] : first + i;
    search(ids, count, 0, a_.frames, best);
  }

  void search_own(int64_t sentence, Best best) const {
    int32_t ids[kBlockWords];
    const int64_t* slots = a_.candidates + sentence * a_.slots;
    for (int64_t slot = 0; slot < a_.slots;) {
      int64_t count = 0;
      for (; slot < a_.slots && count < kBlockWords; ++slot) {
        if (slots[slot] >= 0) ids[count++] = slots[slot];
      }
      search(ids, count, a_.offsets[sentence], a_.offsets[sentence + 1], best);
    }
  }

  // Offers some words to the frames from `begin` to `end`. `ids` has room for a whole last tile.
  void search(int32_t* ids, int64_t count, int64_t begin, int64_t end, Best best) const {
    for (; count % kTileRows; ++count) ids[count] = ids[0];
    for (int64_t column = begin / kStrip * kStrip; column < end; column += kPanel) {
      with_vectors(end - column, [&](auto vectors) {
        for (int64_t i = 0; i < count; i += kTileRows) {
          search_tile<vectors.value>(ids + i, column, begin, end, best);
        }
      });
    }
  }

  template <int kVectors>
  __attribute__((noinline, flatten)) void search_tile(const int32_t* ids, int64_t column,
                                                      int32_t begin, int32_t end, Best best) const {
    const uint8_t* rows[kTileRows];
    for (int r = 0; r < kTileRows; ++r) rows[r] = a_.words + ids[r] * depth_;
    const Ahead ahead{reinterpret_cast<uintptr_t>(rows[0]) + 2 * kTileRows * depth_, 4 * kTileRows};
    Floats top{};
    Ints top_id{};
    const auto finish = [&](int r, int v, Floats sums) {
      const int32_t frame = column + v * kLanes;
      if (r == 0) {
        top = load(best.scores + frame);
        top_id = load<Ints>(best.ids + frame);
      }
      const Ints id = Ints{} + ids[r];
      Floats score = fma(sums, splat(a_.steps[ids[r]]), load(sums_ + frame) * a_.lows[ids[r]]);
      // A frame's scale is positive, so only beside a bias can it change the best word.
      if (a_.bias) score = fma(score, load(scales_ + frame), splat(a_.bias[ids[r]]));
      const Ints better = beats(score, id, top, top_id);
      top = better ? score : top;
      top_id = better ? id : top_id;
      if (r < kTileRows - 1) return;
      const Ints inside = (Words)(kLane + frame - begin) < static_cast<uint32_t>(end - begin);
      store(best.scores + frame, inside ? top : load(best.scores + frame));
      store(best.ids + frame, inside ? top_id : load<Ints>(best.ids + frame));
    };
    tile<kTileRows, kVectors, 4>(rows, strips_ + column * depth_, depth_, ahead, finish);
  }

  const Int8Argmax& a_;
  const int64_t depth_, frames_;
  float *sums_, *scales_, *bests_;
  int8_t* strips_;
  int64_t next_sentence_ = 0;
};

}  // namespace

void int8_argmax(const Int8Argmax& a, int threads) {
  if (a.frames == 0) return;
  threads = team_size(threads, a.frames * a.width * (a.count + a.slots));
  const Scratch scratch(Search::floats(a, threads));
  Search search(a, scratch.data());
  together(threads, [&](ThreadTeam team) { search.run(team); });
}

}  // namespace glat::GLAT_ISA
