// tanh and the Chebyshev recurrence, shared by the element-wise and the dense layer.
#pragma once

#include "vector.h"

namespace CHANNELKAN_NAMESPACE {

constexpr float kLn2 = 0.69314718056f;
constexpr float kRounder = 12582912.f + 127;  // leaves a biased exponent in the lowest bits

// tanh(x) = e / (e + 2) with e = expm1(2x): accurate near 0, and exactly +-1 when saturated.
// Several vectors go in step, because one alone would wait on its own long chain of latencies.
template <int N>
INLINE void tanh_in_place(Vec (&x)[N]) {
  Vec power[N], sum[N];
  UNROLL for (int i = 0; i < N; ++i) {
    x[i] = at_most(at_least(x[i], splat(-10)), splat(10));
    const Vec rounded = x[i] * (2 / kLn2) + kRounder;
    power[i] = (Vec)((Words)rounded << 23);
    x[i] -= (rounded - kRounder) * (kLn2 / 2);
    sum[i] = splat(64.f / 720);
  }
  // Taylor's series of expm1(2r) / r, for |r| <= ln(2) / 4.
  constexpr float kSeries[] = {32.f / 120, 16.f / 24, 8.f / 6, 2, 2};
  UNROLL for (float term : kSeries) {
    UNROLL for (int i = 0; i < N; ++i) sum[i] = sum[i] * x[i] + term;
  }
  UNROLL for (int i = 0; i < N; ++i) {
    const Vec e = (x[i] * power[i]) * sum[i] + (power[i] - 1);
    x[i] = e / (e + 2);
  }
}

// p[m + 1] = 2 t p[m] - p[m - 1], standing at m = 1.
struct Recurrence {
  Vec twice_t, previous, current;

  // gain * T_m(t).
  static INLINE Recurrence values(Vec t, Vec gain = splat(1)) { return {t + t, gain, gain * t}; }

  // gain * U_{m-1}(t) * (1 - t^2). With t = tanh(x), m times this is gain * dT_m / dx.
  static INLINE Recurrence slopes(Vec t, Vec gain = splat(1)) {
    return {t + t, Vec{}, gain * (1 - t * t)};
  }

  INLINE void advance() { previous = std::exchange(current, twice_t * current - previous); }
};

}  // namespace CHANNELKAN_NAMESPACE
