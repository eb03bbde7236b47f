// Reads the numbers of a text, each with its sign, scale and unit, by a language's conventions.
#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "csrc/text/text.h"

namespace glat {

// CLDR's units, as "length-foot", and currencies' codes: a pound may be either.
using Meanings = std::vector<std::string>;

inline std::string_view dimension(std::string_view meaning) {
  const size_t dash = meaning.find('-');
  return dash == meaning.npos ? "currency" : meaning.substr(0, dash);
}

inline bool may_be(const Meanings& meanings, std::string_view wanted) {
  return any(meanings, [&](const std::string& x) { return dimension(x) == wanted; });
}

inline bool agree(const Meanings& a, const Meanings& b) {
  return std::find_first_of(a.begin(), a.end(), b.begin(), b.end()) != a.end();
}

struct Unit {
  int64_t start, end;
  const Meanings* meanings;
  bool is_symbol;
};

// Exact at any length: digits with no zero at either end, times a power of ten.
struct Decimal {
  Decimal(const std::string& all, int64_t power) {
    const size_t first = all.find_first_not_of('0'), last = all.find_last_not_of('0');
    if (first == all.npos) return;
    digits = all.substr(first, last + 1 - first);
    exponent = power + static_cast<int64_t>(all.size() - 1 - last);
  }

  bool operator==(const Decimal& other) const {
    return digits == other.digits && exponent == other.exponent;
  }
  bool is_whole() const { return exponent >= 0; }
  bool is_one() const { return digits == "1" && exponent == 0; }

  // `scale` is a power of ten.
  Decimal times(int64_t scale) const {
    return {digits + std::to_string(scale).substr(1), exponent};
  }

  // Its value, if that is whole and has at most four digits.
  std::optional<int64_t> small() const {
    if (!is_whole() || digits.size() + exponent > 4) return {};
    return std::stoi('0' + digits + std::string(exponent, '0'));
  }

  std::string digits;
  int64_t exponent = 0;
};

struct Quantity {
  int64_t start, end;  // of its digits
  Chars text;
  std::optional<Decimal> value;  // none if the language writes no number so: 1.2.3, 5:30 or 007
  Chars sign;
  int64_t scale, scale_end;
  bool scale_is_sure;  // 5m may be metres
  std::optional<Unit> unit;

  bool is_one() const { return value && value->is_one(); }

  // Its runs of digits.
  std::vector<Chars> groups() const {
    std::vector<Chars> all;
    for (int64_t at = 0, past; at < Text(text).size(); at = past + 1) {
      if ((past = Text(text).past(at, is_digit)) > at) all.push_back(text.substr(at, past - at));
    }
    return all;
  }

  String digits() const {
    String all;
    std::copy_if(text.begin(), text.end(), std::back_inserter(all), is_digit);
    return all;
  }
};

// Of the digits that begin there, with any points, commas and colons among them.
inline int64_t end_of_digits(Text text, int64_t start) {
  int64_t end = text.past(start, is_digit);
  while (is_in(text[end], U".,:") && is_digit(text[end + 1])) end = text.past(end + 1, is_digit);
  return end;
}

// Groups have three digits, or two before the last, as in India.
inline std::optional<Decimal> value_of(Text text, char32_t decimal, char32_t group) {
  int64_t end = text.past(0, is_digit), last = 3;
  if (end == 0 || (text[0] == '0' && end > 1)) return {};
  for (const bool grouped = end <= 3 && text[0] != '0';
       grouped && (text[end] == group || is_space(text[end])); end += 1 + last) {
    last = text.past(end + 1, is_digit) - end - 1;
    if (last != 2 && last != 3) return {};
  }
  const bool fraction = text[end] == decimal && is_digit(text[end + 1]);
  if (last != 3 || (fraction ? text.past(end + 1, is_digit) : end) != text.size()) return {};
  std::string digits;
  std::copy_if(text.whole().begin(), text.whole().end(), std::back_inserter(digits), is_digit);
  return Decimal(digits, fraction ? end + 1 - text.size() : 0);
}

class QuantityReader {
 public:
  template <class Value>
  using Table = std::unordered_map<String, Value>;

