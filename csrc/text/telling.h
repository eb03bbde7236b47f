// Tells most sentences of the source language by their words, at a tenth of a detector's cost.
#pragma once

#include <unordered_map>
#include <vector>

#include "csrc/text/text.h"

namespace glat {

class TellingWords {
 public:
  // A `sure` word settles it, unless it may be part of a name. Any other, or a `common` one, does
  // so in a line that has none of the target language's, which are `ours`.
  TellingWords(const std::vector<String>& sure, const std::vector<String>& common,
               const std::vector<String>& ours)
      : knows_target_(!ours.empty()) {
    for (const String& word : sure) kinds_[word] = kSure;
    for (const String& word : common) kinds_[word] = kCommon;
    for (const String& word : ours) kinds_[word] = kOurs;
  }

  bool settle(Text line) const {
    int seen = 0;
    for (int64_t start = 0, end; start < line.size(); start = end + 1) {
      end = line.past(start, is_word);
      const Chars word = line.part(start, end);
      const auto found = kinds_.find(folded(word));
      const int kind = found == kinds_.end() ? 0 : found->second;
      const bool apart = line[start - 1] == ' ' && line[end] == ' ';
      if (kind == kSure && apart && word == found->first) return true;
      seen |= kind;
    }
    return seen && !(seen & kOurs) && knows_target_;
  }

 private:
  enum Kind { kSure = 1, kCommon = 2, kOurs = 4 };
  std::unordered_map<String, int> kinds_;
  const bool knows_target_;
};

}  // namespace glat
