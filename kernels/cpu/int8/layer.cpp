// A projection or a feed-forward block, with its bias, activation, residual sum and norm. A block
// of rows goes through all of them while it is in the L2 cache.
#include "kernels/cpu/activation.h"
#include "kernels/cpu/int8/rounding.h"
#include "kernels/cpu/int8/sparse.h"
#include "kernels/cpu/int8/tile.h"
#include "kernels/cpu/moments.h"
#include "kernels/cpu/parallel.h"

namespace glat::GLAT_ISA {
namespace {

constexpr int64_t kBlockRows = 72;
constexpr float kSparseShare = 0.7f;  // of the groups: with fewer to walk, skipping the rest pays

// Floats whose rows are `stride` apart.
struct Matrix {
  float* data;
  int64_t stride;
  float* operator[](int64_t row) const { return data + row * stride; }
};

// What becomes of a product on its way from the registers.
enum class Ending { kStore, kRelu, kAdd, kAddSparse };

class Block {
 public:
  // Rows that lie a power of two apart would compete for the same cache sets.
  static int64_t stride(int64_t columns) { return in_strips(columns) + kStrip; }
  static int64_t widest(const Int8Layer& a) { return max(a.first.inputs, a.last.inputs); }
  static int64_t mark_words(const Int8Layer& a) { return ceil_div(a.last.inputs, kMarkedBytes); }
  static int64_t floats(const Int8Layer& a, int64_t rows) {
    return 2 * in_strips(rows) + in_strips(rows * in_strips(widest(a)) / 4) +
           in_strips(2 * rows * mark_words(a)) + rows * stride(a.first.outputs);
  }

  Block(const Int8Layer& a, ThreadTeam team, int64_t first, int64_t rows, float* scratch)
      : a_(a), team_(team), first_(first), rows_(rows), lows_(scratch) {
    steps_ = lows_ + in_strips(rows);
    bytes_ = reinterpret_cast<uint8_t*>(steps_ + in_strips(rows));
    float* marks = steps_ + in_strips(rows) + in_strips(rows * in_strips(widest(a)) / 4);
    marks_ = reinterpret_cast<uint64_t*>(marks);
    inner_ = marks + in_strips(2 * rows * mark_words(a));
  }

  void run() const {
    const int64_t inputs = (a_.first.strips ? a_.first : a_.last).inputs, outputs = a_.last.outputs;
    const bool rectified = a_.first.strips && a_.activation == Activation::kRelu && !a_.gated;
    quantise({const_cast<float*>(a_.x) + first_ * inputs, inputs}, inputs, false);
    if (a_.first.strips) {
      const Matrix inner{inner_, stride(a_.first.outputs)};
      multiply(a_.first, rectified ? Ending::kRelu : Ending::kStore, inner);
      team_.meet();
      if (!rectified) activate(inner);
      quantise(inner, a_.last.inputs, rectified);
    }
    const Matrix out{a_.out + first_ * outputs, outputs};
    if (!a_.stream) return multiply(a_.last, Ending::kStore, out);
    const Matrix stream{a_.stream + first_ * outputs, outputs};
    multiply(a_.last, rectified && mostly_zeros() ? Ending::kAddSparse : Ending::kAdd, stream);
    team_.meet();
    normalise(stream, out);
  }

 private:
  // In place. A member goes on to quantise the same rows, so the team need not meet in between.
  void activate(Matrix inner) const {
    const int64_t width = a_.last.inputs;
    const bool gated = a_.gated;
    with_activation(a_.activation, [&](auto function) {
      for (int64_t r = team_.begin(rows_); r < team_.end(rows_); ++r) {
        float* row = inner[r];
        each_vector(width, [&](int64_t i, int n) {
          const Floats value = function(load(row + i, n)).value;
          store(row + i, gated ? value * load(row + width + i, n) : value, n);
        });
      }
    });
  }

  // Each row on a grid of its own, so that a sentence never depends on its neighbours.
  void quantise(Matrix from, int64_t width, bool marking) const {
    for (int64_t r = team_.begin(rows_); r < team_.end(rows_); ++r) {
      uint8_t* to = bytes_ + r * in_strips(width);
      const Grid grid = to_grid<kActivationBits>(from[r], width, from[r + 1], to);
      lows_[r] = grid.low;
      steps_[r] = grid.step;
      if (marking) mark_groups(to, padded(width), marks_ + r * mark_words(a_));
    }
    team_.meet();
  }

  // Of the tile that starts at `row`.
  MarkedGroups marked(int64_t row) const {
    return {marks_ + row * mark_words(a_), min<int64_t>(kTileRows, rows_ - row), mark_words(a_)};
  }

  bool mostly_zeros() const {
    int64_t count = 0;
    for (int64_t row = 0; row < rows_; row += kTileRows) count += marked(row).count();
    return 4 * count < kSparseShare * ceil_div(rows_, kTileRows) * a_.last.inputs;
  }

