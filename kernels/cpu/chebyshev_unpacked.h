// The dense Chebyshev layer on a few rows, where packing the weights would cost more than the
// products. The weights stream past once, as they lie, so the lanes run over (output, term) pairs.
// The terms in a vector repeat after `terms` vectors; its place in that cycle is its phase.
#pragma once

#include <numeric>

#include "chebyshev.h"
#include "threads.h"

namespace CHANNELKAN_NAMESPACE {

struct ChebyshevUnpacked {
  const float* coeffs;  // [inputs, outputs, terms]
  Index batch, inputs, outputs, terms;

  void forward(const float* x, float* y, int threads) const {
    Scratch<> total(batch * stride());
    const auto add = [&](Index begin, Index end, float* sum) {
      for (Index first = begin * kLanes; first < end * kLanes; first += kLanes)
        forward_group(x, first, {sum, stride()});
    };
    parallel_sum(ceil_div(inputs, kLanes), 256, threads, total.data(), batch * stride(), add);
    for (Index r = 0; r < batch; ++r) {
      const float* parts = total.rows(stride())[r];
      for (Index o = 0; o < outputs; ++o, parts += terms)
        y[r * outputs + o] = std::accumulate(parts, parts + terms, 0.f);
    }
  }

  // `dx` may be null.
  void backward(const float* grad, const float* x, float* dx, float* dcoeffs, int threads) const {
    Scratch<> repeated(batch * stride());
    for (Index r = 0; r < batch; ++r) {
      float* to = repeated.rows(stride())[r];
      for (Index o = 0; o < outputs; ++o) to = std::fill_n(to, terms, grad[r * outputs + o]);
      std::fill_n(to, kLanes, 0.f);
    }
    parallel_shares(ceil_div(inputs, kLanes), threads, [&](Index begin, Index end) {
      for (Index first = begin * kLanes; first < end * kLanes; first += kLanes) {
        weight_gradient(repeated.rows(stride()), x, first, dcoeffs);
        if (dx) input_gradient(repeated.rows(stride()), x, first, dx);
      }
    });
  }

 private:
  using Group = Vec[kLanes];  // a vector for each of kLanes neighbouring inputs

  Index span() const { return outputs * terms; }
  Index stride() const { return padded(span()) + 16; }  // off a power of two, for the cache's sake

  INLINE Vec squashed(const float* x, Index row, Index first) const {
    Vec t[] = {load(x + row * inputs + first, inputs - first)};
    tanh_in_place(t);
    return t[0];
  }

  // Calls use(offset, phase) for each vector of one input's weights.
  template <class Use>
  INLINE void each_vector(const Use& use) const {
    for (Index at = 0, phase = 0; at < span();
         at += kLanes, phase = phase + 1 < terms ? phase + 1 : 0)
      use(at, phase);
  }

  INLINE void load_weights(Index first, Index at, Group& to) const {
    UNROLL for (int i = 0; i < kLanes; ++i) {
      to[i] = first + i < inputs ? load(coeffs + (first + i) * span() + at, span() - at) : Vec{};
    }
  }

  // basis[phase, row]: in each lane, the T_m that belongs to the weight there.
  void make_basis(const float* x, Index first, Group* basis) const {
    Scratch<Vec> values(terms);
    values[0] = splat(1);
    for (Index r = 0; r < batch; ++r) {
      Recurrence value = Recurrence::values(squashed(x, r, first));
      for (Index m = 1; m < terms; ++m, value.advance()) values[m] = value.current;
      for (Index phase = 0, m = 0; phase < terms; ++phase) {
        Group& group = basis[phase * batch + r];
        UNROLL for (int lane = 0; lane < kLanes; ++lane) {
          group[lane] = values[m];
          m = m + 1 < terms ? m + 1 : 0;
        }
        transpose_square(group);
      }
    }
  }

  void forward_group(const float* x, Index first, Rows sums) const {
    Scratch<Group> basis(terms * batch);
    make_basis(x, first, basis.data());
    each_vector([&](Index at, Index phase) {
      Group weights;
      load_weights(first, at, weights);
      for (Index r = 0; r < batch; ++r) {
        Vec sum[2] = {load(sums[r] + at), {}};
        UNROLL for (int i = 0; i < kLanes; ++i) sum[i % 2] +=
            weights[i] * basis[phase * batch + r][i];
        store(sums[r] + at, sum[0] + sum[1]);
      }
    });
  }

  void weight_gradient(ConstRows grad, const float* x, Index first, float* dcoeffs) const {
    Scratch<Group> basis(terms * batch);
    make_basis(x, first, basis.data());
    each_vector([&](Index at, Index phase) {
      Group sum = {};
      for (Index r = 0; r < batch; ++r) {
        const Vec g = load(grad[r] + at);
        UNROLL for (int i = 0; i < kLanes; ++i) sum[i] += g * basis[phase * batch + r][i];
      }
      UNROLL for (int i = 0; i < kLanes; ++i) {
        if (first + i < inputs) store(dcoeffs + (first + i) * span() + at, sum[i], span() - at);
      }
    });
  }

  void input_gradient(ConstRows grad, const float* x, Index first, float* dx) const {
    Scratch<Group> dbasis(terms * batch);
    std::memset(dbasis.data(), 0, terms * batch * sizeof(Group));
    each_vector([&](Index at, Index phase) {
      Group weights;
      load_weights(first, at, weights);
      for (Index r = 0; r < batch; ++r) {
        const Vec g = load(grad[r] + at);
        UNROLL for (int i = 0; i < kLanes; ++i) dbasis[phase * batch + r][i] += g * weights[i];
      }
    });
    Scratch<Vec> slopes(terms);
    for (Index r = 0; r < batch; ++r) {
      Recurrence slope = Recurrence::slopes(squashed(x, r, first));
      for (Index m = 1; m < terms; ++m, slope.advance()) slopes[m] = float(m) * slope.current;
      Vec sum{};
      for (Index phase = 0, m = 0; phase < terms; ++phase) {
        Group& group = dbasis[phase * batch + r];
        transpose_square(group);
        for (int lane = 0; lane < kLanes; ++lane, m = m + 1 < terms ? m + 1 : 0)
          if (m) sum += group[lane] * slopes[m];
      }
      store(dx + r * inputs + first, sum, inputs - first);
    }
  }
};

}  // namespace CHANNELKAN_NAMESPACE
