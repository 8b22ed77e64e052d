// Takes each sounding's own gain, phase and timing out of a history, as the reference does.
// Every sum has a fixed order, so the result doesn't depend on the number of threads.
#pragma once

#include <optional>

#include "alignment_cells.h"

namespace CHANNELKAN_NAMESPACE {

// The phases that leave each cell turning most steadily.
class CoarsePhases {
 public:
  explicit CoarsePhases(const AlignmentCells& cells) : cells_(cells) {
    Vec most{};
    for (Index i = 1; i < count_; ++i) {
      shortest_ = std::min(shortest_, gap(i));
      Complex sum{};
      for (Index c = 0; c < cells.count; c += kLanes) {
        const Complex product =
            add_conjugate_product(Complex{}, cells.series.get(cells.time(i - 1), c),
                                  cells.series.get(cells.time(i), c)) *
            (load(cells.share + c) * square_root(load(cells.strength + c)));
        products_.set(i, c, product);
        sum = sum + product;
        most += square_root(power(product));
      }
      turns_[i] = total(sum);
    }
    for (int round = 0; round < 3; ++round) take_out_steady_turns(turns_);
    std::complex<float> unturned[Soundings::kMostSteps];
    std::fill_n(unturned, count_, 1);
    take_out_steady_turns(unturned);
    float before = 0, after = 0;
    for (Index i = 1; i < count_; ++i) {
      before += unturned[i].real();
      after += std::sqrt(std::norm(turns_[i]));
    }
    pay_ = after - before > kPhaseShare * (lane_sum(most)[0] - before) + 1e-5f * lane_sum(most)[0];
  }

  bool pay() const { return pay_; }
  // From the sounding before the ith that is present.
  float step(Index i) const { return -std::arg(turns_[i]); }

 private:
  static constexpr float kPhaseShare = 0.25f;

  Index gap(Index i) const { return cells_.time(i) - cells_.time(i - 1); }
  static std::complex<float> total(Complex sum) {
    return {lane_sum(sum.re)[0], lane_sum(sum.im)[0]};
  }

  // The turn over a gap, from that over the shortest.
  Complex over(Index gap, Complex turn) const {
    Complex result = turn;
    for (Index more = gap / shortest_; more > 1; --more)
      result = add_product(Complex{}, result, turn);
    for (Index lane = 0; gap % shortest_ && lane < kLanes; ++lane) {
      const float angle = std::atan2(turn.im[lane], turn.re[lane]) * gap / shortest_;
      result.re[lane] = std::cos(angle);
      result.im[lane] = std::sin(angle);
    }
    return result;
  }

  // Given each sounding's turn, finds each cell's steady one, and from those the soundings' again.
  void take_out_steady_turns(std::complex<float>* turns) const {
    Complex sums[Soundings::kMostSteps];
    for (Index i = 1; i < count_; ++i) {
      turns[i] = std::conj(turns[i]) / (std::sqrt(std::norm(turns[i])) + 1e-30f);
      sums[i] = Complex{};
    }
    for (Index c = 0; c < cells_.count; c += kLanes) {
      Complex steady{splat(1e-15f), Vec{}};
      for (Index i = 1; i < count_; ++i)
        if (gap(i) == shortest_) steady = steady + products_.get(i, c) * turns[i];
      steady = steady * (1 / square_root(power(steady)));
      for (Index i = 1; i < count_; ++i) {
        const Complex turn = gap(i) == shortest_ ? steady : over(gap(i), steady);
        sums[i] = add_conjugate_product(sums[i], turn, products_.get(i, c));
      }
    }
    for (Index i = 1; i < count_; ++i) turns[i] = total(sums[i]);
  }

  const AlignmentCells& cells_;
  const Index count_ = cells_.soundings.count;
  const CellSeries products_{count_, cells_.count};
  std::complex<float> turns_[Soundings::kMostSteps];
  Index shortest_ = Soundings::kMostSteps;
  bool pay_;
};

class Alignment {
 public:
  Alignment(const AlignmentPlan& plan, const Soundings& soundings, int threads)
      : beams_(plan, soundings, threads) {}

  // Whether the user is suspect. If so, leaves the offsets to start from.
  bool diagnose() {
    beams_.measure_taps(powers_.data());
    const CoarseDelays delays(beams_, powers_.data());
    const AlignmentCells cells(beams_, powers_.data());
    const CellSpectra spectra(cells);
    surprise_ = spectra.surprise();
    is_retimed_ = delays.pay();
    if (is_retimed_) {
      accumulate(kDelay, [&](Index i) { return delays.step(i); });
      correct_and_measure();
      start_phases(AlignmentCells(beams_, powers_.data()));
    } else if (!(start_phases(cells) && surprise_ > kSurprise) && passes_tests(spectra)) {
      return false;
    }
    accumulate(kGain, [&](Index i) {
      const auto level = [&](Index j) { return std::log(delays.energies[j] + 1e-20f) / 2; };
      const float jump = level(i) - level(i - 1);
      return std::abs(jump) > kGainJump ? -jump : 0;
    });
    float mean = 0;
    for (Index i = 0; i < count_; ++i) mean += offsets_[at(i)][kGain] / count_;
    for (Index t = 0; t < steps_; ++t) offsets_[t][kGain] -= mean;
    return true;
  }

