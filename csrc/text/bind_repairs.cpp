#include <pybind11/functional.h>

#include "csrc/text/brackets.h"
#include "csrc/text/numbers.h"
#include "csrc/text/strings.h"
#include "csrc/text/umlauts.h"

namespace glat {
namespace {

// Without `align`, a lost span or number goes as far into the translation as it was in the source.
Align or_in_proportion(const Align& align, Text source, Text output) {
  return align ? align : [=](int64_t at) {
    return at * output.size() / std::max<int64_t>(1, source.size());
  };
}

// With the source's numbers, units, brackets and quotes.
String mended(Text source, Text output, const Language* theirs, const Language* ours,
              const Align& align) {
  const NumberRepair numbers(source, output, theirs, ours, or_in_proportion(align, source, output));
  return paired(source, edited(output, numbers.edits()));
}

// It has a word, and neither an unknown piece nor a private character; nor is it of a lone word.
bool is_ordinary(Text source, Text output) {
  return source.has(U" ") && any(output.whole(), is_small) &&
         !any(output.whole(), [](char32_t c) { return c >= 0xe000; });
}

// Of plain lines: the translations that change, by their places; and the places of those that are
// not ordinary, which are left as they are.
py::tuple mended_lines(const py::sequence& all_sources, const py::sequence& all_outputs,
                       const Language* theirs, const Language* ours, const Umlauts& umlauts,
                       const std::function<Align(size_t)>& align) {
  Strings sources(all_sources), outputs(all_outputs);
  if (sources.size() != outputs.size()) throw py::value_error("each source needs an output");
  std::map<size_t, String> changed;
  const auto repair = [&](size_t i, Text source, Text output, const Align& own) {
    String text = mended(source, umlauts.restored(output, source), theirs, ours, own);
    text != output.whole() ? void(changed[i] = std::move(text)) : void(changed.erase(i));
  };
  // A first pass notes what it would ask of `align`, so that the GIL is taken once for it all.
  std::map<size_t, std::map<int64_t, int64_t>> asked;
  std::vector<size_t> left;
  {
    const Unlocked unlocked(sources.size());
    for (size_t i = 0; i < sources.size(); ++i) {
      const Text source = sources[i], output = outputs[i];
      const Align noting = [&](int64_t at) { return asked[i][at]; };
      is_ordinary(source, output) ? repair(i, source, output, noting) : left.push_back(i);
    }
  }
  std::map<size_t, Align> owns;  // to copy one takes the GIL
  for (auto& [i, places] : asked) {
    const Align& own = owns[i] = align(i);
    for (auto& [at, place] : places) place = own ? own(at) : 0;
  }
  {
    const Unlocked unlocked(asked.size());
    for (const auto& line : asked) {
      const size_t i = line.first;
      const Align known = [&](int64_t at) {
        return line.second.count(at) ? line.second.at(at) : owns[i](at);
      };
      repair(i, sources[i], outputs[i], owns[i] ? known : Align());
    }
  }
  py::dict texts;
  for (const auto& [place, text] : changed) texts[py::int_(place)] = as_str(text);
  return py::make_tuple(texts, left);
}

py::str with_edits(Chars text,
                   const std::vector<std::tuple<int64_t, int64_t, String, bool, bool>>& all) {
  Edits edits;
  for (const auto& [start, end, by, left, right] : all)
    edits.push_back({start, end, by, left, right});
  return as_str(edited(text, std::move(edits)));
}

template <class Value>
using Table = QuantityReader::Table<Value>;

Language* language_of(char32_t decimal, char32_t group, const Table<int64_t>& scales,
                      const Table<Meanings>& names, const Table<Meanings>& symbols, bool is_english,
                      DayPeriods after_a_time, DayPeriods alone,
                      decltype(Language::spelt)::Function spelt,
                      decltype(Language::scale_word)::Function scale_word,
                      decltype(Language::unit_name)::Function unit_name) {
  return new Language{{decimal, group, scales, names, symbols},
                      is_english,
                      after_a_time,
                      alone,
                      spelt,
                      scale_word,
                      unit_name};
}

}  // namespace

void bind_repairs(py::module_& module) {
  py::class_<Language>(module, "Language").def(py::init(&language_of));
  py::class_<Umlauts>(module, "Umlauts")
      .def(py::init<std::vector<String>, std::vector<String>>())
      .def("restored", [](const Umlauts& umlauts, Chars output, Chars source) {
        return as_str(umlauts.restored(output, source));
      });
  module.def("edited", with_edits);
  module.def("place", [](Chars source, Chars output, const Align& align, int64_t at) {
    return nearest_gap(output, or_in_proportion(align, source, output)(at), false);
  });
  module.def("mended", [](Chars source, Chars output, const Language* theirs, const Language* ours,
                          const Align& align) {
    return as_str(mended(source, output, theirs, ours, align));
  });
  module.def("mended_lines", mended_lines);
}

}  // namespace glat
