// Paths through a directed acyclic graph. A vector runs along one vertex's links, which stay in the
// cache for all the targets.
//
// onward[r, i] scores the ways from vertex i to the last that have r more vertices after i.
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/softmax.h"

namespace glat::GLAT_ISA {
namespace {

class Graph {
 public:
  // Its paths have `count` vertices; or with `any_length`, at most so many.
  Graph(const Dag& dag, int64_t b, int64_t count, bool any_length, float* scratch)
      : size(dag.input_lengths[b]),
        count(count),
        dag_(dag),
        any_length_(any_length),
        links_(dag.links + b * dag.vertices * dag.steps),
        scratch_(scratch) {}

  bool may_have_path() const { return count > 0 && count <= size && (count > 1 || size == 1); }
  float* table(int which, int64_t r) const { return scratch_ + (which * count + r) * size; }
  float* onward(int64_t r) const { return table(0, r); }
  const float* links(int64_t i) const { return links_ + i * dag_.steps; }

  // How many of vertex i's links leave room for r more vertices.
  int64_t reach(int64_t i, int64_t r) const { return min(dag_.steps, size - r - i); }

  // Calls body(r) for each number of vertices that can follow vertex i, which is not the last.
  template <class Body>
  void each_rest(int64_t i, Body body) const {
    const int64_t least = any_length_ ? 1 : max<int64_t>(1, count - 1 - i);
    for (int64_t r = least; r < min(count, size - i); ++r) body(r);
  }

  // `own(r, i)` is a vertex's score, and `combine(r, i)` that of all that follows it.
  template <class Own, class Combine>
  void sweep(Own own, Combine combine) const {
    fill(onward(0), count * size, -kInf);
    onward(0)[size - 1] = own(0, size - 1);
    for (int64_t i = size - 2; i >= 0; --i) {
      each_rest(i, [&](int64_t r) { onward(r)[i] = own(r, i) + combine(r, i); });
    }
  }

  // Calls body(k, lanes, scores) over the ways on from vertex i.
  template <class Body>
  void each_way(int64_t i, int64_t ways, const float* ahead, Body body) const {
    const float* link = links(i);
    each_vector(ways, [&](int64_t k, int n) {
      body(k, n, load(link + k, n, -kInf) + (ahead ? load(ahead + i + 1 + k, n) : Floats{}));
    });
  }

  // NaN counts as -inf.
  float best(int64_t i, int64_t ways, const float* ahead) const {
    Floats top = splat(-kInf);
    each_way(i, ways, ahead, [&](int64_t, int, Floats v) { top = max(v, top); });
    return lane_max(top);
  }
  float best(int64_t r, int64_t i) const { return best(i, reach(i, r), onward(r - 1)); }

  // The nearest of the best next vertices.
  int64_t follow(int64_t i, int64_t ways, const float* ahead) const {
    const float top = best(i, ways, ahead);
    for (int64_t k = 0; top > -kInf && k < ways; ++k) {
      if (links(i)[k] + (ahead ? ahead[i + 1 + k] : 0) == top) return i + 1 + k;
    }
    return i + 1;
  }

  // Calls visit(vertex) along the best path that has r vertices after the first.
  template <class Visit>
  void walk(int64_t r, Visit visit) const {
    for (int64_t i = 0;; i = follow(i, reach(i, r), onward(r - 1)), --r) {
      visit(i);
      if (r == 0) return;
    }
  }

  const int64_t size, count;

