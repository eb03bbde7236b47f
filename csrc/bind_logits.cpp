#include "csrc/module.h"

namespace glat {
namespace {

void tile_max(py::handle logits, py::handle bias, int64_t first_column, py::handle best,
              py::handle index, py::handle total) {
  const Tensor tile(logits, "logits", {kAny, kAny});
  const int64_t rows = tile.size(0), columns = tile.size(1);
  const Tensor leaders(best, "best", {rows, kAny});
  const int64_t k = leaders.size(1);
  check_range(&k, 1, 1, total.is_none() ? 1 : INT32_MAX, "k");
  launch(kernels().tile_max,
         {rows, columns, first_column, k, tile.rows(), Tensor(bias, "bias", {columns}).rows(),
          leaders.floats(), Tensor(index, "index", {rows, k}).ids(),
          Tensor(total, "total", {rows}).floats()});
}

Frames checked_frames(py::handle logits, py::handle members, bool normalise, py::handle ids,
                      py::handle live, int64_t blank, py::handle lse, py::handle picked,
                      py::handle repeats) {
  const Tensor chunk(logits, "logits", {kAny, kAny}), sparse(ids, "ids", {kAny, kAny});
  const Tensor alive(live, "live", {kAny});
  const int64_t rows = chunk.size(0), vocab = chunk.size(1), all = alive.size(0);
  const int64_t groups = sparse.size(0), slots = sparse.size(1);
  if (groups == 0 || all % groups != 0) throw py::value_error("ids fits no rows");
  const Frames a{rows,
                 vocab,
                 slots,
                 all / groups,
                 chunk.rows(),
                 normalise,
                 blank,
                 Tensor(members, "members", {rows}).ids(),
                 sparse.ids(),
                 alive.flags(),
                 Tensor(lse, "lse", {all}).floats(),
                 Tensor(repeats, "repeats", {all}).floats(),
                 Tensor(picked, "picked", {all, slots}).floats()};
  check_range(&blank, 1, -1, vocab - 1, "blank");
  check_range(a.members, rows, 0, all - 1, "members");
  return a;
}

void read_frames(py::handle logits, py::handle members, bool normalise, py::handle ids,
                 py::handle live, int64_t blank, py::handle lse, py::handle picked,
                 py::handle repeats) {
  const Frames a =
      checked_frames(logits, members, normalise, ids, live, blank, lse, picked, repeats);
  for (int64_t r = 0, checked = -1; r < a.rows; ++r) {
    if (a.members[r] / a.group == checked) continue;
    checked = a.members[r] / a.group;
    for (int64_t k = 0; k < a.slots; ++k) check_id(a.ids[checked * a.slots + k], a.vocab, "ids");
  }
  launch(kernels().read_frames, a);
}

void words_backward(py::handle logits, py::handle members, bool normalise, py::handle ids,
                    py::handle live, int64_t blank, py::handle lse, py::handle repeats,
                    py::handle by_picked, py::handle by_repeats, bool overlaps,
                    int64_t first_column, py::handle grad) {
  const Frames a =
      checked_frames(logits, members, normalise, ids, live, blank, lse, by_picked, repeats);
  check_range(&first_column, 1, 0, INT32_MAX, "first_column");
  const Tensor pairs(by_repeats, "by_repeats", {Tensor(live, "live", {kAny}).size(0)});
  launch(kernels().frames_backward, {a, a.picked, pairs.floats(), overlaps, first_column,
                                     Tensor(grad, "grad", {a.rows, a.vocab}).rows()});
}

// For whole rows of logits.
void frames_backward(py::handle logits, py::handle members, bool normalise, py::handle ids,
                     py::handle live, int64_t blank, py::handle lse, py::handle repeats,
                     py::handle by_picked, py::handle by_repeats, bool overlaps, py::handle grad) {
  words_backward(logits, members, normalise, ids, live, blank, lse, repeats, by_picked, by_repeats,
                 overlaps, 0, grad);
}

void softmax_loss(py::handle logits, py::handle members, py::handle ids, py::handle shares,
                  py::handle anchors, py::handle weights, float smoothing, py::handle loss) {
  const Tensor chunk(logits, "logits", {kAny, kAny}), losses(loss, "loss", {kAny});
  const Tensor sparse(ids, "ids", {kAny, kAny});
  const int64_t rows = chunk.size(0), vocab = chunk.size(1), all = losses.size(0);
  const int64_t groups = sparse.size(0), slots = sparse.size(1);
  if (slots == 0 || groups == 0 || all % groups != 0) throw py::value_error("ids fits no rows");
  const SoftmaxLoss args{rows,
                         vocab,
                         slots,
                         all / groups,
                         chunk.rows(),
                         Tensor(members, "members", {rows}).ids(),
                         sparse.ids(),
                         Tensor(shares, "shares", {all, slots}).floats(),
                         Tensor(anchors, "anchors", {all}).floats(),
                         Tensor(weights, "weights", {all}).floats(),
                         smoothing,
                         losses.floats()};
  check_range(args.members, rows, 0, all - 1, "members");
  for (int64_t r = 0; r < rows; ++r) {
    const int64_t* own = args.ids + args.members[r] / args.group * slots;
    check_id(own[0], vocab, "target");
    check_range(own, slots, -1, vocab - 1, "ids");
  }
  launch(kernels().softmax_loss, args);
}

void accumulate(py::handle part, py::handle total) {
  const Tensor sums(total, "total", {kAny, kAny});
  const int64_t rows = sums.size(0), columns = sums.size(1);
  launch(kernels().accumulate,
         {rows, columns, Tensor(part, "part", {rows, columns}).rows(), sums.floats()});
}

}  // namespace

void bind_logits(py::module_& module) {
  module.def("tile_max", tile_max);
  module.def("read_frames", read_frames);
  module.def("frames_backward", frames_backward);
  module.def("words_backward", words_backward);
  module.def("accumulate", accumulate);
  module.def("softmax_loss", softmax_loss);
}

}  // namespace glat
