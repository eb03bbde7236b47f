// Changes to a translation, made together, with the spaces around them put right.
#pragma once

#include <vector>

#include "csrc/text/text.h"

namespace glat {

struct Edit {
  int64_t start, end;
  String text;
  // Whether the text touches its neighbour on that side. Else it is parted from a word there.
  bool touches_left = false, touches_right = false;

  // It touches what the text that it replaces did.
  static Edit exactly(Text output, int64_t start, int64_t end, String text) {
    const auto is_solid = [](char32_t c) { return c != Text::kEdge && !is_space(c); };
    return {start, end, std::move(text), is_solid(output[start - 1]), is_solid(output[end])};
  }
};

using Edits = std::vector<Edit>;

inline void extend(Edits& edits, const Edits& more) {
  edits.insert(edits.end(), more.begin(), more.end());
}

inline bool overlaps(const Edits& edits, int64_t start, int64_t end) {
  return any(edits, [&](const Edit& edit) { return edit.start < end && start < edit.end; });
}

// What follows `edit`, up to the next one. `done` is all before it.
inline String spaced_after(const Edit& edit, Text text, String& done) {
  if (edit.text.empty() ? done.empty() : edit.touches_right) {
    return String(text.part(text.past(0, is_space)));
  }
  if (!edit.text.empty()) return joined(is_alnum(text[0]) ? U" " : U"", text.whole());
  // A word was removed, and one of its two spaces goes too. But two words must not become one.
  const bool spaced = done.back() == ' ';
  const bool goes_on = is_alnum(text[0]) || (is_in(text[0], U".,:") && is_decimal(text[1]));
  if (!goes_on && spaced && is_in(text[0], U" .,;:!?)]“")) done.pop_back();
  return joined(goes_on && !spaced ? U" " : U"", text.whole());
}

inline String spaced_before(const Edit& edit, Text text, const Edit* last) {
  if (edit.touches_left) return String(text.part(0, text.back(text.size(), is_space)));
  if (!text.size()) return last && !last->text.empty() && !last->touches_right ? U" " : U"";
  const char32_t end = text[text.size() - 1];
  const bool inserted = edit.start == edit.end && !is_in(end, U" ([„");
  return joined(text.whole(), inserted || is_alnum(end) ? U" " : U"");
}

// Of two that overlap, the first is made. Those at one place keep their order.
inline String edited(Text text, Edits edits) {
  std::stable_sort(edits.begin(), edits.end(), [](const Edit& a, const Edit& b) {
    return std::pair(a.start, a.end) < std::pair(b.start, b.end);
  });
  String done;
  const Edit* last = nullptr;
  const auto up_to = [&](int64_t end) {
    return last ? spaced_after(*last, text.part(last->end, end), done) : String(text.part(0, end));
  };
  for (const Edit& edit : edits) {
    if (last && edit.start < last->end) continue;
    const String between = up_to(edit.start);
    done += edit.text.empty() ? between : spaced_before(edit, between, last) + edit.text;
    last = &edit;
  }
  const String rest = up_to(text.size());
  return done + rest;
}

// After a word, and before any punctuation that ends it; never between the digits of a number.
inline bool is_gap(Text text, int64_t at) {
  if (at == 0 || at == text.size()) return true;
  if (!is_decimal(text[at - 1]) && is_space(text[at]) && is_decimal(text[at + 1])) return true;
  if (is_space(text[at - 1]) || is_stop(text[at - 1])) return false;
  const int64_t next = text.past(at, is_stop);
  const bool grouped = text.past(next + 1, is_decimal) == next + 4 && !is_word(text[next + 4]);
  return next == text.size() || (is_space(text[next]) && !grouped);
}

// A number is kept from the side of another, where 340 305 would read as one.
inline int64_t nearest_gap(Text text, int64_t about, bool for_a_number) {
  about = std::clamp<int64_t>(about, 0, text.size());
  for (int64_t away = 0; away <= text.size(); ++away) {
    for (const int64_t at : {about - away, about + away}) {
      const bool crowded = for_a_number && any(text.part(at - 1, at + 2), is_decimal);
      if (at >= 0 && at <= text.size() && !crowded && is_gap(text, at)) return at;
    }
  }
  return nearest_gap(text, about, false);
}

}  // namespace glat
