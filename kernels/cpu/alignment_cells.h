// The strongest cells, their Doppler spectra, and how their likelihood changes with the offsets.
// Lanes run along the cells. Time runs from the first sounding that is present to the last.
#pragma once

#include "alignment_beams.h"

namespace CHANNELKAN_NAMESPACE {

// A row of real parts and then one of imaginary parts for each time, with a column for each cell.
struct CellSeries {
  Index steps, columns;
  Scratch<> data{2 * steps * columns};

  Rows rows() const { return data.rows(columns); }
  void clear() const { std::fill_n(data.data(), 2 * steps * columns, 0.f); }
  INLINE Complex get(Index t, Index cell) const {
    return {load(rows()[2 * t] + cell), load(rows()[2 * t + 1] + cell)};
  }
  INLINE void set(Index t, Index cell, Complex value) const {
    store(rows()[2 * t] + cell, value.re);
    store(rows()[2 * t + 1] + cell, value.im);
  }
};

class AlignmentCells {
 public:
  static constexpr Index kMost = 64;
  const BeamedSoundings& beams;
  const Soundings& soundings = beams.soundings;
  // Spare cells have no share.
  const Index count = padded(std::min(kMost, beams.plan.beams* beams.plan.taps));
  const Index steps = soundings.span();
  float share[kMost] = {}, strength[kMost] = {};
  const CellSeries series{steps, count}, by_delay{steps, count};  // at unit power

  AlignmentCells(const BeamedSoundings& beams, const Vec* powers) : beams(beams) {
    const Index taps = plan_.taps, all = plan_.beams * taps;
    const Scratch<> strengths(all), sorted(all + 1);
    for (Index b = 0; b < plan_.beams; ++b) {
      for (Index d = 0; d < taps; ++d) {
        Vec sum{};
        for (Index block = 0; block < beams.blocks; ++block)
          sum += powers[(b * beams.blocks + block) * taps + d];
        strengths[b * taps + d] = lane_sum(sum)[0] / (soundings.count * beams.width);
      }
    }
    *std::copy_n(strengths.data(), all, sorted.data()) = 0;
    float* first_left_out = &sorted[std::min(kMost, all)];
    std::nth_element(sorted.data(), first_left_out, sorted.data() + all + 1, std::greater());
    const float least = *first_left_out + kSilence;
    for (Index i = 0; i < all && chosen_ < kMost; ++i) {
      if (!(strengths[i] > least)) continue;
      share[chosen_] = std::min(4 * (strengths[i] / least - 1), 1.f);
      strength[chosen_] = strengths[i] + kSilence;
      beam_[chosen_] = i / taps;
      tap_[chosen_++] = i % taps;
    }
    series.clear();
    by_delay.clear();
    update();
  }

  // The time of the ith sounding that is present.
  Index time(Index i) const { return soundings.at[i] - soundings.first(); }

  // Takes the series from the beams' latest corrections.
  void update() const {
    parallel_shares(ceil_div(chosen_, 16), beams.threads, [&](Index begin, Index end) {
      for (Index cell = 16 * begin; cell < std::min(16 * end, chosen_); ++cell)
        for (Index block = 0; block < beams.blocks; ++block) update(cell, block);
    });
  }

  // mix[j][i] is the part of cell j's spectrum in cell i's.
  void fill_mix(Rows mix) const {
    constexpr float kOwn = 0.29f, kNear = 0.7f, kOverall = 0.01f;
    for (Index i = 0; i < count; i += kLanes) {
      Vec near{};
      float total = 1e-20f;
      for (Index j = 0; j < count; ++j) {
        const Vec apart = load(tap_ + i) - tap_[j], distance = at_least(apart, -apart);
        const float weight = share[j] * strength[j];
        const Vec part =
            at_most(distance, float(plan_.taps) - distance) <= 1 ? splat(weight) : Vec{};
        store(mix[j] + i, part);
        near += part;
        total += weight;
      }
      const Vec gain = kNear / (near + 1e-20f);
      for (Index j = 0; j < count; ++j)
        store(mix[j] + i, load(mix[j] + i) * gain + share[j] * strength[j] * (kOverall / total));
    }
    for (Index i = 0; i < count; ++i) mix[i][i] += kOwn;
  }

