// Text as code points, classed as Python's `re` does. None of this needs the GIL.
#pragma once

#include <Python.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

namespace glat {

using Chars = std::u32string_view;
using String = std::u32string;

inline bool is_digit(char32_t c) { return c >= '0' && c <= '9'; }
inline bool is_small(char32_t c) { return c >= 'a' && c <= 'z'; }
inline bool is_capital(char32_t c) { return c >= 'A' && c <= 'Z'; }
inline bool is_latin(char32_t c) { return is_small(c) || is_capital(c); }
inline bool is_space(char32_t c) { return Py_UNICODE_ISSPACE(c); }
inline bool is_decimal(char32_t c) { return c < 128 ? is_digit(c) : Py_UNICODE_ISDECIMAL(c); }
inline bool is_alpha(char32_t c) { return c < 128 ? is_latin(c) : Py_UNICODE_ISALPHA(c); }
inline bool is_alnum(char32_t c) {
  return c < 128 ? is_latin(c) || is_digit(c) : Py_UNICODE_ISALNUM(c);
}
inline bool is_word(char32_t c) { return is_alnum(c) || c == '_'; }
inline bool is_letter(char32_t c) { return is_alnum(c) && !is_decimal(c); }
inline bool is_stop(char32_t c) { return c < 64 && Chars(U".,;:!?").find(c) != Chars::npos; }
inline bool is_in(char32_t c, Chars set) { return set.find(c) != Chars::npos; }

// In lower case, and with one sigma.
inline String folded(Chars text) {
  String lower(text);
  for (char32_t& c : lower) {
    c = c < 128 ? c + 32 * is_capital(c) : c == U'ς' ? U'σ' : Py_UNICODE_TOLOWER(c);
  }
  return lower;
}

// It may be read past either end, where it has a character of no class.
class Text {
 public:
  static constexpr char32_t kEdge = 0x10ffff;

  Text(Chars chars) : chars_(chars) {}
  Text(const String& chars) : chars_(chars) {}

  int64_t size() const { return chars_.size(); }
  char32_t operator[](int64_t at) const { return at >= 0 && at < size() ? chars_[at] : kEdge; }
  Chars whole() const { return chars_; }
  Chars part(int64_t start, int64_t end = INT64_MAX) const {
    start = std::clamp<int64_t>(start, 0, size());
    return chars_.substr(start, std::max(start, end) - start);
  }
  bool has(Chars some) const { return chars_.find(some) != Chars::npos; }
  bool has(Chars some, int64_t at) const { return at >= 0 && part(at, at + some.size()) == some; }
  bool is_boundary(int64_t at) const { return is_word((*this)[at - 1]) != is_word((*this)[at]); }

  // Where it first stands as a whole word, or -1.
  int64_t find_word(Chars word) const {
    for (size_t at = 0; (at = chars_.find(word, at)) != Chars::npos; ++at) {
      if (is_boundary(at) && is_boundary(at + word.size())) return at;
    }
    return -1;
  }

  // The first place from `at` on whose character is not of the kind.
  template <class Kind>
  int64_t past(int64_t at, Kind kind) const {
    while (at < size() && kind(chars_[at])) ++at;
    return at;
  }

  // The start of the characters of the kind that end at `at`.
  template <class Kind>
  int64_t back(int64_t at, Kind kind) const {
    while (at > 0 && kind((*this)[at - 1])) --at;
    return at;
  }

 private:
  Chars chars_;
};

template <class... Parts>
String joined(const Parts&... parts) {
  String all;
  ((all += parts), ...);
  return all;
}

template <class Range, class Test>
bool any(const Range& range, Test test) {
  return std::any_of(std::begin(range), std::end(range), test);
}

}  // namespace glat
