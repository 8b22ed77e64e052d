// Multi-scale spectral masking.
//
// A column's real DFT has T terms: the cosines of bins 0..T/2, then the sines of bins 1..(T-1)/2.
// The masks are nested, so a bin's rank puts it in one level, which says what scales keep it.
// For each level and term, a table holds the inverse DFT times the sum of those scales' `mix`.
// A column's result is then T table rows, scaled and summed, however many scales there are.
#pragma once

#include <vector>

#include "dft.h"
#include "matmul.h"
#include "threads.h"

namespace CHANNELKAN_NAMESPACE {

class SpectralTopk {
 public:
  static constexpr Index kMostSteps = 256;

  SpectralTopk(const float* mix, const std::vector<Index>& keep, Index steps)
      : steps_(steps), bins_(steps / 2 + 1), row_(padded(steps)), keep_(keep), first_ranks_{0} {
    for (Index rank = 1; rank < bins_; ++rank)
      if (std::ranges::count(keep, rank)) first_ranks_.push_back(rank);
    make_bases();
    table_ = Buffer::zeros(table_size());
    Scratch<> turned(steps * row_);
    for (size_t q = 0; q < keep.size(); ++q) {
      transpose({mix + q * steps * steps, steps}, turned.rows(row_), steps, steps, true);
      for (Index level = 0; level < levels() && first_ranks_[level] < keep[q]; ++level)
        multiply(inverse(), turned.rows(row_), level_of(table_.data(), level), steps, steps, row_,
                 true);
    }
  }

  Index steps() const { return steps_; }
  Index table_size() const { return levels() * steps_ * row_; }

  // x is [T, columns], and z is its result transposed, each row written in whole vectors.
  void forward(ConstRows x, Rows z, Index columns) const {
    Analysis block(steps_);
    for (Index c = 0; c < columns; c += kBlock) {
      const Index count = std::min(kBlock, columns - c);
      analyse(x.from(0, c), count, block);
      synthesise(block, z.from(c), count);
    }
  }

  // Adds the table's gradient to `dtable`, and writes `dx` unless its data is null. `dz` is
  // transposed as `z` is.
  void backward(ConstRows x, ConstRows dz, Rows dx, float* dtable, Index columns) const {
    Analysis block(steps_);
    for (Index c = 0; c < columns; c += kBlock) {
      const Index count = std::min(kBlock, columns - c);
      analyse(x.from(0, c), count, block);
      add_table_gradient(block, dz.from(c), dtable, count);
      if (dx.data) write_input_gradient(block, dz.from(c), dx.from(0, c), count);
    }
  }

  void write_mix_gradient(const float* dtable, float* dmix) const {
    const Index square = steps_ * steps_;
    std::fill_n(dmix, keep_.size() * square, 0.f);
    for (size_t q = 0; q < keep_.size(); ++q)
      for (Index level = 0; level < levels() && first_ranks_[level] < keep_[q]; ++level)
        multiply(Left::transposed(level_of(dtable, level)), inverse(), {dmix + q * square, steps_},
                 steps_, steps_, steps_, true);
  }

 private:
  static constexpr Index kBlock = 48;  // columns analysed at once
  static constexpr Index kUsualSteps =
      16;  // the presets' history, for which the loops are unrolled

  // For each term and column: its value, and where its row lies in the table.
  struct Analysis {
    explicit Analysis(Index steps) : values(steps * kBlock), offsets(steps * kBlock) {}
    Scratch<> values;
    Scratch<int32_t> offsets;
  };

  Index levels() const { return first_ranks_.size(); }
  ConstRows basis() const { return {bases_.data(), steps_}; }
  ConstRows inverse() const { return basis().from(steps_); }
  template <class T>
  View<T> level_of(T* table, Index level) const {
    return {table + level * steps_ * row_, row_};
  }

  void make_bases() {
    bases_ = Buffer(2 * steps_ * steps_);
    std::vector<std::pair<double, double>> roots;
    for (Index i = 0; i < steps_; ++i) roots.push_back(unit_root(i, steps_));
    for (Index term = 0; term < steps_; ++term) {
      const Index bin = term < bins_ ? term : term - bins_ + 1;
      const double weight = (2 * bin % steps_ ? 2.0 : 1.0) / steps_;
      for (Index t = 0; t < steps_; ++t) {
        const auto [cosine, sine] = roots[bin * t % steps_];
        const double value = term < bins_ ? cosine : sine;
        bases_.data()[term * steps_ + t] = value;
        bases_.data()[(steps_ + term) * steps_ + t] = value * weight;
      }
    }
  }

