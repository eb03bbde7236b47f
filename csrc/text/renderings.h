// Judges one number of a translation against one of its source, and writes it as it should be.
#pragma once

#include <array>

#include "csrc/text/times.h"
#include "csrc/text/units.h"

namespace glat {

struct Wanted : Quantity {
  std::optional<Time> time;
};

// Of one sentence. `theirs` is the source's language, and `ours` the target's.
class Renderings {
 public:
  Renderings(Text source, Text output, const Language* theirs, const Language* ours)
      : source_(source),
        output_(output),
        theirs_(theirs),
        ours_(ours),
        units_(source, output, ours) {
    const std::vector<Quantity> all = reader_of(theirs).read(source, false);
    const std::vector<std::optional<Time>> times = marked_times(source, all);
    for (size_t n = 0; n < all.size(); ++n) {
      wanted_.push_back({all[n], theirs && theirs->is_english ? times[n] : std::nullopt});
    }
  }

  const std::vector<Wanted>& wanted() const { return wanted_; }

  // Its sign and unit aside.
  bool is_right(const Wanted& wanted, const Quantity& written) const {
    const std::optional<Time> said = time_in(written);
    if (wanted.time) return said && said->of_twelve() == wanted.time->of_twelve();
    if (is_in(':', wanted.text)) {
      const std::optional<Time> own = time_in(wanted);
      return wanted.groups() == written.groups() ||
             (own && said && (*said == *own || *said == Time{own->hour + 12, own->minute}));
    }
    if (!wanted.value || is_label(wanted)) {
      return wanted.text == written.text || is_longer_or_shorter(wanted, written);
    }
    const Decimal value = *wanted.value, scaled = value.times(wanted.scale);
    if (!ours_) {
      const std::array either{value_of(written.text, '.', ','), value_of(written.text, ',', '.')};
      return any(either, [&](const auto& x) { return x == value || x == scaled; });
    }
    if (!written.value) {
      if (wanted.text != written.text) return written.text == joined(U"0", wanted.text);
      return !wanted.unit && wanted.scale == 1 && written.scale == 1;
    }
    if (scaled == written.value->times(written.scale)) return true;
    if (!(value == *written.value)) return is_longer_or_shorter(wanted, written);
    // Two numbers may share a scale, as in "2 bis 3 Millionen".
    if (written.scale == 1) return !wanted.scale_is_sure || output_has(wanted.scale);
    const auto lends = [&](const Wanted& other) { return other.scale == written.scale; };
    return (wanted.scale == 1 && any(wanted_, lends)) || !written.scale_is_sure;
  }

  Edits mended(const Wanted& wanted, const Quantity& written) const {
    if (wanted.time) return time_repairs(*wanted.time, time_in(written), written, output_, ours_);
    int64_t start = written.start;
    const int64_t end = written.scale_end;
    String text(output_.part(start, end));
    if (!is_right(wanted, written)) {
      const bool keeps = !ours_ || wanted.scale == written.scale || !wanted.scale_is_sure;
      text = keeps ? joined(local(wanted), output_.part(written.end, end)) : whole(wanted);
    }
    if (written.sign.empty()) {
      if (!follows_minus(output_, start)) text.insert(0, wanted.sign);
    } else if (written.sign != wanted.sign && is_in(output_[start - 1], U"-−–+") &&
               (!wanted.sign.empty() || !follows_minus(source_, wanted.start))) {
      --start, text.insert(0, wanted.sign);
    }
    if (!is_alpha(output_[end])) text += units_.lost(wanted, &written);
    Edits edits = units_.wrong(wanted, written);
    if (text != output_.part(start, end)) edits.push_back(Edit::exactly(output_, start, end, text));
    return edits;
  }

  // For a number of which the output has no trace.
  String anew(const Wanted& wanted) const {
    const String text = wanted.time ? wanted.time->text() : whole(wanted);
    return joined(wanted.sign, text, units_.lost(wanted, nullptr));
  }

