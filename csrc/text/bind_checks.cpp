#include "csrc/text/module.h"
#include "csrc/text/plain.h"
#include "csrc/text/soundness.h"

namespace glat {
namespace {

// Python's strings, to be read without the GIL.
class Strings {
 public:
  explicit Strings(const py::sequence& strings) : held_(strings) {
    for (const py::handle string : held_) {
      if (PyUnicode_GetLength(string.ptr()) < 0) throw py::error_already_set();
    }
  }

  size_t size() const { return PyTuple_GET_SIZE(held_.ptr()); }

  // It lasts until the next call.
  Text operator[](size_t index) {
    PyObject* string = PyTuple_GET_ITEM(held_.ptr(), index);
    const auto copy = [&](const auto* from) {
      chars_.resize(PyUnicode_GET_LENGTH(string));
      std::copy_n(from, chars_.size(), chars_.begin());
    };
    const int kind = PyUnicode_KIND(string);
    kind == 1   ? copy(PyUnicode_1BYTE_DATA(string))
    : kind == 2 ? copy(PyUnicode_2BYTE_DATA(string))
                : copy(PyUnicode_4BYTE_DATA(string));
    return Chars(chars_);
  }

 private:
  const py::tuple held_;
  std::u32string chars_;
};

// The place of each line that has any doubts, and those.
std::vector<std::pair<size_t, uint8_t>> doubts(const PlainLines& plain, const py::sequence& all) {
  Strings lines(all);
  std::vector<std::pair<size_t, uint8_t>> found;
  const Unlocked unlocked(lines.size());
  for (size_t i = 0; i < lines.size(); ++i) {
    if (const uint8_t own = plain.doubts(lines[i])) found.emplace_back(i, own);
  }
  return found;
}

// Without both readers, any number is in doubt.
std::vector<size_t> doubtful(const py::sequence& all_sources, const py::sequence& all_outputs,
                             const Beginnings& headless, const QuantityReader* theirs,
                             const QuantityReader* ours) {
  Strings sources(all_sources), outputs(all_outputs);
  if (sources.size() != outputs.size()) throw py::value_error("each source needs an output");
  std::vector<size_t> found;
  const Unlocked unlocked(sources.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    const Text source = sources[i], output = outputs[i];
    const bool numbers = theirs && ours
                             ? NumberCheck(*theirs, *ours, source, output).passes()
                             : source.whole().find_first_of(U"0123456789") == Chars::npos;
    if (!numbers || !looks_whole(source, output, headless)) found.push_back(i);
  }
  return found;
}

py::tuple fields(const Unit& unit) {
  return py::make_tuple(unit.start, unit.end, py::frozenset(py::cast(*unit.meanings)),
                        unit.is_symbol);
}

py::tuple fields(const Quantity& x) {
  return py::make_tuple(x.start, x.end, x.value, x.sign, x.scale, x.scale_end, x.scale_is_sure,
                        x.unit ? py::object(fields(*x.unit)) : py::none());
}

template <class Found>
py::list fields(const std::vector<Found>& all) {
  py::list rows;
  for (const Found& one : all) rows.append(fields(one));
  return rows;
}

void bind_reader(py::module_& module) {
  using Reader = QuantityReader;
  py::class_<Reader>(module, "QuantityReader")
      .def(py::init())
      .def(py::init<char32_t, char32_t, Reader::Table<int64_t>, Reader::Table<Meanings>,
                    Reader::Table<Meanings>>())
      .def("read", [](const Reader& reader, Chars text,
                      bool inflected) { return fields(reader.read(text, inflected)); })
      .def("named_units",
           [](const Reader& reader, Chars text, bool inflected) {
             return fields(reader.named_units(text, inflected));
           })
      .def("at", [](const Reader& reader, Chars text, int64_t start, int64_t end, bool inflected) {
        if (start < 0 || start > end || end > Text(text).size())
          throw py::index_error("outside the text");
        return fields(reader.at(text, start, end, inflected));
      });
  module.def("value_of", [](Chars text, char32_t decimal, char32_t group) {
    return value_of(text, decimal, group);
  });
  module.def("numbers_agree",
             [](const Reader& theirs, const Reader& ours, Chars source, Chars output) {
               return NumberCheck(theirs, ours, source, output).passes();
             });
}

}  // namespace

void bind_checks(py::module_& module) {
  bind_reader(module);
  py::class_<PlainLines>(module, "PlainLines")
      .def(py::init<std::u32string, std::vector<std::u32string>>())
      .def_static("alphabet", PlainLines::alphabet)
      .def("doubts", doubts);
  module.attr("NOT_PLAIN") = +PlainLines::kNotPlain;
  module.attr("MAY_BE_SENTENCES") = +PlainLines::kMayBeSentences;
  module.attr("MAY_BE_FOREIGN") = +PlainLines::kMayBeForeign;
  py::class_<Beginnings>(module, "Beginnings")
      .def(py::init<std::vector<std::u32string>>())
      .def("are_in", [](const Beginnings& these, Chars text) { return these.are_in(text); });
  module.def("doubtful", doubtful);
}

}  // namespace glat
