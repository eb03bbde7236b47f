#pragma once

#include "kernels/cpu/parallel.h"

namespace glat::GLAT_ISA {

// One of some threads that go through the stages of a job together.
struct ThreadTeam {
  int member = 0, size = 1;

  // This member's share of [0, items).
  int64_t begin(int64_t items) const { return items * member / size; }
  int64_t end(int64_t items) const { return items * (member + 1) / size; }

  void meet() const {
    if (size == 1) return;
#pragma omp barrier
  }
};

// Fewer multiply-adds than this are done sooner than another thread wakes.
constexpr int64_t kInt8Grain = 1 << 21;

inline int team_size(int threads, int64_t multiply_adds) {
  return multiply_adds < kInt8Grain ? 1 : threads;
}

// Calls body(team) on at most `threads` threads.
template <class Body>
void together(int threads, Body body) {
  if (threads == 1) return body(ThreadTeam{});
#pragma omp parallel num_threads(threads)
  body(ThreadTeam{omp_get_thread_num(), omp_get_num_threads()});
}

inline int64_t take_next(int64_t& counter) {
  return __atomic_fetch_add(&counter, 1, __ATOMIC_RELAXED);
}

}  // namespace glat::GLAT_ISA
