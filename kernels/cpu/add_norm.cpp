// stream += dropout(branch + bias), then the layer norm of the stream.
#include "kernels/cpu/moments.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/random.h"
#include "kernels/cpu/rows.h"

namespace glat::GLAT_ISA {

void add_norm(const AddNorm& a, int threads) {
  const int64_t width = a.width;
  parallel(threads, a.rows, 2 * width, 4 * width, [&](int64_t begin, int64_t end, float* scratch) {
    const float* bias = read(a.bias, 0, width, scratch + width);
    const float* gain = read(a.gain, 0, width, scratch + 2 * width);
    const float* shift = read(a.shift, 0, width, scratch + 3 * width);
    for (int64_t r = begin; r < end; ++r) {
      const Dropper drop(a.dropout, r);
      const float* branch = read(a.branch, r, width, scratch);
      const float* old = a.stream ? a.stream + r * width : nullptr;
      float* stream = a.out_stream + r * width;
      each_vector(width, [&](int64_t i, int n) {
        const Floats added = drop(load(branch + i, n) + load(bias + i, n), i);
        store(stream + i, old ? added + load(old + i, n) : added, n);
      });
      const Moments m = moments(stream, width, a.norm);
      float* normed = stage(a.normed, r, scratch);
      each_vector(width, [&](int64_t i, int n) {
        const Floats unit = (load(stream + i, n) - m.mean) * m.inverse_deviation;
        store(normed + i, fma(unit, load(gain + i, n), load(shift + i, n)), n);
      });
      commit(a.normed, r, width, normed);
    }
  });
}

// With u the normalised stream and g = gain * grad_normed, the norm's gradient is
// (g - mean(g) - u mean(g u)) / deviation. Without centring, mean(g) drops out.
void add_norm_backward(const AddNormBackward& a, int threads) {
  const int64_t width = a.width;
  const auto backward_row = [&](int64_t r, const float* gain, float* sums, float* scratch) {
    const auto add_to = [&](int which, int64_t i, int n, Floats v) {
      store(sums + which * width + i, load(sums + which * width + i, n) + v, n);
    };
    const float* stream = a.stream + r * width;
    const float* grad = read(a.grad_normed, r, width, scratch);
    const Moments m = moments(stream, width, a.norm);
    Floats sum{}, along{};
    each_vector(width, [&](int64_t i, int n) {
      const Floats unit = (load(stream + i, n) - m.mean) * m.inverse_deviation;
      const Floats upstream = load(grad + i, n), g = upstream * load(gain + i, n);
      sum += g;
      along = fma(g, unit, along);
      add_to(1, i, n, upstream * unit);
      add_to(2, i, n, upstream);
    });
    const float mean = a.norm.centred ? lane_sum(sum) / width : 0, slope = lane_sum(along) / width;
    const Dropper drop(a.dropout, r);
    const float* carried = a.grad_stream + r * width;
    float *out = a.out_stream + r * width, *branch = stage(a.out_branch, r, scratch);
    each_vector(width, [&](int64_t i, int n) {
      const Floats unit = (load(stream + i, n) - m.mean) * m.inverse_deviation;
      const Floats g = load(grad + i, n) * load(gain + i, n);
      Floats total = (g - mean - unit * slope) * m.inverse_deviation + load(carried + i, n);
      store(out + i, total, n);
      total = drop(total, i);
      store(branch + i, total, n);
      add_to(0, i, n, total);
    });
    commit(a.out_branch, r, width, branch);
  };
  parallel(threads, ceil_div(a.rows, kSumBlock), 4 * kSumBlock * width, 2 * width,
           [&](int64_t begin, int64_t end, float* scratch) {
             const float* gain = read(a.gain, 0, width, scratch + width);
             fill(a.sums + begin * 3 * width, (end - begin) * 3 * width, 0);
             for (int64_t r = begin * kSumBlock; r < min(a.rows, end * kSumBlock); ++r) {
               backward_row(r, gain, a.sums + r / kSumBlock * 3 * width, scratch);
             }
           });
}

}  // namespace glat::GLAT_ISA
