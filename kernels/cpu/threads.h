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

// A team ends when its last thread does, and a thread whose core is busy can be many milliseconds
// late. This weighs what a caller's team saves against what it costs, and rests one that costs
// more.
class TeamAccount {
 public:
  [[gnu::noinline]] static TeamAccount& of_this_thread() {
    thread_local TeamAccount account;
    return account;
  }

  bool resting(double now) const { return now < back_at_; }

  // `saved` is how many seconds sooner the team ended than one thread would have.
  void record(double saved, double now) {
    balance_ += saved < 0 ? std::max(kLossWeight * saved, -kMostLoss) : saved;
    if (balance_ >= kMostCredit) balance_ = kMostCredit, rest_ = kShortestRest;
    if (balance_ > -kMostDebt) return;
    balance_ = 0, back_at_ = now + rest_;
    rest_ = std::min(4 * rest_, kLongestRest);
  }

 private:
  static constexpr double kLossWeight = 8;  // a late result does more harm than an early one good
  // It takes three stalls to start a rest, since a thread often wakes on its caller's core at
  // first.
  static constexpr double kMostLoss = 0.03, kMostDebt = 0.07, kMostCredit = 0.1;
  static constexpr double kShortestRest = 0.03, kLongestRest = 2;

  double balance_ = 0, rest_ = kShortestRest, back_at_ = 0;
};

// Calls body(task) for each task, in no fixed order.
template <class Body>
void parallel_for(Index tasks, int threads, const Body& body) {
  const double start = threads > 1 && tasks > 1 ? omp_get_wtime() : 0;
  if (threads == 1 || tasks <= 1 || TeamAccount::of_this_thread().resting(start)) {
    for (Index task = 0; task < tasks; ++task) body(task);
    return;
  }
  std::atomic<Index> next = 0;
  std::exception_ptr failure;
  double work = 0;
  // Always the whole team: libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel num_threads(threads) reduction(+ : work)
  try {
    const Index team = omp_get_num_threads();
    const double began = omp_get_wtime();
    for (Index task = omp_get_thread_num(); task < tasks; task = team + next++) body(task);
    work = omp_get_wtime() - began;
  } catch (...) {
#pragma omp critical
    failure = std::current_exception();
  }
  const double end = omp_get_wtime();
  TeamAccount::of_this_thread().record(work - (end - start), end);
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
