// One user's channel by tap, time and antenna, and its beams. Lanes run along the antennas.
#pragma once

#include <array>
#include <numeric>

#include "doppler_filters.h"
#include "threads.h"

namespace CHANNELKAN_NAMESPACE {

struct UserShape {
  Index antennas, steps, subcarriers;

  bool operator==(const UserShape&) const = default;
  Index taps() const { return 2 * subcarriers; }
  Index blocks() const { return ceil_div(antennas, kLanes); }  // of kLanes antennas
};

INLINE float* floats_of(Complex* values) { return reinterpret_cast<float*>(values); }

// Where value i's real part lies in an array of Complex. Its imaginary part is kLanes further on.
constexpr Index real_part(Index i) { return i / kLanes * kPanel + i % kLanes; }

// Reads the one lane from memory, which indexing a vector would not.
INLINE Complex splat(const Complex& from, Index lane) {
  const float* parts = reinterpret_cast<const float*>(&from) + lane;
  return {splat(parts[0]), splat(parts[kLanes])};
}

INLINE Complex lane_sum(Complex value) { return {lane_sum(value.re), lane_sum(value.im)}; }

// In double precision, so that no unit overflows; 1 for a user who is all zero.
inline double root_mean_square(const float* pairs, UserShape shape, int threads) {
  using Wide = double __attribute__((vector_size(4 * kLanes)));
  using Half = float __attribute__((vector_size(2 * kLanes)));
  const Index size = 2 * shape.steps * shape.subcarriers;
  const Scratch<double> energies(shape.antennas);
  parallel_shares(shape.antennas, threads, [&](Index begin, Index end) {
    for (Index a = begin; a < end; ++a) {
      Wide sums[2] = {};
      for (Index i = 0; i < size; i += kLanes) {
        const auto halves =
            std::bit_cast<std::array<Half, 2>>(load(pairs + a * size + i, size - i));
        UNROLL for (int half = 0; half < 2; ++half) {
          const Wide wide = __builtin_convertvector(halves[half], Wide);
          sums[half] += wide * wide;
        }
      }
      energies[a] = 0;
      for (Index lane = 0; lane < kLanes / 2; ++lane) energies[a] += sums[0][lane] + sums[1][lane];
    }
  });
  const double energy = std::accumulate(&energies[0], &energies[shape.antennas], 0.0);
  const double rms = std::sqrt(2 * energy / (size * shape.antennas));
  return rms < 1e-36 ? 1 : rms;
}

class TapGrid {
 public:
  TapGrid(UserShape shape, const Dft& dft, Index beams)
      : shape_(shape),
        dft_(dft),
        blocks_(shape.blocks()),
        width_(blocks_ * kPanel),
        beams_(beams),
        parts_(std::min<Index>(shape.steps, 8)),
        grid_(shape.taps() * tap_stride()),
        products_(parts_ * width_ * width_),
        basis_(beams * blocks_),
        projector_(width_ * beam_blocks() * kPanel) {}

  // [time][block].
  Complex* tap(Index d) const { return &grid_[d * tap_stride()]; }
  // A wide band's grid overflows L2, so a loop over one tap asks for the same value of the next.
  INLINE void prefetch_after(Index d, Index value) const {
    const Complex* next = tap(std::min(d + 1, shape_.taps() - 1)) + value;
    __builtin_prefetch(&next->re);
    __builtin_prefetch(&next->im);
  }
  const Complex* beam(Index b) const { return &basis_[b * blocks_]; }
  Index beam_blocks() const { return ceil_div(beams_, kLanes); }

