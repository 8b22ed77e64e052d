// What DopplerKAN measures on a whole user, and from that, the snapshots that were lost.
#pragma once

#include "dft.h"
#include "soundings.h"

namespace CHANNELKAN_NAMESPACE {

using Number = std::complex<double>;

INLINE Complex lane_sum(Complex value) { return {lane_sum(value.re), lane_sum(value.im)}; }

constexpr int negated_partner(int lane) { return lane % 2 ? lane - 1 : lane + 1 + kLanes; }

// j times each of the complex numbers whose real and imaginary parts alternate in `pairs`.
INLINE Vec quarter_turn(Vec pairs) { return shuffle<negated_partner>(pairs, -pairs); }

// a * b, without the standard's recovery of infinities.
template <class T>
INLINE std::complex<T> times(std::complex<T> a, std::complex<T> b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

inline Number turn(double cycles) { return std::polar(1.0, 2 * std::numbers::pi * cycles); }

// The evenly spaced Doppler bins for a history of that length, as points on the unit circle.
inline std::vector<Number> even_bins(Index steps) {
  std::vector<Number> circle(16 * ceil_div(std::max<Index>(steps, 16), 4), 1);
  const Number step = turn(1.0 / circle.size());
  for (size_t f = 1; f < circle.size(); ++f) circle[f] = times(circle[f - 1], step);
  return circle;
}

// Has a row and a column for each snapshot that is present.
struct TimeMatrix {
  Index size;
  std::vector<Number> values = std::vector<Number>(size * size);

  Number* operator[](Index row) { return &values[row * size]; }
  const Number* operator[](Index row) const { return &values[row * size]; }

  TimeMatrix operator*(const TimeMatrix& right) const {
    TimeMatrix product{size};
    for (Index i = 0; i < size; ++i)
      for (Index k = 0; k < size; ++k)
        for (Index j = 0; j < size; ++j) product[i][j] += times((*this)[i][k], right[k][j]);
    return product;
  }

  // By Gauss and Jordan's method, which needs no pivoting on a positive definite matrix.
  void invert() {
    for (Index k = 0; k < size; ++k) {
      Number* pivot = (*this)[k];
      // The pivot is real but for rounding. To drop that would let the errors grow at each step.
      const Number value = std::exchange(pivot[k], 1), gain = std::conj(value) / std::norm(value);
      for (Index j = 0; j < size; ++j) pivot[j] = times(pivot[j], gain);
      for (Index i = 0; i < size; ++i) {
        if (i == k) continue;
        const Number factor = std::exchange((*this)[i][k], 0);
        for (Index j = 0; j < size; ++j) (*this)[i][j] -= times(factor, pivot[j]);
      }
    }
  }

  // a' M a for each bin's wave a, given the rows' times. M is Hermitian.
  std::vector<double> spectrum(const int* at, const std::vector<Number>& circle) const {
    Number lags[Soundings::kMostSteps] = {};
    for (Index i = 0; i < size; ++i)
      for (Index j = 0; j <= i; ++j) lags[at[i] - at[j]] += (*this)[i][j];
    const Index bins = circle.size();
    std::vector<double> sums(bins, lags[0].real());
    for (Index lag = 1; lag <= at[size - 1] - at[0]; ++lag) {
      for (Index f = 0, place = 0; f < bins; ++f) {
        sums[f] += 2 * times(lags[lag], std::conj(circle[place])).real();
        place += lag - (place + lag < bins ? 0 : bins);
      }
    }
    return sums;
  }
};

// Means over the antennas and subcarriers, of the present snapshots times `gain`.
class Moments {
 public:
  TimeMatrix covariance;
  std::complex<float> slope;  // of each subcarrier with the one below it

  Moments(const Soundings& soundings, float gain, int threads) : covariance{soundings.count} {
    // The antennas fall into fixed parts, so that no sum depends on the number of threads.
    const Index count = soundings.count, antennas = soundings.shape.antennas;
    const Index samples = antennas * soundings.shape.subcarriers, size = count * count + 1;
    const Index parts = std::min({antennas, ceil_div(samples, 512), Index(8)});
    std::vector<Number> sums(parts * size);
    parallel_for(parts, threads, [&](Index part) {
      add_antennas(soundings, gain, antennas * part / parts, antennas * (part + 1) / parts,
                   &sums[part * size]);
    });
    for (Index i = size; i < parts * size; ++i) sums[i % size] += sums[i];
    for (Index i = 0; i < count; ++i) {
      for (Index j = 0; j <= i; ++j) {
        covariance[i][j] = sums[i * count + j] / double(samples);
        covariance[j][i] = std::conj(covariance[i][j]);
      }
    }
    slope = sums[size - 1] / double(samples * count);
  }

 private:
  static constexpr Index kBatch = 192 / kLanes;  // vectors of each snapshot, which stay in L1

  static void add_antennas(const Soundings& soundings, float gain, Index first, Index last,
                           Number* sums) {
    const Index count = soundings.count, rows = count + count % 2, width = soundings.width();
    const Scratch<Complex> batch(rows * kBatch), products(rows * rows + 1);
    std::fill_n(&batch[count * kBatch], count % 2 * kBatch, Complex{});
    std::fill_n(products.data(), rows * rows + 1, Complex{});
    Index filled = 0;
    for (Index a = first; a < last; ++a) {
      for (Index k = 0; k < width; k += 2 * kLanes) {
        Complex slope{};
        for (Index i = 0; i < count; ++i) {
          const float* from = soundings[soundings.at[i]][a] + k;
          const Complex value = batch[i * kBatch + filled] =
              load_pairs(from, width - k) * splat(gain);
          const Complex above = load_pairs(from + 2, width - k - 2) * splat(gain);
          slope = slope + add_conjugate_product(Complex{}, value, above);
        }
        products[rows * rows] = products[rows * rows] + slope;
        if (++filled == kBatch) add_batch(batch.data(), rows, std::exchange(filled, 0), products);
      }
    }
    add_batch(batch.data(), rows, filled, products);
    const auto total = [](Complex value) {
      value = lane_sum(value);
      return Number(value.re[0], value.im[0]);
    };
    for (Index i = 0; i < count; ++i)
      for (Index j = 0; j <= i; ++j) sums[i * count + j] = total(products[i * rows + j]);
    sums[count * count] = total(products[rows * rows]);
  }

  static void add_batch(const Complex* batch, Index rows, Index length,
                        const Scratch<Complex>& products) {
    for (Index i = 0; i < rows; i += 2) {
      for (Index j = 0; j <= i; j += 2) {
        Complex sum[4] = {};
        for (Index n = 0; n < length; ++n) {
          UNROLL for (int s = 0; s < 4; ++s) {
            sum[s] = add_conjugate_product(sum[s], batch[(j + s % 2) * kBatch + n],
                                           batch[(i + s / 2) * kBatch + n]);
          }
        }
        UNROLL for (int s = 0; s < 4; ++s) {
          Complex& product = products[(i + s / 2) * rows + j + s % 2];
          product = product + sum[s];
        }
      }
    }
  }
};

// One Wiener filter for the whole user, whose spectrum climbs the likelihood of what is present.
class GapFilter {
 public:
  GapFilter(const Soundings& soundings, TimeMatrix measured) : soundings_(soundings) {
    const std::vector<Number> circle = even_bins(soundings.shape.steps);
    const Index bins = circle.size();
    std::vector<double> spectrum(bins);
    for (Index f = 0; f < bins; ++f) spectrum[f] = 0.1 / (1.005 - circle[f].real());
    for (Index i = 0; i < soundings.count; ++i) measured[i][i] += kRidge;
    for (int remaining = kRounds;; --remaining) {
      for (Index lag = 0; lag < soundings.span(); ++lag) {
        Number sum = 0;
        for (Index f = 0, place = 0; f < bins; ++f) {
          sum += spectrum[f] * circle[place];
          place += lag - (place + lag < bins ? 0 : bins);
        }
        lags_[lag] = sum / double(bins);
      }
      for (Index i = 0; i < soundings.count; ++i) {
        for (Index j = 0; j < soundings.count; ++j) inverse_[i][j] = model(soundings.at[i], j);
        inverse_[i][i] += kRidge;
      }
      inverse_.invert();
      if (!remaining) break;
      const auto found = (inverse_ * measured * inverse_).spectrum(soundings.at.data(), circle);
      const auto expected = inverse_.spectrum(soundings.at.data(), circle);
      for (Index f = 0; f < bins; ++f) spectrum[f] *= found[f] / expected[f];
    }
  }

  // How much of the ith snapshot that is present goes into the one at time t, within their span.
  Number weight(Index t, Index i) const {
    if (soundings_.present >> t & 1) return t == soundings_.at[i];
    Number sum = 0;
    for (Index j = 0; j < soundings_.count; ++j) sum += times(model(t, j), inverse_[j][i]);
    return sum;
  }

  // Writes the history times `gain`, with its gaps filled and zeros outside its span.
  void fill(float gain, float* filled, int threads) const {
    const Soundings& from = soundings_;
    const Index width = from.width(), steps = from.shape.steps;
    parallel_for(steps, threads, [&](Index t) {
      const Rows to{filled + t * width, steps * width};
      if (from.present >> t & 1) return copy_rows(from[t], to, from.shape.antennas, width, gain);
      const Index sources = t > from.first() && t < from.last() ? from.count : 0;
      std::complex<float> weights[Soundings::kMostSteps];
      for (Index i = 0; i < sources; ++i) weights[i] = weight(t, i);
      for (Index a = 0; a < from.shape.antennas; ++a) {
        for (Index k = 0; k < width; k += kLanes) {
          Vec real{}, imaginary{};
          for (Index i = 0; i < sources; ++i) {
            const Vec pairs = load(from[from.at[i]][a] + k, width - k) * gain;
            real += pairs * weights[i].real();
            imaginary += pairs * weights[i].imag();
          }
          store(to[a] + k, real + quarter_turn(imaginary), width - k);
        }
      }
    });
  }

 private:
  static constexpr int kRounds = 4;
  static constexpr double kRidge = 1e-4;

  // The covariance of the snapshot at time t with the jth that is present.
  Number model(Index t, Index j) const {
    const Index lag = t - soundings_.at[j];
    return lag < 0 ? std::conj(lags_[-lag]) : lags_[lag];
  }

  const Soundings& soundings_;
  Number lags_[Soundings::kMostSteps];
  TimeMatrix inverse_{soundings_.count};
};

}  // namespace CHANNELKAN_NAMESPACE
