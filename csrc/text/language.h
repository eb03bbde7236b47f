// What a repair needs to know of a language. glat_fast/text/conventions.py fills it in.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <tuple>

#include "csrc/text/quantities.h"

namespace glat {

// Asks Python, and so takes the GIL, once for each question.
template <class Answer, class... Question>
class Remembered {
 public:
  using Function = std::function<Answer(Question...)>;

  Remembered(Function function) : function_(std::move(function)) {}

  const Answer& operator()(const Question&... question) const {
    std::unique_lock lock(mutex_);
    const auto found = answers_.find({question...});
    if (found != answers_.end()) return found->second;
    lock.unlock();  // whoever has the GIL may be waiting for it
    Answer answer = function_(question...);
    lock.lock();
    return answers_.try_emplace({question...}, std::move(answer)).first->second;
  }

 private:
  const Function function_;
  mutable std::mutex mutex_;
  mutable std::map<std::tuple<Question...>, Answer> answers_;
};

// Words, each with the half of the day that it tells: "am", "pm" or "night".
using DayPeriods = std::map<String, std::string>;

struct Language {
  QuantityReader reader;
  bool is_english;
  DayPeriods after_a_time, alone;
  Remembered<std::vector<String>, int64_t> spelt;  // the longest first
  // These two are told whether it is the singular.
  Remembered<String, int64_t, bool> scale_word;
  Remembered<String, Meanings, bool> unit_name;
};

// A null language is one that is not known.
inline const QuantityReader& reader_of(const Language* language) {
  static const QuantityReader kOfNone;
  return language ? language->reader : kOfNone;
}

}  // namespace glat