  // For a language that is not known: it reads no scale and no unit.
  QuantityReader() = default;

  QuantityReader(char32_t decimal, char32_t group, const Table<int64_t>& scales,
                 const Table<Meanings>& names, Table<Meanings> symbols)
      : known_(true), decimal_(decimal), group_(group), symbols_(std::move(symbols)) {
    for (const auto& [word, scale] : scales) scales_[folded(word)] = scale;
    for (const auto& [name, meanings] : names) {
      names_[folded(name)] = meanings;
      first_words_.insert(folded(name.substr(0, Text(name).past(0, is_in_word))));
    }
  }

  char32_t decimal() const { return decimal_; }
  char32_t group() const { return group_; }
  const Table<int64_t>& scales() const { return scales_; }
  const Table<Meanings>& names() const { return names_; }
  const Table<Meanings>& symbols() const { return symbols_; }

  // A model's output is `inflected`: a unit's name may have an ending, or end a compound.
  std::vector<Quantity> read(Text text, bool inflected) const {
    std::vector<Quantity> found;
    for (int64_t start = 0; start < text.size();) {
      if (is_digit(text[start])) found.push_back(at(text, start, end_of(text, start), inflected));
      start = is_digit(text[start]) ? found.back().end : start + 1;
    }
    return found;
  }

  Quantity at(Text text, int64_t start, int64_t end, bool inflected) const {
    const Chars written = text.part(start, end), sign = sign_before(text, start);
    Quantity number{start, end,  written, value_of(written, decimal_, group_), sign, 1,
                    end,   true, {}};
    if (!known_) return number;
    number.unit = currency_before(text, start);
    read_scale(text, number);
    int64_t next = number.scale_is_sure ? number.scale_end : end;
    if (number.unit || (text[next] == '.' && number.scale == 1)) return number;
    next = past_gap(text, next + (text[next] == '.'));
    next += text.has(U"de ", next) ? 3 : 2 * (text[next] == 'd' && is_in(text[next + 1], U"'’"));
    number.unit = unit_at(text, next, inflected);
    return number;
  }

  // Those in words, wherever they stand.
  std::vector<Unit> named_units(Text text, bool inflected) const {
    std::vector<Unit> found;
    for (int64_t start = 0, end; start < text.size(); start = end + 1) {
      end = text.past(start, is_in_word);
      if (end == start || (!found.empty() && start < found.back().end)) continue;
      if (!inflected && !first_words_.count(folded(text.part(start, end)))) continue;
      const std::optional<Unit> unit = unit_at(text, start, inflected);
      if (unit && !unit->is_symbol) found.push_back(*unit);
    }
    return found;
  }

 private:
  static constexpr int64_t kMostWords = 3, kLongestName = 48, kLongestEnding = 2;

  static bool is_in_word(char32_t c) {
    return is_latin(c) || !(is_space(c) || is_in(c, U".,;:!?()\"“”-"));
  }

  static int64_t past_gap(Text text, int64_t at) {
    return at + (is_space(text[at]) || text[at] == '-');
  }

  template <class Value>
  static const Value* find(const Table<Value>& table, Chars key) {
    const auto found = table.find(String(key));
    return found == table.end() ? nullptr : &found->second;
  }

  // Of 12 000,5 or 9 h 30, too.
  static int64_t end_of(Text text, int64_t start) {
    const auto digits = [&](int64_t at) { return text.past(at, is_digit) - at; };
    const int64_t lead = digits(start);
    int64_t end = start + lead;
    if (lead <= 3 && !is_word(text[start - 1]) && !is_in(text[start - 1], U".,")) {
      while (is_in(text[end], U" \u00a0\u202f") && digits(end + 1) == 3) end += 4;
      if (end > start + lead) {
        return is_in(text[end], U".,") && digits(end + 1) ? end + 1 + digits(end + 1) : end;
      }
      const int64_t h = end + (text[end] == ' '), minutes = h + 1 + (text[h + 1] == ' ');
      if (lead <= 2 && text[h] == 'h' && digits(minutes) == 2 && !is_word(text[minutes + 2])) {
        return minutes + 2;
      }
    }
    return end_of_digits(text, start);
  }

