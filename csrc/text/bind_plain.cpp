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

}  // namespace

void bind_plain(py::module_& module) {
  py::class_<PlainLines>(module, "PlainLines")
      .def(py::init<String, std::vector<String>>())
      .def_static("alphabet", PlainLines::alphabet)
      .def("doubts", doubts);
  module.attr("NOT_PLAIN") = +PlainLines::kNotPlain;
  module.attr("MAY_BE_SENTENCES") = +PlainLines::kMayBeSentences;
  module.attr("MAY_BE_FOREIGN") = +PlainLines::kMayBeForeign;
}

}  // namespace glat
