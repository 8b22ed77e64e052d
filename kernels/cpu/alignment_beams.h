// One user's soundings in a few beams, for alignment. Lanes run along the soundings that are
// present.
#pragma once

#include "doppler_grid.h"

namespace CHANNELKAN_NAMESPACE {

// Each sounding's corrections are one vector, with a lane for each kind.
constexpr int kGain = 0, kPhase = 1, kDelay = 2;

INLINE Vec square_root(Vec value) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, value);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(value);
#else
  for (Index lane = 0; lane < kLanes; ++lane) value[lane] = std::sqrt(value[lane]);
  return value;
#endif
}

// The tables for one shape.
struct AlignmentPlan {
  static constexpr Index kBeams = 8;
  const UserShape shape;
  const Index beams = std::min(kBeams, shape.antennas), taps = 2 * shape.subcarriers;
  const Dft dft{taps}, fine_dft{2 * taps};
  const Buffer start = BeamFinder::starting_beams(shape.antennas, beams);
  std::vector<std::complex<float>> roots;  // of unity, one for each tap
  std::vector<float> ramp;                 // each subcarrier's radians for one tap of delay
  Index bins;
  Buffer analysis;  // the DFT over time: real parts and then imaginary ones, of pairs of rows

  explicit AlignmentPlan(UserShape shape) : shape(shape) {
    const Index width = shape.subcarriers, steps = shape.steps;
    for (Index d = 0; d < taps; ++d) roots.emplace_back(turn(double(d) / taps));
    for (Index k = 0; k < width; ++k)
      ramp.push_back(std::numbers::pi * (2 * k + 1 - width) / width);
    const std::vector<Number> circle = even_bins(steps);
    bins = circle.size();
    analysis = Buffer(4 * bins * steps);
    for (Index f = 0; f < bins; ++f) {
      float *re = analysis.data() + 2 * f * steps, *im = re + 2 * bins * steps;
      for (Index t = 0; t < steps; ++t) {
        re[2 * t] = im[2 * t + 1] = circle[f * t % bins].real();
        im[2 * t] = -(re[2 * t + 1] = circle[f * t % bins].imag());
      }
    }
  }

  // What one sounding's offsets multiply its subcarriers by, as pairs.
  void fill_factors(Vec offsets, float* pairs) const {
    const double slope = offsets[kDelay] * 2 * std::numbers::pi / shape.subcarriers;
    const Number step = std::polar(1.0, slope);
    Number factor = std::polar(std::exp(double(offsets[kGain])),
                               offsets[kPhase] - slope * (shape.subcarriers - 1) / 2);
    for (Index k = 0; k < shape.subcarriers; ++k, factor = times(factor, step)) {
      pairs[2 * k] = factor.real();
      pairs[2 * k + 1] = factor.imag();
    }
  }
};

class BeamedSoundings {
 public:
  const AlignmentPlan& plan;
  const Soundings& soundings;
  const int threads;
  const Index width = plan.shape.subcarriers, blocks = ceil_div(soundings.count, kLanes);

  BeamedSoundings(const AlignmentPlan& plan, const Soundings& soundings, int threads)
      : plan(plan), soundings(soundings), threads(threads) {
    const Index antennas = plan.shape.antennas, row = 2 * width;
    const Scratch<> weights(2 * plan.beams * antennas);
    find_beams(weights.rows(antennas));
    parallel_for(blocks, threads, [&](Index block) {
      const Index count = soundings_in(block);
      const Scratch<> products(2 * plan.beams * kLanes * row);
      const Rows parts = products.rows(kLanes * row);
      for (Index i = 0; i < count; ++i)
        multiply(weights.rows(antennas), soundings[soundings.at[block * kLanes + i]],
                 parts.from(0, i * row), 2 * plan.beams, antennas, row);
      for (Index b = 0; b < plan.beams; ++b) {
        float *real = parts[2 * b], *imaginary = parts[2 * b + 1];
        for (Index i = 0, size = count * row; i < size; i += kLanes) {
          const Vec turned = quarter_turn(load(imaginary + i, size - i));
          store(real + i, load(real + i, size - i) - turned, size - i);
        }
        transpose({real, row}, lanes_of(&original_[(b * blocks + block) * width]), count, row,
                  true);
      }
    });
  }

