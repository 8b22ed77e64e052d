// Between series, Doppler spectra and Wiener filters, for kLanes series at a time.
// A series or a filter lies in one lane, so the solves need no shuffles; a spectrum is a row.
#pragma once

#include "doppler_gaps.h"
#include "matmul.h"

namespace CHANNELKAN_NAMESPACE {

constexpr float kRidge = 5e-5f;  // of a covariance's power, added to its diagonal

// The floats of an array of vectors, one vector to a row.
INLINE Rows lanes_of(Complex* values) { return {reinterpret_cast<float*>(values), kLanes}; }

// One user's Doppler bins. Its time runs from the first snapshot that is present to the last.
class DopplerAxis {
 public:
  static constexpr Index kMostSteps = Soundings::kMostSteps, kMostBins = 4 * kMostSteps;
  Index steps, bins;
  float width[kMostBins], offset[kMostBins];
  float noise_shape[kMostBins];  // the periodogram of white noise

  // `covariance` is that of the whole span, with its gaps filled.
  DopplerAxis(const Soundings& soundings, TimeMatrix covariance)
      : steps(soundings.span()),
        count_(soundings.count),
        end_(soundings.shape.steps - 1 - soundings.first()) {
    for (Index i = 0; i < count_; ++i) at_[i] = soundings.at[i] - soundings.first();
    const std::vector<Number> circle = even_bins(soundings.shape.steps);
    bins = circle.size();
    const Number half_turn = turn(0.5 / (steps + 1));
    Number point = std::sqrt(2.0 / (steps + 1));
    for (Index t = 0; t < steps; ++t) window_[t] = (point = times(point, half_turn)).imag();
    place_bins(std::move(covariance), circle);
    fill_tables();
    std::fill_n(noise_shape, bins, 1.f);
  }

  // Interpolation colours the noise, and leaves almost none in some bins.
  void colour_noise(const GapFilter& filter, Index first) {
    const Scratch<> spectra(kLanes * bins);
    std::fill_n(noise_shape, bins, 0.f);
    for (Index group = 0; group < count_; group += kLanes) {
      Complex responses[kMostSteps];
      for (Index t = 0; t < steps; ++t) {
        responses[t] = Complex{};
        for (Index i = group; i < std::min(count_, group + kLanes); ++i) {
          const Number weight = filter.weight(first + t, i);
          responses[t].re[i - group] = weight.real();
          responses[t].im[i - group] = weight.imag();
        }
      }
      periodogram(responses, 0, spectra.rows(bins));
      for (Index lane = 0; lane < kLanes; ++lane) add_to(noise_shape, &spectra[lane * bins], bins);
    }
  }

  float window(Index t) const { return window_[t]; }

  // Each lane's DFT, as a row of real parts and then imaginary ones; or the real parts alone.
  void transform(Complex* series, Rows out, bool real_only = false) const {
    multiply(Left::transposed(lanes_of(series)), ConstRows{analysis_.data(), 2 * bins}, out, kLanes,
             2 * steps, real_only ? bins : 2 * bins);
  }

  void periodogram(const Complex* series, float floor, Rows spectra) const {
    Complex windowed[kMostSteps];
    for (Index t = 0; t < steps; ++t) windowed[t] = series[t] * splat(window_[t]);
    const Scratch<> space(kLanes * 2 * bins);
    const Rows dft = space.rows(2 * bins);
    transform(windowed, dft);
    for (Index lane = 0; lane < kLanes; ++lane)
      for (Index f = 0; f < bins; f += kLanes)
        store(spectra[lane] + f, power(bin(dft[lane], f)) + floor);
  }

  // Solves R x = b in place for `count` series, by Levinson's recursion: R is Hermitian and
  // Toeplitz, from `lags` and `noise`. R^-1's first column is `column` over the result.
  Vec solve(const Complex* lags, Vec noise, Complex* series, Index count, Complex* column) const {
    const Vec floor = lags[0].re * kRidge + noise;
    Vec error = lags[0].re + floor;
    column[0] = {splat(1), Vec{}};
    for (Index i = 0; i < count; ++i) series[i * steps] = series[i * steps] * (1 / error);
    for (Index n = 1; n < steps; ++n) {
      const auto last_row = [&](const Complex* x) __attribute__((always_inline)) {
        return sum_of(n, [&](Complex sum, Index t) { return add_product(sum, lags[n - t], x[t]); });
      };
      const Complex reflection = last_row(column) * (-1 / error);
      column[n] = Complex{};
      for (Index t = 0; 2 * t <= n; ++t) {
        const Complex low = column[t], high = column[n - t];
        column[t] = add_conjugate_product(low, high, reflection);
        column[n - t] = add_conjugate_product(high, low, reflection);
      }
      // Only rounding could take the error below the floor.
      error = at_least(error * (1 - power(reflection)), floor);
      const Vec precision = 1 / error;
      for (Complex* x = series; x < series + count * steps; x += steps) {
        const Complex step = (x[n] - last_row(x)) * precision;
        for (Index t = 0; t < n; ++t) x[t] = add_conjugate_product(x[t], column[n - t], step);
        x[n] = step;
      }
    }
    return error;
  }