  // Fits the spectra and the offsets in turn, with momentum. Returns whether they are worth using.
  bool refine() {
    correct_and_measure();
    const AlignmentCells cells(beams_, powers_.data());
    CellSpectra spectra(cells);
    const Vec longest = splat(kLongestStep);
    Vec ahead[kMostSteps];
    std::copy_n(offsets_, steps_, ahead);
    for (int done = 0; done < kRounds; ++done) {
      if (done) {
        beams_.correct(ahead);
        cells.update();
        spectra.fit();
      }
      spectra.slopes(gradient_, curvature_);
      const Vec size = pin_common_offsets();
      if (done >= 2) add_prior(ahead, kPriorFloor / size);
      solve();
      for (Index t = 0; t < steps_; ++t) {
        const Vec found = ahead[t] - at_most(at_least(gradient_[t], -longest), longest);
        ahead[t] = found + (done >= 2 ? kMomentum : 0) * (found - offsets_[t]);
        offsets_[t] = found;
      }
    }
    beams_.correct(offsets_);
    cells.update();
    return keep_what_helps(CellSpectra(cells).surprise());
  }

  // Writes complex [A, T, K], in the frame of the last sounding. Lost ones are copied.
  void apply(float* aligned) const {
    const Index row = soundings_.width(), antennas = soundings_.shape.antennas;
    parallel_for(steps_, beams_.threads, [&](Index t) {
      const ConstRows from = soundings_[t];
      const Rows to{aligned + t * row, steps_ * row};
      if (!is_present(t)) return copy_rows(from, to, antennas, row);
      const Scratch<> factors(row);
      beams_.plan.fill_factors(offsets_[t] - offsets_[soundings_.last()], factors.data());
      for (Index k = 0; k < row; k += kLanes) {
        const Vec pairs = load(&factors[k], row - k);
        const Vec re = shuffle<of_pair<0>>(pairs, pairs), im = shuffle<of_pair<1>>(pairs, pairs);
        for (Index a = 0; a < antennas; ++a) {
          const Vec values = load(from[a] + k, row - k);
          store(to[a] + k, values * re + quarter_turn(values) * im, row - k);
        }
      }
    });
  }

 private:
  static constexpr Index kMostSteps = Soundings::kMostSteps;
  static constexpr float kJitter = 3.8f, kShortJitter = 40, kDrift = 3.5f;
  static constexpr float kSurprise = 0.05f, kGainJump = 0.5f;
  static constexpr float kWorthwhile = 1.2f, kWorthwhileWithGaps = 0.8f, kByChance = 20,
                         kHarmless = 0.9f;
  static constexpr float kLeastDrift = 0.012f, kLeastRetimedDrift = 0.004f;
  static constexpr int kRounds = 10;
  static constexpr float kLongestStep = 0.5f;
  static constexpr float kMomentum = 0.6f, kDamping = 1e-4f, kPrior = 4, kPriorFloor = 0.04f;

  template <int Part>
  static constexpr int of_pair(int lane) {
    return lane / 2 * 2 + Part;
  }
  Index at(Index i) const { return soundings_.at[i]; }
  bool is_present(Index t) const { return soundings_.present >> t & 1; }

  void correct_and_measure() {
    beams_.correct(offsets_);
    beams_.measure_taps(powers_.data());
  }

  // Sets one kind of offset to the running sum of step(i), over the soundings that are present.
  template <class Step>
  void accumulate(int kind, const Step& step) {
    for (Index t = at(0) + 1, i = 1; t < steps_; ++t)
      offsets_[t][kind] = offsets_[t - 1][kind] + (is_present(t) ? step(i++) : 0);
  }

  bool start_phases(const AlignmentCells& cells) {
    const CoarsePhases phases(cells);
    if (phases.pay()) accumulate(kPhase, [&](Index i) { return phases.step(i); });
    return phases.pay();
  }

  // All the offsets, the delays alone, or none.
  bool keep_what_helps(float surprise) {
    const float bar = kWorthwhile + std::min(kByChance * surprise, 1.f);
    if (surprise_ > surprise * (count_ == soundings_.span() ? bar : kWorthwhileWithGaps))
      return true;
    for (Index t = 0; t < steps_; ++t) offsets_[t][kGain] = offsets_[t][kPhase] = 0;
    const Vec travel = offsets_[soundings_.last()] - offsets_[soundings_.first()];
    const float least = (is_retimed_ ? kLeastRetimedDrift : kLeastDrift) * (soundings_.span() - 1);
    return std::abs(travel[kDelay]) > least && surprise_ > kHarmless * surprise;
  }

