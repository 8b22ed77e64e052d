// What DopplerKAN has learnt of one user, from which any instant follows at little cost.
#pragma once

#include "doppler_grid.h"
#include "doppler_network.h"

namespace CHANNELKAN_NAMESPACE {

struct DopplerModel {
  Index beams, sweeps, cells;
  SpectrumNetwork first, second, rest;
  ErrorNetwork error;
};

// The tables for one size of sounding.
struct DopplerPlan {
  const Index antennas, subcarriers, beams;
  const Dft dft{2 * subcarriers};
  const Buffer start = BeamFinder::starting_beams(antennas, beams);
};

// Calls body(first, last) for each kLanes items.
template <class Body>
void for_each_group(Index items, int threads, const Body& body) {
  parallel_for(ceil_div(items, kLanes), threads,
               [&](Index i) { body(i * kLanes, std::min(items, (i + 1) * kLanes)); });
}

// The noise of kLanes cells or taps.
template <class Item>
Vec noises_of(const std::vector<Item>& items, Index first) {
  Vec noises = splat(1);
  for (Index i = first; i < std::min<Index>(items.size(), first + kLanes); ++i)
    noises[i - first] = items[i].noise;
  return noises;
}

struct DopplerFit {
  static constexpr float kClueFloor = 1e-5f;

  struct Cell {
    int32_t tap, beam;
    float share, power, noise, trust;
    float surprise, doubt;  // at unit power

    float mass() const { return share * power; }
  };
  struct Tap {
    int32_t first, last;  // its cells
    float power, trust;
    float freedom, rest_power, noise;  // of its rest

    float mass() const { return std::max(freedom, 1.f) * rest_power; }
  };

  const std::shared_ptr<const DopplerPlan> plan;
  DopplerAxis axis;
  const std::vector<uint8_t> live;
  const float scale;
  const Index most_cells;
  TapGrid grid{{plan->antennas, axis.steps, plan->subcarriers}};  // without the cells
  std::vector<Complex> beams = std::vector<Complex>(plan->beams * grid.blocks);
  std::vector<Cell> cells = {};
  std::vector<Tap> taps = std::vector<Tap>(grid.taps);
  Rows cell_spectra = {}, rest_spectra = {};
  Complex* whitened = nullptr;     // R^-1 x of each cell, with a cell in each lane
  ErrorNetwork::Clues clues = {};  // but for those of an instant
  Buffer storage = {};

  // One block, which malloc keeps for the next fit. It would hand several back to the system.
  void allocate() {
    const Index spectra = (padded(grid.taps) + padded(most_cells)) * axis.bins;
    const Index series = ceil_div(most_cells, kLanes) * axis.steps;
    storage = Buffer(spectra + (series + grid.size()) * kPanel);
    rest_spectra = {storage.data(), axis.bins};
    cell_spectra = rest_spectra.from(padded(grid.taps));
    whitened = reinterpret_cast<Complex*>(storage.data() + spectra);
    grid.data = whitened + series;
    std::fill(rest_spectra[grid.taps], cell_spectra.data, 1.f);
    cells.reserve(most_cells);
  }

  Complex* whitened_group(Index cell) const { return whitened + cell / kLanes * axis.steps; }

  // to[row][block] += gain * (the cell's beam) * value(row), at the cell's share and power.
  template <class Value>
  void add_on_antennas(const Cell& cell, float gain, Index rows, const Value& value,
                       Complex* to) const {
    const Index blocks = grid.blocks;
    for (Index block = 0; block < blocks; ++block) {
      const Complex beam =
          beams[cell.beam * blocks + block] * splat(gain * cell.share * std::sqrt(cell.power));
      for (Index row = 0; row < rows; ++row)
        to[row * blocks + block] = add_product(to[row * blocks + block], beam, value(row));
    }
  }
};

// One fit's channel and expected error at some instants.
class Extrapolation {
 public:
  Extrapolation(const DopplerFit& fit, const double* ahead, Index instants)
      : fit_(fit), ahead_(ahead), instants_(instants) {
    std::fill_n(table_.data(), axis_.bins * columns_, 0.f);
    axis_.reach(ahead, instants, table_.rows(columns_));
  }

  // Writes complex [A, P, K], and the expected NMSE [P] unless `error` is null.
  void run(const ErrorNetwork& network, float* future, float* error, int threads) const {
    for_each_group(cells_, threads, [&](Index first, Index) { predict_cells(first, error); });
    for_each_group(taps_, threads, [&](Index first, Index last) { predict_taps(first, last); });
    fit_.grid.store_future(future_.data(), instants_, fit_.scale, fit_.live, fit_.plan->dft, future,
                           threads);
    for (Index p = 0; error && p < instants_; ++p) error[p] = network(clues(p));
  }

 private:
  // One instant's powers in a group of series, each times its mass.
  struct Powers {
    Vec whole, missed;
  };

