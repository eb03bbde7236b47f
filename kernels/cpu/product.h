// Products of small matrices that lie in scratch memory.
#pragma once

#include "kernels/cpu/simd.h"

namespace glat::GLAT_ISA {

constexpr int kBlockRows = kLanes == 16 ? 8 : 4, kBlockColumns = 2 * kLanes;

// A size that is whole blocks, as rows or as columns.
inline int64_t blocked(int64_t n) { return ceil_div(n, kBlockColumns) * kBlockColumns; }

// A matrix with any strides.
struct Strided {
  const float* data;
  int64_t row, column;
};

// out[rows, columns] = a[rows, depth] b[depth, columns]. Both sizes are `blocked`.
inline void multiply(Strided a, const float* b, float* out, int64_t rows, int64_t columns,
                     int64_t depth) {
  for (int64_t i = 0; i < rows; i += kBlockRows) {
    for (int64_t j = 0; j < columns; j += kBlockColumns) {
      Floats sums[kBlockRows][2] = {};
      for (int64_t k = 0; k < depth; ++k) {
        const Floats first = load(b + k * columns + j), second = load(b + k * columns + j + kLanes);
#pragma GCC unroll 8
        for (int n = 0; n < kBlockRows; ++n) {
          const Floats x = splat(a.data[(i + n) * a.row + k * a.column]);
          sums[n][0] = fma(x, first, sums[n][0]);
          sums[n][1] = fma(x, second, sums[n][1]);
        }
      }
#pragma GCC unroll 8
      for (int n = 0; n < kBlockRows; ++n) {
        store(out + (i + n) * columns + j, sums[n][0]);
        store(out + (i + n) * columns + j + kLanes, sums[n][1]);
      }
    }
  }
}

// Copies row(i), for each i below `count`, into out[blocked(count), blocked(width)]; the rest is 0.
template <class Row>
void copy_rows(Row row, int64_t count, int64_t width, float* out) {
  const int64_t stride = blocked(width);
  for (int64_t i = 0; i < count; ++i) {
    const float* from = row(i);
    for (int64_t k = 0; k < stride; k += kLanes) {
      const int n = min<int64_t>(kLanes, width - k);
      store(out + i * stride + k, n > 0 ? load(from + k, n) : Floats{});
    }
  }
  fill(out + count * stride, (blocked(count) - count) * stride, 0);
}

// Both sizes are `blocked`.
inline void transposed(const float* from, int64_t rows, int64_t columns, float* out) {
  for (int64_t i = 0; i < rows; i += kLanes) {
    for (int64_t j = 0; j < columns; j += kLanes) {
      Floats block[kLanes];
      for (int n = 0; n < kLanes; ++n) block[n] = load(from + (i + n) * columns + j);
      transpose(block);
      for (int n = 0; n < kLanes; ++n) store(out + (j + n) * rows + i, block[n]);
    }
  }
}

}  // namespace glat::GLAT_ISA
