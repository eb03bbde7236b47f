// Sees that a number keeps its unit or currency.
#pragma once

#include "csrc/text/edits.h"
#include "csrc/text/language.h"

namespace glat {

// Of one sentence.
class Units {
 public:
  Units(Text source, Text output, const Language* ours)
      : source_(source), output_(output), ours_(ours) {}

  // The unit to put after the number, if the output has it nowhere. A duration is often part of a
  // word, as in zweijährig.
  String lost(const Quantity& wanted, const Quantity* written) const {
    if (!ours_ || !wanted.unit || !wanted.scale_is_sure || is_duration(*wanted.unit)) return {};
    if (written && written->unit && share(kind, *written->unit, *wanted.unit)) return {};
    return mentions(*wanted.unit) ? String() : U" " + text_of(*wanted.unit, is_singular(wanted));
  }

  Edits wrong(const Quantity& wanted, const Quantity& written) const {
    if (!wanted.unit || !written.unit || !wanted.scale_is_sure || !written.scale_is_sure) return {};
    const Unit &due = *wanted.unit, &found = *written.unit;
    if (agree(*due.meanings, *found.meanings) || !share(kind, due, found)) return {};
    return {replacing(found, text_of(due, is_singular(wanted)))};
  }

  // Where no digits tie the two, as in "nine feet": for one that the source does not name.
  void mend_in_words(const Language* theirs, Edits& edits) const {
    if (!theirs || !ours_) return;
    const std::vector<Unit> named = theirs->reader.named_units(source_, false);
    for (const Unit& unit : named) {
      if (is_duration(unit) || mentions(unit)) continue;
      for (const Unit& other : ours_->reader.named_units(output_, true)) {
        const bool own =
            any(named, [&](const Unit& x) { return agree(*x.meanings, *other.meanings); });
        if (own || overlaps(edits, other.start, other.end) || !share(dimension, unit, other))
          continue;
        edits.push_back(replacing(other, text_of(unit, false)));
        break;
      }
    }
  }

 private:
  static constexpr int64_t kShortestStem = 4, kLongestEnding = 2;

  // Beside a number, a model mistakes a unit for any other of its kind.
  static std::string_view kind(std::string_view meaning) {
    const std::string_view its = dimension(meaning);
    return its == "currency" || its == "duration" || its == "concentr" ? its : "measure";
  }

  static bool share(std::string_view (*trait)(std::string_view), const Unit& a, const Unit& b) {
    return any(*a.meanings, [&](const std::string& x) {
      return any(*b.meanings, [&](const std::string& y) { return trait(x) == trait(y); });
    });
  }

  static bool is_duration(const Unit& unit) { return may_be(*unit.meanings, "duration"); }
  static bool is_singular(const Quantity& number) { return number.is_one() && number.scale == 1; }

  bool mentions(const Unit& unit) const {
    const String lower = folded(output_.whole()), spaced = joined(U" ", output_.whole(), U" ");
    for (const auto& [name, meanings] : ours_->reader.names()) {
      const Chars stem =
          Text(name).part(0, std::max(kShortestStem, Text(name).size() - kLongestEnding));
      if (agree(meanings, *unit.meanings) && Text(lower).has(stem)) return true;
    }
    for (const auto& [symbol, meanings] : ours_->reader.symbols()) {
      if (!agree(meanings, *unit.meanings)) continue;
      const bool in_letters = std::all_of(symbol.begin(), symbol.end(), is_alpha);
      if (in_letters ? Text(spaced).has(U" " + symbol + U" ") : output_.has(symbol)) return true;
    }
    return false;
  }

  // A symbol stays, and a name is translated.
  String text_of(const Unit& unit, bool singular) const {
    if (unit.is_symbol || !ours_) return String(source_.part(unit.start, unit.end));
    return ours_->unit_name(*unit.meanings, singular);
  }

  Edit replacing(const Unit& unit, const String& text) const {
    Edit edit = Edit::exactly(output_, unit.start, unit.end, text);
    if (is_alpha(text[0])) {
      edit.touches_left &= !is_decimal(output_[unit.start - 1]);
      edit.touches_right &= !is_decimal(output_[unit.end]);
    }
    return edit;
  }

  const Text source_, output_;
  const Language* const ours_;
};

}  // namespace glat
