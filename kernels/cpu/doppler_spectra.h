// Fits DopplerKAN to one user: from its grid to the spectra of its cells and of the rest.
#pragma once

#include "doppler_fit.h"

namespace CHANNELKAN_NAMESPACE {

constexpr float kCellFloor = 1e-6f, kRestFloor = 1e-4f, kMisfitFloor = 1e-3f;

inline void add_spectrum(float* sum, const float* spectrum, float weight, Index bins) {
  for (Index f = 0; f < bins; f += kLanes)
    store(sum + f, load(sum + f) + load(spectrum + f) * weight);
}

// The means of one spectrum for each cell, weighted by the cells' trust.
class Pools {
 public:
  Pools(const DopplerFit& fit, ConstRows spectra, int threads) : fit_(fit) {
    parallel_shares(taps_, threads, [&](Index begin, Index end) {
      std::fill(tap_sums_.data() + begin * bins_, tap_sums_.data() + end * bins_, 0.f);
      for (Index i = fit.taps[begin].first; i < fit.taps[end - 1].last; ++i)
        add_spectrum(&tap_sums_[fit.cells[i].tap * bins_], spectra[i], fit.cells[i].trust, bins_);
    });
    float floor[DopplerAxis::kMostBins], weight = 0;
    std::fill_n(floor, bins_, kCellFloor);
    std::fill_n(overall, bins_, 0.f);
    for (Index d = 0; d < taps_; ++d) {
      add_spectrum(overall, &tap_sums_[d * bins_], 1, bins_);
      weight += fit.taps[d].trust;
    }
    take_mean(overall, weight, floor, overall);
  }

  float overall[DopplerAxis::kMostBins];

  void near_tap(Index d, float* mean) const {
    float weight = 0;
    std::fill_n(mean, bins_, 0.f);
    for (Index shift = -2; shift <= 2; ++shift) {
      add_spectrum(mean, &tap_sums_[wrapped(d + shift) * bins_], 1, bins_);
      weight += fit_.taps[wrapped(d + shift)].trust;
    }
    take_mean(mean, weight, overall, mean);
  }

  void in_and_near_tap(Index d, float* in, float* near) const {
    near_tap(d, near);
    take_mean(&tap_sums_[d * bins_], fit_.taps[d].trust, near, in);
  }

  void in_beams(ConstRows spectra, Rows means) const {
    const Scratch<> weights(fit_.plan->beams);
    std::fill_n(weights.data(), fit_.plan->beams, 0.f);
    std::fill_n(means.data, fit_.plan->beams * bins_, 0.f);
    for (Index i = 0; const DopplerFit::Cell& cell : fit_.cells) {
      add_spectrum(means[cell.beam], spectra[i++], cell.trust, bins_);
      weights[cell.beam] += cell.trust;
    }
    for (Index b = 0; b < fit_.plan->beams; ++b) take_mean(means[b], weights[b], overall, means[b]);
  }

  Index wrapped(Index d) const { return d >= 0 && d < taps_ ? d : (d + taps_) % taps_; }

 private:
  // Turns a weighted sum of spectra into their mean, with a little of `wider` in it.
  void take_mean(const float* sum, float weight, const float* wider, float* mean) const {
    constexpr float kPrior = 0.01f;
    const float gain = 1 / (weight + kPrior);
    for (Index f = 0; f < bins_; f += kLanes)
      store(mean + f, (load(sum + f) + kPrior * load(wider + f)) * gain);
  }

  const DopplerFit& fit_;
  const Index taps_ = fit_.grid.taps, bins_ = fit_.axis.bins;
  Scratch<> tap_sums_{taps_ * bins_};
};

class Fitter {
 public:
  // `count` snapshots were present before any gaps were filled.
  Fitter(const DopplerModel& model, DopplerFit& fit, Index count, int threads)
      : model_(model), fit_(fit), threads_(threads), filled_(float(count) / fit.axis.steps) {}

