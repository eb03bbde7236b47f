// Tells the lines that have nothing to protect but numbers. It may pass over such a line, but never
// takes another for one: a pattern that is added to glat_fast/text/spans.py must fail here.
#pragma once

#include <bitset>

#include "csrc/text/telling.h"

namespace glat {

class PlainLines {
 public:
  // Bits, for what stands against a line.
  enum Doubt : uint8_t { kNotPlain = 1, kMayBeSentences = 2, kMayBeForeign = 4 };

  // The characters that a plain line may have, if the tokenizer can spell them.
  static String alphabet() {
    String all = U" 0123456789-.:;%$/!?&[]" + String(kHarmless);
    for (char32_t c = 'A'; c < 0x17f; ++c) {
      if (is_latin(c) || (c >= 0xc0 && is_letter(c))) all += c;
    }
    return all;
  }

  PlainLines(const String& unspelt, TellingWords telling) : telling_(std::move(telling)) {
    for (const char32_t c : alphabet()) spelt_[c] = !is_in(c, unspelt);
  }

  uint8_t doubts(Text line) const {
    if (!begins_well(line) || line[line.size() - 1] == ' ') return kNotPlain;
    bool has_word = false, has_stop = false;
    int64_t numbers = 0, space = -1;
    for (int64_t at = 0; at < line.size(); ++at) {
      const char32_t c = line[at];
      if (c >= spelt_.size() || !spelt_[c] || at - space >= kLongestWord) return kNotPlain;
      if (c == ' ') {
        space = at;
      } else if (is_letter(c)) {
        has_word |= is_small(c) && is_small(line[at + 1]);
      } else if (is_in(c, U".!?")) {
        const char32_t next = line[at + 1];
        const bool initials = c == '.' && line[at + 2] == '.' && !is_word(line[at - 2]);  // as p.m.
        if (is_small(next) && !initials) return kNotPlain;
        if (at >= 3 && folded(line.part(at - 3, at + 1)) == U"www.") return kNotPlain;
        const bool inside = c == '.' && (is_capital(next) || is_digit(next));
        has_stop |= !inside && at + 1 + is_in(next, U"\"”’')") < line.size();
      } else if (!is_in(c, kHarmless) && !fits(line, at)) {
        return kNotPlain;
      }
      numbers += is_digit(c) && !is_digit(line[at + 1]);
    }
    if (!has_word || numbers >= kManyNumbers) return kNotPlain;
    return has_stop * kMayBeSentences | !telling_.settle(line) * kMayBeForeign;
  }

 private:
  static constexpr Chars kHarmless = U",'\"()’‘“”–—£€";
  static constexpr int64_t kLongestWord = 100, kManyNumbers = 16;

  // Not with a list's mark.
  static bool begins_well(Text line) {
    if (is_digit(line[0])) return is_in(line[line.past(0, is_digit)], U" ,");
    return (is_latin(line[0]) || is_in(line[0], U"\"'“‘$£")) && line[1] != ')';
  }

  // Whether this digit or sign is one of prose.
  static bool fits(Text line, int64_t at) {
    const char32_t before = line[at - 1], next = line[at + 1];
    const bool ends_word = next == ' ' || next == Text::kEdge;
    switch (line[at]) {
      case '-':
        return next != '-' || line[at + 2] == ' ';
      case ':':
        return ends_word || (is_digit(before) && is_digit(next));
      case ';':
        return ends_word;
      case '%':
        return is_digit(before) && (ends_word || is_in(next, U",.)"));
      case '$':
        return is_digit(next) && line[line.past(at + 1, is_word)] != '$';
      case '&':
        return before == ' ' && next == ' ';
      case '[':  // as around an editor's words
        return before == ' ' && is_latin(next) && line.past(at + 1, is_capital) < at + 4;
      case ']':
        return is_word(before) && (ends_word || is_stop(next));
      case '/': {  // as in and/or, km/h or 9/11
        const int64_t end = line.past(at + 1, is_word);
        const bool initials = end == at + 2 && !is_word(line[at - 2]);  // as N/A
        return is_word(before) && end > at + 1 && !initials &&
               (is_in(line[end], U" ,)") || end + 1 >= line.size());
      }
      default:
        return !begins_date(line, at + 1) && !begins_list(line, at + 1);
    }
  }

  // These two look at what follows a digit.
  static bool begins_date(Text line, int64_t at) {
    if (!is_in(line[at], U"-.") || !is_digit(line[at + 1])) return false;
    at = line.past(at + 1, is_digit);
    return is_in(line[at], U"-.") && is_digit(line[at + 1]);
  }

  static bool begins_list(Text line, int64_t at) {
    const auto number_after = [&](int64_t space) {
      return line[space] == ' ' && is_digit(line[space + 1 + (line[space + 1] == '-')]);
    };
    at += is_in(line[at], U",;");
    return number_after(at) && number_after(line.past(at + 1, [](char32_t c) { return c != ' '; }));
  }

  std::bitset<U'€' + 1> spelt_;
  const TellingWords telling_;
};

}  // namespace glat
