// Text to ids and back, with no Python object for a token. SentencePiece still cuts every word:
// these only remember what it said. Neither class touches Python, so both run without the GIL.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace glat {

// The pieces of each word seen so far, for a tokenizer that cuts every word by itself.
class WordCache {
 public:
  // Notes the words of a line. Those that are new wait in `unknown` until they are taught.
  void read(std::string_view line) {
    for (size_t begin = 0, end; begin < line.size(); begin = end + 1) {
      end = std::min(line.find(' ', begin), line.size());
      if (end > begin) read_.push_back(number(line.substr(begin, end - begin)));
    }
    read_.push_back(kEndOfLine);
  }

  std::vector<std::string_view> unknown() const {
    std::vector<std::string_view> words;
    for (size_t n = piece_ends_.size() - 1; n + 1 < text_ends_.size(); ++n)
      words.push_back(word(n));
    return words;
  }

  // The pieces of the first word that is unknown.
  void teach(const std::vector<int32_t>& ids) {
    pieces_.insert(pieces_.end(), ids.begin(), ids.end());
    piece_ends_.push_back(pieces_.size());
  }

  // The ids of the lines that were read, and where each line's end.
  void write(std::vector<int32_t>& ids, std::vector<int64_t>& ends) {
    for (const uint32_t n : read_) {
      if (n == kEndOfLine) {
        ends.push_back(ids.size());
      } else {
        for (size_t at = piece_ends_[n]; at < piece_ends_[n + 1]; ++at) ids.push_back(pieces_[at]);
      }
    }
    read_.clear();
    if (text_.size() > kMostBytes) *this = {};
  }

 private:
  static constexpr uint32_t kEndOfLine = UINT32_MAX, kFree = UINT32_MAX;
  static constexpr size_t kMostBytes = 2 << 20;  // of words; then it starts again

  std::string_view word(size_t n) const {
    return std::string_view(text_).substr(text_ends_[n], text_ends_[n + 1] - text_ends_[n]);
  }

  uint32_t& slot(std::string_view text) {
    for (size_t at = std::hash<std::string_view>{}(text);; ++at) {
      uint32_t& n = slots_[at & (slots_.size() - 1)];
      if (n == kFree || word(n) == text) return n;
    }
  }

  uint32_t number(std::string_view text) {
    const uint32_t count = text_ends_.size() - 1;
    if (2 * count >= slots_.size()) {
      slots_.assign(std::max<size_t>(4 * slots_.size(), 1024), kFree);
      for (uint32_t n = 0; n < count; ++n) slot(word(n)) = n;
    }
    uint32_t& n = slot(text);
    if (n != kFree) return n;
    text_ends_.push_back(text_.append(text).size());
    return n = count;
  }

  std::string text_;
  std::vector<int32_t> pieces_;
  std::vector<size_t> text_ends_{0}, piece_ends_{0};
  std::vector<uint32_t> slots_, read_;
};

// What each piece writes. A run of spaces becomes one, and none is left at either end of a line.
struct Spelling {
  std::vector<std::string> surfaces;

  void append(const int64_t* ids, int64_t count, std::string& text) const {
    const size_t start = text.size();
    for (int64_t i = 0; i < count; ++i) {
      for (const char c : surfaces.at(ids[i])) {
        if (c != ' ' || (text.size() > start && text.back() != ' ')) text += c;
      }
    }
    if (text.size() > start && text.back() == ' ') text.pop_back();
  }
};

}  // namespace glat