 private:
  static constexpr float kSilence = 1e-7f;

  void update(Index cell, Index block) const {
    const Complex* band = beams.band(beam_[cell], block);
    const Index tap = tap_[cell], taps = plan_.taps;
    Complex sum{}, sloped{};
    for (Index k = 0, root = 0; k < beams.width;
         ++k, root += tap - (root + tap < taps ? 0 : taps)) {
      const Complex term = band[k] * plan_.roots[root];
      sum = sum + term;
      sloped = sloped + term * splat(plan_.ramp[k]);
    }
    const Vec gain = splat(1 / std::sqrt(strength[cell] * beams.width));
    const Complex value = sum * gain, slope = Complex{-sloped.im, sloped.re} * gain;
    for (Index lane = 0; lane < beams.soundings_in(block); ++lane) {
      const Index at = 2 * time(block * kLanes + lane) * count + cell;
      series.data[at] = value.re[lane];
      series.data[at + count] = value.im[lane];
      by_delay.data[at] = slope.re[lane];
      by_delay.data[at + count] = slope.im[lane];
    }
  }

  const AlignmentPlan& plan_ = beams.plan;
  Index chosen_ = 0, beam_[kMost];
  float tap_[kMost] = {};
};

// Each cell's spectrum, and the inverse of its covariance over the soundings that are present.
class CellSpectra {
 public:
  explicit CellSpectra(const AlignmentCells& cells) : cells_(cells) {
    cells.fill_mix(mix_.rows(count_));
    const Soundings& soundings = cells.soundings;
    float window[kMostSteps] = {}, energy = 0;
    for (Index i = 0; i < soundings.count; ++i) {
      const float angle = std::numbers::pi * (soundings.at[i] + 1) / (soundings.shape.steps + 1);
      energy += std::pow(window[cells.time(i)] = std::sin(angle), 2.f);
    }
    for (Index t = 0; t < steps_; ++t)
      for (Index c = 0; c < count_; c += kLanes)
        work_.set(t, c, cells.series.get(t, c) * splat(window[t] / std::sqrt(energy)));
    periodogram();
    set_spectra();
    fit();
  }

  // A step up the likelihood of the cells' series.
  void fit() {
    for (Index c = 0; c < count_; c += kLanes) whiten(c);
    periodogram();
    for (Index c = 0; c < count_; c += kLanes) {
      for (Index lag = 0; lag < steps_; ++lag) {
        Complex sum{};
        for (Index t = lag; t < steps_; ++t) sum = sum + inverse(c)[pair(t, t - lag)];
        work_.set(lag, c, sum * splat(lag ? 2 : 1));
      }
    }
    float* expected = &dft_[bins_ * count_];
    multiply(analysis_, work_.rows(), {expected, count_}, bins_, 2 * steps_, count_);
    for (Index i = 0; i < bins_ * count_; i += kLanes) {
      const Vec ratio = load(&dft_[i]) / at_least(load(expected + i), splat(1e-6f));
      store(&dft_[i], load(&spectra_[i]) * ratio);
    }
    set_spectra();
  }

  // The mean power of a sounding's error when all the others predict it.
  float surprise() const {
    Vec sum{}, total{};
    for (Index c = 0; c < count_; c += kLanes) {
      Vec trace{};
      for (Index t = 0; t < steps_; ++t) trace += inverse(c)[pair(t, t)].re;
      const Vec weight = load(cells_.share + c) * load(cells_.strength + c);
      sum += weight / (trace + 1e-20f);
      total += weight;
    }
    return cells_.soundings.count * lane_sum(sum)[0] / (lane_sum(total)[0] + 1e-20f);
  }