  // As `solve`, but over the snapshots that are present alone: the others get zero. Returns the
  // power of the last one's error when those before it predict it.
  Vec solve_present(const Complex* lags, Vec noise, Complex* series, Index count) const {
    Complex row[kMostSteps];
    if (count_ == steps) return solve(lags, noise, series, count, row);
    // Gaps spoil the Toeplitz form, so factor R as L D L'.
    const Scratch<Complex> lower(count_ * count_);
    const Vec floor = lags[0].re * kRidge + noise;
    Vec error{}, precisions[kMostSteps];
    for (Index i = 0; i < count_; ++i) {
      error = lags[0].re + floor;
      for (Index j = 0; j < i; ++j) {
        row[j] = lags[at_[i] - at_[j]] - sum_of(j, [&](Complex sum, Index k) {
                   return add_conjugate_product(sum, lower[j * count_ + k], row[k]);
                 });
        lower[i * count_ + j] = row[j] * precisions[j];
        error -= power(row[j]) * precisions[j];
      }
      precisions[i] = 1 / (error = at_least(error, floor));
    }
    for (Complex* x = series; x < series + count * steps; x += steps) {
      for (Index i = 0; i < count_; ++i)
        row[i] = x[at_[i]] - sum_of(i, [&](Complex sum, Index k) {
                   return add_product(sum, lower[i * count_ + k], row[k]);
                 });
      std::fill_n(x, steps, Complex{});
      for (Index i = count_ - 1; i >= 0; --i)
        x[at_[i]] = row[i] =
            row[i] * precisions[i] - sum_of(count_ - 1 - i, [&](Complex sum, Index k) {
              const Index below = count_ - 1 - k;
              return add_conjugate_product(sum, lower[below * count_ + i], row[below]);
            });
    }
    return error;
  }

  // |q|^2 / s and T / s, where q = a' R^-1 x and s = a' R^-1 a for each bin's wave a.
  void adaptive_periodogram(const Complex* series, const Complex* lags, Vec noise, Rows misfit,
                            Rows resolved) const {
    Complex whitened[kMostSteps], column[kMostSteps], sloped[kMostSteps];
    std::copy_n(series, steps, whitened);
    const Vec precision = 1 / solve(lags, noise, whitened, 1, column);
    for (Index t = 0; t < steps; ++t) sloped[t] = column[t] * (precision * float(steps - 2 * t));
    const Scratch<> space(3 * kLanes * 2 * bins);
    const Rows q = space.rows(2 * bins), a = q.from(kLanes), b = a.from(kLanes);
    transform(whitened, q);
    transform(column, a);
    transform(sloped, b);
    for (Index lane = 0; lane < kLanes; ++lane) {
      for (Index f = 0; f < bins; f += kLanes) {
        const Complex x = bin(a[lane], f), y = bin(b[lane], f);
        const Vec inverse = 1 / at_least(x.re * y.re + x.im * y.im, splat(1e-6f));
        store(resolved[lane] + f, inverse * float(steps));
        store(misfit[lane] + f, power(bin(q[lane], f)) * inverse);
      }
    }
  }

  // The covariances of kLanes spectra, at lags from 0 to T - 1.
  void covariances(ConstRows spectra, Complex* lags) const {
    synthesise(spectra, {synthesis_.data(), padded(2 * steps)}, steps, lags);
  }

  // The sums over the bins of kLanes spectra, times each of `count` complex columns of `waves`.
  void synthesise(ConstRows spectra, ConstRows waves, Index count, Complex* out) const {
    const Index columns = padded(2 * count);
    const Scratch<> space(kLanes * columns);
    multiply(spectra, waves, space.rows(columns), kLanes, bins, columns);
    transpose(space.rows(columns), lanes_of(out), kLanes, 2 * count);
  }

  // The periods from an instant to the nearest snapshot that is present.
  double distance(double ahead) const {
    double nearest = INFINITY;
    for (Index i = 0; i < count_; ++i) nearest = std::min(nearest, std::abs(end_ + ahead - at_[i]));
    return nearest;
  }

