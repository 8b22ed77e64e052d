// Winograd's F(Outputs, 3): Outputs + 2 products make as many outputs of a convolution with kernel
// 3 as 3 * Outputs would. The points are 0, infinity and pairs +-a, which share their arithmetic.
// The lanes run along the channels.
#pragma once

#include <array>

#include "vector.h"

namespace CHANNELKAN_NAMESPACE {

// The transformed values of a block of tiles: one [tile, channel] matrix for each point.
struct Points {
  float* data;
  Index stride, plane;

  Rows at(Index point) const { return {data + point * plane, stride}; }
  Points from(Index tile) const { return {data + tile * stride, stride, plane}; }
};

template <int Outputs>
class Winograd {
 public:
  static constexpr int kOutputs = Outputs, kPoints = Outputs + 2;

  // What a kernel's tap adds to its value at a point.
  static constexpr float kernel_factor(int point, int tap) {
    if (point == kInfinity) return tap == 2;
    if (point == kZero) return tap == 0 ? 1 / vanishing(kPairs)[0] : 0;
    const double a = kRoots[point / 2] * (point % 2 ? -1 : 1);
    double slope = 2 * a * a;
    for (int j = 0; j < kPairs; ++j)
      if (j != point / 2) slope *= a * a - kRoots[j] * kRoots[j];
    return (tap == 0 ? 1 : tap == 1 ? a : a * a) / slope;
  }

  // `x` starts at the row before the first tile.
  static void inputs_to_points(ConstRows x, const Points points, Index tiles) {
    float* to = points.data;
    for (Index tile = 0; tile < tiles; ++tile, x = x.from(kOutputs)) {
      for (Index c = 0; c < points.stride; c += kLanes, to += kLanes) {
        Vec d[kPoints];
        UNROLL for (int i = 0; i < kPoints; ++i) d[i] = load(x[i] + c);
        UNROLL for (int j = 0; j < kPairs; ++j) {
          const Vec even = combine<kPairs>(kVanishing[j], d + 2);
          const Vec odd = combine<kPairs>(kVanishing[j], d + 1);
          store(to + 2 * j * points.plane, even + kRoots[j] * odd);
          store(to + (2 * j + 1) * points.plane, even - kRoots[j] * odd);
        }
        store(to + kZero * points.plane, combine<kPairs + 1>(kVanishing[kPairs], d));
        store(to + kInfinity * points.plane, combine<kPairs + 1>(kVanishing[kPairs], d + 1));
      }
    }
  }

  // Calls put(row, channel, value) for each output, with the bias added.
  template <class Put>
  static INLINE void points_to_outputs(const Points points, const float* bias, Index tiles,
                                       const Put put) {
    const float* from = points.data;
    for (Index row = 0; row < tiles * kOutputs; row += kOutputs) {
      for (Index c = 0; c < points.stride; c += kLanes, from += kLanes) {
        Vec folded[kOutputs];
        fold(from, points.plane, folded);
        const Vec offset = load(bias + c);
        UNROLL for (int i = 0; i < kOutputs; ++i) {
          Vec sum = offset;
          if (i == 0) sum += load(from + kZero * points.plane);
          if (i == kOutputs - 1) sum += load(from + kInfinity * points.plane);
          UNROLL for (int j = 0; j < kPairs; ++j) sum += kPowers[j][i] * folded[2 * j + i % 2];
          put(row + i, c, sum);
        }
      }
    }
  }

  // The adjoint of points_to_outputs.
  static void gradients_to_points(ConstRows dy, const Points points, float* dbias, Index tiles) {
    float* to = points.data;
    for (Index tile = 0; tile < tiles; ++tile, dy = dy.from(kOutputs)) {
      for (Index c = 0; c < points.stride; c += kLanes, to += kLanes) {
        Vec g[kOutputs];
        UNROLL for (int i = 0; i < kOutputs; ++i) g[i] = load(dy[i] + c);
        UNROLL for (int j = 0; j < kPairs; ++j) {
          Vec even = g[0], odd = g[1];
          UNROLL for (int i = 2; i < kOutputs; i += 2) {
            even += kPowers[j][i] * g[i], odd += kPowers[j][i] * g[i + 1];
          }
          store(to + 2 * j * points.plane, even + kRoots[j] * odd);
          store(to + (2 * j + 1) * points.plane, even - kRoots[j] * odd);
        }
        store(to + kZero * points.plane, g[0]);
        store(to + kInfinity * points.plane, g[kOutputs - 1]);
        Vec total = g[0] + g[1];
        UNROLL for (int i = 2; i < kOutputs; i += 2) total += g[i] + g[i + 1];
        store(dbias + c, load(dbias + c) + total);
      }
    }
  }

