#include "csrc/module.h"
#include "csrc/views.h"

namespace glat {
namespace {

void glance_sample(py::handle pred, py::handle target, py::handle given, int64_t pad_id,
                   py::handle ratios, float ratio, int count, int64_t seed, py::handle mask,
                   py::handle distance) {
  const GlanceSample a =
      view_sample(pred, target, given, pad_id, ratios, ratio, count, seed, mask, distance);
  check_range(a.given, a.batch, 0, INT64_MAX, "distance");
  for (int64_t b = 0; a.ratios && b < a.batch; ++b) {
    if (a.ratios[b] >= 0 && a.ratios[b] <= 3e38f) continue;
    throw py::value_error("ratio must lie between 0 and 3e38, not " + std::to_string(a.ratios[b]));
  }
  launch(kernels().glance_sample, a);
}

struct Revealed {
  Revealed(py::handle ids, py::handle flags, int64_t rows, int64_t vocab, const char* name)
      : tokens(Tensor(ids, name, {rows}).ids()), mask(Tensor(flags, "mask", {rows}).flags()) {
    for (int64_t r = 0; r < rows; ++r) check_id(mask[r] ? tokens[r] : 0, vocab, name);
  }
  const int64_t* tokens;
  const uint8_t* mask;
};

void replace(py::handle hidden, py::handle weight, py::handle tokens, py::handle mask, float scale,
             py::handle out) {
  const Tensor source(hidden, "hidden", {kAny, kAny});
  const int64_t rows = source.size(0), width = source.size(1);
  const Tensor words(weight, "weight", {kAny, width}), result(out, "out", {rows, width});
  if (result.float_type() != source.float_type()) throw py::type_error("out must be like hidden");
  const Revealed revealed(tokens, mask, rows, words.size(0), "a revealed position of tokens");
  launch(kernels().replace, {rows, width, source.rows(), words.rows(), revealed.tokens,
                             revealed.mask, scale, result.rows()});
}

void replace_backward(py::handle grad, py::handle tokens, py::handle mask, float scale,
                      py::handle grad_hidden, py::handle grad_weight) {
  const Tensor upstream(grad, "grad", {kAny, kAny});
  const int64_t rows = upstream.size(0), width = upstream.size(1);
  const Tensor hidden(grad_hidden, "grad_hidden", {rows, width});
  const Tensor weight(grad_weight, "grad_weight", {kAny, width});
  if (hidden.float_type() != upstream.float_type()) {
    throw py::type_error("grad_hidden must be like grad");
  }
  const Revealed revealed(tokens, mask, rows, weight.data() ? weight.size(0) : INT64_MAX, "tokens");
  launch(kernels().replace_backward, {rows, width, upstream.rows(), revealed.tokens, revealed.mask,
                                      scale, hidden.rows(), weight.floats()});
}

void reveal_tokens(py::handle inputs, py::handle tokens, py::handle target, py::handle mask,
                   int64_t pad_id, py::handle new_inputs, py::handle new_target) {
  const Tensor drawn(mask, "mask", {kAny, kAny});
  const int64_t batch = drawn.size(0), length = drawn.size(1);
  const auto ids = [&](py::handle t) { return Tensor(t, "ids", {batch, length}).ids(); };
  launch(kernels().reveal_tokens, {batch * length, ids(inputs), ids(tokens), ids(target),
                                   drawn.flags(), pad_id, ids(new_inputs), ids(new_target)});
}

void edit_distance(py::handle a, py::handle b, py::handle a_lengths, py::handle b_lengths, bool lcs,
                   py::handle out) {
  const Tensor left(a, "a", {kAny, kAny}), right(b, "b", {left.size(0), kAny});
  const int64_t batch = left.size(0);
  const int64_t* n = Tensor(a_lengths, "a_lengths", {batch}).ids();
  const int64_t* m = Tensor(b_lengths, "b_lengths", {batch}).ids();
  check_range(n, batch, 0, left.size(1), "a_lengths");
  check_range(m, batch, 0, right.size(1), "b_lengths");
  launch(kernels().edit_distance, {batch, left.size(1), right.size(1), left.ids(), right.ids(), n,
                                   m, lcs, Tensor(out, "out", {batch}).ids()});
}

}  // namespace

void bind_glance(py::module_& module) {
  module.def("reveal_tokens", reveal_tokens);
  module.def("edit_distance", edit_distance);
  module.def("glance_sample", glance_sample);
  module.def("replace", replace);
  module.def("replace_backward", replace_backward);
}

}  // namespace glat