  // Two score tests: of each sounding on its own, and of a steady drift in timing.
  bool passes_tests(const CellSpectra& spectra) {
    spectra.slopes(gradient_, curvature_);
    float middle = 0, pull = 0, stiffness = 0;
    Vec jitter{};
    for (Index i = 0; i < count_; ++i) middle += float(at(i)) / count_;
    for (Index t = 0; t < steps_; ++t) {
      jitter += gradient_[t] * gradient_[t] / (curvature_[t][t] + 1e-3f);
      pull += gradient_[t][kDelay] * (t - middle);
      for (Index s = 0; s < steps_; ++s)
        stiffness += (t - middle) * curvature_[t][s][kDelay] * (s - middle);
    }
    return !(lane_sum(jitter)[0] > kJitter * (count_ - 1) + kShortJitter / (count_ - 1) ||
             pull * pull / (stiffness + 1e-3f) > kDrift);
  }

  // Returns the mean of the curvature's diagonal.
  Vec pin_common_offsets() {
    Vec size = splat(1e-3f);
    for (Index t = 0; t < steps_; ++t) size += curvature_[t][t] / float(steps_);
    for (Index t = 0; t < steps_; ++t) curvature_[t][t] += size * kDamping;
    for (Index i = 0; i < count_; ++i)
      for (Index j = 0; j < count_; ++j) curvature_[at(i)][at(j)] += size;
    return size;
  }

  // A cost on each change from one sounding to the next, less the mean change.
  void add_prior(const Vec* offsets, Vec floor) {
    const Index last = steps_ - 1;
    const float each = 1.f / last;
    Vec changes[kMostSteps], spread{};
    for (Index t = 0; t < last; ++t) {
      changes[t] = offsets[t + 1] - offsets[t] - (offsets[last] - offsets[0]) * each;
      spread += changes[t] * changes[t] * each;
    }
    for (Index t = 0; t < last; ++t) {
      const Vec weight = kPrior / ((changes[t] * changes[t] + spread) / 2 + floor);
      const std::pair<Index, float> terms[] = {{t + 1, 1}, {t, -1}, {last, -each}, {0, each}};
      for (const auto& [row, gain] : terms) {
        gradient_[row] += weight * changes[t] * gain;
        for (const auto& [column, other] : terms)
          curvature_[row][column] += weight * (gain * other);
      }
    }
  }

  // Replaces the gradient with the step. The curvature is positive definite, so needs no pivots.
  void solve() {
    for (Index k = 0; k < steps_; ++k) {
      for (Index i = k + 1; i < steps_; ++i) {
        const Vec factor = curvature_[k][i] / curvature_[k][k];
        for (Index j = i; j < steps_; ++j) curvature_[i][j] -= factor * curvature_[k][j];
        gradient_[i] -= factor * gradient_[k];
      }
    }
    for (Index k = steps_ - 1; k >= 0; --k) {
      for (Index j = k + 1; j < steps_; ++j) gradient_[k] -= curvature_[k][j] * gradient_[j];
      gradient_[k] /= curvature_[k][k];
    }
  }

  BeamedSoundings beams_;
  const Soundings& soundings_ = beams_.soundings;
  const Index steps_ = soundings_.shape.steps, count_ = soundings_.count;
  const Scratch<Vec> powers_{beams_.plan.beams * beams_.blocks * beams_.plan.taps};
  const Scratch<Vec> matrix_{steps_ * steps_};
  const View<Vec> curvature_ = matrix_.rows(steps_);
  Vec offsets_[kMostSteps] = {}, gradient_[kMostSteps];
  float surprise_;  // before any correction
  bool is_retimed_;
};

// Writes complex [A, T, K] to `aligned`, or returns false for a user who needs no alignment.
inline bool align_user(const Soundings& soundings, float* aligned, int threads) {
  if (soundings.count < 2) return false;
  // A caller tends to repeat itself, and the tables cost more than a clean user.
  thread_local std::optional<AlignmentPlan> plan;
  const UserShape shape = soundings.shape;
  if (!plan || plan->shape.antennas != shape.antennas || plan->shape.steps != shape.steps ||
      plan->shape.subcarriers != shape.subcarriers)
    plan.emplace(shape);
  Alignment alignment(*plan, soundings, threads);
  if (!alignment.diagnose() || !alignment.refine()) return false;
  alignment.apply(aligned);
  return true;
}

}  // namespace CHANNELKAN_NAMESPACE
