// DopplerKAN, from complex history to complex future. The steps and their names follow the
// reference. Every sum has a fixed order, so the result doesn't depend on the number of threads.
#pragma once

#include "alignment.h"
#include "doppler_spectra.h"

namespace CHANNELKAN_NAMESPACE {

// One user, fitted to complex [A, T, K]. Nothing changes it afterwards.
class DopplerUser {
 public:
  const Index antennas, subcarriers;

  DopplerUser(const DopplerModel& model, const float* history, UserShape shape, int threads)
      : antennas(shape.antennas), subcarriers(shape.subcarriers) {
    const Soundings soundings(history, shape, threads);
    if (soundings.are_all_equal()) {
      hold(soundings);
      return;
    }
    const Scratch<> aligned(shape.size());
    const bool changed = align_user(soundings, aligned.data(), threads);
    fit(model, changed ? Soundings(aligned.data(), shape, threads) : soundings, threads);
  }

  // Writes complex [A, P, K] and, unless `error` is null, its expected NMSE [P].
  void extrapolate(const DopplerModel& model, const double* ahead, Index instants, float* future,
                   float* error, int threads) const {
    if (fit_) return Extrapolation(*fit_, ahead, instants).run(model.error, future, error, threads);
    const Index row = 2 * subcarriers;
    for (Index a = 0; a < antennas; ++a)
      copy_rows({&held_[a * row], 0}, {future + a * instants * row, row}, instants, row);
    if (error) std::fill_n(error, instants, held_error_);
  }

 private:
  void hold(const Soundings& soundings) {
    const Index row = soundings.width();
    held_.assign(antennas * row, soundings.has_non_finite ? NAN : 0);
    if (soundings.count) copy_rows(soundings[soundings.last()], {held_.data(), row}, antennas, row);
    held_error_ = soundings.count < 2;
  }

  void fit(const DopplerModel& model, const Soundings& soundings, int threads) {
    const float scale = soundings.root_mean_square < 1e-36 ? 1 : soundings.root_mean_square;
    Moments moments(soundings, 1 / scale, threads);
    const auto start = [&](TimeMatrix covariance) {
      const Index beams = std::min(model.beams, antennas);
      fit_.reset(new DopplerFit{plan_for(beams),
                                {soundings, std::move(covariance)},
                                soundings.live_subcarriers(),
                                scale,
                                std::min(model.cells, 2 * beams) * subcarriers});
      fit_->allocate();
    };
    const auto finish = [&](const Soundings& whole, float gain) {
      Fitter(model, *fit_, soundings.count, threads).run(whole, gain, {fit_->live, moments.slope});
    };
    if (soundings.count == soundings.span()) {
      start(std::move(moments.covariance));
      return finish(soundings, 1 / scale);
    }
    const Scratch<> filled(soundings.shape.size());
    const GapFilter filter(soundings, std::move(moments.covariance));
    filter.fill(1 / scale, filled.data(), threads);
    const Soundings whole = soundings.filled_in(filled.data());
    start(Moments(whole, 1, threads).covariance);
    fit_->axis.colour_noise(filter, soundings.first());
    finish(whole, 1);
  }

  // A caller tends to repeat itself, and the tables cost a good part of one user.
  std::shared_ptr<const DopplerPlan> plan_for(Index beams) const {
    thread_local std::shared_ptr<const DopplerPlan> last;
    if (!last || last->antennas != antennas || last->subcarriers != subcarriers ||
        last->beams != beams)
      last.reset(new DopplerPlan{antennas, subcarriers, beams});
    return last;
  }

  std::unique_ptr<DopplerFit> fit_;
  std::vector<float> held_;
  float held_error_ = 0;
};

}  // namespace CHANNELKAN_NAMESPACE
