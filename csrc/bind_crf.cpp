#include "csrc/module.h"

namespace glat {
namespace {

Crf checked_crf(py::handle scores, py::handle ids, py::handle left, py::handle right,
                py::handle lengths) {
  const Tensor table(scores, "scores", {kAny, kAny, kAny}), rows(left, "left", {kAny, kAny});
  const int64_t batch = table.size(0), positions = table.size(1), width = table.size(2);
  const Crf c{batch,
              positions,
              width,
              rows.size(0),
              rows.size(1),
              table.floats(),
              Tensor(ids, "ids", {batch, positions, width}).ids(),
              rows.floats(),
              Tensor(right, "right", {rows.size(0), rows.size(1)}).floats(),
              Tensor(lengths, "lengths", {batch}).ids()};
  check_range(c.lengths, batch, 0, width ? positions : 0, "lengths");
  for (int64_t b = 0; b < batch; ++b) {
    const int64_t* own = c.ids + b * positions * width;
    for (int64_t n = 0; n < c.lengths[b] * width; ++n) check_id(own[n], c.vocab, "ids");
  }
  return c;
}

const int64_t* checked_places(const Crf& c, py::handle targets) {
  const int64_t* places = Tensor(targets, "targets", {c.batch, c.positions}).ids();
  for (int64_t b = 0; b < c.batch; ++b) {
    check_range(places + b * c.positions, c.lengths[b], 0, c.width - 1, "targets");
  }
  return places;
}

float* by_candidate(const Crf& c, py::handle tensor) {
  return Tensor(tensor, "out", {c.batch, c.positions, c.width}).floats();
}

void crf_loss(py::handle scores, py::handle ids, py::handle left, py::handle right,
              py::handle lengths, py::handle targets, py::handle loss, py::handle incoming) {
  const Crf c = checked_crf(scores, ids, left, right, lengths);
  launch(kernels().crf_loss, {c, checked_places(c, targets),
                              Tensor(loss, "loss", {c.batch}).floats(), by_candidate(c, incoming)});
}

void crf_backward(py::handle scores, py::handle ids, py::handle left, py::handle right,
                  py::handle lengths, py::handle targets, py::handle incoming, py::handle factors,
                  py::handle by_scores, py::handle by_left, py::handle by_right) {
  const Crf c = checked_crf(scores, ids, left, right, lengths);
  launch(kernels().crf_backward,
         {c, checked_places(c, targets), by_candidate(c, incoming),
          Tensor(factors, "factors", {c.batch}).floats(), by_candidate(c, by_scores),
          Tensor(by_left, "out", {c.vocab, c.rank}).floats(),
          Tensor(by_right, "out", {c.vocab, c.rank}).floats()});
}

void crf_decode(py::handle scores, py::handle ids, py::handle left, py::handle right,
                py::handle lengths, int64_t pad_id, py::handle tokens, py::handle score) {
  const Crf c = checked_crf(scores, ids, left, right, lengths);
  launch(kernels().crf_decode, {c, pad_id, Tensor(tokens, "out", {c.batch, c.positions}).ids(),
                                Tensor(score, "score", {c.batch}).floats()});
}

}  // namespace

void bind_crf(py::module_& module) {
  module.def("crf_loss", crf_loss);
  module.def("crf_backward", crf_backward);
  module.def("crf_decode", crf_decode);
}

}  // namespace glat