  // Fills the grid from complex [A, T, K], and multiplies the antennas with one another on the way.
  // The snapshots fall into fixed parts, so that no sum depends on the number of threads.
  void load_history(const float* history, float gain, int threads) {
    const Index steps = shape_.steps, width = shape_.subcarriers, taps = shape_.taps();
    parallel_for(parts_, threads, [&](Index part) {
      const Scratch<Complex> snapshot(blocks_ * width), space(2 * dft_.space());
      const Rows products{&products_[part * width_ * width_], width_};
      const Index first = steps * part / parts_;
      for (Index t = first; t < steps * (part + 1) / parts_; ++t) {
        for (Index block = 0; block < blocks_; ++block) {
          Complex *data = space.data(), *spare = data + dft_.space();
          Complex* band = &snapshot[block * width];
          const ConstRows rows{history + 2 * t * width, 2 * steps * width};
          transpose(rows.from(block * kLanes), lanes_of(band), antennas_in(block), 2 * width, true);
          for (Index k = 0; k < width; ++k) data[k] = band[k] = band[k] * splat(gain);
          std::fill(data + width, data + taps, Complex{});
          dft_.run(data, spare);
          const Vec unitary = splat(1 / std::sqrt(float(width)));
          for (Index d = 0; d < taps; ++d)  // read backwards, a DFT is its own inverse
            tap(d)[t * blocks_ + block] = data[d ? taps - d : 0] * unitary;
          multiply(Left::transposed({floats_of(band), kPanel}),
                   Right::packed(floats_of(snapshot.data()), width), products.from(block * kPanel),
                   kPanel, width, (block + 1) * kPanel, t > first);
        }
      }
    });
  }

  // Orthogonal iteration on the covariance, from `start`.
  void find_beams(const Complex* start, Index sweeps) {
    const Scratch<> covariance(width_ * width_);
    const Scratch<Complex> next(beams_ * blocks_);
    fill_covariance(covariance.rows(width_));
    std::copy_n(start, beams_ * blocks_, basis_.data());
    for (Index sweep = 0; sweep < sweeps; ++sweep) {
      multiply(ConstRows{floats_of(basis_.data()), width_}, covariance.rows(width_),
               {floats_of(next.data()), width_}, beams_, width_, width_);
      for (Index b = 0; b < beams_; ++b) orthonormalise(&next[b * blocks_], b);
    }
    const Rows projector = projector_.rows(beam_blocks() * kPanel);
    std::fill_n(projector.data, width_ * projector.stride, 0.f);
    for (Index b = 0; b < beams_; ++b) {
      const float* values = floats_of(&basis_[b * blocks_]);
      for (Index a = 0; a < shape_.antennas; ++a)
        put(projector, a, b, values[real_part(a)], -values[real_part(a) + kLanes]);
    }
  }

  // Tap d's cells, [time][beam block].
  void project(Index d, Complex* cells) const {
    const Index columns = beam_blocks() * kPanel;
    multiply(ConstRows{floats_of(tap(d)), width_}, projector_.rows(columns),
             {floats_of(cells), columns}, shape_.steps, width_, columns);
  }

  // Applies the conjugates of one lane of `filters` [instant][time] to tap d: [instant][block].
  void filter(Index d, const Complex* filters, Index lane, Index instants, Complex* future) const {
    constexpr Index kAtOnce = 4;
    for (Index first = 0; first < instants; first += kAtOnce) {
      const auto instant = [&](Index i) { return std::min(first + i, instants - 1); };
      for (Index block = 0; block < blocks_; ++block) {
        Complex sum[kAtOnce] = {};
        for (Index t = 0; t < shape_.steps; ++t) {
          prefetch_after(d, t * blocks_ + block);
          const Complex value = tap(d)[t * blocks_ + block];
          UNROLL for (Index i = 0; i < kAtOnce; ++i) {
            const Complex weight = splat(filters[instant(i) * shape_.steps + t], lane);
            sum[i] = add_conjugate_product(sum[i], weight, value);
          }
        }
        UNROLL for (Index i = 0; i < kAtOnce; ++i) future[instant(i) * blocks_ + block] = sum[i];
      }
    }
  }

  // Writes complex [A, P, K] from `taps`, which is [tap][instant][block].
  void store_future(const Complex* taps, Index instants, float gain, float* future,
                    int threads) const {
    const Index width = shape_.subcarriers, count = instants * blocks_;
    const Vec scale = splat(gain * (std::sqrt(float(width)) / shape_.taps()));
    parallel_for(count, threads, [&](Index i) {
      const Scratch<Complex> space(2 * dft_.space());
      Complex *data = space.data(), *spare = data + dft_.space();
      for (Index d = 0; d < shape_.taps(); ++d) data[d] = taps[d * count + i];
      dft_.run(data, spare);
      for (Index k = 0; k < width; ++k) data[k] = data[k] * scale;
      const Rows rows{future + 2 * (i / blocks_) * width, 2 * instants * width};
      const Index block = i % blocks_;
      transpose(lanes_of(data), rows.from(block * kLanes), 2 * width, antennas_in(block));
    });
  }