  // Half the gradient [T] and curvature [T][T] of the sum of x' R^-1 x, in the history's own time.
  void slopes(Vec* gradient, View<Vec> curvature) const {
    const Soundings& soundings = cells_.soundings;
    const Index all = soundings.shape.steps, first = soundings.first();
    const Scratch<Complex> sums(pairs_ + 2 * steps_);
    Complex *common = &sums[pairs_], *delay = common + steps_;
    std::fill_n(sums.data(), pairs_ + 2 * steps_, Complex{});
    for (Index c = 0; c < count_; c += kLanes) add_slopes(c, sums.data(), common, delay);

    const auto by_kind = [](Vec gain, Vec phase, Vec delay) {
      return Vec{lane_sum(gain)[0], lane_sum(phase)[0], lane_sum(delay)[0]};
    };
    std::fill_n(gradient, all, Vec{});
    std::fill_n(curvature.data, all * all, Vec{});
    Vec mean{};
    for (Index t = 0; t < steps_; ++t) {
      gradient[first + t] = by_kind(common[t].re, common[t].im, delay[t].re);
      mean += gradient[first + t] / float(soundings.count);
      for (Index s = 0; s <= t; ++s) {
        const Complex sum = sums[pair(t, s)];
        curvature[first + t][first + s] = curvature[first + s][first + t] =
            by_kind(sum.re, sum.re, sum.im);
      }
    }
    for (Index i = 0; i < soundings.count; ++i) gradient[soundings.at[i]] -= mean;
    for (Index t = 0; t < all; ++t)
      curvature[t][t][kGain] += soundings.present >> t & 1 ? mean[kGain] : 0;
  }

 private:
  static constexpr Index kMostSteps = Soundings::kMostSteps;
  static constexpr float kRidge = 2e-6f;

  // Only the lower triangle is kept.
  static constexpr Index pair(Index row, Index column) { return row * (row + 1) / 2 + column; }
  Complex* inverse(Index cell) const { return &inverses_[cell / kLanes * pairs_]; }

  // Leaves that of `work_` in the first half of `dft_`.
  void periodogram() const {
    const Index size = bins_ * count_;
    multiply(analysis_, work_.rows(), dft_.rows(count_), 2 * bins_, 2 * steps_, count_);
    for (Index i = 0; i < size; i += kLanes)
      store(&dft_[i], power({load(&dft_[i]), load(&dft_[size + i])}));
  }

  // Pools the spectra in the first half of `dft_`.
  void set_spectra() {
    multiply(dft_.rows(count_), mix_.rows(count_), spectra_.rows(count_), bins_, count_, count_);
    multiply(Left::transposed(analysis_), spectra_.rows(count_), work_.rows(), 2 * steps_, bins_,
             count_);
    parallel_for(count_ / kLanes, cells_.beams.threads, [&](Index group) {
      invert(group * kLanes);
      for (Index t = 0; t < steps_; ++t)
        if (!(cells_.soundings.present >> (cells_.soundings.first() + t) & 1))
          leave_out(t, inverse(group * kLanes));
    });
  }

  // Levinson's recursion gives the inverse's first column, and Trench's the others.
  void invert(Index c) const {
    Complex lags[kMostSteps], column[kMostSteps];
    for (Index t = 0; t < steps_; ++t) lags[t] = work_.get(t, c) * splat(1.f / bins_);
    const Vec ridge = splat(kRidge * std::max<Index>(plan_.shape.steps, 16));
    Vec error = lags[0].re + ridge;
    column[0] = {splat(1), Vec{}};
    for (Index n = 1; n < steps_; ++n) {
      Complex sum{};
      for (Index t = 0; t < n; ++t) sum = sum + add_product(Complex{}, lags[n - t], column[t]);
      // Only rounding could make it reach 1, and the inverse indefinite.
      const Complex reflection = sum * (-1 / at_least(error, 1.000001f * square_root(power(sum))));
      column[n] = Complex{};
      for (Index low = 0, high = n; low <= high; ++low, --high) {
        const Complex mirrored = add_conjugate_product(column[high], column[low], reflection);
        column[low] = add_conjugate_product(column[low], column[high], reflection);
        column[high] = mirrored;
      }
      error = at_least(error * (1 - power(reflection)), ridge);
    }
    Complex* q = inverse(c);
    const Vec precision = 1 / error;
    for (Index i = 0; i < steps_; ++i) {
      const Complex low = q[pair(i, 0)] = column[i] * precision;
      const Complex high = column[i ? steps_ - i : 0] * -precision;
      for (Index j = 1; j <= i; ++j) {
        const Complex sum = add_conjugate_product(q[pair(i - 1, j - 1)], column[j], low);
        q[pair(i, j)] = add_conjugate_product(sum, high, column[steps_ - j]);
      }
    }
  }

