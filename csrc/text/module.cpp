// glat_fast._text: the table of words. Unlike the kernels' module, it needs no torch.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <optional>
#include <unordered_map>

namespace glat {

namespace py = pybind11;

using Ids = std::vector<int32_t>;

template <class T>
py::bytes as_bytes(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// The pieces of each word seen so far, for a tokenizer that cuts every word by itself. It is for
// one thread at a time, and is of no use after an error.
class WordCache {
 public:
  // Returns int32 ids and int64 offsets. `cut` turns a list of words into a list of their ids.
  py::tuple encode(const std::vector<std::string>& lines, const py::function& cut) {
    if (bytes_ > kMostBytes) *this = {};
    std::vector<std::string> unknown;
    const std::vector<const Ids*> words = look_up(lines, unknown);
    if (!unknown.empty()) {
      const auto rows = cut(unknown).cast<std::vector<Ids>>();
      for (size_t n = 0; n < unknown.size(); ++n) pieces_[unknown[n]] = rows.at(n);
    }
    Ids ids;
    std::vector<int64_t> offsets{0};
    for (const Ids* word : words) {
      if (word) {
        ids.insert(ids.end(), word->begin(), word->end());
      } else {
        offsets.push_back(ids.size());
      }
    }
    return py::make_tuple(as_bytes(ids), as_bytes(offsets));
  }

 private:
  // Each word's entry, and null at the end of each line. A new word's entry is still empty.
  std::vector<const Ids*> look_up(const std::vector<std::string>& lines,
                                  std::vector<std::string>& unknown) {
    std::optional<py::gil_scoped_release> unlocked;
    if (lines.size() > 8) unlocked.emplace();  // for fewer, taking the GIL back could cost more
    std::vector<const Ids*> words;
    for (const std::string& line : lines) {
      for (size_t begin = 0, end; begin < line.size(); begin = end + 1) {
        end = std::min(line.find(' ', begin), line.size());
        const auto [entry, is_new] = pieces_.try_emplace(line.substr(begin, end - begin));
        if (is_new) bytes_ += unknown.emplace_back(entry->first).size() + kEntryBytes;
        words.push_back(&entry->second);
      }
      words.push_back(nullptr);
    }
    return words;
  }

  static constexpr size_t kMostBytes = 24 << 20, kEntryBytes = 128;  // then it starts again
  std::unordered_map<std::string, Ids> pieces_;
  size_t bytes_ = 0;
};

PYBIND11_MODULE(_text, module) {
  py::class_<WordCache>(module, "WordCache").def(py::init()).def("encode", &WordCache::encode);
}

}  // namespace glat
