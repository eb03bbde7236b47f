#include "csrc/tensor.h"

#include "csrc/program.h"

namespace glat {
namespace {

// Looked up once and never released: the interpreter may be gone when statics are destroyed.
struct Torch {
  py::handle module = py::module_::import("torch").release();
  py::handle get(const char* name) const { return py::object(module.attr(name)).release(); }

  py::handle int64 = get("int64"), boolean = get("bool"), float32 = get("float32"),
             float16 = get("float16"), bfloat16 = get("bfloat16"), uint8 = get("uint8"),
             int8 = get("int8"), int32 = get("int32"), get_num_threads = get("get_num_threads");
  py::handle is_here = PyUnicode_InternFromString("is_" GLAT_DEVICE),
             dtype = PyUnicode_InternFromString("dtype"),
             shape = PyUnicode_InternFromString("shape"),
             stride = PyUnicode_InternFromString("stride"),
             data_ptr = PyUnicode_InternFromString("data_ptr");
};

const Torch& torch() {
  static const Torch instance;
  return instance;
}

py::object call(py::handle object, py::handle method) {
  PyObject* result = PyObject_CallMethodNoArgs(object.ptr(), method.ptr());
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

}  // namespace

Tensor::Tensor(py::handle tensor, const char* name, std::initializer_list<int64_t> shape)
    : name_(name), present_(!tensor.is_none()), dims_(shape.size()) {
  if (!present_) return;
  if (recording) recording->tensors.push_back(py::reinterpret_borrow<py::object>(tensor));
  if (py::getattr(tensor, torch().is_here).ptr() != Py_True) {
    throw py::value_error(std::string(name) + " must be on " GLAT_DEVICE);
  }
  const py::tuple sizes = py::getattr(tensor, torch().shape),
                  strides = call(tensor, torch().stride);
  bool fits = sizes.size() == shape.size();
  for (int dim = 0; fits && dim < dims_; ++dim) {
    sizes_[dim] = PyLong_AsLongLong(PyTuple_GET_ITEM(sizes.ptr(), dim));
    strides_[dim] = PyLong_AsLongLong(PyTuple_GET_ITEM(strides.ptr(), dim));
    fits = shape.begin()[dim] == kAny || shape.begin()[dim] == sizes_[dim];
  }
  if (!fits) {
    throw py::value_error(std::string(name) +
                          " has the wrong shape: " + std::string(py::str(sizes)));
  }
  dtype_ = py::getattr(tensor, torch().dtype);  // torch keeps its dtypes alive
  data_ = PyLong_AsVoidPtr(call(tensor, torch().data_ptr).ptr());
  bool empty = false;
  for (int dim = 0; dim < dims_; ++dim) empty |= sizes_[dim] == 0;
  if (!data_ && !empty) throw py::value_error(std::string(name) + " has no storage");
}

void* Tensor::contiguous(py::handle dtype) const {
  if (!present_) return nullptr;
  if (!dtype_.is(dtype)) {
    throw py::type_error(std::string(name_) + " must be " + std::string(py::str(dtype)));
  }
  int64_t step = 1;
  bool dense = true;
  for (int dim = dims_ - 1; dim >= 0; step *= sizes_[dim--]) {
    dense &= sizes_[dim] == 1 || strides_[dim] == step;
  }
  if (!dense && step != 0) throw py::value_error(std::string(name_) + " must be contiguous");
  return data_;
}

int64_t* Tensor::ids() const { return static_cast<int64_t*>(contiguous(torch().int64)); }
int32_t* Tensor::ints() const { return static_cast<int32_t*>(contiguous(torch().int32)); }
uint8_t* Tensor::flags() const { return static_cast<uint8_t*>(contiguous(torch().boolean)); }
float* Tensor::floats() const { return static_cast<float*>(contiguous(torch().float32)); }
uint8_t* Tensor::bytes() const { return static_cast<uint8_t*>(contiguous(torch().uint8)); }
int8_t* Tensor::signed_bytes() const { return static_cast<int8_t*>(contiguous(torch().int8)); }
bool Tensor::has_signed_bytes() const { return dtype_.is(torch().int8); }

DType Tensor::float_type() const {
  if (dtype_.is(torch().float32)) return DType::kF32;
  if (dtype_.is(torch().bfloat16)) return DType::kBF16;
  if (dtype_.is(torch().float16)) return DType::kF16;
  throw py::type_error(std::string(name_) + " must be float32, float16 or bfloat16");
}

Rows Tensor::rows() const {
  if (!present_) return {};
  if (data_ && sizes_[dims_ - 1] > 1 && strides_[dims_ - 1] != 1) {
    throw py::value_error(std::string(name_) + " must have contiguous rows");
  }
  return {data_, float_type(), dims_ == 2 ? strides_[0] : 0};
}

Rows Tensor::flat_rows() const { return {contiguous(dtype_), float_type(), sizes_[dims_ - 1]}; }

int thread_count() { return torch().get_num_threads().cast<int>(); }

void check_range(const int64_t* values, int64_t count, int64_t low, int64_t high,
                 const char* name) {
  for (int64_t i = 0; values && i < count; ++i) {
    if (values[i] >= low && values[i] <= high) continue;
    throw py::value_error(std::string(name) + " holds " + std::to_string(values[i]) +
                          ", outside [" + std::to_string(low) + ", " + std::to_string(high) + "]");
  }
}

}  // namespace glat
