// Brackets and quotes that were paired stay paired.
#pragma once

#include <vector>

#include "csrc/text/text.h"

namespace glat {

// And with single spaces.
inline String without(Text text, int64_t at) {
  String left;
  for (const char32_t c : joined(text.part(0, at), text.part(at + 1))) {
    if (!is_space(c)) left += c;
    if (is_space(c) && !left.empty() && left.back() != ' ') left += ' ';
  }
  left.resize(Text(left).back(left.size(), is_space));
  return left;
}

struct Unmatched {
  Unmatched(Text text, char32_t opening, char32_t closing) {
    for (int64_t at = 0; at < text.size(); ++at) {
      if (text[at] == opening) opened.push_back(at);
      if (text[at] == closing) opened.empty() ? stray.push_back(at) : opened.pop_back();
    }
  }
  std::vector<int64_t> opened, stray;
};

// That of its word if it begins inside one, as in file(s), and else of its clause.
inline int64_t end_of_bracket(Text text, int64_t start) {
  for (int64_t at = start + 1; at < text.size(); ++at) {
    const bool ends_clause =
        is_in(text[at], U",;.!?") && (text[at + 1] == ' ' || at + 1 == text.size());
    if (is_alnum(text[start - 1]) ? is_word(text[at - 1]) && !is_word(text[at]) : ends_clause) {
      return at;
    }
  }
  return text.size();
}

inline String bracketed(Text source, String output, char32_t opening, char32_t closing) {
  const Unmatched due(source, opening, closing), found(output, opening, closing);
  const auto mend = [&](const std::vector<int64_t>& places, size_t allowed) {
    for (size_t n = places.size(); n-- > allowed;) {
      if (Text(output)[places[n]] == opening && is_in(opening, source.whole())) {
        output.insert(end_of_bracket(output, places[n]), 1, closing);
      } else {
        output = without(output, places[n]);
      }
    }
    return allowed - std::min(allowed, places.size());
  };
  // From right to left, since all that stray come before any that stays open.
  const size_t unopened = mend(found.opened, due.opened.size());
  const size_t unclosed = mend(found.stray, due.stray.size());
  return output.insert(0, unopened, opening).append(unclosed, closing);
}

inline bool is_quote(char32_t c) { return c == '"' || (c > 127 && is_in(c, U"„“”«»")); }

inline std::vector<int64_t> quotes(Text text, bool with_inches) {
  std::vector<int64_t> places;
  for (int64_t at = 0; at < text.size(); ++at) {
    const bool inches = text[at] == '"' && is_decimal(text[at - 1]);
    if (is_quote(text[at]) && (with_inches || !inches)) places.push_back(at);
  }
  return places;
}

inline String quoted(Text source, Text output) {
  const std::vector<int64_t> found = quotes(output, true), due = quotes(source, false);
  const size_t odd = found.size() % 2;
  if (due.size() % 2 == odd || quotes(source, true).size() % 2 == odd) {
    return String(output.whole());
  }
  const bool german = output.has(U"„") || (!found.empty() && found[0] && output[found[0]] == U'“');
  if (is_quote(source[0]) && !is_quote(output[0])) {
    return joined(german ? U'„' : output.has(U"»") ? U'«' : source[0], output.whole());
  }
  const auto ending = [](Text text) {
    return text.back(text.size(), [](char32_t c) { return is_space(c) || is_stop(c); });
  };
  const char32_t last = due.empty() ? U'"' : source[due.back()];
  if (is_quote(source[ending(source) - 1]) && !is_quote(output[ending(output) - 1])) {
    const int64_t at = ending(source) < source.size() ? ending(output) : output.size();
    const char32_t closing = german ? U'“' : output.has(U"«") ? U'»' : last;
    return joined(output.part(0, at), closing, output.part(at));
  }
  if (found.empty()) return joined(output.whole(), last);
  return without(output, is_quote(source[0]) ? found.back() : found[0]);
}

// A pair may be lost whole. A sentence that opens what a later one closes must open it too.
inline String paired(Text source, String output) {
  return quoted(source,
                bracketed(source, bracketed(source, std::move(output), '(', ')'), '[', ']'));
}

}  // namespace glat
