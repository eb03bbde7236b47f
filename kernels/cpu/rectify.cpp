// Bias, ReLU and dropout, in place.
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/random.h"
#include "kernels/cpu/rows.h"

namespace glat::GLAT_ISA {

void rectify(const Rectify& a, int threads) {
  const int64_t width = a.width;
  parallel(threads, a.rows, width, 2 * width, [&](int64_t begin, int64_t end, float* scratch) {
    const float* bias = read(a.bias, 0, width, scratch + width);
    for (int64_t r = begin; r < end; ++r) {
      const Dropper drop(a.dropout, r);
      float* row = read(a.values, r, width, scratch);
      each_vector(width, [&](int64_t i, int n) {
        store(row + i, drop(max(Floats{}, load(row + i, n) + load(bias + i, n)), i), n);
      });
      commit(a.values, r, width, row);
    }
  });
}

// An output is positive only if it passed both the ReLU and dropout, so no mask is kept or redrawn.
void rectify_backward(const RectifyBackward& a, int threads) {
  const int64_t width = a.width;
  const float scale = 1 / (1 - a.rate);
  parallel(threads, ceil_div(a.rows, kSumBlock), kSumBlock * width, 2 * width,
           [&](int64_t begin, int64_t end, float* scratch) {
             if (a.sums) fill(a.sums + begin * width, (end - begin) * width, 0);
             for (int64_t r = begin * kSumBlock; r < min(a.rows, end * kSumBlock); ++r) {
               const float* values = read(a.values, r, width, scratch + width);
               float* grad = read(a.grad, r, width, scratch);
               float* sums = a.sums ? a.sums + r / kSumBlock * width : nullptr;
               each_vector(width, [&](int64_t i, int n) {
                 const Floats g = load(values + i, n) > 0 ? load(grad + i, n) * scale : Floats{};
                 store(grad + i, g, n);
                 if (sums) store(sums + i, load(sums + i, n) + g, n);
               });
               commit(a.grad, r, width, grad);
             }
           });
}

}  // namespace glat::GLAT_ISA