  void run(const Soundings& soundings, float gain, const SoftEdges& edges) {
    grid_.load_history(soundings, gain, edges, fit_.plan->dft, threads_,
                       [&](auto... snapshot) { finder_.add_snapshot(snapshot...); });
    finder_.find_beams(reinterpret_cast<const Complex*>(fit_.plan->start.data()), model_.sweeps);
    parallel_shares(taps_, threads_, [&](Index begin, Index end) {
      for (Index d = begin; d < end; ++d) measure_cells(d);
    });
    choose_cells();
    for_each_group(taps_, threads_, [&](Index first, Index last) { split_taps(first, last); });
    for_each_group(count(), threads_, [&](Index first, Index) {
      axis_.periodogram(series(first), kCellFloor, own().from(first));
    });
    weigh_cells();
    enhance_cells(model_.first, nullptr, [&](Index first) { sharpen(first); });
    const Pools misfits(fit_, misfit(), threads_);
    enhance_cells(model_.second, &misfits, [&](Index first) { whiten(first); });
    enhance_rests();
    gather_clues();
  }

 private:
  using Sums = SpectrumNetwork::Sums;
  using Cell = DopplerFit::Cell;
  using Tap = DopplerFit::Tap;
  static constexpr float kSilence = 1e-7f, kTiny = 1e-20f;
  static constexpr Index kMostBins = DopplerAxis::kMostBins, kMostSteps = DopplerAxis::kMostSteps;

  Index count() const { return cells_.size(); }
  Complex* projected(Index d) const { return &projected_[d * steps_ * finder_.beam_blocks()]; }
  float* strength(Index d) const { return &strengths_[d * padded(beams_)]; }
  // The unit-power series of the kLanes cells around cell i, until `whiten` replaces them.
  Complex* series(Index i) const { return fit_.whitened_group(i); }
  // Each cell's spectra. The pools are made from `own`.
  Rows own() const { return {spectra_.data(), 3 * bins_}; }
  Rows resolved() const { return own().from(0, bins_); }
  Rows misfit() const { return own().from(0, 2 * bins_); }
  Rows enhanced() const { return fit_.cell_spectra; }
  Rows rest_own() const { return rest_own_.rows(bins_); }

  void measure_cells(Index d) {
    finder_.project(d, projected(d));
    Vec total{};
    for (Index block = 0; block < finder_.beam_blocks(); ++block) {
      Vec sum{};
      for (Index t = 0; t < steps_; ++t)
        sum += power(projected(d)[t * finder_.beam_blocks() + block]);
      store(strength(d) + block * kLanes, sum / float(steps_));
      total += sum / float(steps_);
    }
    by_tap_[d].power = lane_sum(total)[0] + kSilence;
  }

  // The strength of the first cell left out. Positive floats sort as their bits do, so a search
  // of the bits finds it by counting, without a branch that depends on the data.
  float threshold() const {
    int32_t found = 0;
    for (int32_t bit = 1 << 30; bit; bit >>= 1) {
      Ints above{};
      for (Index i = 0; i < taps_ * padded(beams_); i += kLanes)
        above -= (Ints)load(&strengths_[i]) >= (found | bit);
      Index count = 0;
      for (Index lane = 0; lane < kLanes; ++lane) count += above[lane];
      if (count > fit_.most_cells) found |= bit;
    }
    return std::bit_cast<float>(found);
  }

  void choose_cells() {
    const float least = threshold() + kSilence;
    for (Index d = 0; d < taps_; ++d) {
      by_tap_[d].first = count();
      for (Index b = 0; b < beams_ && count() < fit_.most_cells; ++b) {
        const float value = strength(d)[b], share = std::min(4 * (value / least - 1), 1.f);
        if (value > least)
          cells_.push_back({int32_t(d), int32_t(b), share, value + kSilence, 0, 0, 0, 0});
      }
      by_tap_[d].last = count();
    }
    if (count() % kLanes) std::fill_n(series(count()), steps_, Complex{});
  }