  // A panel stays in the cache for all the rows, while the next one is fetched.
  void multiply(const Packed& w, Ending ending, Matrix out) const {
    const int64_t depth = in_strips(w.inputs), groups = ceil_div(rows_, kTileRows);
    const int64_t tiles = ceil_div(w.outputs, kPanel) * groups;
    const int64_t share = min<int64_t>(64, ceil_div(4 * kPanel, groups));
    const int64_t step = ending == Ending::kAddSparse ? min<int64_t>(64, 3 * share) : share;
    const int64_t begin = team_.begin(tiles);
    int64_t column = begin / groups * kPanel, group = begin % groups;
    for (int64_t left = team_.end(tiles) - begin; left > 0; --left) {
      const int64_t row = group * kTileRows;
      const uintptr_t next = reinterpret_cast<uintptr_t>(w.strips) + (column + kPanel) * depth;
      const Ahead ahead{next + group * share * depth / 4, step};
      with_vectors(w.outputs - column, [&](auto vectors) {
        with_constant<kTileRows, 1>(rows_ - row, [&](auto rows) {
          constexpr int kRows = rows.value, kVectors = decltype(vectors)::value;
          const Whole<kWeightBytes> all;
          if (ending == Ending::kAddSparse) {
            multiply_tile<kRows, kVectors, true>(w, ending, out, row, column, marked(row), ahead);
          } else if (ending == Ending::kAdd) {
            multiply_tile<kRows, kVectors, true>(w, ending, out, row, column, all, ahead);
          } else {
            multiply_tile<kRows, kVectors, false>(w, ending, out, row, column, all, ahead);
          }
        });
      });
      if (++group < groups) continue;
      group = 0;
      column += kPanel;
    }
  }

  template <int kRows, int kVectors, bool kAdd, class Walk>
  __attribute__((noinline, flatten)) void multiply_tile(const Packed& w, Ending ending, Matrix out,
                                                        int64_t row, int64_t column, Walk walk,
                                                        Ahead ahead) const {
    const int64_t depth = in_strips(w.inputs), columns = w.outputs - column;
    const uint8_t* rows[kRows];
    for (int r = 0; r < kRows; ++r) rows[r] = bytes_ + (row + r) * depth;
    const float *lows = lows_ + row, *steps = steps_ + row;
    const float *scales = w.scales + column, *sums = w.sums + column, *bias = w.bias + column;
    // The last panel may end inside a vector, and then goes through a buffer.
    float buffer[kRows * kPanel];
    const bool whole = columns >= kVectors * kLanes;
    const Matrix to = whole ? Matrix{out[row] + column, out.stride} : Matrix{buffer, kPanel};
    const Floats floor = splat(ending == Ending::kRelu ? 0 : -kInf);
    for (int r = 0; r < kRows; ++r) {
      for (int i = 0; i < kVectors * kLanes; i += 16) __builtin_prefetch(to[r] + i);
      if (kAdd && !whole) {
        fill(to[r], kPanel, 0);
        __builtin_memcpy(to[r], out[row + r] + column, 4 * columns);
      }
    }
    const auto finish = [&](int r, int v, Floats total) {
      const int i = v * kLanes;
      const Floats offset = fma(splat(lows[r]), load(sums + i), load(bias + i));
      const Floats y = fma(total * load(scales + i), splat(steps[r]), offset);
      store(to[r] + i, kAdd ? load(to[r] + i) + y : max(floor, y));
    };
    tile<kRows, kVectors>(rows, w.strips + column * depth, depth, walk, ahead, finish);
    for (int r = 0; !whole && r < kRows; ++r) {
      __builtin_memcpy(out[row + r] + column, to[r], 4 * columns);
    }
  }

  void normalise(Matrix streams, Matrix out) const {
    const int64_t width = a_.last.outputs;
    const float *gain = a_.gain, *shift = a_.shift;
    for (int64_t r = team_.begin(rows_); r < team_.end(rows_); ++r) {
      const float* stream = streams[r];
      const Moments m = moments(stream, width, a_.norm);
      each_vector(width, [&](int64_t i, int n) {
        const Floats unit = (load(stream + i, n) - m.mean) * m.inverse_deviation;
        store(out[r] + i, fma(unit, load(gain + i, n), load(shift + i, n)), n);
      });
    }
  }

  const Int8Layer& a_;
  const ThreadTeam team_;
  const int64_t first_, rows_;
  float *lows_, *steps_, *inner_;
  uint8_t* bytes_;
  uint64_t* marks_;
};

}  // namespace

void int8_layer(const Int8Layer& a, int threads) {
  if (a.rows == 0) return;
  const int64_t weights = a.first.outputs * a.first.inputs + a.last.outputs * a.last.inputs;
  threads = team_size(threads, a.rows * weights);

  // With few rows, reading the weights costs most: the threads share one block, and split those.
  if (a.rows <= threads * kBlockRows) {
    const Scratch scratch(Block::floats(a, a.rows));
    return together(threads,
                    [&](ThreadTeam team) { Block(a, team, 0, a.rows, scratch.data()).run(); });
  }
  const int64_t groups = ceil_div(a.rows, kTileRows), floats = Block::floats(a, kBlockRows);
  const int64_t blocks = ceil_div(a.rows, threads * kBlockRows) * threads;
  const Scratch scratch(threads * floats);
  int64_t next = 0;
  together(threads, [&](ThreadTeam team) {
    for (int64_t b; (b = take_next(next)) < blocks;) {
      const int64_t first = groups * b / blocks * kTileRows;
      const int64_t end = min(a.rows, groups * (b + 1) / blocks * kTileRows);
      Block(a, ThreadTeam{}, first, end - first, scratch.data() + team.member * floats).run();
    }
  });
}

}  // namespace glat::GLAT_ISA
