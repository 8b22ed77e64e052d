// The array forecast: for each delay tap, a linear predictor fitted across a user's antennas.
// Each lane carries one tap, so the small solves need no shuffles.
#pragma once

#include "dual_domain.h"

namespace CHANNELKAN_NAMESPACE {

// Links of complex pairs, [links, steps, width, 2]. Time is a ring that starts at row `oldest`, so
// a stream replaces one row for each snapshot and moves nothing.
struct History {
  const float* pairs;
  Index steps, width, oldest;

  History from(Index link) const {
    return {pairs + link * 2 * steps * width, steps, width, oldest};
  }

  // The first link's steps from `first` on, in order.
  void read(Index first, Planes to) const {
    const Index start = (oldest + first) % steps, count = steps - first;
    const Index before_wrap = std::min(count, steps - start);
    split_pairs(pairs + 2 * start * width, to, before_wrap, width);
    split_pairs(pairs, to.from(before_wrap), count - before_wrap, width);
  }
};

// Some users' links in the delay domain, in the input's units: T steps of history, then P of
// forecast. Rows are padded to whole vectors.
class Taps {
 public:
  Taps(Index links, Index rows, Index width)
      : rows_(rows), stride_(padded(width)), space_(links * 2 * rows * stride_) {}

  Planes of(Index link) const {
    return Planes::stacked(space_.data() + link * 2 * rows_ * stride_, rows_, stride_);
  }

 private:
  Index rows_, stride_;
  Scratch<> space_;
};

struct ArForecast {
  Index steps, horizon, order, width;

  void run(const Dft& dft, History history, Index users, Index antennas, const Taps& taps,
           int threads) const {
    const Index links = users * antennas, size = 2 * steps * width;
    Scratch<double> energies(links);
    parallel_shares(links, threads, [&](Index begin, Index end) {
      Scratch<> ordered(size);
      const Planes rows = Planes::stacked(ordered.data(), steps, width);
      for (Index link = begin; link < end; ++link) {
        history.from(link).read(0, rows);
        energies[link] = energy(ordered.data(), size);
        dft.inverse(rows, taps.of(link), steps);
      }
    });
    const Index vectors = ceil_div(width, kLanes);
    parallel_shares(users * vectors, threads, [&](Index begin, Index end) {
      for (Index task = begin; task < end; ++task) {
        const Index first = task / vectors * antennas;
        double total = 0;
        for (Index a = 0; a < antennas; ++a) total += energies[first + a];
        const Scale scale(total, antennas * steps * width);
        forecast_taps({taps, first, antennas, task % vectors * kLanes}, scale.gain);
      }
    });
  }

 private:
  static constexpr float kRidgePerAntenna = 1.f / 32;
  static constexpr Index kAntennaBlock = 128 / kLanes;  // 16 KB of history at T = 16

  // One vector of one user's taps.
  struct Slice {
    const Taps& taps;
    Index first_link, antennas, column;
  };

  INLINE Complex read(Planes link, Index t, Index column) const {
    return {load(link.re[t] + column, width - column), load(link.im[t] + column, width - column)};
  }

  void forecast_taps(const Slice& slice, float gain) const {
    const Index even_steps = steps + steps % 2;
    Scratch<Complex> covariance(even_steps * even_steps), predictors(horizon * order);
    sum_covariance(slice, gain, covariance.rows(even_steps));
    fit(covariance.rows(even_steps), splat(slice.antennas * kRidgePerAntenna),
        predictors.rows(order));
    for (Index a = 0; a < slice.antennas; ++a) {
      const Planes link = slice.taps.of(slice.first_link + a);
      for (Index ahead = 0; ahead < horizon; ahead += 4) {
        Complex sum[4] = {};
        for (Index i = 0; i < order; ++i) {
          const Complex past = read(link, steps - order + i, slice.column);
          UNROLL for (int l = 0; l < 4; ++l) {
            sum[l] =
                add_product(sum[l], past, predictors[std::min(ahead + l, horizon - 1) * order + i]);
          }
        }
        UNROLL for (int l = 0; l < 4; ++l) {
          if (ahead + l >= horizon) break;
          store(link.re[steps + ahead + l] + slice.column, sum[l].re);
          store(link.im[steps + ahead + l] + slice.column, sum[l].im);
        }
      }
    }
  }

