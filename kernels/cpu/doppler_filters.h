// Between series, Doppler spectra and Wiener filters, for kLanes series at a time.
// A series or a filter lies in one lane, so the solves need no shuffles; a spectrum is a row.
#pragma once

#include "dft.h"
#include "matmul.h"

namespace CHANNELKAN_NAMESPACE {

constexpr float kRidge = 5e-5f;  // of a covariance's power, added to its diagonal

// The floats of an array of vectors, one vector to a row.
INLINE Rows lanes_of(Complex* values) { return {reinterpret_cast<float*>(values), kLanes}; }

class Doppler {
 public:
  static constexpr Index kMostSteps = 64;
  const Index steps, bins;

  explicit Doppler(Index steps)
      : steps(steps),
        bins(16 * ceil_div(std::max<Index>(steps, 16), 4)),
        analysis_(2 * steps * 2 * bins) {
    double energy = 0;
    for (Index t = 0; t < steps; ++t) {
      window_[t] = unit_root(t + 1, 2 * (steps + 1)).second;
      energy += window_[t] * window_[t];
    }
    for (Index t = 0; t < steps; ++t) {
      window_[t] /= std::sqrt(energy);
      float *from_re = analysis_.data() + 4 * t * bins, *from_im = from_re + 2 * bins;
      for (Index f = 0; f < bins; ++f) {
        const auto [cosine, sine] = unit_root(t * f % bins, bins);
        from_re[f] = from_im[bins + f] = cosine;
        from_im[f] = sine;
        from_re[bins + f] = -sine;
      }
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
      const auto last_row = [&](const Complex* x) {
        Complex even{}, odd{};
        Index t = 0;
        for (; t + 1 < n; t += 2) {
          even = add_product(even, lags[n - t], x[t]);
          odd = add_product(odd, lags[n - t - 1], x[t + 1]);
        }
        return (t < n ? add_product(even, lags[1], x[t]) : even) + odd;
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

  // T |q|^2 / s^2 + floor and T / s, where q = a' R^-1 x and s = a' R^-1 a for each bin's wave a.
  void adaptive_periodogram(const Complex* series, const Complex* lags, Vec noise, float floor,
                            Rows sharp, Rows resolved) const {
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
        store(sharp[lane] + f, power(bin(q[lane], f)) * inverse * inverse * float(steps) + floor);
      }
    }
  }

 private:
  INLINE Complex bin(const float* row, Index f) const {
    return {load(row + f), load(row + bins + f)};
  }

  Buffer analysis_;
  float window_[kMostSteps];
};

// The distinct lags among the snapshots and from them to the instants, which whole periods share.
class Lags {
 public:
  const Index instants;

  Lags(Index steps, Index bins, const std::vector<double>& ahead)
      : instants(ahead.size()), steps_(steps), bins_(bins) {
    std::vector<double> lags;
    for (Index t = 0; t < steps; ++t) lags.push_back(t);
    for (double instant : ahead) {
      for (Index t = 0; t < steps; ++t) {
        const double lag = steps - 1 - t + instant;
        places_.push_back(std::find(lags.begin(), lags.end(), lag) - lags.begin());
        if (places_.back() == Index(lags.size())) lags.push_back(lag);
      }
    }
    count_ = lags.size();
    waves_ = Buffer::zeros(bins * stride());
    const Rows waves{waves_.data(), stride()};
    for (Index i = 0; i < count_; ++i) {
      const auto step = std::polar(1.0, 2 * std::numbers::pi * lags[i] / bins);
      std::complex<double> wave = 1.0 / bins;
      for (Index f = 0; f <= bins / 2; ++f, wave *= step) {
        const Index mirror = (bins - f) % bins;  // the middle bin is as much +1/2 as -1/2
        waves[f][2 * i] = waves[mirror][2 * i] = wave.real();
        if (f == mirror) continue;
        waves[f][2 * i + 1] = wave.imag();
        waves[mirror][2 * i + 1] = -wave.imag();
      }
    }
  }

  Index count() const { return count_; }

  // Where the lag from snapshot t to that instant lies. The first T lags are 0 to T - 1.
  Index place(Index instant, Index t) const { return places_[instant * steps_ + t]; }

  // The covariances of kLanes spectra at the first `count` lags.
  void covariances(ConstRows spectra, Index count, Complex* out) const {
    const Scratch<> space(kLanes * stride());
    multiply(spectra, ConstRows{waves_.data(), stride()}, space.rows(stride()), kLanes, bins_,
             padded(2 * count));
    transpose(space.rows(stride()), lanes_of(out), kLanes, 2 * count);
  }

 private:
  Index stride() const { return padded(2 * count_); }

  Index steps_, bins_, count_;
  std::vector<Index> places_;
  Buffer waves_;
};

}  // namespace CHANNELKAN_NAMESPACE
