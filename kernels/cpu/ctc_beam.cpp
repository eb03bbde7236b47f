// Prefix beam search for CTC. A vector runs along the beam, and a continuation is looked at only if
// it could enter the next one even at no cost from the language model. That drops nothing.
#include "kernels/cpu/lexicon.h"
#include "kernels/cpu/memo.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/rows.h"

namespace glat::GLAT_ISA {
namespace {

constexpr int32_t kNone = -1;

// A labelling. Each has one node, however often it leaves the beam and comes back.
struct Node {
  int32_t parent, token, child, sibling;
  int32_t state;  // of the language model
  int32_t slot;   // in the beam, or kNone
  Prefix word;
};

// The labelling in `slot`, with `token` added unless that is kNone.
struct Candidate {
  float rank, paths, prior;
  int32_t slot, token, state;
};

struct Spelt {
  Prefix word;
  float gain;
};

class Search {
 public:
  static int64_t floats(const CtcBeam& a) {
    return kArrays * padded(a.beam) + padded(a.columns) + padded(a.beam) * sizeof(Candidate) / 4 +
           (1 + a.frames * a.beam) * sizeof(Node) / 4;
  }

  Search(const CtcBeam& a, int64_t b, float* scratch)
      : a_(a), b_(b), free_(scratch), speller_(a.lexicon) {
    if (a.known) speller_.know(a.known + b * a.known_size, a.known_size);
    fill(scratch, kArrays * padded(a.beam), 0);
    float** const scores[] = {&ends_blank_, &ends_word_, &total_,     &prior_,
                              &new_blank_,  &new_word_,  &new_total_, &repeat_};
    int32_t** const links[] = {&node_, &new_node_, &last_, &parent_slot_};
    for (float** array : scores) *array = take<float>(padded(a.beam));
    for (int32_t** array : links) *array = take<int32_t>(padded(a.beam));
    frame_ = take<float>(padded(a.columns));
    best_ = take<Candidate>(padded(a.beam));
    nodes_ = take<Node>(1 + a.frames * a.beam);
    nodes_[0] = {
        kNone, kNone, kNone, kNone, 1 + NGrams::kStart, 0, speller_.start(1 + NGrams::kStart)};
    last_[0] = kNone;
    ends_word_[0] = -kInf;
  }

  void run() {
    const int64_t frames = a_.lengths ? a_.lengths[b_] : a_.frames;
    for (int64_t t = 0; t < frames; ++t) {
      const int64_t row = b_ * a_.frames + t;
      const float* given = read(a_.log_probs, row, a_.columns, frame_);
      each_vector(a_.columns, [&](int64_t i, int n) {  // NaN counts as -inf
        store(frame_ + i, min(max(load(given + i, n, -kInf), splat(-kInf)), splat(1e30f)));
      });
      ids_ = a_.indices ? a_.indices + row * a_.columns : nullptr;
      stay();
      extend();
      advance();
    }
    finish();
  }

 private:
  static constexpr int kArrays = 12;

  template <class T>
  T* take(int64_t count) {
    T* start = reinterpret_cast<T*>(free_);
    free_ += count * sizeof(T) / 4;
    return start;
  }

  void start_ranking() { ranked_ = 0, floor_ = -kInf; }

  // Among equals the first to come stays ahead.
  void offer(const Candidate& c) {
    if (!(c.rank > floor_)) return;
    int64_t at = ranked_ < a_.beam ? ranked_++ : ranked_ - 1;
    for (; at > 0 && best_[at - 1].rank < c.rank; --at) best_[at] = best_[at - 1];
    best_[at] = c;
    if (ranked_ == a_.beam) floor_ = best_[ranked_ - 1].rank;
  }