  // DFT columns times a chirp, which keeps them from being orthogonal to any plane wave.
  static Buffer starting_beams(UserShape shape, Index beams) {
    const Index width = shape.blocks() * kPanel;
    Buffer start = Buffer::zeros(beams * width);
    for (Index a = 0; a < shape.antennas; ++a) {
      const auto step = std::polar(1.0, 2 * std::numbers::pi * a / shape.antennas);
      auto value = std::polar(1.0, std::numbers::pi * (std::sqrt(5.0) - 1) * a * a);
      for (Index b = 0; b < beams; ++b, value *= step) {
        start.data()[b * width + real_part(a)] = value.real();
        start.data()[b * width + real_part(a) + kLanes] = value.imag();
      }
    }
    return start;
  }

 private:
  // The odd length spreads one snapshot's taps over the cache's sets.
  Index tap_stride() const { return (shape_.steps * blocks_) | 1; }
  Index antennas_in(Index block) const {
    return std::min(kLanes, shape_.antennas - block * kLanes);
  }

  // Sets one entry of a complex matrix, in the real form that multiplies rows of Complex.
  static void put(Rows matrix, Index row, Index column, float re, float im) {
    float *from_re = matrix[real_part(row)], *from_im = matrix[real_part(row) + kLanes];
    from_re[real_part(column)] = from_im[real_part(column) + kLanes] = re;
    from_re[real_part(column) + kLanes] = im;
    from_im[real_part(column)] = -im;
  }

  // The transposed covariance, in the real form of `put`.
  void fill_covariance(Rows covariance) {
    const Rows sums = products_.rows(width_);
    for (Index row = 0; row < width_; ++row)
      for (Index part = 1; part < parts_; ++part)
        add_to(sums[row], sums[part * width_ + row], (row / kPanel + 1) * kPanel);
    for (Index row = kPanel; row < width_; row += kPanel)
      transpose(sums.from(row), sums.from(0, row), kPanel, row);
    const float gain = 1.f / (shape_.antennas * shape_.steps * shape_.subcarriers);
    for (Index a = 0; a < blocks_ * kLanes; ++a) {
      const Index re = real_part(a), im = re + kLanes;
      for (Index c = 0; c < width_; c += kPanel) {
        const Vec real = (load(sums[re] + c) + load(sums[im] + c + kLanes)) * gain;
        const Vec imaginary = (load(sums[re] + c + kLanes) - load(sums[im] + c)) * gain;
        store(covariance[re] + c, real);
        store(covariance[re] + c + kLanes, imaginary);
        store(covariance[im] + c, -imaginary);
        store(covariance[im] + c + kLanes, real);
      }
      covariance[re][re] += kRidge;
      covariance[im][im] += kRidge;
    }
  }

  // Makes beam b from `vector`. Gram-Schmidt needs its second round for the weakest beams.
  void orthonormalise(Complex* vector, Index b) {
    const Scratch<Complex> overlaps(beams_);
    for (int round = 0; round < 2; ++round) {
      for (Index other = 0; other < b; ++other) {
        Complex sum{};
        for (Index i = 0; i < blocks_; ++i)
          sum = add_conjugate_product(sum, beam(other)[i], vector[i]);
        overlaps[other] = lane_sum(sum);
      }
      for (Index i = 0; i < blocks_; ++i) {
        Complex sum{};
        for (Index other = 0; other < b; ++other)
          sum = sum + add_product(Complex{}, beam(other)[i], overlaps[other]);
        vector[i] = vector[i] - sum;
      }
    }
    Vec energy{};
    for (Index i = 0; i < blocks_; ++i) energy += power(vector[i]);
    const Vec gain = splat(1 / std::sqrt(lane_sum(energy)[0] + 1e-30f));
    for (Index i = 0; i < blocks_; ++i) basis_[b * blocks_ + i] = vector[i] * gain;
  }

  const UserShape shape_;
  const Dft& dft_;
  const Index blocks_, width_, beams_, parts_;
  Scratch<Complex> grid_;
  Scratch<> products_;
  Scratch<Complex> basis_;
  Scratch<> projector_;
};

}  // namespace CHANNELKAN_NAMESPACE
