// Sees that a translation has the value of each number of its source, and mends it if not.
#pragma once

#include <set>

#include "csrc/text/renderings.h"

namespace glat {

// From an offset in the text that the model read, to about the same place in what it wrote.
using Align = std::function<int64_t(int64_t)>;

// The characters that two texts share: their longest common run, and so on at either side of it.
inline size_t shared_characters(Chars a, Chars b) {
  size_t longest = 0, in_a = 0, in_b = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t run =
          std::mismatch(a.begin() + i, a.end(), b.begin() + j, b.end()).first - a.begin() - i;
      if (run > longest) longest = run, in_a = i, in_b = j;
    }
  }
  if (longest == 0) return 0;
  return longest + shared_characters(a.substr(0, in_a), b.substr(0, in_b)) +
         shared_characters(a.substr(in_a + longest), b.substr(in_b + longest));
}

// A wrong number is put right where it stands, and a lost one where `align` says.
class NumberRepair {
 public:
  NumberRepair(Text source, Text output, const Language* theirs, const Language* ours, Align align)
      : output_(output),
        reader_(reader_of(ours)),
        renderings_(source, output, theirs, ours),
        align_(std::move(align)),
        missing_(renderings_.wanted()) {
    if (!missing_.empty()) mend();
    Units(source, output, ours).mend_in_words(theirs, edits_);
  }

  const Edits& edits() const { return edits_; }

 private:
  using Pair = std::pair<size_t, size_t>;      // one that is missing, and a spare one
  static constexpr size_t kMostCompared = 32;  // characters

  void mend() {
    for (const Quantity& number : reader_.read(output_, true)) add_parts(number);
    for (const bool signed_alike : {true, false}) {
      const auto signs_fit = [&](const Quantity& a, const Quantity& b) {
        return !signed_alike || (a.sign == U"-") == (b.sign == U"-");
      };
      pair([&](const auto& a, const auto& b) {
        return signs_fit(a, b) && renderings_.is_right(a, b);
      });
      pair([&](const auto& a, const auto& b) {
        return signs_fit(a, b) && a.digits() == b.digits();
      });
    }
    for (auto wanted = missing_.begin(); wanted != missing_.end();) {
      const std::optional<Edits> lacking = renderings_.in_words(*wanted, edits_);
      extend(edits_, lacking.value_or(Edits()));
      wanted = lacking ? missing_.erase(wanted) : wanted + 1;
    }
    while (!missing_.empty() && !spare_.empty()) {
      const Pair garbled = likeliest();
      beside_.insert({spare_[garbled.second].start - 1, spare_[garbled.second].end + 1});
      settle(garbled);
    }
    for (const Wanted& wanted : missing_) {
      const int64_t at = place(wanted);
      edits_.push_back({at, at, renderings_.anew(wanted)});
    }
    for (const Quantity& number : spare_) extend(edits_, removal(number));
  }

  // 12 000 may be two numbers, and 1 977 a year that was cut.
  void add_parts(const Quantity& number) {
    const String digits = number.digits();
    const auto is_year = [&](const Wanted& x) {
      return number.text.size() == 5 && x.text == digits;
    };
    const auto fits = [&](const Wanted& x) {
      return renderings_.is_right(x, number) || x.digits() == digits;
    };
    if (end_of_digits(output_, number.start) >= number.end ||
        (!any(missing_, is_year) && any(missing_, fits))) {
      return spare_.push_back(number);
    }
    const Text so_far = output_.part(0, number.end);
    for (int64_t at = number.start; at < number.end;
         at = so_far.past(spare_.back().end, std::not_fn(is_digit))) {
      spare_.push_back(reader_.at(output_, at, end_of_digits(so_far, at), true));
    }
  }

  template <class Fits>
  void pair(Fits fits) {
    for (size_t m = 0; m < missing_.size();) {
      size_t s = 0;
      while (s < spare_.size() && !fits(missing_[m], spare_[s])) ++s;
      s < spare_.size() ? settle({m, s}) : void(++m);
    }
  }

  void settle(Pair pair) {
    extend(edits_, renderings_.mended(missing_[pair.first], spare_[pair.second]));
    missing_.erase(missing_.begin() + pair.first);
    spare_.erase(spare_.begin() + pair.second);
  }

  // The two that are most alike. Their places count only in a tie, since asking costs the GIL.
  Pair likeliest() {
    const auto spelling = [](const Quantity& x) {
      return joined(x.sign, x.text.substr(0, kMostCompared));
    };
    std::vector<Pair> best;
    double most = 0;
    for (size_t m = 0; m < missing_.size(); ++m) {
      for (size_t s = 0; s < spare_.size(); ++s) {
        const String a = spelling(missing_[m]), b = spelling(spare_[s]);
        const double likeness = 1. * shared_characters(a, b) / (a.size() + b.size());
        if (likeness > most) best.clear(), most = likeness;
        if (likeness == most) best.emplace_back(m, s);
      }
    }
    const auto distance = [&](Pair x) {
      return std::abs(spare_[x.second].start - place(missing_[x.first]));
    };
    return *std::min_element(best.begin(), best.end(),
                             [&](Pair a, Pair b) { return distance(a) < distance(b); });
  }

  int64_t place(const Wanted& wanted) {
    const auto [found, is_new] = places_.try_emplace(wanted.start);
    if (is_new) found->second = nearest_gap(output_, align_(wanted.start), true);
    return found->second;
  }

  // Of a double, or the rest of a garbled number. Any other may stand for a word.
  Edits removal(const Quantity& number) const {
    const int64_t start = number.start, end = number.end;
    const int64_t stutter = output_.back(start, [](char32_t c) { return is_in(c, U".,"); });
    if ((start - stutter == 2 || start - stutter == 3) && is_decimal(output_[stutter - 1])) {
      return {{stutter, end, {}}};  // as in 24.9.,9
    }
    const int64_t lead = output_.past(start, is_decimal) - start, again = start + lead + 1;
    if (lead <= 3 && is_in(output_[again - 1], U" \u00a0\u202f") &&
        output_.has(output_.part(start, start + lead), again) &&
        is_in(output_[again + lead], U".,") &&
        output_.past(again + lead + 1, is_decimal) == again + lead + 4) {
      return {{start, again, {}}};  // a false start, as in 120 120.000
    }
    const bool in_word = is_alpha(output_[end]) || is_alpha(output_[start - 1]);
    const auto is_twin = [&](const Wanted& x) { return x.digits() == number.digits(); };
    const bool is_double = !in_word && any(renderings_.wanted(), is_twin);
    return is_double || beside_.count(start) || beside_.count(end) ? Edits{{start, end, {}}}
                                                                   : Edits();
  }

  const Text output_;
  const QuantityReader& reader_;
  const Renderings renderings_;
  const Align align_;
  std::vector<Wanted> missing_;
  std::vector<Quantity> spare_;
  std::map<int64_t, int64_t> places_;
  std::set<int64_t> beside_;  // a garbled number, a character away
  Edits edits_;
};

}  // namespace glat