  template <class Item>
  static Vec masses_of(const std::vector<Item>& items, Index first) {
    Vec masses{};
    for (Index i = first; i < std::min<Index>(items.size(), first + kLanes); ++i)
      masses[i - first] = items[i].mass();
    return masses;
  }

  // [instant][time]: the covariances of the snapshots with the instants, for kLanes spectra.
  void cross_covariances(ConstRows spectra, Complex* crosses) const {
    axis_.synthesise(spectra, table_.rows(columns_), instants_ * steps_, crosses);
  }

  // The conjugates of the filters [instant][time] for kLanes cells or taps, and their errors.
  template <class Item>
  void wiener(const std::vector<Item>& items, ConstRows spectra, Index first,
              const Complex* crosses, Complex* filters, Powers* powers) const {
    Complex lags[DopplerAxis::kMostSteps];
    axis_.covariances(spectra.from(first), lags);
    std::copy_n(crosses, instants_ * steps_, filters);
    axis_.solve_present(lags, noises_of(items, first), filters, instants_);
    const Vec masses = masses_of(items, first);
    for (Index p = 0; p < instants_; ++p) {
      Vec caught{};
      for (Index i = p * steps_; i < (p + 1) * steps_; ++i)
        caught += filters[i].re * crosses[i].re + filters[i].im * crosses[i].im;
      powers[first / kLanes * instants_ + p] = {masses * lags[0].re,
                                                masses * at_least(lags[0].re - caught, Vec{})};
    }
  }

  // The cells' whitened series spare a solve for each instant, which only the error needs.
  void predict_cells(Index first, bool with_error) const {
    const Scratch<Complex> crosses(instants_ * steps_), filters(instants_ * steps_);
    cross_covariances(fit_.cell_spectra.from(first), crosses.data());
    for (Index p = 0; p < instants_; ++p) {
      Complex sum{};
      for (Index t = 0; t < steps_; ++t)
        sum = add_conjugate_product(sum, crosses[p * steps_ + t], fit_.whitened_group(first)[t]);
      predicted(first)[p] = sum;
    }
    if (with_error)
      wiener(fit_.cells, fit_.cell_spectra, first, crosses.data(), filters.data(),
             of_cells_.data());
  }

  void predict_taps(Index first, Index last) const {
    const Scratch<Complex> crosses(instants_ * steps_), filters(instants_ * steps_);
    cross_covariances(fit_.rest_spectra.from(first), crosses.data());
    wiener(fit_.taps, fit_.rest_spectra, first, crosses.data(), filters.data(), of_taps_.data());
    for (Index d = first; d < last; ++d) {
      Complex* future = &future_[d * instants_ * fit_.grid.blocks];
      fit_.grid.filter(d, filters.data(), d - first, instants_, future);
      for (Index i = fit_.taps[d].first; i < fit_.taps[d].last; ++i) {
        const auto value = [values = predicted(i), lane = i % kLanes](Index p) {
          return splat(values[p], lane);
        };
        fit_.add_on_antennas(fit_.cells[i], 1, instants_, value, future);
      }
    }
  }

  ErrorNetwork::Clues clues(Index p) const {
    Vec sums[5] = {};  // the whole and the missed powers of cells and of rests; the predicted one
    for (Index i = 0; i < cells_; i += kLanes) {
      sums[0] += of_cells_[i / kLanes * instants_ + p].whole;
      sums[1] += of_cells_[i / kLanes * instants_ + p].missed;
      sums[4] += masses_of(fit_.cells, i) * power(predicted(i)[p]);
    }
    for (Index d = 0; d < taps_; d += kLanes) {
      sums[2] += of_taps_[d / kLanes * instants_ + p].whole;
      sums[3] += of_taps_[d / kLanes * instants_ + p].missed;
    }
    const auto mean = [&](int i) {
      return lane_sum(sums[i])[0] / (taps_ * fit_.grid.shape.antennas) + DopplerFit::kClueFloor;
    };
    const float distance = std::min(1 + axis_.distance(ahead_[p]), 16.0);
    ErrorNetwork::Clues all = fit_.clues;
    std::ranges::copy(std::array{mean(0) + mean(2), mean(1), mean(3), mean(4), distance},
                      all.begin());
    return all;
  }

  Complex* predicted(Index cell) const { return &predicted_[cell / kLanes * instants_]; }

  const DopplerFit& fit_;
  const DopplerAxis& axis_ = fit_.axis;
  const double* const ahead_;
  const Index instants_, steps_ = axis_.steps, taps_ = fit_.grid.taps, cells_ = fit_.cells.size();
  const Index columns_ = padded(2 * instants_ * steps_) + kLanes;
  Scratch<> table_{axis_.bins * columns_};
  Scratch<Complex> predicted_{ceil_div(cells_, kLanes) * instants_};
  Scratch<Complex> future_{taps_ * instants_ * fit_.grid.blocks};
  Scratch<Powers> of_cells_{ceil_div(cells_, kLanes) * instants_};
  Scratch<Powers> of_taps_{ceil_div(taps_, kLanes) * instants_};
};

}  // namespace CHANNELKAN_NAMESPACE
