#include "csrc/text/plain.h"
#include "csrc/text/strings.h"

namespace glat {
namespace {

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

// Whether all are strings of at most so many characters, with no surrogate, and none may open code.
bool are_prose(const py::list& all, int64_t longest) {
  if (any(all, [](py::handle line) { return !PyUnicode_CheckExact(line.ptr()); })) return false;
  Strings lines(all);
  const Unlocked unlocked(lines.size());
  for (size_t i = 0; i < lines.size(); ++i) {
    const Text line = lines[i];
    if (line.size() > longest || is_in(line[line.past(0, is_space)], U"`~<")) return false;
    if (any(line.whole(), [](char32_t c) { return c >= 0xd800 && c < 0xe000; })) return false;
  }
  return true;
}

}  // namespace

void bind_plain(py::module_& module) {
  using Words = std::vector<String>;
  py::class_<TellingWords>(module, "TellingWords")
      .def(py::init<Words, Words, Words>())
      .def("settle", [](const TellingWords& words, Chars line) { return words.settle(line); });
  py::class_<PlainLines>(module, "PlainLines")
      .def(py::init<String, TellingWords>())
      .def_static("alphabet", PlainLines::alphabet)
      .def("doubts", doubts);
  module.def("are_prose", are_prose);
  module.attr("NOT_PLAIN") = +PlainLines::kNotPlain;
  module.attr("MAY_BE_SENTENCES") = +PlainLines::kMayBeSentences;
  module.attr("MAY_BE_FOREIGN") = +PlainLines::kMayBeForeign;
}

}  // namespace glat