  // Never inlined: both passes run the same instructions, and so choose the same bins.
  [[gnu::noinline]] void analyse(ConstRows x, Index columns, const Analysis& out) const {
    if (steps_ == kUsualSteps) return analyse<kUsualSteps>(kUsualSteps, x, columns, out);
    analyse<kMostSteps>(steps_, x, columns, out);
  }

  template <Index Most>
  INLINE void analyse(Index steps, ConstRows x, Index columns, const Analysis& out) const {
    const Index bins = steps / 2 + 1, sines = steps - bins, width = padded(columns);
    // The cosines see only the even part of a column, and the sines only the odd part.
    Scratch<> folded_space(steps * kBlock);
    const Rows folded = folded_space.rows(kBlock), values = out.values.rows(kBlock);
    for (Index c = 0; c < columns; c += kLanes) {
      const auto at = [&](Index t) { return load(x[t] + c, columns - c); };
      store(folded[0] + c, at(0));
      UNROLL for (Index t = 1; t <= sines; ++t) {
        const Vec early = at(t), late = at(steps - t);
        store(folded[t] + c, early + late), store(folded[bins + t - 1] + c, early - late);
      }
      if (steps % 2 == 0) store(folded[bins - 1] + c, at(bins - 1));
    }
    const ConstRows cosine{bases_.data(), steps}, sine = cosine.from(bins, 1);
    if constexpr (Most == kUsualSteps) {
      for (Index c = 0; c < columns; c += kLanes) {
        multiply_tile<Fp32, Most / 2 + 1, 1, false>(cosine, folded.from(0, c), {cosine.data, 0},
                                                    values.from(0, c), bins, 0, false);
        multiply_tile<Fp32, Most / 2 - 1, 1, false>(sine, folded.from(bins, c), {cosine.data, 0},
                                                    values.from(bins, c), sines, 0, false);
      }
    } else {
      multiply(cosine, folded, values, bins, bins, width);
      if (sines) multiply(sine, folded.from(bins), values.from(bins), sines, sines, width);
    }
    for (Index c = 0; c < columns; c += kLanes)
      rank<Most / 2 + 1>(steps, values.from(0, c), out.offsets.rows(kBlock).from(0, c));
  }

  template <Index MostBins>
  INLINE void rank(Index steps, ConstRows values, View<int32_t> offsets) const {
    const Index bins = steps / 2 + 1, sines = steps - bins;
    // A power of two near 1 / peak keeps the squares in range and changes no comparison.
    Ints peak = Ints{} + 0x00800000;
    UNROLL for (Index j = 0; j < steps; ++j) {
      const Ints exponent = (Ints)load(values[j]) & 0x7f800000;
      peak = exponent > peak ? exponent : peak;
    }
    const Vec gain = (Vec)(0x7f800000 - peak);
    Ints power[MostBins], stronger[MostBins], offset[MostBins];
    const int32_t row = padded(steps), level_size = steps * row;
    UNROLL for (Index b = 0; b < bins; ++b) {
      const Vec re = load(values[b]) * gain;
      const Vec im = b >= 1 && b <= sines ? load(values[bins + b - 1]) * gain : Vec{};
      const Ints own = (Ints)(re * re + im * im);  // non-negative floats order as their bits do
      // A true comparison is -1. Every lower bin counts as stronger unless it is strictly weaker.
      Ints count = Ints{} + int32_t(b);
      UNROLL for (Index other = 0; other < b; ++other) {
        const Ints wins = own > power[other];
        count += wins, stronger[other] -= wins;
      }
      power[b] = own, stronger[b] = count, offset[b] = Ints{} + int32_t(b * row);
    }
    for (Index level = 1; level < levels(); ++level) {
      const int32_t last_above = first_ranks_[level] - 1;
      UNROLL for (Index b = 0; b < bins; ++b) offset[b] += (stronger[b] > last_above) & level_size;
    }
    UNROLL for (Index b = 0; b < bins; ++b) {
      *reinterpret_cast<Ints*>(offsets[b]) = offset[b];
      if (b >= 1 && b <= sines)
        *reinterpret_cast<Ints*>(offsets[bins + b - 1]) = offset[b] + int32_t((bins - 1) * row);
    }
  }

  void synthesise(const Analysis& block, Rows z, Index columns) const {
    Index t = 0;
    for (; t + 2 * kLanes <= row_; t += 2 * kLanes)
      synthesise_steps<2>(block, table_.data() + t, z.from(0, t), columns);
    if (t < row_) synthesise_steps<1>(block, table_.data() + t, z.from(0, t), columns);
  }

