// Attention over packed sentences. One head of one sentence fits the L1 cache, so each is done
// whole. Scores are kept as [key, query]: a vector runs across queries, and the softmax needs no
// sum across lanes.
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/rows.h"

namespace glat::GLAT_ISA {
namespace {

// A matrix in scratch, whose rows are whole vectors.
struct Tile {
  float* data;
  int64_t stride;
  float* operator[](int64_t row) const { return data + row * stride; }
};

// The left factor of a product: a tile, as it stands or transposed.
struct Factor {
  const float* data;
  int64_t row_step, depth_step;
};
Factor plain(Tile t) { return {t.data, t.stride, 1}; }
Factor transposed(Tile t) { return {t.data, 1, t.stride}; }

// Fetches one head's rows, a few at a time, while the head before it is computed. The hardware
// cannot foresee such short runs.
class Prefetch {
 public:
  Prefetch(const Attention& a, int64_t item) : a_(a), column_(item % a.heads * a.head_width) {
    if (const int64_t b = item / a.heads; b < a.batch) {
      query_ = a.query_offsets[b], queries_end_ = a.query_offsets[b + 1];
      key_ = a.key_offsets[b], keys_end_ = a.key_offsets[b + 1];
    }
  }

  void more() {
    if (query_ < queries_end_) part(a_.queries, query_), part(a_.out, query_++);
    if (key_ < keys_end_) part(a_.keys, key_), part(a_.values, key_++);
  }

 private:
  void part(const Rows& rows, int64_t row) const {
    const char* at = static_cast<char*>(address(rows, row, column_));
    for (int64_t i = 0; i < a_.head_width * size_of(rows.dtype); i += 64) {
      __builtin_prefetch(at + i, 0, 2);
    }
  }

  const Attention& a_;
  const int64_t column_;
  int64_t query_ = 0, queries_end_ = 0, key_ = 0, keys_end_ = 0;
};

template <int kRows, int kVectors>
inline void product_block(Factor a, Tile b, Tile c, int64_t row, int64_t column, int64_t depth) {
  Floats sums[kRows][kVectors] = {};
  const float *left = a.data + row * a.row_step, *right = b.data + column;
  for (int64_t k = 0; k < depth; ++k, left += a.depth_step, right += b.stride) {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const Floats x = splat(left[r * a.row_step]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] = fma(x, load(right + v * kLanes), sums[r][v]);
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) store(c[row + r] + column + v * kLanes, sums[r][v]);
  }
}

template <int kRows, int kVectors>
void product_columns(Factor a, Tile b, Tile c, int64_t rows, int64_t column, int64_t depth,
                     Prefetch& ahead) {
  if constexpr (kRows > 1) {
    if (rows < kRows)
      return product_columns<kRows / 2, kVectors>(a, b, c, rows, column, depth, ahead);
  }
  // The last block overlaps the one before it, rather than being a smaller one.
  for (int64_t row = 0; row < rows; row += kRows) {
    for (int r = 0; r < kRows; r += 2) ahead.more();
    product_block<kRows, kVectors>(a, b, c, min(row, rows - kRows), column, depth);
  }
}

// c [rows, c.stride] = a [rows, depth] x b [depth, c.stride]
void product(Factor a, Tile b, Tile c, int64_t rows, int64_t depth, Prefetch& ahead) {
  int64_t column = 0;
  if constexpr (kLanes == 16) {  // AVX-512 has the registers for wider blocks
    for (; column + 4 * kLanes <= c.stride; column += 4 * kLanes) {
      product_columns<4, 4>(a, b, c, rows, column, depth, ahead);
    }
  }
  for (; column + 2 * kLanes <= c.stride; column += 2 * kLanes) {
    product_columns<4, 2>(a, b, c, rows, column, depth, ahead);
  }
  if (column < c.stride) product_columns<8, 1>(a, b, c, rows, column, depth, ahead);
}

// One head of one sentence, and the scratch that its tiles are cut from.
class Head {
 public:
  Head(const Attention& a, int64_t item, float* scratch)
      : a_(a), item_(item), head_(item % a.heads), free_(scratch), ahead_(a, item + 1) {
    const int64_t b = item / a.heads;
    first_query_ = a.query_offsets[b];
    first_key_ = a.key_offsets[b];
    queries_ = a.query_offsets[b + 1] - first_query_;
    keys_ = a.key_offsets[b + 1] - first_key_;
  }

