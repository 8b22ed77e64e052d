// One user's history, and which of its soundings arrived.
#pragma once

#include <array>
#include <cmath>

#include "threads.h"

namespace CHANNELKAN_NAMESPACE {

struct UserShape {
  Index antennas, steps, subcarriers;

  Index size() const { return 2 * antennas * steps * subcarriers; }  // in floats
};

// Complex [A, T, K]. A sounding is present if it is finite, and not all zero.
class Soundings {
 public:
  static constexpr Index kMostSteps = 64;
  const float* data;
  const UserShape shape;
  uint64_t present = 0;              // a bit for each sounding
  std::array<int, kMostSteps> at{};  // the times of those that are present
  Index count = 0;
  bool has_non_finite = false;
  double root_mean_square = 0;  // of those that are present

  Soundings(const float* data, UserShape shape, int threads) : data(data), shape(shape) {
    double energies[kMostSteps];
    parallel_shares(shape.steps, threads, [&](Index begin, Index end) {
      for (Index t = begin; t < end; ++t) energies[t] = energy(t);
    });
    double total = 0;
    for (Index t = 0; t < shape.steps; ++t) {
      has_non_finite |= !std::isfinite(energies[t]);
      if (!std::isfinite(energies[t]) || energies[t] == 0) continue;
      add(t);
      total += energies[t];
    }
    if (count) root_mean_square = std::sqrt(total / (shape.antennas * count * shape.subcarriers));
  }

  Index width() const { return 2 * shape.subcarriers; }  // of a row, in floats
  // Sounding t, with a row for each antenna.
  ConstRows operator[](Index t) const { return {data + t * width(), shape.steps * width()}; }
  Index first() const { return at[0]; }
  Index last() const { return at[count - 1]; }
  Index span() const { return last() - first() + 1; }

  // The same span in other data, which has no gaps.
  Soundings filled_in(const float* filled) const {
    Soundings whole = *this;
    whole.data = filled;
    whole.count = 0;
    for (Index t = first(); t <= last(); ++t) whole.add(t);
    return whole;
  }

  bool are_all_equal() const {
    for (Index i = 1; i < count; ++i) {
      const ConstRows one = (*this)[first()], other = (*this)[at[i]];
      for (Index a = 0; a < shape.antennas; ++a)
        if (!std::equal(one[a], one[a] + width(), other[a])) return false;
    }
    return true;
  }

  // Whether each subcarrier is ever other than zero. Without nulls, the first row settles it.
  std::vector<uint8_t> live_subcarriers() const {
    std::vector<Index> nulls(shape.subcarriers);
    for (Index k = 0; k < shape.subcarriers; ++k) nulls[k] = k;
    for (Index i = 0; i < count; ++i) {
      for (Index a = 0; a < shape.antennas && !nulls.empty(); ++a) {
        const float* row = (*this)[at[i]][a];
        std::erase_if(nulls, [&](Index k) { return row[2 * k] != 0 || row[2 * k + 1] != 0; });
      }
    }
    std::vector<uint8_t> live(shape.subcarriers, 1);
    for (Index k : nulls) live[k] = 0;
    return live;
  }

 private:
  void add(Index t) {
    present |= uint64_t(1) << t;
    at[count++] = t;
  }

  // In double precision, so that no unit overflows.
  double energy(Index t) const {
    using Wide = double __attribute__((vector_size(4 * kLanes)));
    using Half = float __attribute__((vector_size(2 * kLanes)));
    Wide sums[4] = {};
    for (Index a = 0; a < shape.antennas; ++a) {
      const float* row = (*this)[t][a];
      for (Index i = 0; i < width(); i += kLanes) {
        const auto halves = std::bit_cast<std::array<Half, 2>>(load(row + i, width() - i));
        UNROLL for (int half = 0; half < 2; ++half) {
          const Wide wide = __builtin_convertvector(halves[half], Wide);
          sums[half] = std::exchange(sums[half + 2], sums[half] + wide * wide);
        }
      }
    }
    const Wide sum = sums[0] + sums[1] + sums[2] + sums[3];
    double total = 0;
    for (Index lane = 0; lane < kLanes / 2; ++lane) total += sum[lane];
    return total;
  }
};

}  // namespace CHANNELKAN_NAMESPACE