  // [subcarrier], after the latest corrections.
  const Complex* band(Index beam, Index block) const {
    return current_ + (beam * blocks + block) * width;
  }
  Index soundings_in(Index block) const {
    return std::min(kLanes, soundings.count - block * kLanes);
  }

  // Replaces any earlier corrections.
  void correct(const Vec* offsets) {
    const Scratch<> pairs(kLanes * 2 * width);
    const Scratch<Complex> factors(width);
    for (Index block = 0; block < blocks; ++block) {
      for (Index i = 0; i < soundings_in(block); ++i)
        plan.fill_factors(offsets[soundings.at[block * kLanes + i]], &pairs[i * 2 * width]);
      transpose(pairs.rows(2 * width), lanes_of(factors.data()), soundings_in(block), 2 * width,
                true);
      for (Index at = block * width; at < plan.beams * blocks * width; at += blocks * width)
        for (Index k = 0; k < width; ++k)
          corrected_[at + k] = add_product(Complex{}, original_[at + k], factors[k]);
    }
    current_ = corrected_.data();
  }

  // Fills `powers` [beam][block][tap], whose mean over the taps is a band's energy.
  void measure_taps(Vec* powers) const {
    parallel_for(plan.beams * blocks, threads, [&](Index i) {
      const Scratch<Complex> space(2 * plan.dft.space());
      Complex *values = space.data(), *spare = values + plan.dft.space();
      for (Index k = 0; k < width; ++k) values[k] = conj(current_[i * width + k]);
      std::fill(values + width, values + plan.taps, Complex{});
      plan.dft.run(values, spare);
      for (Index d = 0; d < plan.taps; ++d) powers[i * plan.taps + d] = power(values[d]);
    });
  }

 private:
  static constexpr Index kSweeps = 2, kSamples = 128;

  // Rows of each beam's real and imaginary parts, which also scale the user to unit power.
  void find_beams(Rows weights) const {
    const auto [antennas, steps, subcarriers] = plan.shape;
    const float gain = soundings.root_mean_square < 1e-36 ? 1 : 1 / soundings.root_mean_square;
    const Index stride = (steps * width / kSamples) | 1, count = ceil_div(steps * width, stride);
    const TapGrid grid{{antennas, 1, count}};
    const Scratch<Complex> samples(grid.blocks * count), basis(plan.beams * grid.blocks);
    std::fill_n(samples.data(), grid.blocks * count, Complex{});
    for (Index i = 0; i < count; ++i) {
      if (!(soundings.present >> (i * stride / width) & 1)) continue;
      const float* from = soundings.data + 2 * i * stride;
      for (Index a = 0; a < antennas; ++a, from += 2 * steps * width) {
        float* to = floats_of(&samples[a / kLanes * count + i]) + a % kLanes;
        to[0] = from[0] * gain;
        to[kLanes] = from[1] * gain;
      }
    }
    BeamFinder finder(grid, plan.beams, basis.data());
    finder.add_snapshot(0, true, samples.data());
    finder.find_beams(reinterpret_cast<const Complex*>(plan.start.data()), kSweeps);
    for (Index part = 0; part < 2 * plan.beams; ++part) {
      const float* from = floats_of(&basis[part / 2 * grid.blocks]) + part % 2 * kLanes;
      for (Index a = 0; a < antennas; ++a) weights[part][a] = from[real_part(a)] * gain;
    }
  }

  const Scratch<Complex> original_{plan.beams * blocks * width};
  const Scratch<Complex> corrected_{plan.beams * blocks * width};
  const Complex* current_ = original_.data();
};

// The delays that best match each sounding to the one before.
class CoarseDelays {
 public:
  float energies[Soundings::kMostSteps];  // of the soundings that are present

  CoarseDelays(const BeamedSoundings& beams, const Vec* powers) : beams_(beams) {
    const Scratch<Complex> spectra(beams.blocks * width_);
    for (Index block = 0; block < beams.blocks; ++block) {
      transform_profile(powers, block, &spectra[block * width_]);
      match(block, &spectra[block * width_]);
    }
  }