  static int64_t floats(const Attention& a) {
    const int64_t queries = padded(a.max_queries), keys = padded(a.max_keys);
    return (5 * queries + 3 * keys) * padded(a.head_width) + (2 * keys + 1) * queries + keys +
           kLanes;
  }

  void forward() {
    if (queries_ == 0) return;
    const Tile q = fetch(a_.queries, first_query_, queries_);
    const Tile p = scores(fetch(a_.keys, first_key_, keys_), q);
    for (int64_t i = 0; i < queries_; i += kLanes) {
      Floats top = splat(-kInf), total{};
      for (int64_t k = 0; k < keys_; ++k) top = max(top, load(p[k] + i));
      for (int64_t k = 0; k < keys_; ++k) {
        const Floats e = exp((load(p[k] + i) - top) * scale_);
        store(p[k] + i, e);
        total += e;
      }
      const Floats inverse = 1.f / total;
      for (int64_t k = 0; k < keys_; ++k) store(p[k] + i, load(p[k] + i) * inverse);
      for (int64_t j = 0; a_.lse && j < min<int64_t>(kLanes, queries_ - i); ++j) {
        lse(i + j) = top[j] * scale_ + __builtin_logf(total[j]);
      }
    }
    product(transposed(p), fetch(a_.values, first_key_, keys_), q, queries_, keys_, ahead_);
    put(q, a_.out, first_query_, queries_);
  }

  // With dP = V dO^T, the scores' gradient is P (dP - sum over keys of P dP).
  void backward(const AttentionBackward& grads) {
    const Tile q = fetch(a_.queries, first_query_, queries_), k = fetch(a_.keys, first_key_, keys_);
    const Tile upstream = fetch(a_.out, first_query_, queries_);
    const Tile v = fetch(a_.values, first_key_, keys_);
    const Tile p = scores(k, q), ds = against(v, upstream), shifts = take(1, queries_);
    for (int64_t i = 0; i < shifts.stride; ++i) shifts[0][i] = i < queries_ ? -lse(i) : 0;
    for (int64_t i = 0; i < queries_; i += kLanes) {
      const Floats shift = load(shifts[0] + i);
      Floats mean{};
      for (int64_t j = 0; j < keys_; ++j) {
        const Floats weight = exp(fma(load(p[j] + i), splat(scale_), shift));
        store(p[j] + i, weight);
        mean = fma(weight, load(ds[j] + i), mean);
      }
      for (int64_t j = 0; j < keys_; ++j) {
        store(ds[j] + i, load(p[j] + i) * (load(ds[j] + i) - mean) * scale_);
      }
    }
    if (grads.grad_bias) sum_by_distance(ds, grads.grad_bias + item_ * bias_columns());
    product(plain(p), upstream, v, keys_, queries_, ahead_);
    put(v, grads.grad_values, first_key_, keys_);
    product(plain(ds), q, v, keys_, queries_, ahead_);
    put(v, grads.grad_keys, first_key_, keys_);
    product(transposed(ds), k, q, queries_, keys_, ahead_);
    put(q, grads.grad_queries, first_query_, queries_);
  }

 private:
  float& lse(int64_t query) const { return a_.lse[(first_query_ + query) * a_.heads + head_]; }

  Tile take(int64_t rows, int64_t columns) {
    const Tile tile{free_, padded(columns)};
    free_ += rows * tile.stride;
    return tile;
  }

  // This head's columns of some rows, as fp32, with zeros up to whole vectors.
  Tile fetch(const Rows& from, int64_t first, int64_t rows) {
    const int64_t width = a_.head_width;
    const Tile tile = take(rows, width);
    for (int64_t r = 0; r < rows; ++r) {
      if (width < tile.stride) store(tile[r + 1] - kLanes, Floats{});
      copy_in(address(from, first + r, head_ * width), from.dtype, width, tile[r]);
    }
    return tile;
  }

  void put(Tile tile, const Rows& to, int64_t first, int64_t rows) const {
    for (int64_t r = 0; r < rows; ++r) {
      copy_out(tile[r], a_.head_width, address(to, first + r, head_ * a_.head_width), to.dtype);
    }
  }

