// glat_fast._text: the table of words. Unlike the kernels' module, it needs no torch.
#include <pybind11/pybind11.h>

#include <optional>

#include "csrc/text/pieces.h"

namespace glat {

namespace py = pybind11;

// For a line or two, taking the GIL back could cost more than the work.
struct Unlocked {
  explicit Unlocked(size_t lines) {
    if (lines > 8) released.emplace();
  }
  std::optional<py::gil_scoped_release> released;
};

template <class T>
py::bytes as_bytes(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// Returns int32 ids and int64 offsets. `cut` turns a list of words into a list of their ids. A
// cache is for one thread at a time, and is of no use after an error.
py::tuple encode(WordCache& cache, const py::tuple& lines, const py::function& cut) {
  std::vector<std::string_view> texts;
  for (const py::handle line : lines) {
    Py_ssize_t size;
    const char* bytes = PyUnicode_AsUTF8AndSize(line.ptr(), &size);
    if (!bytes) throw py::error_already_set();
    texts.emplace_back(bytes, size);
  }
  {
    const Unlocked unlocked(texts.size());
    for (const std::string_view text : texts) cache.read(text);
  }
  py::list words;
  for (const std::string_view word : cache.unknown()) words.append(py::str(word));
  std::vector<int32_t> ids;
  if (!words.empty()) {
    const py::list rows = cut(words);
    if (rows.size() != words.size()) throw py::value_error("each word needs its pieces");
    for (const py::handle row : rows) {
      for (const py::handle id : row) ids.push_back(id.cast<int32_t>());
      cache.teach(ids);
      ids.clear();
    }
  }
  std::vector<int64_t> offsets{0};
  {
    const Unlocked unlocked(texts.size());
    cache.write(ids, offsets);
  }
  return py::make_tuple(as_bytes(ids), as_bytes(offsets));
}

// `tokens` [rows, width] and `lengths` [rows] are contiguous int64 arrays.
py::list spell(const Spelling& spelling, const py::buffer& tokens, const py::buffer& lengths) {
  const py::buffer_info table = tokens.request(), sizes = lengths.request();
  const auto dense = [](const py::buffer_info& array, int dims) {
    return array.ndim == dims && array.itemsize == 8 && PyBuffer_IsContiguous(array.view(), 'C');
  };
  if (!dense(table, 2) || !dense(sizes, 1) || sizes.shape[0] != table.shape[0]) {
    throw py::value_error("tokens and lengths do not fit together");
  }
  const int64_t rows = table.shape[0], width = table.shape[1];
  const auto *ids = static_cast<int64_t*>(table.ptr), *counts = static_cast<int64_t*>(sizes.ptr);
  if (std::any_of(counts, counts + rows, [&](int64_t n) { return n < 0 || n > width; })) {
    throw py::value_error("lengths must lie within the tokens' width");
  }
  std::string text;
  std::vector<size_t> ends{0};
  {
    const Unlocked unlocked(rows);
    for (int64_t r = 0; r < rows; ++r) {
      spelling.append(ids + r * width, counts[r], text);
      ends.push_back(text.size());
    }
  }
  py::list lines(rows);
  for (int64_t r = 0; r < rows; ++r)
    lines[r] = py::str(text.data() + ends[r], ends[r + 1] - ends[r]);
  return lines;
}

Spelling spelling_of(const py::list& surfaces) {
  Spelling spelling;
  for (const py::handle text : surfaces) spelling.surfaces.push_back(text.cast<std::string>());
  return spelling;
}

PYBIND11_MODULE(_text, module) {
  py::class_<WordCache>(module, "WordCache").def(py::init()).def("encode", encode);
  py::class_<Spelling>(module, "Spelling").def(py::init(&spelling_of)).def("spell", spell);
}

}  // namespace glat