  // Whether they explain enough of what changes between soundings.
  bool pay() const {
    double most = 0;
    for (Index i = 1; i < beams_.soundings.count; ++i)
      most += std::sqrt(double(energies[i]) * energies[i - 1]);
    return after_ - before_ > kTimingShare * (most - before_) + 1e-5 * most;
  }
  // From the sounding before the ith that is present, in taps.
  float step(Index i) const { return steps_[i]; }

 private:
  static constexpr float kProfileWeight = 0.8f, kTimingShare = 0.17f;
  static constexpr int one_earlier(int lane) { return lane + kLanes - 1; }

  // Each lane of a block's value, times the conjugate of the lane before.
  INLINE Complex add_lag_product(Complex sum, const Complex* value, Index block) const {
    const Complex earlier = block ? value[-width_] : Complex{};
    const Complex previous{shuffle<one_earlier>(earlier.re, value->re),
                           shuffle<one_earlier>(earlier.im, value->im)};
    return add_conjugate_product(sum, previous, *value);
  }

  void transform_profile(const Vec* powers, Index block, Complex* spectrum) {
    const Scratch<Complex> space(2 * plan_.dft.space());
    Complex *values = space.data(), *spare = values + plan_.dft.space();
    Vec energy{};
    for (Index d = 0; d < plan_.taps; ++d) {
      Vec sum{};
      for (Index b = 0; b < plan_.beams; ++b)
        sum += powers[(b * beams_.blocks + block) * plan_.taps + d];
      energy += sum;
      values[d] = {square_root(sum) / float(plan_.taps), Vec{}};
    }
    store(energies + block * kLanes, energy / float(plan_.taps));
    plan_.dft.run(values, spare);
    std::copy_n(values, width_, spectrum);
  }

  void match(Index block, const Complex* spectrum) {
    const Index size = 4 * width_;
    const Scratch<Complex> space(2 * plan_.fine_dft.space());
    const Scratch<Vec> match(size);
    Complex *values = space.data(), *spare = values + plan_.fine_dft.space();
    const auto correlate = [&](const auto& product) {
      for (Index k = 0; k < width_; ++k) values[k] = conj(product(k));
      std::fill(values + width_, values + size, Complex{});
      plan_.fine_dft.run(values, spare);
    };
    correlate([&](Index k) {
      Complex sum{};
      for (Index b = 0; b < plan_.beams; ++b)
        sum = add_lag_product(sum, beams_.band(b, block) + k, block);
      return sum;
    });
    for (Index d = 0; d < size; ++d)
      match[d] = (1 - kProfileWeight) * square_root(power(values[d]));
    correlate([&](Index k) {
      return add_lag_product(Complex{}, spectrum + k, block) * splat(k ? 2 : 1);
    });
    Vec top = splat(-INFINITY);
    Ints peaks{};
    for (Index d = 0; d < size; ++d) {
      match[d] += kProfileWeight * values[d].re;
      peaks = match[d] > top ? Ints{} + int32_t(d) : peaks;
      top = at_least(match[d], top);
    }
    for (Index lane = !block; lane < beams_.soundings_in(block); ++lane) {
      const Index peak = peaks[lane];
      const float left = match[(peak + size - 1) % size][lane];
      const float right = match[(peak + 1) % size][lane];
      const float fraction =
          (right - left) / (2 * (2 * top[lane] - left - right) + 1e-4f * top[lane] + 1e-20f);
      steps_[block * kLanes + lane] = ((peak + size / 2) % size - size / 2 + fraction) / 4;
      before_ += match[0][lane];
      after_ += top[lane] + fraction * (right - left) / 4;
    }
  }

  const BeamedSoundings& beams_;
  const AlignmentPlan& plan_ = beams_.plan;
  const Index width_ = beams_.width;
  float steps_[Soundings::kMostSteps];
  double before_ = 0, after_ = 0;
};

}  // namespace CHANNELKAN_NAMESPACE
