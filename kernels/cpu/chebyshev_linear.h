// The dense Chebyshev layer. The basis is made in cache-sized blocks for a matrix product, and
// T_0 = 1 is left out of the products: it acts as a bias.
#pragma once

#include "chebyshev.h"
#include "chebyshev_unpacked.h"
#include "matmul.h"
#include "threads.h"

namespace CHANNELKAN_NAMESPACE {

struct ChebyshevLinear {
  const float* coeffs;  // [inputs, outputs, terms]
  Index batch, inputs, outputs, terms;

  void forward(const float* x, float* y, int threads) const {
    if (batch <= kUnpackedRows) return unpacked().forward(x, y, useful(threads));
    // A task repacks its columns' weights and remakes its rows' basis: keep tasks few and large.
    Index across = ceil_div(outputs, 512), down = ceil_div(batch, 2048);
    if (across * down < threads) (outputs >= 2 * batch ? across : down) = threads;
    const Index width = ceil_div(outputs, across * kPanel) * kPanel, height = ceil_div(batch, down);
    across = ceil_div(outputs, width);
    parallel_for(across * ceil_div(batch, height), useful(threads), [&](Index task) {
      const Index row = task / across * height, column = task % across * width;
      forward_block({x + row * inputs, inputs}, {y + row * outputs + column, outputs},
                    std::min(height, batch - row), column, std::min(width, outputs - column));
    });
  }

  // `dx` may be null.
  void backward(const float* grad, const float* x, float* dx, float* dcoeffs, int threads) const {
    if (batch <= kUnpackedRows) return unpacked().backward(grad, x, dx, dcoeffs, useful(threads));
    const Gradient gradient(grad, batch, outputs, useful(threads));
    // One job is a panel of inputs, with the lanes along them.
    parallel_jobs(ceil_div(inputs, kPanel), useful(threads), [&](Index job, int team) {
      const Index first = job * kPanel, width = std::min(kPanel, inputs - first);
      const Index span = outputs * terms, size = span * kPanel;
      Scratch<> weights(dx ? size : 0), total(size);  // [outputs, terms] of lanes
      for (Index at = 0; dx && at < span; at += kTurnedTogether)
        transpose({coeffs + first * span + at, span}, weights.rows(kPanel).from(at), width,
                  std::min(kTurnedTogether, span - at), true);
      const auto add = [&](Index begin, Index end, float* sum) {
        for (Index row = begin; row < end; row += kRowBlock)
          backward_block(gradient, row, {x + row * inputs + first, inputs},
                         {dx ? dx + row * inputs + first : nullptr, inputs},
                         std::min(kRowBlock, end - row), width, weights.data(), sum);
      };
      parallel_sum(batch, 16 * kRowBlock, team, total.data(), size, add);
      for (Index o = 0; o < outputs; ++o)
        for (Index c = 0; c < kPanel; c += kLanes)
          store(&total[o * terms * kPanel + c], splat(gradient.sums[o]));
      // A few rows at a time: more would crowd into one cache set.
      for (Index c = 0; c < width; c += kLanes)
        transpose(total.rows(kPanel).from(0, c), {dcoeffs + (first + c) * span, span}, span,
                  std::min(kLanes, width - c));
    });
  }

 private:
  static constexpr Index kRowBlock = 132, kOutputBlock = 132;  // multiples of kTileRows
  static constexpr Index kPackedTogether = 8, kTurnedTogether = 256;
  static constexpr Index kUnpackedRows = 8;  // packing pays from about 12 rows

  // The output's gradient in blocks of columns, which in place would crowd into a few cache sets.
  // Its column sums are the gradient of every T_0.
  struct Gradient {
    Index batch, stride;
    Scratch<> blocks, sums;

    Gradient(const float* grad, Index batch, Index outputs, int threads)
        : batch(batch),
          stride(padded(std::min(outputs, kOutputBlock))),
          blocks(ceil_div(outputs, kOutputBlock) * batch * stride),
          sums(outputs) {
      const auto add = [&](Index begin, Index end, float* sum) {
        for (Index row = begin; row < end; ++row) {
          add_to(sum, grad + row * outputs, outputs);
          for (Index o = 0; o < outputs; o += kOutputBlock)
            copy_rows({grad + row * outputs + o, 0}, block(row, o), 1,
                      std::min(kOutputBlock, outputs - o));
        }
      };
      parallel_sum(batch, kRowBlock, threads, sums.data(), outputs, add);
    }

    Rows block(Index row, Index output) const {
      return blocks.rows(stride).from(output / kOutputBlock * batch + row);
    }
  };

  ChebyshevUnpacked unpacked() const { return {coeffs, batch, inputs, outputs, terms}; }
  int useful(int threads) const { return batch * inputs * outputs < 32768 ? 1 : threads; }

