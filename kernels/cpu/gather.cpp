// Rows of a table, mixed, scaled and added to others: all that the network does between its layers.
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/parallel.h"

namespace glat::GLAT_ISA {

void gather(const Gather& a, int threads) {
  const int64_t width = a.width;
  const auto picked = [&](int64_t pick) {
    const int64_t row = a.index ? a.index[pick] : pick;
    return a.table + min(max<int64_t>(row, 0), a.table_rows - 1) * width;
  };
  parallel(threads, a.rows, a.picks * width / 4, 0, [&](int64_t begin, int64_t end, float*) {
    for (int64_t r = begin; r < end; ++r) {
      float* out = a.out + r * width;
      if (a.weights) fill(out, width, 0);
      for (int64_t pick = r * a.picks; a.weights && pick < (r + 1) * a.picks; ++pick) {
        if (a.weights[pick] == 0) continue;
        const float* row = picked(pick);
        const Floats weight = splat(a.weights[pick]);
        each_vector(width, [&](int64_t i, int n) {
          store(out + i, fma(weight, load(row + i, n), load(out + i, n)), n);
        });
      }
      const float* row = a.weights ? out : picked(r);
      const float* added = a.added ? a.added + r * width : nullptr;
      const float scale = a.scale;
      each_vector(width, [&](int64_t i, int n) {
        const Floats scaled = load(row + i, n) * scale;
        store(out + i, added ? scaled + load(added + i, n) : scaled, n);
      });
    }
  });
}

}  // namespace glat::GLAT_ISA
