// DopplerKAN's CNN and KAN, on one spectrum at a time. Lanes run along the Doppler bins.
#pragma once

#include <array>
#include <cmath>

#include "chebyshev.h"

namespace CHANNELKAN_NAMESPACE {

// For positive, normal values.
INLINE Vec logarithm(Vec x) {
  constexpr int32_t kRootHalf = 0x3f3504f3;
  const Ints exponent = (Ints)((Words)x - kRootHalf) >> 23;
  const Vec mantissa = (Vec)((Words)x - ((Words)exponent << 23));
  const Vec z = (mantissa - 1) / (mantissa + 1), square = z * z;
  const Vec series = ((square * (2.f / 7) + 2.f / 5) * square + 2.f / 3) * square + 2;
  return __builtin_convertvector(exponent, Vec) * kLn2 + z * series;
}

// For |x| < 80.
INLINE Vec exponential(Vec x) {
  const Vec rounded = x * (1 / kLn2) + kRounder, rest = x - (rounded - kRounder) * kLn2;
  constexpr float kSeries[] = {1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1, 1};
  Vec sum = splat(1.f / 720);
  UNROLL for (float term : kSeries) sum = sum * rest + term;
  return sum * (Vec)((Words)rounded << 23);
}

class SpectrumNetwork {
 public:
  static constexpr int kWidth = 8, kChannels = kWidth + 1, kDegree = 4, kConstants = 5;
  static constexpr Index kMostSpectra = 11, kMostAtOnce = 4, kMostBins = 256;

  // A row of bins, with a vector on either side that continues it round the circle.
  static constexpr Index kRow = kMostBins + 2 * kLanes;
  // The first convolution's sums: kChannels vectors for each vector of bins.
  using Sums = std::array<Vec, kChannels>;

  SpectrumNetwork(Index spectra, const float* first, const float* constants, const float* hidden,
                  const float* bias, const float* chebyshev) {
    for (int out = 0; out < kChannels; ++out) {
      for (Index i = 0; i < 3 * spectra; ++i) first_[i][out] = first[out * 3 * spectra + i] / 4;
      for (int i = 0; i <= kConstants; ++i)
        constants_[i][out] = constants[out * (kConstants + 1) + i] / (i < kConstants ? 4 : 1);
    }
    for (int out = 0; out < kWidth; ++out) {
      for (int i = 0; i < 3 * kWidth; ++i) hidden_[i][out] = hidden[out * 3 * kWidth + i];
      hidden_[3 * out + 1][out] += 1;  // the residual connection
      bias_[out] = bias[out];
      // At so low a degree, powers of t are as accurate as the recurrence and take half the work.
      const auto c = [&](int degree) { return chebyshev[(degree - 1) * kWidth + out]; };
      offset_ += c(4) - c(2);
      powers_[out] = {c(1) - 3 * c(3), 2 * c(2) - 8 * c(4), 4 * c(3), 8 * c(4)};
    }
  }

  // Sets `sums` to any `earlier` ones plus the convolution of some inputs' logs, the first of which
  // is input `first`. The convolution is linear, so inputs that cells share go through it once.
  void convolve(Index first, std::initializer_list<const float*> spectra, Index bins,
                const Sums* earlier, Sums* sums) const {
    alignas(Vec) float logs[kMostAtOnce * kRow];
    const Rows rows{logs + kLanes, bins + 2 * kLanes};
    const Index count = take_logs(spectra, rows, bins);
    for (Index f = 0; f < bins; f += kLanes) {
      Sums sum = earlier ? earlier[f / kLanes] : Sums{};
      add_convolution<kChannels, 1>(rows.from(0, f), count, first_ + 3 * first, sum.data());
      sums[f / kLanes] = sum;
    }
  }

