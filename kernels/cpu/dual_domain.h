// Scaling a link, and expanding it into its frequency and delay rows.
#pragma once

#include <limits>

#include "dft.h"
#include "threads.h"

namespace CHANNELKAN_NAMESPACE {

constexpr double kLinkHeadroom = 4;

// The sum of squares. Extreme amplitudes, whose squares leave fp32's range, are summed in fp64.
inline double energy(const float* values, Index count) {
  Vec sums[4] = {};
  Index i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    UNROLL for (int v = 0; v < 4; ++v) {
      const Vec value = load(values + i + v * kLanes);
      sums[v] += value * value;
    }
  }
  for (; i < count; i += kLanes) {
    const Vec value = load(values + i, count - i);
    sums[0] += value * value;
  }
  const Vec sum = sums[0] + sums[1] + sums[2] + sums[3];
  double total = 0;
  UNROLL for (int lane = 0; lane < kLanes; ++lane) total += sum[lane];
  if (total > 1e-24 && total < 1e36) return total;
  total = 0;
  for (i = 0; i < count; ++i) total += double(values[i]) * values[i];
  return total;
}

// What a link or a user is divided by, and its inverse, which stays finite for silence.
struct Scale {
  Scale(double energy, Index values, double headroom = 1)
      : divisor(headroom * std::sqrt(energy / values)),
        gain(std::min(1 / divisor, std::numeric_limits<float>::max())) {}

  float divisor, gain;
};

// pairs[links, steps, width, 2] to frequency and delay rows [links, 2 * steps, width].
inline void dual_domain(const float* pairs, float* frequency, float* delay, float* scales,
                        Index links, Index steps, Index width, int threads) {
  const Dft dft(width);
  const Index size = 2 * steps * width;
  parallel_shares(links, threads, [&](Index begin, Index end) {
    for (Index link = begin; link < end; ++link) {
      const Index at = link * size;
      const Scale scale(energy(pairs + at, size), steps * width, kLinkHeadroom);
      const Planes rows = Planes::stacked(frequency + at, steps, width);
      split_pairs(pairs + at, rows, steps, width, scale.gain);
      dft.inverse(rows, Planes::stacked(delay + at, steps, width), steps);
      scales[link] = scale.divisor;
    }
  });
}

}  // namespace CHANNELKAN_NAMESPACE
