// Tensors as kernel arguments, for both the CPU and the CUDA module. These check no values.
#pragma once

#include "csrc/tensor.h"

namespace glat {

inline GlanceSample view_sample(py::handle pred, py::handle target, py::handle given,
                                int64_t pad_id, py::handle ratios, float ratio, int count,
                                int64_t seed, py::handle mask, py::handle distance) {
  const Tensor targets(target, "target", {kAny, kAny});
  const int64_t batch = targets.size(0), length = targets.size(1);
  return {batch,
          length,
          Tensor(pred, "pred", {batch, length}).ids(),
          targets.ids(),
          Tensor(given, "distance", {batch}).ids(),
          pad_id,
          ratio,
          Tensor(ratios, "ratio", {batch}).floats(),
          static_cast<Count>(count),
          static_cast<uint64_t>(seed),
          Tensor(mask, "mask", {batch, length}).flags(),
          Tensor(distance, "out", {batch}).ids()};
}

inline CtcCollapse view_collapse(py::handle tokens, py::handle lengths, int64_t blank,
                                 int64_t pad_id, py::handle out, py::handle out_lengths) {
  const Tensor input(tokens, "tokens", {kAny, kAny});
  const int64_t batch = input.size(0), frames = input.size(1);
  return {batch,
          frames,
          input.ids(),
          Tensor(lengths, "lengths", {batch}).ids(),
          blank,
          pad_id,
          Tensor(out, "out", {batch, frames}).ids(),
          Tensor(out_lengths, "out", {batch}).ids()};
}

inline Lattice view_lattice(py::handle scores, py::handle targets, py::handle input_lengths,
                            py::handle target_lengths, int64_t blank, int64_t vocab, bool compact) {
  const Tensor ids(targets, "targets", {kAny, kAny});
  const int64_t batch = ids.size(0), max_targets = ids.size(1);
  const Tensor table(scores, "scores", {batch, kAny, compact ? max_targets + 1 : vocab});
  check_id(blank, vocab, "blank");
  return {batch,
          table.size(1),
          max_targets,
          table.data(),
          table.float_type(),
          table.stride(0),
          table.stride(1),
          table.stride(2),
          compact,
          ids.ids(),
          Tensor(input_lengths, "input_lengths", {batch}).ids(),
          Tensor(target_lengths, "target_lengths", {batch}).ids(),
          blank};
}

inline CtcAlign view_alignment(const Lattice& lattice, int64_t pad_id, py::handle labels,
                               py::handle states, py::handle score, py::handle feasible,
                               py::handle next_labels) {
  const auto path = [&](py::handle out) {
    return Tensor(out, "out", {lattice.batch, lattice.frames}).ids();
  };
  return {lattice,
          pad_id,
          path(labels),
          path(states),
          path(next_labels),
          Tensor(score, "score", {lattice.batch}).floats(),
          Tensor(feasible, "feasible", {lattice.batch}).flags()};
}

}  // namespace glat