  // Takes the cells out of the grid, and measures the spectrum of what is left.
  void split_taps(Index first, Index last) {
    Complex lags[kMostSteps];
    std::fill_n(lags, steps_, Complex{});
    for (Index d = first; d < last; ++d) {
      Tap& tap = by_tap_[d];
      tap.freedom = grid_.shape.antennas;
      for (Index i = tap.first; i < tap.last; ++i) {
        const float gain = 1 / std::sqrt(cells_[i].power);
        const float* from = floats_of(projected(d)) + real_part(cells_[i].beam);
        float* to = floats_of(series(i)) + i % kLanes;
        for (Index t = 0; t < steps_; ++t, from += finder_.beam_blocks() * kPanel, to += kPanel) {
          to[0] = from[0] * gain;
          to[kLanes] = from[kLanes] * gain;
        }
        const auto value = [values = series(i), lane = i % kLanes](Index t) {
          return splat(values[t], lane);
        };
        fit_.add_on_antennas(cells_[i], -1, steps_, value, grid_.tap(d));
        tap.freedom -= cells_[i].share * (2 - cells_[i].share);
      }
      autocorrelate(d, floats_of(lags) + (d - first));
    }
    const Rows spectra = rest_own().from(first);
    axis_.transform(lags, spectra, true);
    for (Index f = 0; f < kLanes * bins_; f += kLanes)
      store(spectra.data + f, at_least(load(spectra.data + f), Vec{}) + kRestFloor);
  }

  // One lane of `lags` gets the series whose DFT's real part is the rest's mean periodogram.
  void autocorrelate(Index d, float* lags) {
    constexpr Index kAtOnce = 4;  // lags, whose sums hide one another's latency
    const Index stride = steps_ + kAtOnce;
    const Scratch<Complex> windowed(blocks_ * stride);
    Vec energy{};
    for (Index block = 0; block < blocks_; ++block) {
      Vec part{};
      for (Index t = 0; t < steps_; ++t) {
        const Complex value = grid_.tap(d)[t * blocks_ + block];
        grid_.prefetch_after(d, t * blocks_ + block);
        part += power(value);
        windowed[block * stride + t] = value * splat(axis_.window(t));
      }
      UNROLL for (Index i = 0; i < kAtOnce; ++i) windowed[block * stride + steps_ + i] = Complex{};
      energy += part;
    }
    Complex sums[kMostSteps + kAtOnce];
    for (Index lag = 0; lag < steps_; lag += kAtOnce) {
      Complex sum[kAtOnce] = {};
      for (Index t = 0; t + lag < steps_; ++t) {
        for (Index block = 0; block < blocks_; ++block) {
          const Complex* x = &windowed[block * stride + t];
          UNROLL for (Index i = 0; i < kAtOnce; ++i) {
            sum[i] = add_conjugate_product(sum[i], x[0], x[lag + i]);
          }
        }
      }
      UNROLL for (Index i = 0; i < kAtOnce; ++i) sums[lag + i] = sum[i];
    }
    const float members = std::max(by_tap_[d].freedom, 1.f);
    by_tap_[d].rest_power = lane_sum(energy)[0] / (steps_ * members) + kSilence;
    const float gain = 1 / (by_tap_[d].rest_power * members);
    for (Index lag = 0; lag < steps_; ++lag) {
      const Complex sum = lane_sum(sums[lag]) * splat(lag ? 2 * gain : gain);
      lags[lag * kPanel] = sum.re[0];
      lags[lag * kPanel + kLanes] = sum.im[0];
    }
  }

