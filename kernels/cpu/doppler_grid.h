// One user's channel by tap, time and antenna, and its beams. Lanes run along the antennas.
#pragma once

#include "doppler_filters.h"

namespace CHANNELKAN_NAMESPACE {

INLINE float* floats_of(Complex* values) { return reinterpret_cast<float*>(values); }

// Where value i's real part lies in an array of Complex. Its imaginary part is kLanes further on.
constexpr Index real_part(Index i) { return i / kLanes * kPanel + i % kLanes; }

// Reads the one lane from memory, which indexing a vector would not.
INLINE Complex splat(const Complex& from, Index lane) {
  const float* parts = reinterpret_cast<const float*>(&from) + lane;
  return {splat(parts[0]), splat(parts[kLanes])};
}

// Continues a band a little way into its padding and its nulls, from the nearest live subcarriers.
class SoftEdges {
 public:
  SoftEdges(const std::vector<uint8_t>& live, std::complex<float> slope) {
    const Index width = live.size(), size = 2 * width;
    const auto is_live = [&](Index k) { return k < width && live[k]; };
    for (Index k = 0; k < size; ++k) {
      if (is_live(k)) continue;
      const size_t first = terms_.size();
      float total = 0;
      for (Index side : {1, -1}) {
        std::complex<float> gain = 1;
        Index from = k;
        for (float taper : {0.75f, 0.5f, 0.25f}) {
          gain = times(gain, side > 0 ? slope : std::conj(slope));
          from = from == (side > 0 ? 0 : size - 1) ? size - 1 - from : from - side;
          if (!is_live(from)) continue;
          terms_.push_back({k, from, gain * taper});
          total += taper;
          break;
        }
      }
      for (size_t i = first; i < terms_.size(); ++i) terms_[i].gain /= std::max(total, 1.f);
    }
  }

  void apply(Complex* band) const {
    for (const Term& term : terms_) band[term.to] = band[term.to] + band[term.from] * term.gain;
  }

 private:
  struct Term {
    Index to, from;
    std::complex<float> gain;
  };
  std::vector<Term> terms_;
};

// A view of the channel. Its T snapshots run from the first that is present to the last.
class TapGrid {
 public:
  const UserShape shape;
  const Index taps = 2 * shape.subcarriers;
  const Index blocks = ceil_div(shape.antennas, kLanes);  // of kLanes antennas
  // The snapshots fall into fixed parts, so that no sum depends on the number of threads.
  const Index parts = std::min<Index>(shape.steps, 8);
  Complex* data = nullptr;

  Index size() const { return taps * tap_stride(); }
  // [time][block].
  Complex* tap(Index d) const { return &data[d * tap_stride()]; }
  // A wide band's grid overflows L2, so a loop over one tap asks for the same value of the next.
  INLINE void prefetch_after(Index d, Index value) const {
    const Complex* next = tap(std::min(d + 1, taps - 1)) + value;
    __builtin_prefetch(&next->re);
    __builtin_prefetch(&next->im);
  }

  // Calls see(part, whether it is the part's first, snapshot [block][subcarrier]) on the way.
  template <class See>
  void load_history(const Soundings& soundings, float gain, const SoftEdges& edges, const Dft& dft,
                    int threads, const See& see) const {
    const Index steps = shape.steps, width = shape.subcarriers;
    parallel_for(parts, threads, [&](Index part) {
      const Scratch<Complex> snapshot(blocks * width), space(2 * dft.space());
      const Index first = steps * part / parts;
      for (Index t = first; t < steps * (part + 1) / parts; ++t) {
        for (Index block = 0; block < blocks; ++block) {
          Complex *values = space.data(), *spare = values + dft.space();
          Complex* band = &snapshot[block * width];
          transpose(soundings[soundings.first() + t].from(block * kLanes), lanes_of(band),
                    antennas_in(block), 2 * width, true);
          for (Index k = 0; k < width; ++k) values[k] = band[k] = band[k] * splat(gain);
          std::fill(values + width, values + taps, Complex{});
          edges.apply(values);
          dft.run(values, spare);
          const Vec unitary = splat(1 / std::sqrt(float(width)));
          for (Index d = 0; d < taps; ++d)  // read backwards, a DFT is its own inverse
            tap(d)[t * blocks + block] = values[d ? taps - d : 0] * unitary;
        }
        see(part, t == first, snapshot.data());
      }
    });
  }