  template <int Width>
  [[gnu::noinline]] void synthesise_steps(const Analysis& block, const float* table, Rows z,
                                          Index columns) const {
    const Index end = steps_ * kBlock;
    for (Index c = 0; c < columns; c += 4) {
      Vec sum[4][Width] = {};
      const float* values = block.values.data() + c;
      const int32_t* offsets = block.offsets.data() + c;
      for (Index at = 0; at < end; at += kBlock) {
        UNROLL for (int i = 0; i < 4; ++i) {
          const float* row = table + offsets[at + i];
          UNROLL for (int v = 0; v < Width; ++v) sum[i][v] +=
              values[at + i] * load(row + v * kLanes);
        }
      }
      UNROLL for (int i = 0; i < 4; ++i) {
        UNROLL for (int v = 0; v < Width; ++v) {
          if (c + i < columns) store(z[c + i] + v * kLanes, sum[i][v]);
        }
      }
    }
  }

  // A product with each level's values. Adding to the rows that the offsets name would take fewer
  // steps, but in some processes the CPU stalls on loads that may alias the stores before them.
  void add_table_gradient(const Analysis& block, ConstRows dz, float* dtable, Index columns) const {
    const Index size = steps_ * kBlock;
    const int32_t level_size = steps_ * row_;
    Scratch<> by_level(levels() * size);
    float* to = by_level.data();
    const float* values = block.values.data();
    const int32_t* offsets = block.offsets.data();
    for (int32_t start = 0, end = table_size(); start < end; start += level_size, to += size) {
      for (Index c = 0; c < columns; c += kLanes) {
        for (Index at = c; at < size; at += kBlock) {
          const Ints offset = *reinterpret_cast<const Ints*>(offsets + at);
          const Ints within = (offset > start - 1) & (start + level_size > offset);
          store(to + at, (Vec)((Ints)load(values + at) & within));
        }
      }
    }
    multiply(by_level.rows(kBlock), dz, {dtable, row_}, levels() * steps_, columns, row_, true);
  }

  void write_input_gradient(const Analysis& block, ConstRows dz, Rows dx, Index columns) const {
    Scratch<> grad(steps_ * kBlock), candidate(steps_ * kBlock), chosen(steps_ * kBlock);
    const Index width = padded(columns);
    transpose(dz, grad.rows(kBlock), columns, steps_, true);
    for (Index level = 0; level < levels(); ++level) {
      multiply(level_of(table_.data(), level), grad.rows(kBlock),
               (level ? candidate : chosen).rows(kBlock), steps_, steps_, width);
      const int32_t level_start = level * steps_ * row_;
      for (Index row = 0; level && row < steps_ * kBlock; row += kBlock) {
        for (Index at = row; at < row + width; at += kLanes) {
          const Ints reached = *reinterpret_cast<Ints*>(&block.offsets[at]) >= level_start;
          store(&chosen[at], reached ? load(&candidate[at]) : load(&chosen[at]));
        }
      }
    }
    multiply(Left::transposed(basis()), chosen.rows(kBlock), dx, steps_, steps_, columns);
  }

  Index steps_, bins_, row_;
  std::vector<Index> keep_, first_ranks_;  // first_ranks_[level] is the best rank in that level
  Buffer bases_, table_;
};

// The op on x[batch, T, columns], in pieces of one slice's columns.
struct SpectralTopkOp {
  static constexpr Index kPiece = 192;
  SpectralTopk spectral;
  Index batch, columns;

  void forward(const float* x, float* z, int threads) const {
    const Index steps = spectral.steps();
    parallel_shares(pieces(), threads, [&](Index begin, Index end) {
      for_pieces(begin, end, [&](Index at, Index count, Rows turned) {
        spectral.forward({x + at, columns}, turned, count);
        transpose(turned, {z + at, columns}, count, steps);
      });
    });
  }

  void backward(const float* grad, const float* x, float* dx, float* dmix, int threads) const {
    Scratch<> dtable(spectral.table_size());
    const auto add = [&](Index begin, Index end, float* sum) {
      for_pieces(begin, end, [&](Index at, Index count, Rows turned) {
        transpose({grad + at, columns}, turned, spectral.steps(), count, true);
        spectral.backward({x + at, columns}, turned, {dx + at, columns}, sum, count);
      });
    };
    parallel_sum(pieces(), 32, threads, dtable.data(), spectral.table_size(), add);
    spectral.write_mix_gradient(dtable.data(), dmix);
  }

  Index pieces() const { return batch * ceil_div(columns, kPiece); }

  template <class Body>
  void for_pieces(Index begin, Index end, const Body& body) const {
    const Index steps = spectral.steps(), across = ceil_div(columns, kPiece);
    Scratch<> turned(kPiece * padded(steps));
    for (Index piece = begin; piece < end; ++piece) {
      const Index column = piece % across * kPiece;
      body(piece / across * steps * columns + column, std::min(kPiece, columns - column),
           turned.rows(padded(steps)));
    }
  }
};

}  // namespace CHANNELKAN_NAMESPACE