  // Calls use(row, column, tanh(x)) for each vector of x[rows, columns].
  template <class Use>
  static INLINE void squash(ConstRows x, Index rows, Index columns, const Use& use) {
    for (Index c = 0; c < columns; c += kLanes) {
      for (Index r = 0; r < rows; r += 4) {
        Vec t[4];
        UNROLL for (int i = 0; i < 4; ++i) t[i] =
            load(x[std::min(r + i, rows - 1)] + c, columns - c);
        tanh_in_place(t);
        UNROLL for (int i = 0; i < 4; ++i) {
          if (r + i < rows) use(r + i, c, t[i]);
        }
      }
    }
  }

  void forward_block(ConstRows x, Rows y, Index rows, Index first, Index columns) const {
    const Index degree = terms - 1, panels = ceil_div(columns, kPanel);
    const Index step =
        std::max<Index>(1, kDepthBlock / kLanes / std::max<Index>(1, degree)) * kLanes;
    const Index stride = step * degree + kLanes;  // off a power of two, for the cache's sake
    Scratch<> weights(panels * step * terms * kPanel), basis(kRowBlock * stride),
        bias(panels * kPanel);
    std::fill_n(bias.data(), panels * kPanel, 0.f);
    for (Index r = 0; r < rows; ++r) std::fill_n(y[r], columns, 0.f);
    for (Index start = 0; start < inputs; start += step) {
      // The depth runs over (m, input); the rows of T_0 lead each panel and go to the bias.
      const Index count = std::min(step, inputs - start), whole = padded(count);
      const Index panel_size = whole * terms * kPanel;
      if (whole > count) std::fill_n(weights.data(), panels * panel_size, 0.f);
      // A few inputs at a time, so that both the reads and the writes come in runs.
      for (Index group = 0; group < count; group += kPackedTogether) {
        for (Index p = 0; p < panels; ++p) {
          const Index width = std::min(kPanel, columns - p * kPanel);
          for (Index i = group; i < std::min(count, group + kPackedTogether); ++i) {
            const float* source = coeffs + ((start + i) * outputs + first + p * kPanel) * terms;
            for (Index at = 0; at < terms * kPanel; at += 16)
              __builtin_prefetch(source + 2 * terms * kPanel + at);
            float* packed = weights.data() + p * panel_size + i * kPanel;
            transpose({source, terms}, {packed, whole * kPanel}, width, terms, true);
            add_to(bias.data() + p * kPanel, packed, padded(width));
          }
        }
      }
      for (Index row = 0; row < rows; row += kRowBlock) {
        const Index height = std::min(kRowBlock, rows - row);
        squash(x.from(row, start), height, count, [&](Index r, Index c, Vec t) {
          Recurrence value = Recurrence::values(t);
          for (Index m = 0; m < degree; ++m, value.advance())
            store(basis.data() + r * stride + m * whole + c, value.current);
        });
        multiply(basis.rows(stride), {weights.data() + whole * kPanel, kPanel, panel_size},
                 y.from(row), height, whole * degree, columns, true);
      }
    }
    for (Index r = 0; r < rows; ++r) add_to(y[r], bias.data(), columns);
  }

  void backward_block(const Gradient& gradient, Index row, ConstRows x, Rows dx, Index rows,
                      Index width, const float* weights, float* dweights) const {
    const Index plane = rows * kPanel, columns = padded(width);
    Scratch<> basis(terms * plane), dbasis(terms * plane);
    // Plane 0 would be all ones, so it holds tanh(x) instead.
    squash(x, rows, width, [&](Index r, Index c, Vec t) {
      float* to = basis.data() + r * kPanel + c;
      store(to, t);
      Recurrence value = Recurrence::values(t);
      for (Index m = 1; m < terms; ++m, value.advance()) store(to + m * plane, value.current);
    });
    for (Index o = 0; o < outputs; o += kOutputBlock) {
      const Index count = std::min(kOutputBlock, outputs - o);
      const ConstRows g = gradient.block(row, o);
      for (Index m = 1; m < terms; ++m) {
        if (dx.data)
          multiply(g, ConstRows{weights + (o * terms + m) * kPanel, terms * kPanel},
                   dbasis.rows(kPanel).from(m * rows), rows, count, columns, o > 0);
        multiply(Left::transposed(g), basis.rows(kPanel).from(m * rows),
                 {dweights + (o * terms + m) * kPanel, terms * kPanel}, count, rows, columns, true);
      }
    }
    if (!dx.data) return;
    for (Index r = 0; r < rows; ++r) {
      for (Index c = 0; c < width; c += kLanes) {
        Recurrence slope = Recurrence::slopes(load(basis.data() + r * kPanel + c));
        Vec sum{};
        for (Index m = 1; m < terms; ++m, slope.advance())
          sum += load(dbasis.data() + m * plane + r * kPanel + c) * float(m) * slope.current;
        store(dx[r] + c, sum, width - c);
      }
    }
  }
};

}  // namespace CHANNELKAN_NAMESPACE
