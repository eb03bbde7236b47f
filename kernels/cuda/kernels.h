// The CUDA kernels' interface. Pointers are the device's, so callers check shapes but not values: a
// kernel flags the row of a bad one. Nothing here waits for the device.
#pragma once

#include "kernels/cpu/kernels.h"

namespace glat::gpu {

// A cudaStream_t.
using Stream = void*;

// As GlanceSample, with a seed that may be on the device instead.
struct Draw : GlanceSample {
  const int64_t* seed_at;
};

// Each [batch, length]. All null for a draw alone.
struct Tokens {
  const int64_t *inputs, *revealed;
  int64_t *new_inputs, *new_target;
};

// The rows of the embeddings' gradient that were revealed.
struct WordGradients {
  int64_t rows, width, vocab;
  Rows grad;
  const int64_t* ids;    // [rows], sorted; those outside the vocabulary are skipped
  const int64_t* order;  // [rows]: each id's row of grad
  float scale;
  float* out;  // [vocab, width]; the rows of other ids are left alone
};

// Why the kernels cannot run on the current device, or "" if they can.
const char* problem();

// The 32-bit words of scratch that an alignment needs for each row.
int64_t align_scratch(int64_t frames, int64_t max_targets);

void glance_sample(const Draw&, const Tokens&, Stream);
void replace(const Replace&, int64_t vocab, Stream);
void glance(const Draw&, const Replace&, int64_t vocab, Stream);
void word_gradients(const WordGradients&, Stream);
void ctc_collapse(const CtcCollapse&, Stream);
void ctc_align(const CtcAlign&, int64_t vocab, uint32_t* scratch, Stream);

}  // namespace glat::gpu
