// Tells the translations that plainly need no repair. One that it doubts may need none either.
#pragma once

#include <array>

#include "csrc/text/quantities.h"

namespace glat {

// Each number has its like and there is no other, and no unit in words has become another.
class NumberCheck {
 public:
  NumberCheck(const QuantityReader& theirs, const QuantityReader& ours, Text source, Text output)
      : theirs_(theirs), ours_(ours), source_(source), output_(output) {}

  bool passes() const { return numbers_pair_off() && units_are_kept(); }

 private:
  bool numbers_pair_off() const {
    const std::vector<Quantity> all = theirs_.read(source_, false);
    if (all.empty()) return true;
    std::vector<Quantity> spare = ours_.read(output_, true);
    for (const Quantity& wanted : all) {
      const auto like = std::find_if(spare.begin(), spare.end(),
                                     [&](const Quantity& x) { return is_like(wanted, x); });
      if (like == spare.end() || may_be_time(wanted) || !keeps_unit(wanted, *like)) return false;
      spare.erase(like);
    }
    return spare.empty();
  }

  bool is_like(const Quantity& a, const Quantity& b) const {
    const Text ours = output_.part(b.start, b.end);
    if (a.scale != b.scale || a.sign != b.sign) return false;
    if (a.value.empty()) return source_.part(a.start, a.end) == ours.whole();
    const bool may_be_label = a.value.find('.') != a.value.npos && !a.unit && a.scale == 1;
    const bool may_be_cut_year = ours.size() == 5 && is_space(ours[1]);
    return a.value == b.value && !may_be_label && !may_be_cut_year;
  }

  bool may_be_time(const Quantity& number) const {
    const int64_t at = number.end + is_space(source_[number.end]);
    return is_in(source_[at], U"apAP") &&
           (source_[at + 1] == '.' || (is_in(source_[at + 1], U"mM") && !is_word(source_[at + 2])));
  }

  static bool keeps_unit(const Quantity& wanted, const Quantity& written) {
    if (!wanted.unit || !wanted.scale_is_sure) return true;
    return written.unit ? agree(*wanted.unit, *written.unit) : is_duration(*wanted.unit);
  }

  bool units_are_kept() const {
    const std::vector<Unit> named = theirs_.named_units(source_, false);
    if (std::all_of(named.begin(), named.end(), is_duration)) return true;
    for (const Unit& other : ours_.named_units(output_, true)) {
      bool own = false, rival = false;
      for (const Unit& unit : named) {
        own |= agree(unit, other);
        for (const std::string& meaning : *unit.meanings) {
          rival |= !is_duration(unit) && may_be(*other.meanings, dimension(meaning));
        }
      }
      if (rival && !own) return false;
    }
    return true;
  }

  static bool is_duration(const Unit& unit) { return may_be(*unit.meanings, "duration"); }

  static bool agree(const Unit& a, const Unit& b) {
    const Meanings &x = *a.meanings, &y = *b.meanings;
    return std::find_first_of(x.begin(), x.end(), y.begin(), y.end()) != x.end();
  }

  const QuantityReader &theirs_, &ours_;
  const Text source_, output_;
};

// Of each kind of bracket, how many are left open and how many stray; and whether a quote is open.
inline std::array<int64_t, 5> unpaired(Text text) {
  std::array<int64_t, 5> counts{};
  for (const char32_t c : text.whole()) {
    if (is_latin(c) || c == ' ') continue;
    const int open = c == '(' || c == ')' ? 0 : 2;
    if (c == '(' || c == '[') ++counts[open];
    if (c == ')' || c == ']') counts[open] ? --counts[open] : ++counts[open + 1];
    counts[4] ^= is_in(c, U"\"„“”«»");
  }
  return counts;
}

// Ways in which a word may begin. A space at the end of one stands for the end of the word.
class Beginnings {
 public:
  explicit Beginnings(const std::vector<std::u32string>& all) {
    for (const std::u32string& one : all) by_first_[one.at(0) % kBuckets].push_back(one);
  }

  bool are_in(Text text) const {
    for (int64_t at = 0; at < text.size(); at = text.past(at, is_word) + 1) {
      for (const std::u32string& one : by_first_[text[at] % kBuckets]) {
        size_t n = 1;
        while (n < one.size() && (one[n] == ' ' ? !is_word(text[at + n]) : one[n] == text[at + n]))
          ++n;
        if (n == one.size() && one[0] == text[at]) return true;
      }
    }
    return false;
  }

 private:
  static constexpr char32_t kBuckets = 128;
  std::vector<std::u32string> by_first_[kBuckets];
};

// All but the numbers: the translation has a word, every letter, and the source's brackets.
inline bool looks_whole(Text source, Text output, const Beginnings& headless) {
  const Chars chars = output.whole();
  return source.has(U" ") && std::any_of(chars.begin(), chars.end(), is_small) &&
         !output.has(U"\ufffd") && unpaired(source) == unpaired(output) && !headless.are_in(output);
}

}  // namespace glat
