// Attention over a KV cache, for a step of one token or of a tree of them. A query's keys are read
// where they lie, and summed in the order of their positions: so a node of a tree gets the very
// bits that plain steps would give it.
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/rows.h"

namespace glat::GLAT_ISA {
namespace {

// The keys that a sentence had before this step.
int64_t cached(const StepAttention& a, int64_t b) {
  if (a.new_keys.data) return min(max<int64_t>(a.counts[b], 0), a.capacity - a.nodes);
  return min(max<int64_t>(a.counts[b], 1), a.capacity);
}

int64_t place(const StepAttention& a, int64_t b, int64_t key) {
  return min(max<int64_t>(a.places[b * a.capacity + key], 0), a.memory_rows - 1);
}

void append(const StepAttention& a, int64_t row, float* scratch) {
  const int64_t b = row / a.nodes, width = a.heads * a.head_width;
  const int64_t to = place(a, b, cached(a, b) + row % a.nodes);
  copy_out(read(a.new_keys, row, width, scratch), width, address(a.keys, to), a.keys.dtype);
  copy_out(read(a.new_values, row, width, scratch), width, address(a.values, to), a.values.dtype);
}

// Fetches a sentence's keys and values a few lines at a time, while the one before it is computed.
class Prefetch {
 public:
  Prefetch(const StepAttention& a, int64_t b)
      : a_(a), b_(b), keys_(b < a.batch ? cached(a, b) : 0) {}

  void more(int64_t bytes) {
    if (__builtin_expect(at_ >= end_, false) && !next_key()) return;
    for (int64_t i = 0; i < bytes; i += 64) __builtin_prefetch(at_ + i, 0, 2);
    at_ += bytes;
  }

  void rest() {
    while (key_ < keys_) more(256);
  }

 private:
  bool next_key() {
    if (key_ == keys_) return false;
    const int64_t row = place(a_, b_, key_++);
    at_ = static_cast<char*>(address(a_.keys, row));
    end_ = static_cast<char*>(address(a_.values, row, a_.heads * a_.head_width));
    return true;
  }

  const StepAttention& a_;
  const int64_t b_, keys_;
  int64_t key_ = 0;
  const char *at_ = nullptr, *end_ = nullptr;
};

template <DType kType>
class Query {
 public:
  static int64_t floats(const StepAttention& a) {
    return 2 * padded(a.heads * a.head_width) + (2 + a.heads) * padded(a.capacity);
  }

  Query(const StepAttention& a, int64_t row, float* scratch)
      : a_(a),
        row_(row),
        width_(a.heads * a.head_width),
        seen_(reinterpret_cast<int64_t*>(scratch)),
        spare_(scratch + 2 * padded(a.capacity)) {
    list_keys();
  }

  __attribute__((flatten)) void run(Prefetch ahead) const {
    const float* query = read(a_.queries, row_, width_, spare_);
    float* out = stage(a_.out, row_, spare_ + padded(width_));
    for (int64_t head = 0; head < a_.heads; ++head) {
      // The usual width is unrolled.
      a_.head_width == 64 ? score(query, head, 64, ahead)
                          : score(query, head, a_.head_width, ahead);
      normalise(head);
    }
    for (int64_t head = 0; head < a_.heads; ++head) mix(head, out, ahead);
    ahead.rest();
    commit(a_.out, row_, width_, out);
  }

 private:
  static constexpr int64_t kBytes = kType == DType::kF32 ? 4 : 2;
  static constexpr int kHeld = 4;  // vectors of a sum that stay in registers

  float* scores(int64_t head) const { return spare_ + 2 * padded(width_) + head * padded(count_); }

  static Floats fetch(const char* from, int64_t i, int n) {
    if constexpr (kType == DType::kF32) return load(reinterpret_cast<const float*>(from) + i, n);
    Halves h{};
    __builtin_memcpy(&h, from + 2 * i, 2 * n);
    return widen(h, kType);
  }

  // As offsets in bytes.
  void list_keys() {
    const int64_t b = row_ / a_.nodes, before = cached(a_, b), step = a_.keys.stride * kBytes;
    const auto parent = [&](int64_t node) {
      const int64_t named = a_.parents ? a_.parents[b * a_.nodes + node] : -1;
      return named < node ? named : -1;
    };
    const int64_t own = a_.new_keys.data ? row_ % a_.nodes : -1;
    count_ = before;
    for (int64_t node = own; node >= 0; node = parent(node)) ++count_;
    for (int64_t key = 0; key < before; ++key) seen_[key] = step * place(a_, b, key);
    for (int64_t node = own, key = count_; node >= 0; node = parent(node)) {
      seen_[--key] = step * place(a_, b, before + node);
    }
    for (int64_t key = count_; key % kLanes; ++key) seen_[key] = seen_[0];
  }

