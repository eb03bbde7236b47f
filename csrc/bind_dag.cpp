#include "csrc/module.h"

namespace glat {
namespace {

Dag checked_dag(py::handle links, py::handle input_lengths) {
  const Tensor table(links, "links", {kAny, kAny, kAny});
  const Dag dag{table.size(0), table.size(1), table.size(2), table.floats(),
                Tensor(input_lengths, "input_lengths", {table.size(0)}).ids()};
  check_range(dag.input_lengths, dag.batch, 0, dag.vertices, "input_lengths");
  return dag;
}

struct Matched {
  Matched(py::handle match, py::handle links, py::handle input_lengths, py::handle target_lengths)
      : dag(checked_dag(links, input_lengths)),
        scores(match, "match", {dag.batch, kAny, dag.vertices}),
        targets(scores.size(1)),
        lengths(Tensor(target_lengths, "target_lengths", {dag.batch}).ids()) {
    check_range(lengths, dag.batch, 0, targets, "target_lengths");
  }
  Dag dag;
  Tensor scores;
  int64_t targets;
  const int64_t* lengths;
};

void dag_loss(py::handle match, py::handle links, py::handle input_lengths,
              py::handle target_lengths, py::handle loss, py::handle visits, py::handle steps) {
  const Matched m(match, links, input_lengths, target_lengths);
  const auto [batch, vertices, reach] = std::array{m.dag.batch, m.dag.vertices, m.dag.steps};
  if (visits.is_none() != steps.is_none()) throw py::value_error("the posteriors go together");
  launch(kernels().dag_loss,
         {m.dag, m.targets, m.scores.floats(), m.lengths, Tensor(loss, "loss", {batch}).floats(),
          Tensor(visits, "visits", {batch, m.targets, vertices}).floats(),
          Tensor(steps, "steps", {batch, vertices, reach}).floats()});
}

void dag_align(py::handle match, py::handle links, py::handle input_lengths,
               py::handle target_lengths, py::handle positions, py::handle score,
               py::handle feasible) {
  const Matched m(match, links, input_lengths, target_lengths);
  launch(kernels().dag_align, {m.dag, m.targets, m.scores.floats(), m.lengths,
                               Tensor(positions, "out", {m.dag.batch, m.dag.vertices}).ids(),
                               Tensor(score, "score", {m.dag.batch}).floats(),
                               Tensor(feasible, "feasible", {m.dag.batch}).flags()});
}

void dag_decode(py::handle tokens, py::handle token_scores, py::handle links,
                py::handle input_lengths, int64_t pad_id, int64_t method, py::handle out,
                py::handle out_lengths) {
  const Dag dag = checked_dag(links, input_lengths);
  check_range(&method, 1, 0, static_cast<int64_t>(DagMethod::kViterbi), "method");
  const auto by_vertex = [&](py::handle t, const char* name) {
    return Tensor(t, name, {dag.batch, dag.vertices});
  };
  launch(kernels().dag_decode,
         {dag, by_vertex(tokens, "tokens").ids(), by_vertex(token_scores, "token_scores").floats(),
          static_cast<DagMethod>(method), pad_id, by_vertex(out, "out").ids(),
          Tensor(out_lengths, "out", {dag.batch}).ids()});
}

}  // namespace

void bind_dag(py::module_& module) {
  module.def("dag_loss", dag_loss);
  module.def("dag_align", dag_align);
  module.def("dag_decode", dag_decode);
}

}  // namespace glat
