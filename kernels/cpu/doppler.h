// DopplerKAN, from complex history to complex future. The steps and their names follow the
// reference. Every sum has a fixed order, so the result doesn't depend on the number of threads.
#pragma once

#include <optional>

#include "doppler_grid.h"
#include "doppler_network.h"

namespace CHANNELKAN_NAMESPACE {

struct DopplerModel {
  Index beams, sweeps, cells;
  SpectrumNetwork first, second, rest;
};

// The tables for one shape and one list of instants.
struct DopplerPlan {
  const UserShape shape;
  const Index beams;
  const std::vector<double> ahead;
  const Dft dft{shape.taps()};
  const Doppler doppler{shape.steps};
  const Lags lags{shape.steps, doppler.bins, ahead};
  const Buffer start = TapGrid::starting_beams(shape, beams);

  DopplerPlan(UserShape shape, Index beams, const std::vector<double>& ahead)
      : shape(shape), beams(beams), ahead(ahead) {}
};

class DopplerUser {
 public:
  DopplerUser(const DopplerModel& model, const DopplerPlan& plan, int threads)
      : model_(model), plan_(plan), threads_(threads) {}

  void predict(const float* history, float scale, float* future) {
    grid_.load_history(history, 1 / scale, threads_);
    grid_.find_beams(reinterpret_cast<const Complex*>(plan_.start.data()), model_.sweeps);
    for_each_tap([&](Index d) { measure_cells(d); });
    choose_cells();
    for_each_group(taps_, [&](Index first, Index last) { split_taps(first, last); });
    for_each_group(count_, [&](Index first, Index) {
      doppler_.periodogram(series(first), kCellFloor, own().from(first));
    });
    weigh_cells();
    enhance_cells(model_.first, [&](Index first) { sharpen(first); });
    enhance_cells(model_.second, [&](Index first) { predict_cells(first); });
    pool_cells();
    for_each_group(taps_, [&](Index first, Index last) { predict_taps(first, last); });
    grid_.store_future(future_.data(), instants_, scale, future, threads_);
  }

 private:
  using Sums = SpectrumNetwork::Sums;
  static constexpr float kSilence = 1e-7f, kCellFloor = 1e-6f, kRestFloor = 1e-4f;
  static constexpr float kPrior = 0.01f, kTiny = 1e-20f;
  static constexpr Index kMostBins = SpectrumNetwork::kMostBins;

  struct Cell {
    int32_t tap, beam;
    float share, power, noise, trust;
  };
  struct Tap {
    int32_t first, last;  // its cells
    float power, freedom, rest_power, trust;
  };

  template <class Body>
  void for_each_tap(const Body& body) const {
    parallel_shares(taps_, threads_, [&](Index begin, Index end) {
      for (Index d = begin; d < end; ++d) body(d);
    });
  }

  template <class Body>
  void for_each_group(Index items, const Body& body) const {
    parallel_for(ceil_div(items, kLanes), threads_,
                 [&](Index i) { body(i * kLanes, std::min(items, (i + 1) * kLanes)); });
  }

  Complex* projected(Index d) const { return &projected_[d * steps_ * grid_.beam_blocks()]; }
  float* strength(Index d) const { return &strengths_[d * padded(beams_)]; }
  // The unit-power series and predictions of the kLanes cells around cell i.
  Complex* series(Index i) const { return &series_[i / kLanes * steps_]; }
  Complex* predicted(Index i) const { return &predicted_[i / kLanes * instants_]; }
  // Each cell's spectra. The pools are made from `own`.
  Rows own() const { return {spectra_.data(), 3 * bins_}; }
  Rows enhanced() const { return own().from(0, bins_); }
  Rows resolved() const { return own().from(0, 2 * bins_); }
  Index wrapped(Index d) const { return d >= 0 && d < taps_ ? d : (d + taps_) % taps_; }

  void measure_cells(Index d) {
    grid_.project(d, projected(d));
    Vec total{};
    for (Index block = 0; block < grid_.beam_blocks(); ++block) {
      Vec sum{};
      for (Index t = 0; t < steps_; ++t)
        sum += power(projected(d)[t * grid_.beam_blocks() + block]);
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
      if (count > most_cells_) found |= bit;
    }
    return std::bit_cast<float>(found);
  }