  void score(const float* query, int64_t head, int64_t part, Prefetch& ahead) const {
    const char* keys = static_cast<char*>(a_.keys.data) + head * part * kBytes;
    query += head * part;
    for (int64_t first = 0; first < count_; first += kLanes) {
      Floats sums[kLanes];
#pragma GCC unroll 16
      for (int key = 0; key < kLanes; ++key) {
        Floats sum{};
        each_vector(part, [&](int64_t i, int n) {
          sum = fma(load(query + i, n), fetch(keys + seen_[first + key], i, n), sum);
        });
        sums[key] = sum;
        ahead.more(part * kBytes);
      }
      store(scores(head) + first, lane_sums(sums) * a_.scale);
    }
  }

  void normalise(int64_t head) const {
    float* row = scores(head);
    if (a_.bias) {
      const float* here = a_.bias + head * (2 * a_.reach + 1) + a_.reach;
      for (int64_t key = 0; key < count_; ++key) row[key] += here[max(key + 1 - count_, -a_.reach)];
    }
    Floats tops = splat(-kInf), totals{};
    each_vector(count_, [&](int64_t i, int n) { tops = max(tops, load(row + i, n, -kInf)); });
    const float top = lane_max(tops);
    each_vector(count_, [&](int64_t i, int n) {
      const Floats e = exp(load(row + i, n, -kInf) - top);
      store(row + i, e);
      totals += e;
    });
    const float inverse = 1 / lane_sum(totals);
    for (int64_t i = 0; i < count_; i += kLanes) store(row + i, load(row + i) * inverse);
  }

  void mix(int64_t head, float* out, Prefetch& ahead) const {
    const int64_t end = (head + 1) * a_.head_width;
    int64_t at = head * a_.head_width;
    for (; at + kHeld * kLanes <= end; at += kHeld * kLanes) {
      mix<kHeld>(head, at, kLanes, out, ahead);
    }
    each_vector(end - at, [&](int64_t i, int n) { mix<1>(head, at + i, n, out, ahead); });
  }

  template <int kVectors>
  void mix(int64_t head, int64_t at, int n, float* out, Prefetch& ahead) const {
    const float* weights = scores(head);
    const char* values = static_cast<char*>(a_.values.data);
    Floats sums[kVectors] = {};
    for (int64_t key = 0; key < count_; ++key) {
      ahead.more(kVectors * kLanes * kBytes);
      for (int v = 0; v < kVectors; ++v) {
        sums[v] = fma(splat(weights[key]), fetch(values + seen_[key], at + v * kLanes, n), sums[v]);
      }
    }
    for (int v = 0; v < kVectors; ++v) store(out + at + v * kLanes, sums[v], n);
  }

  const StepAttention& a_;
  const int64_t row_, width_;
  int64_t* const seen_;
  float* const spare_;
  int64_t count_;
};

template <DType kType>
void attend(const StepAttention& a, int threads) {
  parallel(
      threads, a.batch * a.nodes, a.capacity * a.heads * a.head_width, Query<kType>::floats(a),
      [&](int64_t begin, int64_t end, float* scratch) {
        for (int64_t row = begin; row < end; ++row) {
          const bool sentence_follows = (row + 1) % a.nodes == 0 && row + 1 < end;
          Query<kType>(a, row, scratch).run({a, sentence_follows ? row / a.nodes + 1 : a.batch});
        }
      });
}

}  // namespace

void step_attention(const StepAttention& a, int threads) {
  if (const int64_t width = a.heads * a.head_width; a.new_keys.data) {
    parallel(threads, a.batch * a.nodes, width, width,
             [&](int64_t begin, int64_t end, float* scratch) {
               for (int64_t row = begin; row < end; ++row) append(a, row, scratch);
             });
  }
  if (a.keys.dtype == DType::kF32) return attend<DType::kF32>(a, threads);
  if (a.keys.dtype == DType::kF16) return attend<DType::kF16>(a, threads);
  attend<DType::kBF16>(a, threads);
}

}  // namespace glat::GLAT_ISA
