// The array forecast: for each delay tap, a linear predictor fitted across a user's antennas.
// Each lane carries one tap, so the small solves need no shuffles.
#pragma once

#include <numeric>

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
    const Index links = users * antennas, blocks = ceil_div(antennas, kAntennaBlock);
    Scratch<double> energies(links);
    const Job job{dft, history, taps, energies.data()};
    if (users == 1 && threads > 1 && blocks >= threads &&
        blocks * vectors() * square() * sizeof(Complex) <= kMostShared)
      return run_by_antennas(job, antennas, threads);
    parallel_shares(links, threads, [&](Index begin, Index end) { to_taps(job, {begin, end}); });
    parallel_shares(users * vectors(), threads, [&](Index begin, Index end) {
      Scratch<Complex> covariance(square()), predictors(horizon * order);
      for (Index task = begin; task < end; ++task) {
        const Index first = task / vectors() * antennas, column = task % vectors() * kLanes;
        const Links user{first, first + antennas};
        const Power power = power_of(job, user);
        for (Index b = 0; b < blocks; ++b)
          add_covariance(taps, user.block(b), column, power.gain, covariance.data(), b > 0);
        fit({covariance.data(), side()}, splat(power.ridge), predictors.rows(order));
        extrapolate(taps, user, column, predictors.data());
      }
    });
  }

 private:
  static constexpr double kRidgePerAntenna = 1.0 / 32;
  static constexpr Index kAntennaBlock = 128 / kLanes;  // 16 KB of history at T = 16
  static constexpr size_t kMostShared = 1 << 20;        // bytes of partial covariances

  struct Job {
    const Dft& dft;
    History history;
    const Taps& taps;
    double* energies;
  };

  struct Links {
    Index begin, end;

    Index count() const { return end - begin; }
    Links block(Index b) const {
      return {begin + b * kAntennaBlock, std::min(end, begin + (b + 1) * kAntennaBlock)};
    }
  };

  // The gain is a power of two near 1 / RMS. It rounds nothing, so a user's result is the same
  // to the bit however the work is split. The ridge is in the units that it gives.
  struct Power {
    float gain, ridge;
  };

  Index vectors() const { return ceil_div(width, kLanes); }
  Index side() const { return steps + steps % 2; }
  Index square() const { return side() * side(); }

  // One small user on several threads. Each keeps its antennas' taps in its own cache, and only
  // covariances and predictors cross between cores.
  void run_by_antennas(const Job& job, Index antennas, int threads) const {
    const Links user{0, antennas};
    const Index blocks = ceil_div(antennas, kAntennaBlock), n = side();
    Scratch<Complex> partials(blocks * vectors() * square()),
        predictors(vectors() * horizon * order);
    const auto partial = [&](Index b, Index v) {
      return &partials[(b * vectors() + v) * square()];
    };
    parallel_shares(blocks, threads, [&](Index begin, Index end) {
      for (Index b = begin; b < end; ++b) {
        to_taps(job, user.block(b));
        const float gain = power_of(job, user.block(b)).gain;
        for (Index v = 0; v < vectors(); ++v)
          add_covariance(job.taps, user.block(b), v * kLanes, gain, partial(b, v), false);
      }
    });
    const Power power = power_of(job, user);
    parallel_shares(vectors(), threads, [&](Index begin, Index end) {
      Scratch<Complex> covariance(square());
      for (Index v = begin; v < end; ++v) {
        for (Index b = 0; b < blocks; ++b) {
          const float ratio = power.gain / power_of(job, user.block(b)).gain;
          const Complex* part = partial(b, v);
          for (Index i = 0; i < steps; ++i)
            for (Index at = i * n + i; at < i * n + steps; ++at)
              covariance[at] = (b ? covariance[at] : Complex{}) + part[at] * splat(ratio * ratio);
        }
        fit({covariance.data(), n}, splat(power.ridge), {&predictors[v * horizon * order], order});
      }
    });
    parallel_shares(blocks, threads, [&](Index begin, Index end) {
      for (Index b = begin; b < end; ++b)
        for (Index v = 0; v < vectors(); ++v)
          extrapolate(job.taps, user.block(b), v * kLanes, &predictors[v * horizon * order]);
    });
  }

  void to_taps(const Job& job, Links links) const {
    Scratch<> ordered(2 * steps * width);
    const Planes rows = Planes::stacked(ordered.data(), steps, width);
    for (Index link = links.begin; link < links.end; ++link) {
      job.history.from(link).read(0, rows);
      job.energies[link] = energy(ordered.data(), 2 * steps * width);
      job.dft.inverse(rows, job.taps.of(link), steps);
    }
  }

  Power power_of(const Job& job, Links links) const {
    const double total = std::accumulate(job.energies + links.begin, job.energies + links.end, 0.0);
    const Scale scale(total, links.count() * steps * width);
    const float gain = std::bit_cast<float>(std::bit_cast<uint32_t>(scale.gain) & 0x7f800000);
    const double rms = gain / scale.gain;
    return {gain, float(links.count() * kRidgePerAntenna * rms * rms)};
  }

  INLINE Complex read(Planes link, Index t, Index column) const {
    return {load(link.re[t] + column, width - column), load(link.im[t] + column, width - column)};
  }

  // The upper triangle of G^H G for one vector of taps and one block of antennas.
  [[gnu::noinline]] void add_covariance(const Taps& taps, Links links, Index column, float gain,
                                        Complex* r, bool accumulate) const {
    const Index n = side(), count = links.count();
    Scratch<Complex> near(count * n);
    for (Index a = 0; a < count; ++a) {
      const Planes link = taps.of(links.begin + a);
      near[a * n + n - 1] = Complex{};
      for (Index t = 0; t < steps; ++t) near[a * n + t] = read(link, t, column) * splat(gain);
    }
    for (Index i = 0; i < n; i += 2) {
      for (Index j = i; j < n; j += 2) {
        Complex sum[4] = {};
        for (const Complex* g = near.data(); g < near.data() + count * n; g += n) {
          UNROLL for (int e = 0; e < 4; ++e) {
            sum[e] = add_conjugate_product(sum[e], g[i + e / 2], g[j + e % 2]);
          }
        }
        UNROLL for (int e = 0; e < 4; ++e) {
          Complex& total = r[(i + e / 2) * n + j + e % 2];
          total = accumulate ? total + sum[e] : sum[e];
        }
      }
    }
  }

  [[gnu::noinline]] void extrapolate(const Taps& taps, Links links, Index column,
                                     const Complex* predictors) const {
    for (Index a = links.begin; a < links.end; ++a) {
      const Planes link = taps.of(a);
      for (Index ahead = 0; ahead < horizon; ahead += 4) {
        Complex sum[4] = {};
        for (Index i = 0; i < order; ++i) {
          const Complex past = read(link, steps - order + i, column);
          UNROLL for (int l = 0; l < 4; ++l) {
            sum[l] =
                add_product(sum[l], past, predictors[std::min(ahead + l, horizon - 1) * order + i]);
          }
        }
        UNROLL for (int l = 0; l < 4; ++l) {
          if (ahead + l >= horizon) break;
          store(link.re[steps + ahead + l] + column, sum[l].re);
          store(link.im[steps + ahead + l] + column, sum[l].im);
        }
      }
    }
  }

  void average_forward_and_backward(View<Complex> r) const {
    for (Index i = 0; i < steps; ++i) {
      for (Index j = i; i + j < steps; ++j) {
        Complex& mirror = r[steps - 1 - j][steps - 1 - i];
        mirror = r[i][j] = r[i][j] + mirror;
      }
    }
  }

  // One step less far ahead adds one more block to the normal equations, so the farthest goes
  // first.
  [[gnu::noinline]] void fit(View<Complex> r, Vec ridge, View<Complex> predictors) const {
    average_forward_and_backward(r);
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