  // Finds the noise, and from it how far each cell's spectrum is to be trusted.
  void weigh_cells() {
    alignas(Vec) float total[kMostBins] = {};
    float precision = 0;
    for (Index i = 0; i < count(); ++i) {
      add_spectrum(total, own()[i], cells_[i].share, bins_);
      precision += cells_[i].share / cells_[i].power;
    }
    for (Index d = 0; d < taps_; ++d) {
      const float audible = 1 - kSilence / by_tap_[d].rest_power;
      const float members = by_tap_[d].freedom * audible * audible * audible;
      add_spectrum(total, rest_own()[d], members, bins_);
      precision += members / by_tap_[d].rest_power;
    }
    for (Index f = 0; f < bins_; ++f) total[f] /= axis_.noise_shape[f];
    noise_ = *std::min_element(total, total + bins_) / (precision + kTiny) + kTiny;
    for (Cell& cell : cells_) {
      cell.noise = std::min(noise_ / cell.power, 4.f);
      cell.trust = cell.share / (1 + 4 * cell.noise);
      by_tap_[cell.tap].trust += cell.trust;
    }
  }

  // Runs a network on every cell, and `then` on each group of cells while it is in the cache.
  // Only the second network has `misfits`.
  template <class Then>
  void enhance_cells(const SpectrumNetwork& network, const Pools* misfits, const Then& then) {
    const Pools pools(fit_, own(), threads_);
    const Index own_inputs = misfits ? 3 : 1, vectors = bins_ / kLanes;
    const Scratch<> in_beam(beams_ * bins_);
    const Scratch<Sums> user_sums(vectors), beam_sums(beams_ * vectors);
    pools.in_beams(own(), in_beam.rows(bins_));
    network.convolve(own_inputs + 3, {pools.overall, axis_.width, axis_.offset}, bins_, nullptr,
                     user_sums.data());
    if (misfits)
      network.convolve(own_inputs + 7, {misfits->overall}, bins_, user_sums.data(),
                       user_sums.data());
    for (Index b = 0; b < beams_; ++b)
      network.convolve(own_inputs + 2, {&in_beam[b * bins_]}, bins_, user_sums.data(),
                       &beam_sums[b * vectors]);
    for_each_group(count(), threads_, [&](Index first, Index last) {
      alignas(Vec) float in_tap[kMostBins], near_tap[kMostBins];
      Sums tap_sums[kMostBins / kLanes];
      for (Index i = first; i < last; ++i) {
        const Cell& cell = cells_[i];
        const Tap& tap = by_tap_[cell.tap];
        if (i == first || i == tap.first) {
          pools.in_and_near_tap(cell.tap, in_tap, near_tap);
          network.convolve(own_inputs, {in_tap, near_tap}, bins_, nullptr, tap_sums);
          if (misfits) {
            misfits->near_tap(cell.tap, near_tap);
            network.convolve(own_inputs + 6, {near_tap}, bins_, tap_sums, tap_sums);
          }
        }
        const auto run = [&](std::initializer_list<const float*> inputs) {
          network.enhance(inputs,
                          {cell.noise, cell.power / tap.power, 1 + tap.trust, length(), filled_},
                          tap_sums, &beam_sums[cell.beam * vectors], bins_, enhanced()[i]);
        };
        misfits ? run({own()[i], enhanced()[i], resolved()[i]}) : run({own()[i]});
      }
      for (Index i = last; i < first + kLanes; ++i) std::fill_n(enhanced()[i], bins_, 1.f);
      then(first);
    });
  }

  float length() const { return steps_ / 16.f; }

  void sharpen(Index first) {
    Complex lags[kMostSteps];
    axis_.covariances(enhanced().from(first), lags);
    axis_.adaptive_periodogram(series(first), lags, noises_of(cells_, first), misfit().from(first),
                               resolved().from(first));
    for (Index i = first; i < first + kLanes; ++i) {
      for (Index f = 0; f < bins_; f += kLanes) {
        const Vec ratio = load(misfit()[i] + f);
        store(own()[i] + f, ratio * load(resolved()[i] + f) + kCellFloor);
        store(misfit()[i] + f, ratio + kMisfitFloor);
        store(enhanced()[i] + f, load(enhanced()[i] + f) + kCellFloor);
      }
    }
  }