  // Fills `repeat_` with the frame's score for each labelling's last token. Returns the blank's.
  float look_up() const {
    if (!ids_) {
      for (int64_t j = 0; j < size_; ++j) repeat_[j] = last_[j] == kNone ? -kInf : frame_[last_[j]];
      return frame_[a_.blank];
    }
    for (int64_t j = 0; j < size_; j += kLanes) {
      const Ints last = load<Ints>(last_ + j);
      Floats found = splat(-kInf);
      for (int64_t k = 0; k < a_.columns; ++k) {
        found = last == static_cast<int32_t>(ids_[k]) ? max(found, splat(frame_[k])) : found;
      }
      store(repeat_ + j, found);
    }
    float blank = -kInf;
    for (int64_t k = 0; k < a_.columns; ++k)
      blank = ids_[k] == a_.blank ? max(blank, frame_[k]) : blank;
    return blank;
  }

  // A labelling stays by a blank or a repeat, and is reached from its parent if that is here too.
  void stay() {
    const float blank = look_up();
    for (int64_t j = 0; j < size_; ++j) {
      const int32_t parent = nodes_[node_[j]].parent;
      const int32_t p = parent_slot_[j] = parent == kNone ? kNone : nodes_[parent].slot;
      new_word_[j] = p == kNone ? -kInf : last_[p] == last_[j] ? ends_blank_[p] : total_[p];
    }
    for (int64_t j = 0; j < size_; j += kLanes) {
      const Floats by_word = log_add(load(ends_word_ + j), load(new_word_ + j)) + load(repeat_ + j);
      const Floats by_blank = load(total_ + j) + blank;
      store(new_word_ + j, by_word);
      store(new_blank_ + j, by_blank);
      store(new_total_ + j, log_add(by_word, by_blank));
    }
    start_ranking();
    for (int32_t j = 0; j < size_; ++j) {
      offer({new_total_[j] + prior_[j], new_total_[j], prior_[j], j, kNone, 0});
    }
  }

  void extend() {
    if (size_ == 0) return;
    const float lead = total_[0] + prior_[0] + a_.token_bonus + a_.lexicon.most_gained;
    for (int64_t i = 0; i < a_.columns; i += kLanes) {
      for (uint32_t hits = lane_bits(load(frame_ + i) + lead > floor_); hits; hits &= hits - 1) {
        const int64_t k = i + __builtin_ctz(hits), token = ids_ ? ids_[k] : k;
        if (token != a_.blank && frame_[k] + lead > floor_) extend_by(token, frame_[k]);
      }
    }
  }

  void extend_by(int32_t token, float log_prob) {
    for (int64_t first = 0; first < size_; first += kLanes) {
      const Ints repeats = load<Ints>(last_ + first) == token;
      const Floats paths = (repeats ? load(ends_blank_ + first) : load(total_ + first)) + log_prob;
      const Floats most = paths + load(prior_ + first) + a_.token_bonus + a_.lexicon.most_gained;
      uint32_t hits = lane_bits((most > floor_) & (kLane < static_cast<int32_t>(size_ - first)));
      for (; hits; hits &= hits - 1) {
        const int32_t lane = __builtin_ctz(hits), j = first + lane;
        if (!(most[lane] > floor_) || has_child(j, token)) continue;
        const Scored next = scored(j, word_of(a_.lm, token));
        float prior = prior_[j] + a_.token_bonus + a_.lm_weight * next.log_prob;
        if (a_.lexicon.text && paths[lane] + prior + a_.lexicon.most_gained > floor_) {
          prior += spelt(nodes_[node_[j]].word, token).gain;
        }
        offer({paths[lane] + prior, paths[lane], prior, j, token, next.state});
      }
    }
  }

  // Most labellings end alike, and neighbouring frames offer the same tokens.
  Scored scored(int32_t slot, int32_t word) {
    if (!a_.lm.words) return {};
    const int32_t state = nodes_[node_[slot]].state;
    return scores_.get({both(state, word)}, [&] { return score(a_.lm, state, word); });
  }

  Spelt spelt(const Prefix& word, int32_t token) {
    const uint64_t key[] = {both(word.begin, word.end), both(word.size, word.state), word.own,
                            both(0, token)};
    return spellings_.get(key, [&] {
      Spelt next{word, 0};
      next.gain = speller_.add(next.word, token);
      return next;
    });
  }

