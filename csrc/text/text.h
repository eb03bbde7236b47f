// Text as code points, classed as Python's `re` does. None of this needs the GIL.
#pragma once

#include <Python.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

namespace glat {

using Chars = std::u32string_view;

inline bool is_digit(char32_t c) { return c >= '0' && c <= '9'; }
inline bool is_small(char32_t c) { return c >= 'a' && c <= 'z'; }
inline bool is_capital(char32_t c) { return c >= 'A' && c <= 'Z'; }
inline bool is_latin(char32_t c) { return is_small(c) || is_capital(c); }
inline bool is_space(char32_t c) { return Py_UNICODE_ISSPACE(c); }
inline bool is_word(char32_t c) {
  return c < 128 ? is_latin(c) || is_digit(c) || c == '_' : Py_UNICODE_ISALNUM(c);
}
inline bool is_letter(char32_t c) { return is_word(c) && c != '_' && !Py_UNICODE_ISDECIMAL(c); }
inline bool is_in(char32_t c, Chars set) { return set.find(c) != Chars::npos; }

// In lower case, and with one sigma.
inline std::u32string folded(Chars text) {
  std::u32string lower(text);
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

  int64_t size() const { return chars_.size(); }
  char32_t operator[](int64_t at) const { return at >= 0 && at < size() ? chars_[at] : kEdge; }
  Chars part(int64_t start, int64_t end) const { return chars_.substr(start, end - start); }
  Chars whole() const { return chars_; }
  bool has(Chars some) const { return chars_.find(some) != Chars::npos; }
  bool has(Chars some, int64_t at) const {
    return at <= size() && chars_.substr(at, some.size()) == some;
  }

  // The first place from `at` on whose character is not of the kind.
  template <class Kind>
  int64_t past(int64_t at, Kind kind) const {
    while (at < size() && kind(chars_[at])) ++at;
    return at;
  }

 private:
  Chars chars_;
};

}  // namespace glat
