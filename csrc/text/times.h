// Times of day: 9 p.m. must not come out as nine in the morning.
#pragma once

#include "csrc/text/edits.h"
#include "csrc/text/language.h"

namespace glat {

struct Time {
  int hour, minute;  // of 24 hours

  bool operator==(const Time& other) const { return hour == other.hour && minute == other.minute; }
  Time of_twelve() const { return {hour % 12, minute}; }

  String text() const {
    const std::string ascii = std::to_string(hour) + ':' + std::to_string(100 + minute).substr(1);
    return {ascii.begin(), ascii.end()};
  }
};

// What it says, if it can be a time.
inline std::optional<Time> time_in(const Quantity& number) {
  const std::vector<Chars> groups = number.groups();
  if (groups.empty() || groups.size() > 2) return {};
  const Chars hours = groups[0], minutes = groups.size() == 2 ? groups[1] : U"00";
  if (hours.size() > 2 || minutes.size() != 2) return {};
  const auto value = [](Chars digits) {
    return std::stoi(std::string(digits.begin(), digits.end()));
  };
  if (value(hours) > 24 || value(minutes) > 59) return {};
  return Time{value(hours) % 24, value(minutes)};
}

// "am" or "pm", if that stands there in any of its spellings.
inline std::string_view half_marked(Text text, int64_t at) {
  at += is_space(text[at]);
  const int64_t m = at + 1 + (text[at + 1] == '.' ? 1 + is_space(text[at + 2]) : 0);
  if (!is_in(text[m], U"mM") || is_word(text[m + 1])) return {};
  return is_in(text[at], U"aA") ? "am" : is_in(text[at], U"pP") ? "pm" : "";
}

inline bool joins_a_range(Text text) {
  const Chars word = text.part(is_space(text[0]), text.size() - is_space(text[text.size() - 1]));
  static constexpr Chars kWords[] = {U"to", U"and", U"or", U"until", U"till", U"-", U"–"};
  return any(kWords, [&](Chars x) { return x == word; });
}

// For each number of an English text, its time if it has a.m. or p.m., which the 9 of
// "9 to 11 p.m." shares.
inline std::vector<std::optional<Time>> marked_times(Text text, const std::vector<Quantity>& all) {
  std::vector<std::optional<Time>> times(all.size());
  for (size_t n = all.size(); n--;) {
    const std::optional<Time> time = time_in(all[n]);
    if (!time || time->hour > 12) continue;
    const int hour = time->hour % 12;
    if (const std::string_view half = half_marked(text, all[n].end); !half.empty()) {
      times[n] = Time{hour + 12 * (half == "pm"), time->minute};
    } else if (n + 1 < all.size() && times[n + 1] &&
               joins_a_range(text.part(all[n].end, all[n + 1].start))) {
      const int until = times[n + 1]->hour;
      times[n] = Time{hour + 12 * ((until >= 12) != (hour > until % 12)), time->minute};
    }
  }
  return times;
}

// `number` in `output` stands for `time`, and reads as `said`.
inline Edits time_repairs(Time time, std::optional<Time> said, const Quantity& number, Text output,
                          const Language* ours) {
  constexpr int64_t kNear = 25;  // characters between a time and the words for its part of the day
  const Text rest = output.part(number.end, number.end + kNear);
  const Chars before = output.part(number.start - kNear, number.start);
  const String after = folded(rest.part(0, rest.past(0, std::not_fn(is_digit))));
  const String near = after + U" " + folded(any(before, is_digit) ? U"" : before);
  const auto fits = [&](std::string_view half) {
    return half == (time.hour >= 12 ? "pm" : "am") || half == "night";
  };
  const auto tells = [&](const auto& x) {
    return fits(x.second) && Text(near).find_word(x.first) >= 0;
  };
  const bool told = fits(half_marked(after, 0)) ||
                    (ours && (any(ours->after_a_time, tells) || any(ours->alone, tells)));
  Edits edits;
  if (!said || !(*said == time || (told && said->of_twelve() == time.of_twelve()))) {
    edits.push_back(Edit::exactly(output, number.start, number.end, time.text()));
  }
  for (const auto& [word, half] : ours ? ours->after_a_time : DayPeriods()) {
    const int64_t at = Text(after).find_word(word), start = number.end + at;
    if (at >= 0 && !fits(half)) edits.push_back({start, start + Text(word).size(), {}});
  }
  return edits;
}

}  // namespace glat