  bool has_child(int32_t slot, int32_t token) const {
    for (int64_t j = 0; j < size_; j += kLanes) {
      const Ints child = (load<Ints>(parent_slot_ + j) == slot) & (load<Ints>(last_ + j) == token);
      if (lane_bits(child & (kLane < static_cast<int32_t>(size_ - j)))) return true;
    }
    return false;
  }

  int32_t child_of(int32_t parent, const Candidate& c) {
    for (int32_t n = nodes_[parent].child; n != kNone; n = nodes_[n].sibling) {
      if (nodes_[n].token == c.token) return n;
    }
    nodes_[count_] = {
        parent, c.token, kNone, nodes_[parent].child, c.state, kNone, nodes_[parent].word};
    if (a_.lexicon.text) nodes_[count_].word = spelt(nodes_[parent].word, c.token).word;
    return nodes_[parent].child = count_++;
  }

  void advance() {
    for (int64_t j = 0; j < size_; ++j) nodes_[node_[j]].slot = kNone;
    for (int32_t j = 0; j < ranked_; ++j) {
      const Candidate& c = best_[j];
      const bool stays = c.token == kNone;
      Node& node = nodes_[new_node_[j] = stays ? node_[c.slot] : child_of(node_[c.slot], c)];
      node.slot = j;
      last_[j] = node.token;
      ends_blank_[j] = stays ? new_blank_[c.slot] : -kInf;
      ends_word_[j] = stays ? new_word_[c.slot] : c.paths;
      total_[j] = c.paths;
      prior_[j] = c.prior;
    }
    int32_t* const spare = node_;
    node_ = new_node_, new_node_ = spare, size_ = ranked_;
  }

  void finish() {
    start_ranking();
    for (int32_t j = 0; j < size_; ++j) {
      float ending = a_.lm_weight * scored(j, NGrams::kEnd).log_prob;
      if (a_.lexicon.text) ending += speller_.end(nodes_[node_[j]].word);
      offer({total_[j] + prior_[j] + ending, 0, 0, j, kNone, 0});
    }
    for (int64_t n = 0; n < a_.n_best; ++n) {
      const int64_t row = b_ * a_.n_best + n;
      const int32_t end = n < ranked_ ? node_[best_[n].slot] : 0;
      int64_t *tokens = a_.tokens + row * a_.frames, length = 0;
      for (int32_t at = end; at != 0; at = nodes_[at].parent) ++length;
      a_.out_lengths[row] = length;
      a_.scores[row] = n < ranked_ ? best_[n].rank : -kInf;
      for (int64_t t = length; t < a_.frames; ++t) tokens[t] = a_.pad_id;
      for (int32_t at = end; at != 0; at = nodes_[at].parent) tokens[--length] = nodes_[at].token;
    }
  }

  const CtcBeam& a_;
  const int64_t b_;
  float* free_;
  Speller speller_;
  Memo<1, Scored, 10> scores_;
  Memo<4, Spelt, 8> spellings_;
  // For each slot of the beam, best first: its paths by how they end, and the rest of its score.
  float *ends_blank_, *ends_word_, *total_, *prior_, *new_blank_, *new_word_, *new_total_, *repeat_;
  int32_t *node_, *new_node_, *last_, *parent_slot_;
  float* frame_;
  const int64_t* ids_ = nullptr;
  Candidate* best_;
  Node* nodes_;
  int64_t size_ = 1, ranked_ = 0;
  int32_t count_ = 1;
  float floor_ = -kInf;
};

}  // namespace

void ctc_beam(const CtcBeam& a, int threads) {
  parallel(threads, a.batch, a.frames * (a.columns + 64 * a.beam), Search::floats(a),
           [&](int64_t begin, int64_t end, float* scratch) {
             for (int64_t b = begin; b < end; ++b) Search(a, b, scratch).run();
           });
}

}  // namespace glat::GLAT_ISA
