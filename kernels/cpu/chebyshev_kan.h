// The element-wise Chebyshev KAN: y = sum over m of coeffs[m] * T_m(tanh x).
#pragma once

#include "chebyshev.h"
#include "threads.h"

namespace CHANNELKAN_NAMESPACE {

// Covers `count` floats by calls of body<vectors>(offset, lanes used in each vector).
template <int Vectors, class Body>
INLINE void in_vector_groups(Index count, const Body& body) {
  Index i = 0;
  for (; i + Vectors * kLanes <= count; i += Vectors * kLanes)
    body.template operator()<Vectors>(i, kLanes);
  for (; i < count; i += kLanes) body.template operator()<1>(i, count - i);
}

struct ChebyshevSeries {
  ConstRows coeffs;
  Index terms;

  // `y` may be `x`. tanh has a pass of its own: shorter loops overlap better, and don't spill.
  [[gnu::flatten]] void forward(const float* x, float* y, Index count) const {
    write_tanh(x, y, count);
    in_vector_groups<3>(count, [=, *this]<int N>(Index at, Index lanes) {
      Vec sum[N];
      Recurrence basis[N];
      UNROLL for (int i = 0; i < N; ++i) {
        basis[i] = Recurrence::values(load(y + at + i * kLanes, lanes));
        sum[i] = load(coeffs[0] + at + i * kLanes, lanes);
      }
      for_each_degree([&](Index m) {
        UNROLL for (int i = 0; i < N; ++i) {
          sum[i] += load(coeffs[m] + at + i * kLanes, lanes) * basis[i].current;
          basis[i].advance();
        }
      });
      UNROLL for (int i = 0; i < N; ++i) store(y + at + i * kLanes, sum[i], lanes);
    });
  }

  // Writes `dx` and adds to `dcoeffs`, whose rows are padded to whole vectors.
  [[gnu::flatten]] void backward(const float* grad, const float* x, float* dx, Rows dcoeffs,
                                 Index count) const {
    write_tanh(x, dx, count);
    in_vector_groups<1>(count, [=, *this]<int>(Index at, Index lanes) {
      const Vec t = load(dx + at, lanes), g = load(grad + at, lanes);
      Recurrence basis = Recurrence::values(t, g), slope = Recurrence::slopes(t, g);
      Vec sum{}, degree{};
      store(dcoeffs[0] + at, load(dcoeffs[0] + at) + g);
      for_each_degree([&](Index m) {
        degree += 1;
        sum += load(coeffs[m] + at, lanes) * degree * slope.current;
        store(dcoeffs[m] + at, load(dcoeffs[m] + at) + basis.current);
        basis.advance(), slope.advance();
      });
      store(dx + at, sum, lanes);
    });
  }

 private:
  static INLINE void write_tanh(const float* x, float* y, Index count) {
    in_vector_groups<4>(count, [=]<int N>(Index at, Index lanes) {
      Vec t[N];
      UNROLL for (int i = 0; i < N; ++i) t[i] = load(x + at + i * kLanes, lanes);
      tanh_in_place(t);
      UNROLL for (int i = 0; i < N; ++i) store(y + at + i * kLanes, t[i], lanes);
    });
  }

  template <class Body>
  INLINE void for_each_degree(const Body& body) const {
    if (terms == 5) {  // the presets' degree, unrolled
      UNROLL for (Index m = 1; m < 5; ++m) body(m);
    } else {
      for (Index m = 1; m < terms; ++m) body(m);
    }
  }
};

// The op on x[batch, width]. Narrow rows are joined end to end, with the coefficients repeated,
// so that the vectors stay full; wide rows are cut into blocks that stay in cache.
class ChebyshevKan {
 public:
  ChebyshevKan(const float* coeffs, Index terms, Index batch, Index width)
      : terms_(terms),
        width_(width),
        total_(batch * width),
        period_(width < kNarrow ? width * ceil_div(kNarrow, width * kLanes) * kLanes : width),
        repeated_(period_ > width ? terms * period_ : 0),
        coeffs_{period_ > width ? repeated_.data() : coeffs, period_} {
    for (Index at = 0; period_ > width && at < period_; at += width)
      copy_rows({coeffs, width}, {repeated_.data() + at, period_}, terms, width);
  }

  void forward(const float* x, float* y, int threads) const {
    for_blocks(threads, [&](Index start, Index size, int team) {
      parallel_shares(rows(start), team, [&](Index begin, Index end) {
        for (Index at = begin * period_ + start; at < end * period_ && at < total_; at += period_)
          series(start).forward(x + at, y + at, std::min(size, total_ - at));
      });
    });
  }

  void backward(const float* grad, const float* x, float* dx, float* dcoeffs, int threads) const {
    std::fill_n(dcoeffs, terms_ * width_, 0.f);
    for_blocks(threads, [&](Index start, Index size, int team) {
      Scratch<> total(terms_ * padded(size));
      const auto add = [&](Index begin, Index end, float* sum) {
        for (Index at = begin * period_ + start; at < end * period_ && at < total_; at += period_)
          series(start).backward(grad + at, x + at, dx + at, {sum, padded(size)},
                                 std::min(size, total_ - at));
      };
      parallel_sum(rows(start), 256, team, total.data(), terms_ * padded(size), add);
      for (Index m = 0; m < terms_; ++m)
        for (Index at = 0; at < size; at += width_)
          add_to(dcoeffs + m * width_ + start, total.rows(padded(size))[m] + at,
                 std::min(size, width_));
    });
  }

 private:
  static constexpr Index kNarrow = 128, kBlock = 2048;
  static_assert(kNarrow * kLanes <= kBlock, "joined rows must fit one block");

  Index rows(Index start) const { return ceil_div(total_ - start, period_); }
  ChebyshevSeries series(Index start) const { return {coeffs_.from(0, start), terms_}; }

  template <class Body>
  void for_blocks(int threads, const Body& body) const {
    parallel_jobs(ceil_div(period_, kBlock), total_ < 8192 ? 1 : threads,
                  [&](Index block, int team) {
                    body(block * kBlock, std::min(kBlock, period_ - block * kBlock), team);
                  });
  }

  Index terms_, width_, total_, period_;
  Buffer repeated_;
  ConstRows coeffs_;
};

}  // namespace CHANNELKAN_NAMESPACE
