// Bias, any activation, a gate and dropout. The backward pass computes them again from the input.
#include "kernels/cpu/activation.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/random.h"
#include "kernels/cpu/rows.h"

namespace glat::GLAT_ISA {
namespace {

int64_t input_width(const Activate& a) { return a.gated ? 2 * a.width : a.width; }

template <class Function>
void forward_row(const Activate& a, Function function, int64_t r, const float* bias,
                 float* scratch) {
  const int64_t width = a.width;
  const Dropper drop(a.dropout, r);
  const float* input = read(a.input, r, input_width(a), scratch + width);
  const auto biased = [&](int64_t i, int n) { return load(input + i, n) + load(bias + i, n); };
  float* out = stage(a.out, r, scratch);
  each_vector(width, [&](int64_t i, int n) {
    const Floats value = function(biased(i, n)).value;
    store(out + i, drop(a.gated ? value * biased(width + i, n) : value, i), n);
  });
  commit(a.out, r, width, out);
}

template <class Function>
void backward_row(const ActivateBackward& b, Function function, int64_t r, const float* bias,
                  float* scratch) {
  const Activate& a = b.forward;
  const int64_t width = a.width, inputs = input_width(a);
  const Dropper drop(a.dropout, r);
  const float* input = read(a.input, r, inputs, scratch + inputs);
  const float* upstream = read(a.out, r, width, scratch + 2 * inputs);
  float* grad = stage(b.grad_input, r, scratch);
  float* sums = b.sums ? b.sums + r / kSumBlock * inputs : nullptr;
  const auto biased = [&](int64_t i, int n) { return load(input + i, n) + load(bias + i, n); };
  const auto put = [&](int64_t i, int n, Floats g) {
    store(grad + i, g, n);
    if (sums) store(sums + i, load(sums + i, n) + g, n);
  };
  each_vector(width, [&](int64_t i, int n) {
    const Activated y = function(biased(i, n));
    const Floats g = drop(load(upstream + i, n), i);
    put(i, n, (a.gated ? g * biased(width + i, n) : g) * y.slope);
    if (a.gated) put(width + i, n, g * y.value);
  });
  commit(b.grad_input, r, inputs, grad);
}

}  // namespace

void activate(const Activate& a, int threads) {
  const int64_t inputs = input_width(a);
  parallel(threads, a.rows, 2 * inputs, 3 * inputs,
           [&](int64_t begin, int64_t end, float* scratch) {
             const float* bias = read(a.bias, 0, inputs, scratch + 2 * inputs);
             with_activation(a.activation, [&](auto function) {
               for (int64_t r = begin; r < end; ++r) forward_row(a, function, r, bias, scratch);
             });
           });
}

void activate_backward(const ActivateBackward& b, int threads) {
  const Activate& a = b.forward;
  const int64_t inputs = input_width(a);
  parallel(threads, ceil_div(a.rows, kSumBlock), 2 * kSumBlock * inputs, 4 * inputs,
           [&](int64_t begin, int64_t end, float* scratch) {
             const float* bias = read(a.bias, 0, inputs, scratch + 3 * inputs);
             if (b.sums) fill(b.sums + begin * inputs, (end - begin) * inputs, 0);
             with_activation(a.activation, [&](auto function) {
               for (int64_t r = begin * kSumBlock; r < min(a.rows, end * kSumBlock); ++r) {
                 backward_row(b, function, r, bias, scratch);
               }
             });
           });
}

}  // namespace glat::GLAT_ISA
