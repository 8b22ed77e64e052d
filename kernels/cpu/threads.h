// Threading. OpenMP gives the kernels torch's own pool, so the two never compete for cores.
#pragma once

#include <omp.h>
#include <pthread.h>

#include <atomic>
#include <exception>

#include "layout.h"
#include "memory.h"

namespace CHANNELKAN_NAMESPACE {

// A child of fork() inherits the pool's bookkeeping but not its threads, and would wait for them
// for ever. Dissolving the pool first lets each process start a new one when it needs it.
inline void survive_fork() {
  pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
}

// Calls body(task) for each task, in no fixed order.
template <class Body>
void parallel_for(Index tasks, int threads, const Body& body) {
  if (threads == 1 || tasks <= 1) {
    for (Index task = 0; task < tasks; ++task) body(task);
    return;
  }
  std::atomic<Index> next = 0;
  std::exception_ptr failure;
  // Always the whole team: libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel num_threads(threads)
  try {
    const Index team = omp_get_num_threads();
    for (Index task = omp_get_thread_num(); task < tasks; task = team + next++) body(task);
  } catch (...) {
#pragma omp critical
    failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

// Calls body(begin, end) once on each thread. Thread i always gets the ith range, so it finds in
// its own cache what it made in an earlier call.
template <class Body>
void parallel_shares(Index items, int threads, const Body& body) {
  const Index shares = std::min<Index>(items, threads);
  parallel_for(shares, threads,
               [&](Index i) { body(items * i / shares, items * (i + 1) / shares); });
}

// Calls body(job, threads for that job). Each thread takes whole jobs, which keeps their data in
// its cache; the jobs left over are each shared by all threads.
template <class Body>
void parallel_jobs(Index jobs, int threads, const Body& body) {
  const Index whole = jobs - jobs % threads;
  parallel_for(whole, threads, [&](Index job) { body(job, 1); });
  for (Index job = whole; job < jobs; ++job) body(job, threads);
}

// Sets total[0, size) to the sum of what body(begin, end, sum) adds to `sum` over all items.
// The split is fixed, so results repeat bit for bit at one thread count; a fresh sum for every
// `run` items keeps rounding errors from piling up.
template <class Body>
void parallel_sum(Index items, Index run, int threads, float* total, Index size, const Body& body) {
  const Index parts = std::min<Index>(threads, items), stride = ceil_div(size, 16) * 16;
  Scratch<> others((parts - 1) * stride);
  parallel_for(parts, threads, [&](Index part) {
    const Index first = items * part / parts, last = items * (part + 1) / parts;
    float* sum = part ? others.data() + (part - 1) * stride : total;
    Scratch<> fresh(last - first > run ? size : 0);
    for (Index begin = first; begin < last; begin += run) {
      float* target = begin == first ? sum : fresh.data();
      std::fill_n(target, size, 0.f);
      body(begin, std::min(begin + run, last), target);
      if (target != sum) add_to(sum, target, size);
    }
  });
  for (Index part = 1; part < parts; ++part)
    add_to(total, others.data() + (part - 1) * stride, size);
}

}  // namespace CHANNELKAN_NAMESPACE