  // The upper triangle of G^H G, averaged forward and backward.
  void sum_covariance(const Slice& slice, float gain, View<Complex> r) const {
    const Index n = r.stride;
    Scratch<Complex> near(kAntennaBlock * n);
    for (Index start = 0; start < slice.antennas; start += kAntennaBlock) {
      const Index count = std::min(kAntennaBlock, slice.antennas - start);
      for (Index a = 0; a < count; ++a) {
        const Planes link = slice.taps.of(slice.first_link + start + a);
        near[a * n + n - 1] = Complex{};
        for (Index t = 0; t < steps; ++t)
          near[a * n + t] = read(link, t, slice.column) * splat(gain);
      }
      for (Index i = 0; i < n; i += 2) {
        for (Index j = i; j < n; j += 2) {
          Complex sum[4];
          UNROLL for (int e = 0; e < 4; ++e) sum[e] = start ? r[i + e / 2][j + e % 2] : Complex{};
          for (const Complex* g = near.data(); g < near.data() + count * n; g += n) {
            UNROLL for (int e = 0; e < 4; ++e) {
              sum[e] = add_conjugate_product(sum[e], g[i + e / 2], g[j + e % 2]);
            }
          }
          UNROLL for (int e = 0; e < 4; ++e) r[i + e / 2][j + e % 2] = sum[e];
        }
      }
    }
    for (Index i = 0; i < steps; ++i) {
      for (Index j = i; i + j < steps; ++j) {
        Complex& mirror = r[steps - 1 - j][steps - 1 - i];
        mirror = r[i][j] = r[i][j] + mirror;
      }
    }
  }

  // One step less far ahead adds one more block to the normal equations, so the farthest goes
  // first.
  void fit(View<const Complex> r, Vec ridge, View<Complex> predictors) const {
    const Index p = order;
    Scratch<Complex> summed(p * p), system(p * (p + 1));
    const View<Complex> sum = summed.rows(p), s = system.rows(p + 1);
    for (Index i = 0; i < p; ++i)
      for (Index j = i; j < p; ++j) sum[i][j] = {i == j ? ridge : Vec{}, Vec{}};
    for (Index ahead = horizon, added = 0; ahead >= 1; --ahead) {
      const Index blocks = steps - p - ahead + 1;
      for (; added < blocks; ++added)
        for (Index i = 0; i < p; ++i)
          for (Index j = i; j < p; ++j) sum[i][j] = sum[i][j] + r[i + added][j + added];
      for (Index i = 0; i < p; ++i) {
        for (Index j = i; j < p; ++j) s[i][j] = sum[i][j];
        Complex target{};
        for (Index b = 0; b < blocks; ++b) target = target + r[i + b][p + ahead - 1 + b];
        s[i][p] = target;
      }
      solve(s, ridge, predictors[ahead - 1]);
    }
  }

  // Eliminates on the upper triangle of a Hermitian system whose last column is the right side.
  void solve(View<Complex> s, Vec ridge, Complex* solution) const {
    const Index p = order;
    for (Index k = 0; k < p; ++k) {
      // No pivot is truly below the ridge; only rounding could take one there.
      const Vec inverse = s[k][k].re = 1 / at_least(s[k][k].re, ridge);
      for (Index i = k + 1; i < p; ++i) {
        const Complex factor = s[k][i] * -inverse;
        for (Index j = i; j <= p; ++j) s[i][j] = add_conjugate_product(s[i][j], factor, s[k][j]);
      }
    }
    for (Index k = p - 1; k >= 0; --k) {
      solution[k] = s[k][p] * s[k][k].re;
      const Complex factor = Complex{} - solution[k];
      for (Index i = 0; i < k; ++i) s[i][p] = add_product(s[i][p], factor, s[i][k]);
    }
  }
};

}  // namespace CHANNELKAN_NAMESPACE
