// Kernel launches, written down so that one call can make them all again on the same memory.
#pragma once

#include <pybind11/pybind11.h>

#include <functional>
#include <vector>

namespace glat {

struct Program {
  std::vector<std::function<void(int threads)>> launches;
  std::vector<pybind11::object> tensors;  // that they point into
};

// The program that this thread's launches are added to, if any.
inline thread_local Program* recording = nullptr;

}  // namespace glat