  void choose_cells() {
    const float least = threshold() + kSilence;
    for (Index d = 0; d < taps_; ++d) {
      by_tap_[d].first = count_;
      for (Index b = 0; b < beams_ && count_ < most_cells_; ++b) {
        const float value = strength(d)[b];
        if (value > least)
          cells_[count_++] = {int32_t(d),       int32_t(b), std::min(4 * (value / least - 1), 1.f),
                              value + kSilence, 0,          0};
      }
      by_tap_[d].last = count_;
    }
    if (count_ % kLanes) std::fill_n(series(count_), steps_, Complex{});
  }

  // to[row][block] += gain * (the cell's beam) * values[row], for one lane of `values`.
  void add_on_antennas(Index i, const Complex* values, Index rows, float sign, Complex* to) const {
    const float gain = sign * cells_[i].share * std::sqrt(cells_[i].power);
    for (Index block = 0; block < blocks_; ++block) {
      const Complex beam = grid_.beam(cells_[i].beam)[block] * splat(gain);
      for (Index row = 0; row < rows; ++row) {
        Complex& sum = to[row * blocks_ + block];
        sum = add_product(sum, beam, splat(values[row], i % kLanes));
      }
    }
  }

  // Takes the cells out of the grid, and measures the spectrum of what is left.
  void split_taps(Index first, Index last) {
    Complex lags[Doppler::kMostSteps] = {};
    for (Index d = first; d < last; ++d) {
      Tap& tap = by_tap_[d];
      tap.freedom = plan_.shape.antennas;
      for (Index i = tap.first; i < tap.last; ++i) {
        const float gain = 1 / std::sqrt(cells_[i].power);
        const float* from = floats_of(projected(d)) + real_part(cells_[i].beam);
        float* to = floats_of(series(i)) + i % kLanes;
        for (Index t = 0; t < steps_; ++t, from += grid_.beam_blocks() * kPanel, to += kPanel) {
          to[0] = from[0] * gain;
          to[kLanes] = from[kLanes] * gain;
        }
        add_on_antennas(i, series(i), steps_, -1, grid_.tap(d));
        tap.freedom -= cells_[i].share * (2 - cells_[i].share);
      }
      autocorrelate(d, floats_of(lags) + (d - first));
    }
    const Rows spectra = rest_spectra_.rows(bins_).from(first);
    doppler_.transform(lags, spectra, true);
    for (Index f = 0; f < kLanes * bins_; f += kLanes)
      store(spectra.data + f, at_least(load(spectra.data + f), Vec{}) + kRestFloor);
  }

