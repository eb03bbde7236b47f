#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>

namespace glat {

namespace py = pybind11;

// For a line or two, taking the GIL back could cost more than the work.
struct Unlocked {
  explicit Unlocked(size_t lines) {
    if (lines > 8) released.emplace();
  }
  std::optional<py::gil_scoped_release> released;
};

void bind_pieces(py::module_& module);
void bind_plain(py::module_& module);
void bind_repairs(py::module_& module);

}  // namespace glat