  // The inverse of a matrix less one row and column is a Schur complement of its inverse.
  void leave_out(Index lost, Complex* q) const {
    Complex column[kMostSteps];
    for (Index t = 0; t < steps_; ++t)
      column[t] = t < lost ? conj(q[pair(lost, t)]) : q[pair(t, lost)];
    const Vec gain = -1 / at_least(column[lost].re, splat(1e-3f));
    for (Index i = 0; i < steps_; ++i) {
      const Complex scaled = column[i] * gain;
      for (Index j = 0; j <= i; ++j)
        q[pair(i, j)] = add_conjugate_product(q[pair(i, j)], column[j], scaled);
    }
    for (Index t = 0; t < steps_; ++t) q[pair(std::max(t, lost), std::min(t, lost))] = Complex{};
  }

  // Leaves R^-1 x in `work_`.
  void whiten(Index c) const {
    Complex x[kMostSteps], z[kMostSteps];
    const Complex* q = inverse(c);
    for (Index i = 0; i < steps_; ++i) {
      const Complex own = x[i] = cells_.series.get(i, c);
      Complex sum = own * q[pair(i, i)].re;
      for (Index j = 0; j < i; ++j) {
        sum = add_product(sum, q[pair(i, j)], x[j]);
        z[j] = add_conjugate_product(z[j], q[pair(i, j)], own);
      }
      z[i] = sum;
    }
    for (Index t = 0; t < steps_; ++t) work_.set(t, c, z[t]);
  }

  // Each of `curvatures` holds the phase's as its real part, and the delay's as its imaginary.
  void add_slopes(Index c, Complex* curvatures, Complex* common, Complex* delay) const {
    whiten(c);
    Complex x[kMostSteps], slope[kMostSteps];
    const Vec share = load(cells_.share + c);
    const Complex* q = inverse(c);
    for (Index i = 0; i < steps_; ++i) {
      const Complex own = (x[i] = cells_.series.get(i, c)) * share;
      const Complex own_slope = (slope[i] = cells_.by_delay.get(i, c)) * share;
      common[i] = add_conjugate_product(common[i], own, work_.get(i, c));
      delay[i] = add_conjugate_product(delay[i], own_slope, work_.get(i, c));
      for (Index j = 0; j <= i; ++j, ++q, ++curvatures) {
        const Complex a = add_product(Complex{}, *q, x[j]),
                      b = add_product(Complex{}, *q, slope[j]);
        curvatures->re += own.re * a.re + own.im * a.im;
        curvatures->im += own_slope.re * b.re + own_slope.im * b.im;
      }
    }
  }

  const AlignmentCells& cells_;
  const AlignmentPlan& plan_ = cells_.beams.plan;
  const Index count_ = cells_.count, steps_ = cells_.steps, bins_ = plan_.bins;
  const Index pairs_ = pair(steps_, 0);
  const ConstRows analysis_{plan_.analysis.data(), 2 * plan_.shape.steps};
  const CellSeries work_{steps_, count_};
  const Scratch<> mix_{count_ * count_}, spectra_{bins_ * count_}, dft_{2 * bins_ * count_};
  const Scratch<Complex> inverses_{count_ / kLanes * pairs_};
};

}  // namespace CHANNELKAN_NAMESPACE
