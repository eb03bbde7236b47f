// A tree of the likeliest continuations of a prefix, read from a CTC lattice. A vector runs along
// the frames. Lengths are clamped, since a recorded call is not checked again.
#include "kernels/cpu/ngrams.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/rows.h"
#include "kernels/cpu/softmax.h"

namespace glat::GLAT_ISA {
namespace {

constexpr int32_t kNone = -1;

// A token that may yet join the tree.
struct Candidate {
  float score;
  int32_t token, lm_state;
};
constexpr Candidate kNothing{-kInf, kNone, 0};

// For each count of frames, the weight of having written a node's tokens in so many.
struct Forward {
  float *in_word, *after_word;  // by whether the last frame still has the last token
};

class Drafter {
 public:
  static int64_t floats(const CtcDraft& a) {
    return (3 * a.columns + 2 + 2 * (a.nodes + 1)) * padded(a.frames + 1) + padded(a.columns) +
           a.nodes * CtcDraft::kCandidates * sizeof(Candidate) / 4;
  }

  Drafter(const CtcDraft& a, int64_t b, float* scratch)
      : a_(a),
        b_(b),
        written_(min(max<int64_t>(a.prefix_lengths[b], 0), a.room)),
        frames_(min(max<int64_t>(a.lengths[b], 0), a.frames)),
        stride_(padded(frames_ + 1)),
        entries_(a.columns * stride_),
        probs_(scratch),
        weights_(probs_ + entries_),
        ids_(reinterpret_cast<int32_t*>(weights_ + entries_)),
        blanks_(weights_ + 2 * entries_),
        offered_(blanks_ + stride_),
        forwards_(offered_ + stride_),
        spare_(forwards_ + 2 * (a.nodes + 1) * stride_),
        frontier_(reinterpret_cast<Candidate*>(spare_ + padded(a.columns))) {}

  void run() const {
    const int64_t* prefix = a_.prefix + b_ * a_.room;
    int64_t *tokens = a_.tokens + b_ * a_.nodes, *parents = a_.parents + b_ * a_.nodes;
    int64_t* positions = a_.positions + b_ * a_.nodes;
    for (int64_t i = 0; i < a_.nodes; ++i) {
      tokens[i] = a_.pad_id, parents[i] = kNone, positions[i] = written_;
    }
    a_.sizes[b_] = 0;
    if (written_) tokens[0] = prefix[written_ - 1];
    if (a_.nodes == 1 || frames_ == 0) return;

    read_lattice();
    Candidate node = follow(prefix, written_);
    for (int64_t i = 1; i < a_.nodes; ++i) {
      propose(i - 1, node);
      int64_t best = 0;
      for (int64_t at = 1; at < i * CtcDraft::kCandidates; ++at) {
        if (frontier_[at].score > frontier_[best].score) best = at;
      }
      node = frontier_[best];
      if (!(node.score > -kInf)) return;
      frontier_[best].score = -kInf;
      const int64_t parent = best / CtcDraft::kCandidates;
      tokens[i] = node.token, parents[i] = parent, positions[i] = positions[parent] + 1;
      a_.sizes[b_] = i;
      advance(forward(parent), parent || written_ ? tokens[parent] : kNone, node.token, forward(i));
    }
  }

 private:
  Forward forward(int64_t node) const {
    return {forwards_ + 2 * node * stride_, forwards_ + (2 * node + 1) * stride_};
  }