  // The whole network, given the leading inputs and one or two shared convolutions of the others.
  // `spectrum` may be one of the inputs.
  void enhance(std::initializer_list<const float*> spectra, std::array<float, kConstants> constants,
               const Sums* shared, const Sums* also_shared, Index bins, float* spectrum) const {
    alignas(Vec) float logs[kMostAtOnce * kRow], activations[kChannels * kRow];
    const Rows inputs{logs + kLanes, bins + 2 * kLanes};
    const Rows hidden{activations + kLanes, inputs.stride};
    const Index count = take_logs(spectra, inputs, bins);
    float levels[padded(kConstants)];
    for (Index i = 0; i < kConstants; i += kLanes) {
      Vec some = splat(1);
      UNROLL for (Index j = i; j < std::min<Index>(kConstants, i + kLanes); ++j) {
        some[j - i] = constants[j];
      }
      store(levels + i, logarithm(some));
    }
    float start[kChannels];
    UNROLL for (int c = 0; c < kChannels; ++c) {
      start[c] = constants_[kConstants][c];
      UNROLL for (int i = 0; i < kConstants; ++i) start[c] += constants_[i][c] * levels[i];
    }
    for (Index f = 0; f < bins; f += kLanes) {
      Vec sum[kChannels];
      UNROLL for (int c = 0; c < kChannels; ++c) sum[c] = start[c] + shared[f / kLanes][c];
      if (also_shared) {
        UNROLL for (int c = 0; c < kChannels; ++c) sum[c] += also_shared[f / kLanes][c];
      }
      add_convolution<kChannels, 1>(inputs.from(0, f), count, first_, sum);
      UNROLL for (int c = 0; c < kWidth; ++c) store(hidden[c] + f, at_least(sum[c], Vec{}));
      store(spectrum + f, sum[kWidth] + offset_);
    }
    for (int c = 0; c < kWidth; ++c) wrap(hidden[c], bins);
    for (Index f = 0; f < bins; f += kLanes) {
      Vec t[kWidth], total[2] = {load(spectrum + f), Vec{}};
      UNROLL for (int c = 0; c < kWidth; ++c) t[c] = splat(bias_[c]);
      add_convolution<kWidth, 2>(hidden.from(0, f), kWidth, hidden_, t);
      tanh_in_place(t);
      UNROLL for (int c = 0; c < kWidth; ++c) {
        const auto& p = powers_[c];
        total[c % 2] += (((p[3] * t[c] + p[2]) * t[c] + p[1]) * t[c] + p[0]) * t[c];
      }
      store(spectrum + f, total[0] + total[1]);
    }
    for (Index f = 0; f < bins; f += kLanes)
      store(spectrum + f,
            exponential(at_most(at_least(4 * load(spectrum + f), splat(-24)), splat(12))));
  }

 private:
  static INLINE void wrap(float* row, Index bins) {
    store(row - kLanes, load(row + bins - kLanes));
    store(row + bins, load(row));
  }

  static INLINE Index take_logs(std::initializer_list<const float*> spectra, Rows logs,
                                Index bins) {
    Index row = 0;
    for (const float* spectrum : spectra) {
      for (Index f = 0; f < bins; f += kLanes) store(logs[row] + f, logarithm(load(spectrum + f)));
      wrap(logs[row++], bins);
    }
    return row;
  }

  template <int Shift>
  static constexpr int shifted(int lane) {
    return lane + Shift;
  }

  // Shuffles make the shifted inputs, since a load that spans two fresh stores would stall.
  template <int Outputs, int Dilation>
  static INLINE void add_convolution(ConstRows in, Index inputs, const float (*weights)[Outputs],
                                     Vec* sum) {
    for (Index i = 0; i < inputs; ++i, weights += 3) {
      const Vec centre = load(in[i]);
      const Vec taps[] = {shuffle<shifted<kLanes - Dilation>>(load(in[i] - kLanes), centre), centre,
                          shuffle<shifted<Dilation>>(centre, load(in[i] + kLanes))};
      UNROLL for (int k = 0; k < 3; ++k) {
        UNROLL for (int c = 0; c < Outputs; ++c) sum[c] += weights[k][c] * taps[k];
      }
    }
  }

  float first_[3 * kMostSpectra][kChannels] = {}, constants_[kConstants + 1][kChannels];
  float hidden_[3 * kWidth][kWidth], bias_[kWidth], offset_ = 0;
  std::array<float, kDegree> powers_[kWidth];
};

// From the clues to the expected NMSE.
class ErrorNetwork {
 public:
  static constexpr int kClues = 13, kWidth = 32;
  using Clues = std::array<float, kClues>;

  ErrorNetwork(const float* hidden, const float* bias, const float* output) {
    for (int unit = 0; unit < kWidth; ++unit)
      for (int i = 0; i < kClues; ++i) hidden_[i][unit] = hidden[unit * kClues + i] / 4;
    std::copy_n(bias, kWidth, bias_);
    std::copy_n(output, kWidth, output_);
  }

  float operator()(const Clues& clues) const {
    Vec units[kWidth / kLanes], correction{};
    for (Index v = 0; v < kWidth / kLanes; ++v) units[v] = load(bias_ + v * kLanes);
    for (int i = 0; i < kClues; ++i) {
      const float level = std::log(clues[i]);
      for (Index v = 0; v < kWidth / kLanes; ++v) units[v] += level * load(hidden_[i] + v * kLanes);
    }
    tanh_in_place(units);
    for (Index v = 0; v < kWidth / kLanes; ++v) correction += units[v] * load(output_ + v * kLanes);
    const float missed = clues[1] + clues[2], caught = std::max(clues[0] - missed, 1e-7f);
    return missed / (missed + caught * std::exp(-lane_sum(correction)[0]));
  }

 private:
  float hidden_[kClues][kWidth], bias_[kWidth], output_[kWidth];
};

}  // namespace CHANNELKAN_NAMESPACE
