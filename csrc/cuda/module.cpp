// The CUDA backend's extension module. Each function takes the stream's address first.
#include "csrc/views.h"
#include "kernels/cuda/kernels.h"

namespace glat {
namespace {

gpu::Stream stream_at(uintptr_t address) { return reinterpret_cast<gpu::Stream>(address); }

// The tuple that glance_sample/cuda.py makes.
gpu::Draw view_draw(const py::tuple& d, py::handle mask, py::handle distance) {
  return {view_sample(d[0], d[1], d[2], d[3].cast<int64_t>(), d[4], d[5].cast<float>(),
                      d[6].cast<int>(), d[8].cast<int64_t>(), mask, distance),
          Tensor(d[7], "seed", {}).ids()};
}

struct Replacement {
  Replacement(py::handle hidden, py::handle weight, py::handle tokens, py::handle mask, float scale,
              py::handle out) {
    const Tensor ids(tokens, "tokens", {kAny, kAny});
    const int64_t batch = ids.size(0), length = ids.size(1);
    const Tensor source(hidden, "hidden", {batch * length, kAny});
    const int64_t width = source.size(1);
    const Tensor words(weight, "weight", {kAny, width}), result(out, "out", {batch, length, width});
    if (result.float_type() != source.float_type()) throw py::type_error("out must be like hidden");
    args = {batch * length, width,
            source.rows(),  words.rows(),
            ids.ids(),      Tensor(mask, "mask", {batch, length}).flags(),
            scale,          result.flat_rows()};
    vocab = words.size(0);
  }
  Replace args;
  int64_t vocab;
};

void glance_tokens(uintptr_t stream, const py::tuple& draw, py::handle inputs, py::handle revealed,
                   py::handle new_inputs, py::handle new_target, py::handle mask,
                   py::handle distance) {
  const gpu::Draw a = view_draw(draw, mask, distance);
  const auto ids = [&](py::handle t) { return Tensor(t, "ids", {a.batch, a.length}).ids(); };
  gpu::glance_sample(a, {ids(inputs), ids(revealed), ids(new_inputs), ids(new_target)},
                     stream_at(stream));
}

void glance_sample(uintptr_t stream, const py::tuple& draw, py::handle mask, py::handle distance) {
  gpu::glance_sample(view_draw(draw, mask, distance), {}, stream_at(stream));
}

void replace(uintptr_t stream, py::handle hidden, py::handle weight, py::handle tokens,
             py::handle mask, float scale, py::handle out) {
  const Replacement words(hidden, weight, tokens, mask, scale, out);
  gpu::replace(words.args, words.vocab, stream_at(stream));
}

void glance(uintptr_t stream, const py::tuple& draw, py::handle hidden, py::handle weight,
            py::handle tokens, float scale, py::handle out, py::handle mask, py::handle distance) {
  const Replacement words(hidden, weight, tokens, mask, scale, out);
  gpu::glance(view_draw(draw, mask, distance), words.args, words.vocab, stream_at(stream));
}

void word_gradients(uintptr_t stream, py::handle grad, py::handle ids, py::handle order,
                    float scale, py::handle out) {
  const Tensor upstream(grad, "grad", {kAny, kAny});
  const int64_t rows = upstream.size(0), width = upstream.size(1);
  const Tensor sums(out, "out", {kAny, width});
  gpu::word_gradients({rows, width, sums.size(0), upstream.rows(), Tensor(ids, "ids", {rows}).ids(),
                       Tensor(order, "order", {rows}).ids(), scale, sums.floats()},
                      stream_at(stream));
}

void ctc_collapse(uintptr_t stream, py::handle tokens, py::handle lengths, int64_t blank,
                  int64_t pad_id, py::handle out, py::handle out_lengths) {
  gpu::ctc_collapse(view_collapse(tokens, lengths, blank, pad_id, out, out_lengths),
                    stream_at(stream));
}

void ctc_align(uintptr_t stream, py::handle scores, py::handle targets, py::handle input_lengths,
               py::handle target_lengths, int64_t blank, int64_t vocab, int64_t pad_id,
               py::handle scratch, py::handle labels, py::handle states, py::handle score,
               py::handle feasible, py::handle next_labels) {
  const Lattice in =
      view_lattice(scores, targets, input_lengths, target_lengths, blank, vocab, false);
  const Tensor words(scratch, "scratch", {in.batch, gpu::align_scratch(in.frames, in.max_targets)});
  gpu::ctc_align(view_alignment(in, pad_id, labels, states, score, feasible, next_labels), vocab,
                 reinterpret_cast<uint32_t*>(words.floats()), stream_at(stream));
}

}  // namespace
}  // namespace glat

PYBIND11_MODULE(_cuda, module) {
  using namespace glat;
  thread_count();  // looks torch up while only one thread can
  module.attr("DEVICE") = GLAT_DEVICE;
  module.def("problem", gpu::problem);
  module.def("glance_sample", glance_sample);
  module.def("glance_tokens", glance_tokens);
  module.def("replace", replace);
  module.def("glance", glance);
  module.def("word_gradients", word_gradients);
  module.def("ctc_collapse", ctc_collapse);
  module.def("ctc_align", ctc_align);
  module.def("align_scratch", gpu::align_scratch);
}