  // The table [F][P][T] with which `synthesise` takes a spectrum to its covariances of the
  // snapshots with the instants. It has room for a vector beyond each row.
  void reach(const double* ahead, Index instants, Rows crosses) const {
    for (Index p = 0; p < instants; ++p) {
      const double instant = end_ + ahead[p], beyond = distance(ahead[p]) - 4;
      for (Index f = 0; f < bins; ++f) {
        Number wave = turn(frequency_[f] * instant);
        const double side = frequency_[f] - middle_, doubt = 0.5 - 16 * (0.5 - std::abs(side));
        if (doubt > 0) wave *= 1. + doubt * (turn(side > 0 ? -instant : instant) - 1.);
        if (beyond > 0) {
          const double drift = 2 * width[f] / bins * beyond;
          wave *= drift < 6 ? std::exp(-drift * drift) : 0;  // subnormals would be slow
        }
        const float re = wave.real(), im = wave.imag();
        for (Index i = 0; i < 2 * steps; i += kLanes) {
          const Vec pairs = load(synthesis_.data() + f * padded(2 * steps) + i);
          store(crosses[f] + 2 * p * steps + i, pairs * re - quarter_turn(pairs * im));
        }
      }
    }
  }

 private:
  // Two sums run side by side, to hide the latency of each.
  template <class Add>
  static INLINE Complex sum_of(Index terms, const Add& add) {
    Complex even{}, odd{};
    Index i = 0;
    for (; i + 1 < terms; i += 2) {
      even = add(even, i);
      odd = add(odd, i + 1);
    }
    return (i < terms ? add(even, i) : even) + odd;
  }

  INLINE Complex bin(const float* row, Index f) const {
    return {load(row + f), load(row + bins + f)};
  }

  void place_bins(TimeMatrix covariance, const std::vector<Number>& circle) {
    int time[kMostSteps];
    double window_sum = 0, peak = 0, total = 0;
    for (Index t = 0; t < steps; ++t) {
      time[t] = t;
      window_sum += window_[t];
      for (Index s = 0; s <= t; ++s) covariance[t][s] *= double(window_[t]) * window_[s];
    }
    const std::vector<double> overall = covariance.spectrum(time, circle);
    const double least = *std::min_element(overall.begin(), overall.end());
    const auto cost = [&](Index f) { return (overall[f] + 0.01) * (3 + 2 * circle[f].real()); };
    Index seam = 0;
    for (Index f = 1; f < bins; ++f) seam = cost(f) < cost(seam) ? f : seam;
    middle_ = double(seam) / bins - 0.5;
    const auto fourth_power = [](double x) { return x * x * x * x; };
    Number pull = 0;
    for (Index f = 0; f < bins; ++f) {
      const double height = overall[f] - least + 1e-4;
      pull += fourth_power(height) * (circle[f] + 1e-3);
      peak = std::max(peak, height);
      total += height;
    }
    const double purity = peak * bins / (total * window_sum * window_sum);
    const double centre = std::arg(pull), zoom = kZoom * fourth_power(std::min(purity, 1.0));
    for (Index f = 0; f < bins; ++f) {
      const double place =
          double(f) / bins + (centre - zoom * circle[f].imag()) / (2 * std::numbers::pi);
      frequency_[f] = place - std::nearbyint(place - middle_);
      width[f] = 1 - zoom * circle[f].real();
      offset[f] = 1.001 - circle[f].real();
    }
  }

  void fill_tables() {
    analysis_ = Buffer(2 * steps * 2 * bins);
    synthesis_ = Buffer::zeros(bins * padded(2 * steps));
    for (Index f = 0; f < bins; ++f) {
      const Number step = turn(frequency_[f]);
      float* lags = synthesis_.data() + f * padded(2 * steps);
      const float weight = width[f] / bins;
      Number wave = 1;
      for (Index t = 0; t < steps; ++t, wave = times(wave, step)) {
        float *from_re = analysis_.data() + 4 * t * bins, *from_im = from_re + 2 * bins;
        const float re = wave.real(), im = wave.imag();
        from_re[f] = from_im[bins + f] = re;
        from_im[f] = im;
        from_re[bins + f] = -im;
        lags[2 * t] = re * weight;
        lags[2 * t + 1] = im * weight;
      }
    }
  }

  static constexpr double kZoom = 0.85;
  Index count_, end_;  // of the snapshots that are present; the time of the history's last row
  int at_[kMostSteps];
  float window_[kMostSteps];
  double frequency_[kMostBins], middle_;
  Buffer analysis_, synthesis_;
};

}  // namespace CHANNELKAN_NAMESPACE