  // The dash of "5 -7" is no sign.
  static Chars sign_before(Text text, int64_t start) {
    const int64_t at = start - 1 - is_in(text[start - 1], U"$£€");
    const char32_t before = text[at - 1];
    const bool apart = at == 0 || is_space(before) || is_in(before, U"([=:\"„“");
    const bool range = before == ' ' && (is_digit(text[at - 2]) || text[at - 2] == '%');
    return !apart || range ? U"" : text[at] == '+' ? U"+" : is_in(text[at], U"-−–") ? U"-" : U"";
  }

  // As $, US$ or USD.
  std::optional<Unit> currency_before(Text text, int64_t digits) const {
    const int64_t end = digits - (text[digits - 1] == ' ');
    const bool has_sign = is_in(text[end - 1], U"$£€¥₹");
    int64_t start = end - has_sign;
    while (start > end - has_sign - 3 && is_capital(text[start - 1])) --start;
    if (has_sign ? is_latin(text[start - 1]) : start > end - 3 || is_word(text[start - 1]))
      return {};
    const Meanings* meanings = find(symbols_, text.part(start, end));
    meanings = meanings ? meanings : find(symbols_, text.part(end - 1, end));
    if (!meanings || !may_be(*meanings, "currency")) return {};
    return Unit{start, end, meanings, true};
  }

  void read_scale(Text text, Quantity& number) const {
    static const Table<int64_t> kShort = {{U"k", 1'000},          {U"m", 1'000'000},
                                          {U"mn", 1'000'000},     {U"b", 1'000'000'000},
                                          {U"bn", 1'000'000'000}, {U"tn", 1'000'000'000'000}};
    int64_t start = past_gap(text, number.end);
    if (text.has(U"de ", start) && is_letter(text[start + 3])) start += 3;
    const int64_t end = text.past(start, is_letter);
    const String word = folded(text.part(start, end));
    const int64_t* scale = find(scales_, word);
    if (!scale && (start == number.end || number.unit)) scale = find(kShort, word);
    if (!scale) return;
    number.scale = *scale, number.scale_end = end;
    number.scale_is_sure = number.unit || word.size() > 1;
  }

  // The longest that begins there.
  std::optional<Unit> unit_at(Text whole, int64_t start, bool inflected) const {
    const Text text = whole.part(0, std::min(whole.size(), start + kLongestName));
    int64_t ends[kMostWords], words = 0;
    for (int64_t at = start; words < kMostWords && at < text.size(); ++at) {
      if (is_in_word(text[at])) at = ends[words++] = text.past(at, is_in_word);
    }
    if (words == 0) return {};
    const String lower = folded(text.part(start, ends[words - 1]));
    const auto named = [&](int64_t from, int64_t to) {
      return find(names_, Text(lower).part(from - start, to - start));
    };
    for (int64_t word = words - 1; word >= 0; --word) {
      const int64_t end = ends[word];
      if (const Meanings* m = find(symbols_, text.part(start, end)))
        return Unit{start, end, m, true};
      for (int64_t cut = 0; cut <= kLongestEnding * inflected; ++cut) {
        if (cut && end - cut - start <= 3) break;
        if (const Meanings* m = named(start, end - cut)) return Unit{start, end, m, false};
      }
    }
    for (int64_t at = start + 3, end = ends[0]; inflected && at < end - 4; ++at) {
      for (const int64_t to : {end, end - 1}) {  // as in Stundenkilometer
        if (const Meanings* m = named(at, to)) return Unit{start, end, m, false};
      }
    }
    return {};
  }

  bool known_ = false;
  char32_t decimal_ = '.', group_ = ',';
  Table<int64_t> scales_;
  Table<Meanings> names_, symbols_;
  std::unordered_set<String> first_words_;  // of the names
};

}  // namespace glat
