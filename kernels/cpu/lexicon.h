// Follows the word that a labelling is spelling, among a lexicon's words and a row's own.
#pragma once

#include "kernels/cpu/ngrams.h"

namespace glat::GLAT_ISA {

// The words that begin as this one has: a range of the lexicon's, and a set of the row's.
struct Prefix {
  int32_t begin, end, size, state;  // the state is that of the model over words
  uint64_t own;
  bool unknown() const { return begin == end && !own; }
};

class Speller {
 public:
  static constexpr int kMostOwn = 64, kOwnBytes = 4096;

  explicit Speller(const Lexicon& lexicon) : l_(lexicon) {}

  Prefix start(int32_t state) const {
    return {0, static_cast<int32_t>(l_.words), 0, state, every_};
  }

  // Takes the words of these tokens that the lexicon lacks. A negative id ends a word.
  void know(const int64_t* ids, int64_t count) {
    int32_t first = 0, used = 0;
    const auto close = [&] {
      Prefix word = start(0);
      word.own = 0;
      narrow(word, bytes_ + first, used - first);
      if (used > first && owned_ < kMostOwn && !is_listed(word)) {
        ends_[++owned_] = first = used;
        every_ = every_ << 1 | 1;
      }
      used = first;
    };
    for (int64_t t = 0; t < count; ++t) {
      const Text text = piece(ids[t]);
      for (const uint8_t* at = text.begin; at < text.end; ++at) {
        if (*at == Lexicon::kBoundary) {
          close();
        } else if (used < kOwnBytes) {
          bytes_[used++] = *at;
        }
      }
    }
    close();
  }

  // Moves on by a token, and returns what that adds to the score.
  float add(Prefix& word, int64_t token) const {
    const Text text = piece(token);
    float score = 0;
    for (const uint8_t *at = text.begin, *end; at < text.end; at = end + 1) {
      for (end = at; end < text.end && *end != Lexicon::kBoundary;) ++end;
      const bool was_unknown = word.size > 0 && word.unknown();
      narrow(word, at, end - at);
      if (word.size > 0 && word.unknown() && !was_unknown) score -= l_.unknown_penalty;
      if (end < text.end) score += finish(word);
    }
    return score;
  }

  float end(Prefix word) const {
    const float last = finish(word);
    return last + (l_.lm.words ? l_.weight * score(l_.lm, word.state, NGrams::kEnd).log_prob : 0);
  }

 private:
  struct Text {
    const uint8_t *begin, *end;
  };

  Text piece(int64_t id) const {
    static constexpr uint8_t kNothing[] = {Lexicon::kBoundary};
    if (id < 0 || id >= l_.pieces) return {kNothing, kNothing + 1};
    return {l_.text + l_.starts[l_.words + id], l_.text + l_.starts[l_.words + id + 1]};
  }

  // The order of a word from its byte `skip` on, as far as `more` goes, against that.
  static int compare(const uint8_t* word, int32_t size, int32_t skip, const uint8_t* more,
                     int32_t n) {
    for (int32_t k = 0; k < n; ++k) {
      if (skip + k == size) return -1;
      if (word[skip + k] != more[k]) return word[skip + k] - more[k];
    }
    return 0;
  }

  void narrow(Prefix& word, const uint8_t* more, int32_t n) const {
    if (n == 0) return;
    const auto first_above = [&](int32_t begin, int least) {
      for (int32_t end = word.end; begin < end;) {
        const int32_t middle = begin + (end - begin) / 2, at = l_.starts[middle];
        const int order = compare(l_.text + at, l_.starts[middle + 1] - at, word.size, more, n);
        order > least ? end = middle : begin = middle + 1;
      }
      return begin;
    };
    word.begin = first_above(word.begin, -1);
    word.end = first_above(word.begin, 0);
    for (uint64_t left = word.own; left; left &= left - 1) {
      const int k = __builtin_ctzll(left);
      if (compare(bytes_ + ends_[k], ends_[k + 1] - ends_[k], word.size, more, n)) {
        word.own ^= uint64_t{1} << k;
      }
    }
    word.size += n;
  }

  bool is_listed(const Prefix& word) const {
    return word.begin < word.end && l_.starts[word.begin + 1] - l_.starts[word.begin] == word.size;
  }

  // The penalty of a word that no known one begins with has been taken already.
  float finish(Prefix& word) const {
    if (word.size == 0) return 0;
    const bool listed = is_listed(word);
    bool paid = listed || word.unknown();
    for (uint64_t left = word.own; left; left &= left - 1) {
      const int k = __builtin_ctzll(left);
      paid |= ends_[k + 1] - ends_[k] == word.size;
    }
    const int32_t id = listed ? word_of(l_.lm, word.begin) : NGrams::kUnknown;
    const Scored next = l_.lm.words ? score(l_.lm, word.state, id) : Scored{};
    word = start(next.state);
    return l_.bonus + l_.weight * next.log_prob - (paid ? 0 : l_.unknown_penalty);
  }

  const Lexicon& l_;
  uint8_t bytes_[kOwnBytes];
  int32_t ends_[kMostOwn + 1] = {}, owned_ = 0;
  uint64_t every_ = 0;
};

}  // namespace glat::GLAT_ISA
