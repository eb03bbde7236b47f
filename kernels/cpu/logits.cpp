// Reductions over a tile of logits, while it is still in the cache.
#include "kernels/cpu/leaders.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/rows.h"
#include "kernels/cpu/softmax.h"

namespace glat::GLAT_ISA {
namespace {

// The first index of `value`, which the row holds.
int64_t find(const float* row, int64_t n, float value) {
  for (int64_t i = 0;; i += kLanes) {
    const Floats v = load(row + i, min<int64_t>(kLanes, n - i), -kInf);
    if (const uint32_t hits = lane_bits(ordered(v) == value)) return i + __builtin_ctz(hits);
  }
}

// At least k of the row's values reach this, if that many lanes have one.
float kth_lane(Floats tops, int64_t k) {
  Ints reaching{};
  for (int lane = 0; lane < kLanes; ++lane) reaching -= tops <= tops[lane];
  return lane_max(reaching >= static_cast<int32_t>(min<int64_t>(k, kLanes + 1)) ? tops
                                                                                : splat(-kInf));
}

void fold_best(const TileMax& a, int64_t r, const float* row) {
  const float old = a.best[r], top = max(row_max(row, a.columns), old);
  if (top > old) {
    a.best[r] = top;
    a.index[r] = a.first_column + find(row, a.columns, top);
  }
  if (a.total && top > -kInf) {
    a.total[r] = a.total[r] * __builtin_expf(old - top) + sum_exp(row, a.columns, top);
  }
}

void fold_leaders(const TileMax& a, int64_t r, const float* row) {
  float* best = a.best + r * a.k;
  const Floats tops = lane_tops(row, a.columns);
  const float old = best[0], top = max(lane_max(tops), old), shift = top > -kInf ? top : 0;
  float floor = max(kth_lane(tops, a.k), best[a.k - 1]);
  Floats total{};
  each_vector(a.columns, [&](int64_t i, int lanes) {
    const Floats v = load(row + i, lanes, -kInf);
    total += exp(v - shift);
    for (uint32_t hits = ~lane_bits(v < floor) & ((1u << lanes) - 1); hits; hits &= hits - 1) {
      const int64_t at = i + __builtin_ctz(hits);
      rank(best, a.index + r * a.k, a.k, min(row[at], kInf), a.first_column + at);
      floor = max(floor, best[a.k - 1]);
    }
  });
  a.total[r] = a.total[r] * __builtin_expf(old - shift) + lane_sum(total);
}

// loss = (1 - e) (lse - anchor) + e (lse - mean logit)
// gradient = weight (softmax - (1 - e) shares - e / vocab)
void softmax_row(const SoftmaxLoss& a, int64_t r, float* scratch) {
  const int64_t member = a.members[r], vocab = a.vocab;
  const int64_t* ids = a.ids + member / a.group * a.slots;
  float* row = read(a.logits, r, vocab, scratch);
  const float anchor = a.anchors ? a.anchors[member] : row[ids[0]], top = row_max(row, vocab);
  Floats totals{}, gaps{};
  const char* next = static_cast<char*>(address(a.logits, r + 1));
  const int64_t bytes = size_of(a.logits.dtype);
  each_vector(vocab, [&](int64_t i, int lanes) {
    __builtin_prefetch(next + i * bytes, 0, 2);
    const Floats gap = load(row + i, lanes, top) - top;
    const Floats e = lanes == kLanes ? exp(gap) : (kLane < lanes ? exp(gap) : Floats{});
    store(row + i, e, lanes);
    totals += e;
    gaps += gap;
  });
  const float total = lane_sum(totals), sharp = 1 - a.smoothing;
  const float to_mean = a.smoothing > 0 ? -a.smoothing * lane_sum(gaps) / vocab : 0;
  a.loss[member] = __builtin_logf(total) + sharp * (top - anchor) + to_mean;
  if (!a.weights) return;

  const float weight = a.weights[member];
  const Floats scale = splat(weight / total), uniform = splat(-weight * a.smoothing / vocab);
  each_vector(vocab, [&](int64_t i, int lanes) {
    store(row + i, fma(load(row + i, lanes), scale, uniform), lanes);
  });
  for (int64_t k = 0; k < a.slots; ++k) {
    if (ids[k] >= 0)
      row[ids[k]] -= weight * sharp * (a.shares ? a.shares[member * a.slots + k] : 1);
  }
  commit(a.logits, r, vocab, row);
}

}  // namespace

void tile_max(const TileMax& a, int threads) {
  const int64_t n = a.columns;
  parallel(threads, a.rows, n, 2 * n, [&](int64_t begin, int64_t end, float* scratch) {
    const float* bias = a.bias.data ? read(a.bias, 0, n, scratch + n) : nullptr;
    for (int64_t r = begin; r < end; ++r) {
      float* row = read(a.logits, r, n, scratch);
      if (bias) {
        each_vector(n, [&](int64_t i, int lanes) {
          store(scratch + i, load(row + i, lanes) + load(bias + i, lanes), lanes);
        });
        row = scratch;
      }
      (a.k == 1 ? fold_best : fold_leaders)(a, r, row);
    }
  });
}

void softmax_loss(const SoftmaxLoss& a, int threads) {
  parallel(threads, a.rows, a.vocab, a.vocab, [&](int64_t begin, int64_t end, float* scratch) {
    for (int64_t r = begin; r < end; ++r) softmax_row(a, r, scratch);
  });
}

void accumulate(const Accumulate& a, int threads) {
  parallel(threads, a.rows, a.columns, a.columns, [&](int64_t begin, int64_t end, float* scratch) {
    for (int64_t r = begin; r < end; ++r) {
      const float* part = read(a.part, r, a.columns, scratch);
      float* total = a.total + r * a.columns;
      each_vector(a.columns, [&](int64_t i, int n) {
        __builtin_prefetch(total + i + 1024);
        store(total + i, load(total + i, n) + load(part + i, n), n);
      });
    }
  });
}

}  // namespace glat::GLAT_ISA
