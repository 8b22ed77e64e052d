// The dense Chebyshev layer. The basis is made in cache-sized blocks for a matrix product, and
// T_0 = 1 is left out of the products: it acts as a bias.
#pragma once

#include "chebyshev.h"
#include "matmul.h"
#include "threads.h"

namespace CHANNELKAN_NAMESPACE {

struct ChebyshevLinear {
  const float* coeffs;  // [inputs, outputs, terms]
  Index batch, inputs, outputs, terms;

  void forward(const float* x, float* y, int threads) const {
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

  void backward(const float* grad, const float* x, float* dx, float* dcoeffs, int threads) const {
    // One job is a panel of inputs, with the lanes along them. Its weights are [terms, outputs].
    parallel_jobs(ceil_div(inputs, kPanel), useful(threads), [&](Index job, int team) {
      const Index first = job * kPanel, width = std::min(kPanel, inputs - first);
      const Index plane = outputs * kPanel, span = outputs * terms;
      Scratch<> weights(terms * plane), total(terms * plane), turned(kOutputBlock * terms * kPanel);
      const auto block_of = [&](const Scratch<>& all, Index m, Index o) {
        return Rows{all.data() + m * plane + o * kPanel, kPanel};
      };
      const auto term_of = [&](Index m) { return turned.rows(terms * kPanel).from(0, m * kPanel); };
      for (Index o = 0; o < outputs; o += kOutputBlock) {
        const Index count = std::min(kOutputBlock, outputs - o);
        if (width < kPanel) std::fill_n(turned.data(), count * terms * kPanel, 0.f);
        transpose({coeffs + first * span + o * terms, span}, turned.rows(kPanel), width,
                  count * terms);
        for (Index m = 1; m < terms; ++m)
          copy_rows(term_of(m), block_of(weights, m, o), count, kPanel);
      }
      const auto add = [&](Index begin, Index end, float* sum) {
        for (Index row = begin; row < end; row += kRowBlock)
          backward_block({grad + row * outputs, outputs}, {x + row * inputs + first, inputs},
                         {dx + row * inputs + first, inputs}, std::min(kRowBlock, end - row), width,
                         weights.data(), sum);
      };
      parallel_sum(batch, 16 * kRowBlock, team, total.data(), terms * plane, add);
      for (Index o = 0; o < outputs; o += kOutputBlock) {
        const Index count = std::min(kOutputBlock, outputs - o);
        for (Index m = 0; m < terms; ++m)
          copy_rows(block_of(total, m, o), term_of(m), count, kPanel);
        transpose(turned.rows(kPanel), {dcoeffs + first * span + o * terms, span}, count * terms,
                  width);
      }
    });
  }

 private:
  static constexpr Index kRowBlock = 132, kOutputBlock = 132;  // multiples of kTileRows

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
      for (Index i = 0; i < count; ++i) {
        for (Index p = 0; p < panels; ++p) {
          const Index width = std::min(kPanel, columns - p * kPanel);
          float* packed = weights.data() + p * panel_size + i * kPanel;
          transpose({coeffs + ((start + i) * outputs + first + p * kPanel) * terms, terms},
                    {packed, whole * kPanel}, width, terms, true);
          add_to(bias.data() + p * kPanel, packed, padded(width));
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

  void backward_block(ConstRows grad, ConstRows x, Rows dx, Index rows, Index width,
                      const float* weights, float* dweights) const {
    const Index plane = rows * kPanel, columns = padded(width), stride = padded(kOutputBlock);
    Scratch<> basis(terms * plane), dbasis(terms * plane), near(rows * stride), sums(stride);
    // Plane 0 would be all ones, so it holds tanh(x) instead.
    squash(x, rows, width, [&](Index r, Index c, Vec t) {
      float* to = basis.data() + r * kPanel + c;
      store(to, t);
      Recurrence value = Recurrence::values(t);
      for (Index m = 1; m < terms; ++m, value.advance()) store(to + m * plane, value.current);
    });
    for (Index o = 0; o < outputs; o += kOutputBlock) {
      const Index count = std::min(kOutputBlock, outputs - o);
      // A compact copy: columns of `grad` itself would crowd into a few cache sets.
      std::fill_n(sums.data(), stride, 0.f);
      for (Index r = 0; r < rows; ++r) {
        for (Index c = 0; c < count; c += kLanes) {
          const Vec g = load(grad[r] + o + c, count - c);
          store(near.rows(stride)[r] + c, g);
          store(sums.data() + c, load(sums.data() + c) + g);
        }
      }
      for (Index i = 0; i < count; ++i)
        for (float* to = dweights + (o + i) * kPanel; to < dweights + (o + i + 1) * kPanel;
             to += kLanes)
          store(to, load(to) + sums[i]);
      for (Index m = 1; m < terms; ++m) {
        const Index at = (m * outputs + o) * kPanel;
        multiply(near.rows(stride), ConstRows{weights + at, kPanel},
                 dbasis.rows(kPanel).from(m * rows), rows, count, columns, o > 0);
        multiply(Left::transposed(near.rows(stride)), basis.rows(kPanel).from(m * rows),
                 {dweights + at, kPanel}, count, rows, columns, true);
      }
    }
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
