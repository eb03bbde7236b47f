// Attention for one query in each row. Reading the keys is all its cost, so each is read once,
// where it lies, for every head.
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/rows.h"

namespace glat::GLAT_ISA {
namespace {

class Step {
 public:
  static int64_t floats(const StepAttention& a) {
    return 3 * padded(a.heads * a.head_width) + a.heads * padded(a.capacity);
  }

  Step(const StepAttention& a, int64_t row, float* scratch)
      : a_(a),
        row_(row),
        width_(a.heads * a.head_width),
        count_(min(max<int64_t>(a.counts[row], 1), a.capacity)),
        scratch_(scratch) {}

  void run() const {
    if (a_.new_keys.data) {
      append(a_.new_keys, a_.keys);
      append(a_.new_values, a_.values);
    }
    score();
    for (int64_t head = 0; head < a_.heads; ++head) normalise(head);
    mix();
  }

 private:
  float* spare(int which) const { return scratch_ + which * padded(width_); }
  float* scores(int64_t head) const { return spare(3) + head * padded(count_); }

  int64_t place(int64_t key) const {
    return min(max<int64_t>(a_.places[row_ * a_.capacity + key], 0), a_.memory_rows - 1);
  }

  const float* fetch(const Rows& from, int64_t key) const {
    const char* next = static_cast<char*>(address(from, place(min(key + 1, count_ - 1))));
    for (int64_t i = 0; i < width_ * size_of(from.dtype); i += 64) __builtin_prefetch(next + i);
    return read(from, place(key), width_, spare(0));
  }

  void append(const Rows& from, const Rows& to) const {
    copy_out(read(from, row_, width_, spare(0)), width_, address(to, place(count_ - 1)), to.dtype);
  }

  void score() const {
    const float* query = read(a_.queries, row_, width_, spare(1));
    const int64_t part = a_.head_width;
    for (int64_t key = 0; key < count_; ++key) {
      const float* k = fetch(a_.keys, key);
      for (int64_t head = 0, at = 0; head < a_.heads; ++head, at += part) {
        Floats sum{};
        each_vector(part, [&](int64_t i, int n) {
          sum = fma(load(query + at + i, n), load(k + at + i, n), sum);
        });
        scores(head)[key] = lane_sum(sum) * a_.scale;
      }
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

  void mix() const {
    float* out = stage(a_.out, row_, spare(2));
    const int64_t part = a_.head_width;
    fill(out, width_, 0);
    for (int64_t key = 0; key < count_; ++key) {
      const float* v = fetch(a_.values, key);
      for (int64_t head = 0, at = 0; head < a_.heads; ++head, at += part) {
        const Floats weight = splat(scores(head)[key]);
        each_vector(part, [&](int64_t i, int n) {
          store(out + at + i, fma(weight, load(v + at + i, n), load(out + at + i, n)), n);
        });
      }
    }
    commit(a_.out, row_, width_, out);
  }

  const StepAttention& a_;
  const int64_t row_, width_, count_;
  float* const scratch_;
};

}  // namespace

void step_attention(const StepAttention& a, int threads) {
  parallel(threads, a.rows, a.capacity * a.heads * a.head_width, Step::floats(a),
           [&](int64_t begin, int64_t end, float* scratch) {
             for (int64_t row = begin; row < end; ++row) Step(a, row, scratch).run();
           });
}

}  // namespace glat::GLAT_ISA