  // The adjoint of inputs_to_points. Tiles overlap by two rows, so each tile finishes its rows from
  // the one before it on, and leaves two in `carry` for the next.
  template <class Put>
  static INLINE void points_to_gradients(const Points points, Rows carry, Index tiles,
                                         const Put put) {
    for (Index c = 0; c < points.stride; c += kLanes) {
      Vec pending[] = {load(carry[0] + c), load(carry[1] + c)};
      const float* from = points.data + c;
      for (Index row = 0; row < tiles * kOutputs; row += kOutputs, from += points.stride) {
        Vec folded[kOutputs];
        fold(from, points.plane, folded);
        UNROLL for (int j = 0; j < kPairs; ++j) folded[2 * j + 1] *= kRoots[j];
        const Vec ends[] = {load(from + kZero * points.plane),
                            load(from + kInfinity * points.plane)};
        UNROLL for (int i = 0; i < kPoints; ++i) {
          Vec sum = kVanishing[kPairs][i / 2] * ends[i % 2];
          if (i < 2) sum += pending[i];
          UNROLL for (int j = 0; j < kPairs; ++j) {
            if (i > 0 && i <= kOutputs) sum += kVanishing[j][(i - 1) / 2] * folded[2 * j + i % 2];
          }
          if (i < kOutputs)
            put(row + i - 1, c, sum);
          else
            pending[i - kOutputs] = sum;
        }
      }
      store(carry[0] + c, pending[0]), store(carry[1] + c, pending[1]);
    }
  }

 private:
  static constexpr int kPairs = Outputs / 2, kZero = Outputs, kInfinity = Outputs + 1;
  using Polynomial = std::array<float, kPairs + 1>;  // in x^2, from the constant up

  // Of the sixteenths, these amplify rounding least: 2.2 times for 4 outputs, and 10.7 times for 8.
  static constexpr std::array<float, kPairs> kRoots = [] {
    if constexpr (Outputs == 4)
      return std::array{0.625f, 1.5f};
    else
      return std::array{0.4375f, 0.8125f, 1.25f, 2.25f};
  }();

  // The monic polynomial that is zero at every pair but `except`.
  static constexpr Polynomial vanishing(int except) {
    Polynomial product{1};
    for (int j = 0; j < kPairs; ++j)
      for (int i = kPairs; i >= 0 && j != except; --i)
        product[i] = (i ? product[i - 1] : 0) - double(kRoots[j]) * kRoots[j] * product[i];
    return product;
  }

  static constexpr auto kVanishing = [] {
    std::array<Polynomial, kPairs + 1> all{};
    for (int j = 0; j <= kPairs; ++j) all[j] = vanishing(j);
    return all;
  }();

  static constexpr auto kPowers = [] {
    std::array<std::array<float, kOutputs>, kPairs> all{};
    for (int j = 0; j < kPairs; ++j)
      for (int i = 0; i < kOutputs; ++i) all[j][i] = i ? all[j][i - 1] * kRoots[j] : 1;
    return all;
  }();

  // Every other one of `values`, weighted by a monic polynomial of so many terms.
  template <int Terms>
  static INLINE Vec combine(const Polynomial& weights, const Vec* values) {
    Vec sum = values[2 * Terms - 2];
    UNROLL for (int i = 0; i + 1 < Terms; ++i) sum += weights[i] * values[2 * i];
    return sum;
  }

  // The sum and the difference of each pair's values.
  static INLINE void fold(const float* from, Index plane, Vec (&folded)[kOutputs]) {
    UNROLL for (int i = 0; i < kOutputs; i += 2) {
      const Vec plus = load(from + i * plane), minus = load(from + (i + 1) * plane);
      folded[i] = plus + minus, folded[i + 1] = plus - minus;
    }
  }
};

}  // namespace CHANNELKAN_NAMESPACE