  // Also leaves each spectrum's shape in `own`, for the rest's pools.
  void whiten(Index first) {
    Complex lags[kMostSteps];
    Complex* whitened = series(first);
    axis_.covariances(enhanced().from(first), lags);
    const Vec doubts = axis_.solve_present(lags, noises_of(cells_, first), whitened, 1);
    const Vec surprises = power(whitened[steps_ - 1] * doubts), gains = 1 / lags[0].re;
    for (Index i = first; i < std::min(count(), first + kLanes); ++i) {
      cells_[i].doubt = doubts[i - first];
      cells_[i].surprise = surprises[i - first];
      const float gain = gains[i - first];
      for (Index f = 0; f < bins_; f += kLanes)
        store(own()[i] + f, load(enhanced()[i] + f) * gain + kCellFloor);
    }
  }

  void enhance_rests() {
    const Pools pools(fit_, own(), threads_);
    const Scratch<Sums> user_sums(bins_ / kLanes);
    model_.rest.convolve(4, {pools.overall, axis_.width, axis_.offset}, bins_, nullptr,
                         user_sums.data());
    parallel_shares(taps_, threads_, [&](Index begin, Index end) {
      alignas(Vec) float around[kMostBins], in_tap[kMostBins], near_tap[kMostBins];
      for (Index d = begin; d < end; ++d) {
        std::fill_n(around, bins_, 0.f);
        for (Index shift = -2; shift <= 2; ++shift)
          add_spectrum(around, rest_own()[pools.wrapped(d + shift)], 0.2f, bins_);
        pools.in_and_near_tap(d, in_tap, near_tap);
        Tap& tap = by_tap_[d];
        tap.noise = std::min(noise_ / tap.rest_power, 4.f);
        model_.rest.enhance({rest_own()[d], around, in_tap, near_tap},
                            {tap.noise, 1 + tap.freedom, 1 + tap.trust, length(), filled_},
                            user_sums.data(), nullptr, bins_, fit_.rest_spectra[d]);
      }
    });
  }

  void gather_clues() {
    constexpr float kFloor = DopplerFit::kClueFloor;
    const float gain = 1.f / (taps_ * grid_.shape.antennas);
    float in_rest = kFloor, surprise = kFloor, doubt = kFloor;
    for (const Cell& cell : cells_) {
      surprise += cell.mass() * cell.surprise * gain;
      doubt += cell.mass() * cell.doubt * gain;
    }
    for (const Tap& tap : fit_.taps) in_rest += tap.mass() * gain;
    const float antennas = grid_.shape.antennas / 16.f, subcarriers = taps_ / 32.f;
    const auto of_the_fit = {noise_ + kSilence, in_rest, surprise, doubt,
                             length(),          filled_, antennas, subcarriers};
    std::copy_backward(of_the_fit.begin(), of_the_fit.end(), fit_.clues.end());
  }

  const DopplerModel& model_;
  DopplerFit& fit_;
  const int threads_;
  const float filled_;
  const DopplerAxis& axis_ = fit_.axis;
  const TapGrid& grid_ = fit_.grid;
  std::vector<Cell>& cells_ = fit_.cells;
  Tap* const by_tap_ = fit_.taps.data();
  const Index steps_ = axis_.steps, bins_ = axis_.bins;
  const Index taps_ = grid_.taps, blocks_ = grid_.blocks, beams_ = fit_.plan->beams;
  float noise_ = 0;

  BeamFinder finder_{grid_, beams_, fit_.beams.data()};
  Scratch<Complex> projected_{taps_ * steps_ * finder_.beam_blocks()};
  Scratch<> strengths_{taps_ * padded(beams_)}, spectra_{padded(fit_.most_cells) * 3 * bins_};
  Scratch<> rest_own_{padded(taps_) * bins_};
};

}  // namespace CHANNELKAN_NAMESPACE