  // One lane of `lags` gets the series whose DFT's real part is the rest's mean periodogram.
  void autocorrelate(Index d, float* lags) {
    constexpr Index kAtOnce = kLanes == 16 ? 4 : 2;  // what the registers hold
    Complex sums[Doppler::kMostSteps + kAtOnce], windowed[Doppler::kMostSteps + kAtOnce];
    std::fill_n(sums, steps_ + kAtOnce, Complex{});
    std::fill_n(windowed + steps_, kAtOnce, Complex{});
    Vec energy{};
    for (Index block = 0; block < blocks_; ++block) {
      for (Index t = 0; t < steps_; ++t) {
        const Complex value = grid_.tap(d)[t * blocks_ + block];
        grid_.prefetch_after(d, t * blocks_ + block);
        energy += power(value);
        windowed[t] = value * splat(doppler_.window(t));
      }
      for (Index lag = 0; lag < steps_; lag += kAtOnce) {
        Complex sum[kAtOnce];
        UNROLL for (Index i = 0; i < kAtOnce; ++i) sum[i] = sums[lag + i];
        for (Index t = 0; t + lag < steps_; ++t) {
          UNROLL for (Index i = 0; i < kAtOnce; ++i) {
            sum[i] = add_conjugate_product(sum[i], windowed[t], windowed[t + lag + i]);
          }
        }
        UNROLL for (Index i = 0; i < kAtOnce; ++i) sums[lag + i] = sum[i];
      }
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

  void add_spectrum(float* sum, const float* spectrum, float weight) const {
    for (Index f = 0; f < bins_; f += kLanes)
      store(sum + f, load(sum + f) + load(spectrum + f) * weight);
  }

  // Finds the noise, and from it how far each cell's spectrum is to be trusted.
  void weigh_cells() {
    alignas(Vec) float total[kMostBins] = {};
    float precision = 0;
    for (Index i = 0; i < count_; ++i) {
      add_spectrum(total, own()[i], cells_[i].share);
      precision += cells_[i].share / cells_[i].power;
    }
    for (Index d = 0; d < taps_; ++d) {
      const float audible = 1 - kSilence / by_tap_[d].rest_power;
      const float count = by_tap_[d].freedom * audible * audible * audible;
      add_spectrum(total, &rest_spectra_[d * bins_], count);
      precision += count / by_tap_[d].rest_power;
      by_tap_[d].trust = 0;
    }
    noise_ = *std::min_element(total, total + bins_) / (precision + kTiny) + kTiny;
    for (Cell* cell = cells_.data(); cell < cells_.data() + count_; ++cell) {
      cell->noise = std::min(noise_ / cell->power, 4.f);
      cell->trust = cell->share / (1 + 4 * cell->noise);
      by_tap_[cell->tap].trust += cell->trust;
    }
  }

  // Turns a weighted sum of spectra into their mean, with a little of `wider` in it.
  void take_mean(const float* sum, float weight, const float* wider, float* mean) const {
    const float gain = 1 / (weight + kPrior);
    for (Index f = 0; f < bins_; f += kLanes)
      store(mean + f, (load(sum + f) + kPrior * load(wider + f)) * gain);
  }

  // Sums the cells' own spectra in each tap, and takes their mean in each beam and overall.
  void pool_cells() {
    const Rows taps = tap_sums_.rows(bins_), beams = beam_means_.rows(bins_);
    std::fill_n(taps.data, taps_ * bins_, 0.f);
    std::fill_n(beams.data, (beams_ + 1) * bins_, 0.f);
    const Scratch<> weights(beams_ + 1);
    std::fill_n(weights.data(), beams_ + 1, 0.f);
    for (Index i = 0; i < count_; ++i) {
      add_spectrum(taps[cells_[i].tap], own()[i], cells_[i].trust);
      add_spectrum(beams[cells_[i].beam], own()[i], cells_[i].trust);
      weights[cells_[i].beam] += cells_[i].trust;
    }
    for (Index b = 0; b < beams_; ++b) {
      add_spectrum(overall(), beams[b], 1);
      weights[beams_] += weights[b];
    }
    alignas(Vec) float floor[kMostBins];
    std::fill_n(floor, bins_, kCellFloor);
    take_mean(overall(), weights[beams_], floor, overall());
    for (Index b = 0; b < beams_; ++b) take_mean(beams[b], weights[b], overall(), beams[b]);
  }

  float* overall() const { return &beam_means_[beams_ * bins_]; }

  void tap_means(Index d, float* in_tap, float* near_tap) const {
    float weight = 0;
    std::fill_n(near_tap, bins_, 0.f);
    for (Index shift = -2; shift <= 2; ++shift) {
      add_spectrum(near_tap, &tap_sums_[wrapped(d + shift) * bins_], 1);
      weight += by_tap_[wrapped(d + shift)].trust;
    }
    take_mean(near_tap, weight, overall(), near_tap);
    take_mean(&tap_sums_[d * bins_], by_tap_[d].trust, near_tap, in_tap);
  }

  // Runs a network on every cell, and `then` on each group of cells while it is in the cache.
  template <class Then>
  void enhance_cells(const SpectrumNetwork& network, const Then& then) {
    pool_cells();
    const bool is_first = &network == &model_.first;
    const Index own_inputs = is_first ? 1 : 3, vectors = bins_ / kLanes;
    const Scratch<Sums> beam_sums(beams_ * vectors);
    for (Index b = 0; b < beams_; ++b)
      network.convolve(own_inputs + 2, {&beam_means_[b * bins_], overall()}, bins_,
                       &beam_sums[b * vectors]);
    for_each_group(count_, [&](Index first, Index last) {
      alignas(Vec) float in_tap[kMostBins], near_tap[kMostBins];
      Sums tap_sums[kMostBins / kLanes];
      for (Index i = first; i < last; ++i) {
        const Cell& cell = cells_[i];
        const Tap& tap = by_tap_[cell.tap];
        if (i == first || i == tap.first) {
          tap_means(cell.tap, in_tap, near_tap);
          network.convolve(own_inputs, {in_tap, near_tap}, bins_, tap_sums);
        }
        const auto run = [&](std::initializer_list<const float*> inputs) {
          network.enhance(inputs, {cell.noise, cell.power / tap.power, 1 + tap.trust, length()},
                          tap_sums, &beam_sums[cell.beam * vectors], bins_, enhanced()[i]);
        };
        is_first ? run({own()[i]}) : run({own()[i], enhanced()[i], resolved()[i]});
      }
      for (Index i = last; i < first + kLanes; ++i) std::fill_n(enhanced()[i], bins_, 1.f);
      then(first);
    });
  }

  float length() const { return steps_ / 16.f; }

  Vec cell_noises(Index first) const {
    Vec noises = splat(1);
    for (Index i = first; i < std::min(count_, first + kLanes); ++i)
      noises[i - first] = cells_[i].noise;
    return noises;
  }

  void sharpen(Index first) {
    Complex lags[Doppler::kMostSteps];
    plan_.lags.covariances(enhanced().from(first), steps_, lags);
    doppler_.adaptive_periodogram(series(first), lags, cell_noises(first), kCellFloor,
                                  own().from(first), resolved().from(first));
    for (Index i = first; i < first + kLanes; ++i)
      for (Index f = 0; f < bins_; f += kLanes)
        store(enhanced()[i] + f, load(enhanced()[i] + f) + kCellFloor);
  }

  // Also leaves each spectrum's shape in `own`, for the rest's pools.
  void predict_cells(Index first) {
    const Scratch<Complex> lags(plan_.lags.count());
    Complex whitened[Doppler::kMostSteps], column[Doppler::kMostSteps];
    plan_.lags.covariances(enhanced().from(first), plan_.lags.count(), lags.data());
    std::copy_n(series(first), steps_, whitened);
    doppler_.solve(lags.data(), cell_noises(first), whitened, 1, column);
    for (Index p = 0; p < instants_; ++p) {
      Complex sum{};
      for (Index t = 0; t < steps_; ++t)
        sum = add_product(sum, lags[plan_.lags.place(p, t)], whitened[t]);
      predicted(first)[p] = sum;
    }
    const Vec gains = 1 / lags[0].re;
    for (Index i = first; i < first + kLanes; ++i)
      for (Index f = 0; f < bins_; f += kLanes)
        store(own()[i] + f, load(enhanced()[i] + f) * gains[i - first] + kCellFloor);
  }

  // The conjugates of the filters [instant][time] for the rest of kLanes taps.
  void rest_filters(Index first, Index last, Complex* filters) const {
    const Scratch<> spectra(kLanes * bins_);
    std::fill_n(spectra.data(), kLanes * bins_, 1.f);
    Vec noises = splat(1);
    for (Index d = first; d < last; ++d) {
      alignas(Vec) float around[kMostBins], in_tap[kMostBins], near_tap[kMostBins];
      std::fill_n(around, bins_, 0.f);
      for (Index shift = -2; shift <= 2; ++shift)
        add_spectrum(around, &rest_spectra_[wrapped(d + shift) * bins_], 0.2f);
      tap_means(d, in_tap, near_tap);
      const Tap& tap = by_tap_[d];
      const float noise = noises[d - first] = std::min(noise_ / tap.rest_power, 4.f);
      model_.rest.enhance({&rest_spectra_[d * bins_], around, in_tap, near_tap, overall()},
                          {noise, 1 + tap.freedom, 1 + tap.trust, length()}, nullptr, nullptr,
                          bins_, &spectra[(d - first) * bins_]);
    }
    const Scratch<Complex> lags(plan_.lags.count());
    plan_.lags.covariances(spectra.rows(bins_), plan_.lags.count(), lags.data());
    for (Index p = 0; p < instants_; ++p)
      for (Index t = 0; t < steps_; ++t)
        filters[p * steps_ + t] = conj(lags[plan_.lags.place(p, t)]);
    Complex column[Doppler::kMostSteps];
    doppler_.solve(lags.data(), noises, filters, instants_, column);
  }

  void predict_taps(Index first, Index last) {
    const Scratch<Complex> filters(instants_ * steps_);
    rest_filters(first, last, filters.data());
    for (Index d = first; d < last; ++d) {
      Complex* future = &future_[d * instants_ * blocks_];
      grid_.filter(d, filters.data(), d - first, instants_, future);
      for (Index i = by_tap_[d].first; i < by_tap_[d].last; ++i)
        add_on_antennas(i, predicted(i), instants_, 1, future);
    }
  }

  const DopplerModel& model_;
  const DopplerPlan& plan_;
  const int threads_;
  const Doppler& doppler_ = plan_.doppler;
  const Index steps_ = doppler_.steps, bins_ = doppler_.bins, instants_ = plan_.lags.instants;
  const Index taps_ = plan_.shape.taps(), blocks_ = plan_.shape.blocks(), beams_ = plan_.beams;
  const Index most_cells_ = std::min(model_.cells * plan_.shape.subcarriers, beams_* taps_);
  const Index groups_ = ceil_div(most_cells_, kLanes);
  Index count_ = 0;  // of cells
  float noise_ = 0;

  TapGrid grid_{plan_.shape, plan_.dft, beams_};
  Scratch<Complex> projected_{taps_ * steps_ * grid_.beam_blocks()};
  Scratch<Complex> series_{groups_ * steps_}, predicted_{groups_ * instants_};
  Scratch<Complex> future_{taps_ * instants_ * blocks_};
  Scratch<> strengths_{taps_ * padded(beams_)}, spectra_{groups_ * kLanes * 3 * bins_};
  Scratch<> rest_spectra_{padded(taps_) * bins_}, tap_sums_{taps_ * bins_};
  Scratch<> beam_means_{(beams_ + 1) * bins_};
  Scratch<Cell> cells_{most_cells_};
  Scratch<Tap> by_tap_{taps_};
};

inline bool is_still(const float* history, UserShape shape) {
  const Index row = 2 * shape.subcarriers, link = shape.steps * row;
  for (Index a = 0; a < shape.antennas; ++a, history += link)
    if (!std::equal(history + row, history + link, history)) return false;
  return true;
}

// Complex [users, A, P, K] from [users, A, T, K]. A user whose snapshots are all equal is held;
// any other with NaN or Inf gets NaN.
inline void predict_doppler(const DopplerModel& model, const float* history, float* future,
                            Index users, UserShape shape, const std::vector<double>& ahead,
                            int threads) {
  const Index row = 2 * shape.subcarriers, instants = ahead.size();
  // A caller tends to repeat itself, and the tables cost a good part of one user.
  thread_local std::optional<DopplerPlan> last_plan;
  const Index beams = std::min(model.beams, shape.antennas);
  if (!last_plan || last_plan->shape != shape || last_plan->beams != beams ||
      last_plan->ahead != ahead)
    last_plan.emplace(shape, beams, ahead);
  const DopplerPlan& plan = *last_plan;
  parallel_jobs(users, threads, [&](Index user, int team) {
    const float* in = history + user * shape.antennas * shape.steps * row;
    float* out = future + user * shape.antennas * instants * row;
    if (is_still(in, shape)) {
      for (Index a = 0; a < shape.antennas; ++a)
        copy_rows({in + a * shape.steps * row, 0}, {out + a * instants * row, row}, instants, row);
      return;
    }
    const float scale = root_mean_square(in, shape, team);
    if (std::isfinite(scale))
      DopplerUser(model, plan, team).predict(in, scale, out);
    else
      std::fill_n(out, shape.antennas * instants * row, NAN);
  });
}

}  // namespace CHANNELKAN_NAMESPACE
