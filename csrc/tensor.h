// A checked view of a torch.Tensor, read through its Python attributes: nothing links libtorch.
#pragma once

#include <pybind11/pybind11.h>

#include <array>
#include <initializer_list>
#include <string>

#include "kernels/cpu/kernels.h"

// The kind of device whose tensors this module takes.
#ifndef GLAT_DEVICE
#define GLAT_DEVICE "cpu"
#endif

namespace glat {

namespace py = pybind11;

// A size that the view reads, instead of checking.
constexpr int64_t kAny = -1;

class Tensor {
 public:
  // None gives an absent tensor, whose pointers are null.
  Tensor(py::handle tensor, const char* name, std::initializer_list<int64_t> shape);

  explicit operator bool() const { return present_; }
  int64_t size(int dim) const { return sizes_[dim]; }
  int64_t stride(int dim) const { return strides_[dim]; }

  // Contiguous data of one type.
  int64_t* ids() const;
  int32_t* ints() const;
  uint8_t* flags() const;
  float* floats() const;
  uint8_t* bytes() const;
  int8_t* signed_bytes() const;
  bool has_signed_bytes() const;

  // Floats of any type: a vector, or a matrix whose rows are contiguous.
  Rows rows() const;

  // Contiguous floats of any type, as rows of the last dimension.
  Rows flat_rows() const;

  // Floats of any type and strides.
  void* data() const { return data_; }
  DType float_type() const;

 private:
  void* contiguous(py::handle dtype) const;

  const char* name_;
  bool present_;
  int dims_;
  void* data_ = nullptr;
  py::handle dtype_;
  std::array<int64_t, 3> sizes_{}, strides_{};
};

// torch.get_num_threads()
int thread_count();

// Raises IndexError unless 0 <= id < vocab.
inline void check_id(int64_t id, int64_t vocab, const char* name) {
  if (id >= 0 && id < vocab) return;
  throw py::index_error(std::string(name) + " holds the id " + std::to_string(id) +
                        ", outside the vocabulary of " + std::to_string(vocab));
}

// Raises ValueError unless every value lies in [low, high]. Null passes.
void check_range(const int64_t* values, int64_t count, int64_t low, int64_t high, const char* name);

}  // namespace glat