 private:
  const Dag& dag_;
  const bool any_length_;
  const float* const links_;
  float* const scratch_;
};

// Each way's share of its vertex's sum is exp(way - top) / total. The posterior flows along those
// shares from the first vertex, so no second recursion is needed.
void loss_row(const DagLoss& a, int64_t b, float* scratch) {
  const Dag& dag = a.dag;
  const Graph g(dag, b, a.target_lengths[b], false, scratch);
  const int64_t first = b * a.targets * dag.vertices;
  const auto at = [&](int64_t r) { return first + (g.count - 1 - r) * dag.vertices; };
  const auto tops = [&](int64_t r) { return g.table(1, r); };
  const auto totals = [&](int64_t r) { return g.table(2, r); };
  a.loss[b] = kInf;
  if (g.may_have_path()) {
    const auto log_sum = [&](int64_t r, int64_t i) {
      const float best = g.best(r, i), top = best > -kInf ? best : 0;
      Floats sum{};
      g.each_way(i, g.reach(i, r), g.onward(r - 1),
                 [&](int64_t, int, Floats v) { sum += exp(v - top); });
      return (tops(r)[i] = top) + __builtin_logf(totals(r)[i] = lane_sum(sum));
    };
    g.sweep([&](int64_t r, int64_t i) { return a.match[at(r) + i]; }, log_sum);
    a.loss[b] = -g.onward(g.count - 1)[0];
  }
  if (!a.visits) return;

  float* steps = a.steps + b * dag.vertices * dag.steps;
  fill(a.visits + first, a.targets * dag.vertices, 0);
  fill(steps, dag.vertices * dag.steps, 0);
  if (!(a.loss[b] < kInf && a.loss[b] > -kInf)) return;
  a.visits[first] = 1;
  for (int64_t i = 0; i < g.size - 1; ++i, steps += dag.steps) {
    g.each_rest(i, [&](int64_t r) {
      const float here = a.visits[at(r) + i], top = tops(r)[i];
      if (!(here > 1e-18f)) return;
      const float share = here / totals(r)[i];
      float* next = a.visits + at(r - 1) + i + 1;
      g.each_way(i, g.reach(i, r), g.onward(r - 1), [&](int64_t k, int n, Floats v) {
        const Floats flow = probability(v - top) * share;
        store(steps + k, load(steps + k, n) + flow, n);
        store(next + k, load(next + k, n) + flow, n);
      });
    });
  }
}

void align_row(const DagAlign& a, int64_t b, float* scratch) {
  const Graph g(a.dag, b, a.target_lengths[b], false, scratch);
  const int64_t vertices = a.dag.vertices;
  int64_t* positions = a.positions + b * vertices;
  for (int64_t i = 0; i < vertices; ++i) positions[i] = -1;
  a.score[b] = -kInf;
  if (g.may_have_path()) {
    const auto own = [&](int64_t r, int64_t i) {
      return a.match[(b * a.targets + g.count - 1 - r) * vertices + i];
    };
    g.sweep(own, [&](int64_t r, int64_t i) { return g.best(r, i); });
    a.score[b] = max(g.onward(g.count - 1)[0], -kInf);
  }
  int64_t target = 0;
  a.feasible[b] = a.score[b] > -kInf;
  if (a.feasible[b]) g.walk(g.count - 1, [&](int64_t i) { positions[i] = target++; });
}

void decode_row(const DagDecode& a, int64_t b, float* scratch) {
  const int64_t vertices = a.dag.vertices;
  const Graph g(a.dag, b, a.dag.input_lengths[b], true, scratch);
  const float* scores = a.token_scores + b * vertices;
  int64_t *out = a.out + b * vertices, length = 0;
  const auto write = [&](int64_t i) { out[length++] = a.tokens[b * vertices + i]; };
  if (g.size > 0 && a.method == DagMethod::kViterbi) {
    g.sweep([&](int64_t, int64_t i) { return scores[i]; },
            [&](int64_t r, int64_t i) { return g.best(r, i); });
    int64_t chosen = -1;
    float best = -kInf;
    for (int64_t r = 0; r < g.size; ++r) {
      if (const float mean = g.onward(r)[0] / (r + 1); mean > best) best = mean, chosen = r;
    }
    if (chosen >= 0) g.walk(chosen, write);
  } else {
    const float* ahead = a.method == DagMethod::kLookahead ? scores : nullptr;
    for (int64_t i = 0; i < g.size; i = g.follow(i, g.reach(i, 1), ahead)) write(i);
  }
  a.out_lengths[b] = length;
  while (length < vertices) out[length++] = a.pad_id;
}

template <class Args>
void each_graph(const Args& a, int threads, int64_t rows, int tables,
                void (*body)(const Args&, int64_t, float*)) {
  const int64_t cells = rows * a.dag.vertices;
  parallel(threads, a.dag.batch, max(cells, a.dag.vertices) * a.dag.steps / 4, tables * cells,
           [&](int64_t begin, int64_t end, float* scratch) {
             for (int64_t b = begin; b < end; ++b) body(a, b, scratch);
           });
}

}  // namespace

void dag_loss(const DagLoss& a, int threads) { each_graph(a, threads, a.targets, 3, loss_row); }

void dag_align(const DagAlign& a, int threads) { each_graph(a, threads, a.targets, 1, align_row); }

void dag_decode(const DagDecode& a, int threads) {
  each_graph(a, threads, a.method == DagMethod::kViterbi ? a.dag.vertices : 0, 1, decode_row);
}

}  // namespace glat::GLAT_ISA