  // [key, query]: the dot product of each row of one tile with each row of the other.
  Tile against(Tile by_key, Tile by_query) {
    const Tile flipped = take(by_query.stride, queries_), out = take(keys_, queries_);
    for (int64_t row = 0; row < queries_; row += kLanes) {
      for (int64_t column = 0; column < by_query.stride; column += kLanes) {
        Floats block[kLanes];
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) {
          block[i] = row + i < queries_ ? load(by_query[row + i] + column) : Floats{};
        }
        transpose(block);
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) store(flipped[column + i] + row, block[i]);
      }
    }
    product(plain(by_key), flipped, out, keys_, a_.head_width, ahead_);
    return out;
  }

  int64_t bias_columns() const { return 2 * a_.bias.reach + 1; }

  // Further out, every key would be at one end of the table too.
  int64_t anchor(int64_t query) const {
    return min(max(a_.bias.anchors[first_query_ + query], -a_.bias.reach), keys_ + a_.bias.reach);
  }

  // Calls near(key, column) for the keys that have a column of the bias table to themselves, and
  // far(begin, end, column) for the two runs of keys that share its ends.
  template <class Near, class Far>
  void each_distance(int64_t query, Near near, Far far) const {
    const int64_t reach = a_.bias.reach;
    const int64_t anchor = this->anchor(query);
    const int64_t seen = a_.causal ? min(keys_, query + 1) : keys_;
    const int64_t begin = min(max<int64_t>(anchor - reach + 1, 0), seen);
    const int64_t end = min(anchor + reach, seen);
    far(0, begin, 0);
    for (int64_t k = begin; k < end; ++k) near(k, k - anchor + reach);
    far(end, seen, 2 * reach);
  }

  // The scores are yet to be scaled, so the bias is divided by the scale.
  void add_bias(Tile scores) {
    const int64_t reach = a_.bias.reach;
    const float *table = a_.bias.table + head_ * bias_columns() + reach, inverse = 1 / scale_;
    const auto bias = [&](int64_t distance) {
      return table[min(max(distance, -reach), reach)] * inverse;
    };
    float* run = take(1, keys_ + kLanes)[0];
    for (int64_t i = 0; i < queries_; i += kLanes) {
      Ints anchors{};
      for (int lane = 0; lane < kLanes; ++lane) anchors[lane] = anchor(min(i + lane, queries_ - 1));
      const int32_t last = reduce(anchors, [](Ints a, Ints b) { return max(a, b); });
      // Neighbours are nearly always anchored close together. Then their biases for one key lie
      // within a vector of the run of distances.
      if (const Ints behind = last - anchors; !lane_bits(behind >= kLanes)) {
        for (int64_t k = 0; k < keys_ + kLanes; ++k) run[k] = bias(k - last);
        for (int64_t k = 0; k < keys_; ++k) {
          store(scores[k] + i, load(scores[k] + i) + shuffle(load(run + k), behind));
        }
        continue;
      }
      for (int64_t k = 0; k < keys_; ++k) {
        for (int lane = 0; lane < kLanes; ++lane) scores[k][i + lane] += bias(k - anchors[lane]);
      }
    }
  }

  // The bias's gradient, from that of the scores before their scale.
  void sum_by_distance(Tile grad, float* sums) const {
    const float inverse = 1 / scale_;
    fill(sums, bias_columns(), 0);
    for (int64_t i = 0; i < queries_; ++i) {
      each_distance(
          i, [&](int64_t k, int64_t column) { sums[column] += grad[k][i] * inverse; },
          [&](int64_t begin, int64_t end, int64_t column) {
            float sum = 0;
            for (int64_t k = begin; k < end; ++k) sum += grad[k][i];
            sums[column] += sum * inverse;
          });
    }
  }

  Tile scores(Tile keys, Tile queries) {
    const Tile out = against(keys, queries);
    if (a_.bias.table) add_bias(out);
    for (int64_t k = 1; a_.causal && k < keys_; ++k) {
      for (int64_t i = 0; i < min(k, queries_); ++i) out[k][i] = -kInf;
    }
    return out;
  }

  const Attention& a_;
  const int64_t item_, head_;
  const float scale_ = a_.scale;
  float* free_;
  Prefetch ahead_;
  int64_t first_query_, first_key_, queries_, keys_;
};

template <class Body>
void each_head(const Attention& a, int threads, Body body) {
  const int64_t cost = (a.max_queries + a.max_keys) * a.head_width * 4;
  parallel(threads, a.batch * a.heads, cost, Head::floats(a),
           [&](int64_t begin, int64_t end, float* scratch) {
             for (int64_t item = begin; item < end; ++item) body(Head(a, item, scratch));
           });
}

}  // namespace

void attention(const Attention& a, int threads) {
  each_head(a, threads, [](Head head) { head.forward(); });
}

void attention_backward(const AttentionBackward& a, int threads) {
  each_head(a.forward, threads, [&](Head head) { head.backward(a); });
}

}  // namespace glat::GLAT_ISA