  // Applies the conjugates of one lane of `filters` [instant][time] to tap d: [instant][block].
  void filter(Index d, const Complex* filters, Index lane, Index instants, Complex* future) const {
    constexpr Index kAtOnce = 4;
    for (Index first = 0; first < instants; first += kAtOnce) {
      const auto instant = [&](Index i) { return std::min(first + i, instants - 1); };
      for (Index block = 0; block < blocks; ++block) {
        Complex sum[kAtOnce] = {};
        for (Index t = 0; t < shape.steps; ++t) {
          prefetch_after(d, t * blocks + block);
          const Complex value = tap(d)[t * blocks + block];
          UNROLL for (Index i = 0; i < kAtOnce; ++i) {
            const Complex weight = splat(filters[instant(i) * shape.steps + t], lane);
            sum[i] = add_conjugate_product(sum[i], weight, value);
          }
        }
        UNROLL for (Index i = 0; i < kAtOnce; ++i) future[instant(i) * blocks + block] = sum[i];
      }
    }
  }

  // Writes complex [A, P, K] from `by_tap`, which is [tap][instant][block].
  void store_future(const Complex* by_tap, Index instants, float gain,
                    const std::vector<uint8_t>& live, const Dft& dft, float* future,
                    int threads) const {
    const Index width = shape.subcarriers, count = instants * blocks;
    const Vec scale = splat(gain * (std::sqrt(float(width)) / taps));
    parallel_for(count, threads, [&](Index i) {
      const Scratch<Complex> space(2 * dft.space());
      Complex *values = space.data(), *spare = values + dft.space();
      for (Index d = 0; d < taps; ++d) values[d] = by_tap[d * count + i];
      dft.run(values, spare);
      for (Index k = 0; k < width; ++k) values[k] = live[k] ? values[k] * scale : Complex{};
      const Rows rows{future + 2 * (i / blocks) * width, 2 * instants * width};
      const Index block = i % blocks;
      transpose(lanes_of(values), rows.from(block * kLanes), 2 * width, antennas_in(block));
    });
  }

 private:
  // The odd length spreads one snapshot's taps over the cache's sets.
  Index tap_stride() const { return (shape.steps * blocks) | 1; }
  Index antennas_in(Index block) const { return std::min(kLanes, shape.antennas - block * kLanes); }
};

// Finds a grid's leading beams, and writes them to `basis` [beam][block].
class BeamFinder {
 public:
  BeamFinder(const TapGrid& grid, Index beams, Complex* basis)
      : grid_(grid), beams_(beams), basis_(basis) {}

  Index beam_blocks() const { return ceil_div(beams_, kLanes); }

  // Multiplies a snapshot's antennas with one another.
  void add_snapshot(Index part, bool is_first, Complex* snapshot) const {
    const Index width = shape_.subcarriers;
    const Rows products{&products_[part * width_ * width_], width_};
    for (Index block = 0; block < blocks_; ++block)
      multiply(Left::transposed({floats_of(snapshot + block * width), kPanel}),
               Right::packed(floats_of(snapshot), width), products.from(block * kPanel), kPanel,
               width, (block + 1) * kPanel, !is_first);
  }

  // Orthogonal iteration on the covariance, from `start`.
  void find_beams(const Complex* start, Index sweeps) {
    const Scratch<> covariance(width_ * width_);
    const Scratch<Complex> next(beams_ * blocks_);
    fill_covariance(covariance.rows(width_));
    std::copy_n(start, beams_ * blocks_, basis_);
    for (Index sweep = 0; sweep < sweeps; ++sweep) {
      multiply(ConstRows{floats_of(basis_), width_}, covariance.rows(width_),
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
    multiply(ConstRows{floats_of(grid_.tap(d)), width_}, projector_.rows(columns),
             {floats_of(cells), columns}, shape_.steps, width_, columns);
  }

  // DFT columns times a chirp, which keeps them from being orthogonal to any plane wave.
  static Buffer starting_beams(Index antennas, Index beams) {
    const Index width = ceil_div(antennas, kLanes) * kPanel;
    Buffer start = Buffer::zeros(beams * width);
    for (Index a = 0; a < antennas; ++a) {
      const auto step = std::polar(1.0, 2 * std::numbers::pi * a / antennas);
      auto value = std::polar(1.0, std::numbers::pi * (std::sqrt(5.0) - 1) * a * a);
      for (Index b = 0; b < beams; ++b, value *= step) {
        start.data()[b * width + real_part(a)] = value.real();
        start.data()[b * width + real_part(a) + kLanes] = value.imag();
      }
    }
    return start;
  }

 private:
  const Complex* beam(Index b) const { return &basis_[b * blocks_]; }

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
      for (Index part = 1; part < grid_.parts; ++part)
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

  const TapGrid& grid_;
  const UserShape shape_ = grid_.shape;
  const Index blocks_ = grid_.blocks, width_ = blocks_ * kPanel, beams_;
  Complex* const basis_;
  Scratch<> products_{grid_.parts * width_ * width_}, projector_{width_ * beam_blocks() * kPanel};
};

}  // namespace CHANNELKAN_NAMESPACE
