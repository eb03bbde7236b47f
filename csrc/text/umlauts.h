// Puts back a German word's first letter, where a model wrote Ae or Oe for it, or nothing.
#pragma once

#include <vector>

#include "csrc/text/text.h"

namespace glat {

// Ways in which a word may go on. A full stop in one stands for the end of the word.
class Continuations {
 public:
  explicit Continuations(const std::vector<String>& all) {
    for (const String& one : all) by_first_[one.at(0) % kBuckets].push_back(one);
  }

  bool match(Text text, int64_t at) const {
    return any(by_first_[text[at] % kBuckets], [&](Chars one) {
      size_t n = 0;
      while (n < one.size() && (one[n] == '.' ? !is_word(text[at + n]) : one[n] == text[at + n]))
        ++n;
      return n == one.size();
    });
  }

 private:
  static constexpr char32_t kBuckets = 128;
  std::vector<String> by_first_[kBuckets];
};

class Umlauts {
 public:
  Umlauts(const std::vector<String>& after_ae, const std::vector<String>& after_oe)
      : after_ae_(after_ae), after_oe_(after_oe) {}

  // A word of the source is left as it is.
  String restored(Text output, Text source) const {
    String text;
    int64_t copied = 0;
    for (int64_t at = 0, end; at < output.size(); at = end + 1) {
      end = output.past(at, is_word);
      const char32_t before = output[at - 1];
      const int64_t rest = at + 2 * (output[at + 1] == 'e' && is_in(output[at], U"AO"));
      const bool may_be_litre = rest == at && is_in(before, U" -") && is_decimal(output[at - 2]);
      const bool ae = output[at] != 'O' && after_ae_.match(output, rest);
      if (!ae && (output[at] == 'A' || may_be_litre || !after_oe_.match(output, rest))) continue;
      const bool inside = is_in(before, U"'’/.&") || (before >= 0x300 && before < 0x370);
      if (inside || source.find_word(output.part(at, end)) >= 0) continue;
      text += joined(output.part(copied, at), ae ? U'Ä' : U'Ö');
      copied = rest;
    }
    return text += output.part(copied);
  }

 private:
  const Continuations after_ae_, after_oe_;
};

}  // namespace glat