  // What the number lacks, if the output spells it out where nothing is `taken`.
  std::optional<Edits> in_words(const Wanted& wanted, const Edits& taken) const {
    const std::optional<int64_t> value = wanted.value ? wanted.value->small() : std::nullopt;
    if (!ours_ || !value || *value > kMostSpelt || !wanted.sign.empty()) return {};
    const String lower = folded(output_.whole());
    for (const String& spelling : ours_->spelt(*value)) {
      const String word = folded(spelling);
      const bool must_end = word.size() < 4 && *value != 1;  // a short one may begin any word
      for (size_t at = 0; (at = lower.find(word, at)) != lower.npos; ++at) {
        const int64_t end = at + word.size();
        if (!output_.is_boundary(at) || (must_end && !output_.is_boundary(end))) continue;
        if (overlaps(taken, at, end)) continue;
        if (is_alpha(output_[end])) return Edits();
        Quantity written = ours_->reader.at(output_, at, end, true);
        if (wanted.time)
          return time_repairs(*wanted.time, time_in(wanted), written, output_, ours_);
        written.value = wanted.value;
        return *value > 1 || written.scale > 1 ? mended(wanted, written) : Edits();
      }
    }
    return {};
  }

 private:
  static constexpr int64_t kMostSpelt = 1000;
  static constexpr int64_t kLongestProduct = 24;  // with the word before it

  static bool follows_minus(Text text, int64_t at) {
    at -= is_in(text[at - 1], U"$£€");
    at -= text[at - 1] == ' ';
    const String word = folded(text.part(text.back(at, is_word), at));
    return is_in(text[at - 1], U"-−–") || word == U"minus" || word == U"moins";
  }

  bool output_has(int64_t scale) const {
    const String lower = folded(output_.whole());
    return any(ours_->reader.scales(),
               [&](const auto& x) { return x.second == scale && Text(lower).has(x.first); });
  }

  // The 1990s may become the 90s, and the 14 of 2013-14 may become 2014.
  bool is_longer_or_shorter(const Quantity& wanted, const Quantity& written) const {
    if (source_[wanted.end + is_in(source_[wanted.end], U"'’")] == 's') {
      return wanted.text.size() == 4 && written.text == wanted.text.substr(2);
    }
    const int64_t dash = wanted.start - 1, year = dash - 4;
    return is_in(source_[dash], U"-–/") && source_.back(dash, is_decimal) <= year &&
           written.text == joined(source_.part(year, year + 2), wanted.text);
  }

  // A number that is a name, as in Python 3.11.
  bool is_label(const Quantity& number) const {
    if (number.unit || number.scale > 1 || !number.value || number.value->is_whole()) return false;
    const int64_t end = number.start - 1;
    if (source_[end] != ' ') return is_latin(source_[end]);
    const int64_t start = source_.back(end, is_word);
    const Chars word = source_.part(start, end);
    static constexpr Chars kParts[] = {U"version", U"section", U"chapter", U"figure"};
    const bool inside = source_[start - 1] == ' ' && is_word(source_[start - 2]);
    return any(kParts, [&](Chars part) { return folded(word) == part; }) ||
           (inside && any(word, is_capital) && number.start - start + 2 <= kLongestProduct);
  }

  // With the target language's separators.
  String local(const Quantity& number) const {
    String text(number.text);
    if (!theirs_ || !ours_ || !number.value || is_label(number)) return text;
    const QuantityReader &from = theirs_->reader, &to = ours_->reader;
    for (char32_t& c : text)
      c = c == from.decimal() ? to.decimal() : c == from.group() ? to.group() : c;
    return text;
  }

  // With its scale.
  String whole(const Quantity& number) const {
    const bool translates = ours_ && number.scale > 1 && number.scale_is_sure;
    const String word = translates ? ours_->scale_word(number.scale, number.is_one()) : String();
    if (word.empty()) return joined(local(number), source_.part(number.end, number.scale_end));
    return joined(local(number), U" ", word);
  }

  const Text source_, output_;
  const Language *const theirs_, *const ours_;
  const Units units_;
  std::vector<Wanted> wanted_;
};

}  // namespace glat