  // Transposed, renormalised, and with the blank apart.
  void read_lattice() const {
    fill(probs_, entries_, -kInf);
    __builtin_memset(ids_, 0, 4 * entries_);
    for (int64_t t = 0, row = b_ * a_.frames; t < frames_; ++t, ++row) {
      const float* given = read(a_.log_probs, row, a_.columns, spare_);
      for (int64_t k = 0; k < a_.columns; ++k) {
        probs_[k * stride_ + t] = min(max(given[k], -kInf), 1e30f);  // NaN counts as -inf
        ids_[k * stride_ + t] = a_.indices[row * a_.columns + k];
      }
    }
    for (int64_t t = 0; t < stride_; t += kLanes) {
      Floats top = splat(-1e30f), total{}, blank{};
      for (int64_t i = t; i < entries_; i += stride_) top = max(top, load(probs_ + i));
      for (int64_t i = t; i < entries_; i += stride_) {
        const Floats p = probability((load(probs_ + i) - top) / a_.temperature);
        store(probs_ + i, p);
        total += p;
      }
      for (int64_t i = t; i < entries_; i += stride_) {
        const Floats p = load(probs_ + i) / max(total, splat(1));
        const Ints is_blank = load<Ints>(ids_ + i) == static_cast<int32_t>(a_.blank);
        blank += is_blank ? p : Floats{};
        store(probs_ + i, is_blank ? Floats{} : p);
      }
      store(blanks_ + t, blank + a_.skip * (1.f - blank));
    }
  }

  // Leaves the prefix's weights at node 0.
  Candidate follow(const int64_t* prefix, int64_t written) const {
    const auto after = [&](int64_t count) { return forward((written - count) % 2 * a_.nodes); };
    fill(after(0).in_word, 2 * stride_, 0);
    float* start = after(0).after_word;
    start[0] = 1;
    for (int64_t t = 0; t < frames_; ++t) start[t + 1] = start[t] * blanks_[t] + CtcDraft::kFloor;
    Candidate root{0, kNone, written > CtcDraft::kHistory ? 0 : 1 + NGrams::kStart};
    for (int64_t i = 0; i < written; ++i) {
      advance(after(i), root.token, prefix[i], after(i + 1));
      root.token = prefix[i];
      if (written - i > CtcDraft::kHistory) continue;
      root.lm_state = scored(root.lm_state, word_of(a_.lm, root.token)).state;
    }
    return root;
  }

  // The weight with which a token may begin on each frame. A repeat needs a blank before it.
  Floats entering(Forward from, int64_t t, Ints repeats) const {
    return load(from.after_word + t) + (repeats ? Floats{} : load(from.in_word + t)) + a_.jump;
  }

  void advance(Forward from, int32_t last, int32_t token, Forward to) const {
    for (int64_t t = 0; t < stride_; t += kLanes) {
      Floats offered{};
      for (int64_t i = t; i < entries_; i += stride_) {
        offered += load<Ints>(ids_ + i) == token ? load(probs_ + i) : Floats{};
      }
      store(offered_ + t, offered);
      store(weights_ + t, entering(from, t, Ints{} + last == token));
    }
    fill(to.in_word, 2 * stride_, 0);
    float in_word = 0, after_word = 0;
    for (int64_t t = 0; t < frames_; ++t) {
      to.after_word[t + 1] = after_word = (in_word + after_word) * blanks_[t] + CtcDraft::kFloor;
      to.in_word[t + 1] = in_word = (in_word + weights_[t]) * offered_[t];
    }
    Floats tops{};
    for (int64_t t = 0; t < stride_; t += kLanes) {
      const Floats stayed = a_.stay * (load(from.in_word + t) + load(from.after_word + t));
      store(to.after_word + t, load(to.after_word + t) + stayed);
      tops = max(tops, load(to.in_word + t) + load(to.after_word + t));
    }
    const float inverse = 1 / lane_max(tops);
    for (int64_t t = 0; t < 2 * stride_; t += kLanes) {
      store(to.in_word + t, load(to.in_word + t) * inverse);
    }
  }

  Scored scored(int32_t state, int32_t word) const {
    return a_.lm.words ? score(a_.lm, state, word) : Scored{};
  }

