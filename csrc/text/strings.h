#pragma once

#include "csrc/text/module.h"
#include "csrc/text/text.h"

namespace glat {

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
    return chars_;
  }

 private:
  const py::tuple held_;
  String chars_;
};

// pybind11's own conversion would take a first U+FEFF for a byte order mark.
inline py::str as_str(Chars text) {
  PyObject* string = PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, text.data(), text.size());
  if (!string) throw py::error_already_set();
  return py::reinterpret_steal<py::str>(string);
}

}  // namespace glat