  // Removes the weights of the token that has the largest, and returns it with their sum.
  Candidate take_heaviest(float& heaviest) const {
    Ints lowest = Ints{} + INT32_MAX;
    for (int64_t i = 0; i < entries_; i += kLanes) {
      lowest = load(weights_ + i) == heaviest ? min(lowest, load<Ints>(ids_ + i)) : lowest;
    }
    const int32_t token = reduce(lowest, [](Ints a, Ints b) { return min(a, b); });
    Floats mass{}, tops{};
    for (int64_t i = 0; i < entries_; i += kLanes) {
      const Floats weight = load(weights_ + i);
      const Floats own = load<Ints>(ids_ + i) == token ? weight : Floats{};
      store(weights_ + i, weight - own);
      mass += own, tops = max(tops, weight - own);
    }
    heaviest = lane_max(tops);
    return {lane_sum(mass), token, 0};
  }

  // The lattice's tokens with their masses, and last the language model's. Returns the largest
  // mass.
  float list(Candidate* children, float heaviest, int32_t lm_state) const {
    int32_t guess = a_.guesses ? a_.guesses[lm_state] : kNone;
    float most = 0;
    for (int64_t c = 0; c + 1 < CtcDraft::kCandidates; ++c) {
      children[c] = heaviest > 0 ? take_heaviest(heaviest) : kNothing;
      most = max(most, children[c].score);
      if (children[c].token == guess) guess = kNone;
    }
    const bool stands = guess >= 0 && guess != a_.blank;
    children[CtcDraft::kCandidates - 1] = stands ? Candidate{0, guess, 0} : kNothing;
    return most;
  }

  bool in_prefix(int32_t token) const {
    bool found = false;
    for (int64_t i = 0; i < written_; ++i) found |= a_.prefix[b_ * a_.room + i] == token;
    return found;
  }

  // Adds a node's children to the frontier. The end only takes its share from them.
  void propose(int64_t index, Candidate node) const {
    const Forward from = forward(index);
    Floats tops{};
    for (int64_t t = 0; t < stride_; t += kLanes) {
      for (int64_t i = t; i < entries_; i += stride_) {
        store(weights_ + i,
              entering(from, t, load<Ints>(ids_ + i) == node.token) * load(probs_ + i));
        tops = max(tops, load(weights_ + i));
      }
    }
    Candidate* children = frontier_ + index * CtcDraft::kCandidates;
    const float most = list(children, lane_max(tops), node.lm_state);
    const auto odds = [&](float mass, Scored next) {
      return __builtin_logf(mass) + a_.lm_weight * max(next.log_prob, -1e4f);
    };
    const float ending =
        odds(from.in_word[frames_] + from.after_word[frames_], scored(node.lm_state, NGrams::kEnd));
    float top = ending;
    for (int64_t c = 0; c < CtcDraft::kCandidates; ++c) {
      const int32_t token = children[c].token;
      if (token == kNone) continue;
      const Scored next = scored(node.lm_state, word_of(a_.lm, token));
      float mass = children[c].score;
      if (a_.guesses) mass += a_.guess * most * __builtin_expf(min(next.log_prob, 0.f));
      children[c] = {odds(in_prefix(token) ? a_.again * mass : mass, next), token, next.state};
      top = max(top, children[c].score);
    }
    float total = __builtin_expf(ending - top);
    for (int64_t c = 0; c < CtcDraft::kCandidates; ++c) {
      total += __builtin_expf(children[c].score - top);
    }
    const float shift = node.score - top - __builtin_logf(total);
    for (int64_t c = 0; c < CtcDraft::kCandidates; ++c) children[c].score += shift;
  }

  const CtcDraft& a_;
  const int64_t b_, written_, frames_, stride_, entries_;
  float *const probs_, *const weights_;  // [columns, stride], as are the ids
  int32_t* const ids_;
  float *const blanks_, *const offered_, *const forwards_, *const spare_;
  Candidate* const frontier_;
};

}  // namespace

void ctc_draft(const CtcDraft& a, int threads) {
  const int64_t cost = (a.nodes - 1) * a.frames * a.columns * CtcDraft::kCandidates;
  parallel(threads, a.batch, cost, Drafter::floats(a),
           [&](int64_t begin, int64_t end, float* scratch) {
             for (int64_t b = begin; b < end; ++b) Drafter(a, b, scratch).run();
           });
}

}  // namespace glat::GLAT_ISA
