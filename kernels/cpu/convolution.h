// Conv1d with kernel 3 along the subcarriers, by Winograd's F(4, 3): six matrix products make
// four outputs, half the multiplications of the direct form. The lanes run along the channels.
#pragma once

#include <vector>

#include "matmul.h"

namespace CHANNELKAN_NAMESPACE {

namespace winograd {

constexpr Index kOutputs = 4, kPoints = 6;  // at 0, 1, -1, 2, -2 and infinity
constexpr Index kTileBlock = 12;            // tiles transformed at once, to stay within L1

constexpr float kKernelToPoints[kPoints][3] = {
    {1.f / 4, 0, 0},
    {-1.f / 6, -1.f / 6, -1.f / 6},
    {-1.f / 6, 1.f / 6, -1.f / 6},
    {1.f / 24, 1.f / 12, 1.f / 6},
    {1.f / 24, -1.f / 12, 1.f / 6},
    {0, 0, 1},
};

// The transformed values of a block of tiles: one [tile, channel] matrix for each point.
struct Points {
  float* data;
  Index stride, plane;

  Rows at(Index point) const { return {data + point * plane, stride}; }
};

// `x` starts at the row before the first tile.
inline void inputs_to_points(ConstRows x, const Points& points, Index tiles) {
  const Index stride = points.stride, plane = points.plane;
  float* to = points.data;
  for (Index tile = 0; tile < tiles; ++tile, x = x.from(kOutputs)) {
    for (Index c = 0; c < stride; c += kLanes, to += kLanes) {
      Vec d[kPoints];
      UNROLL for (int i = 0; i < kPoints; ++i) d[i] = load(x[i] + c);
      const Vec even_one = d[4] - 4 * d[2], odd_one = d[3] - 4 * d[1];
      const Vec even_two = d[4] - d[2], odd_two = d[3] - d[1];
      store(to, 4 * (d[0] - d[2]) + even_two);
      store(to + plane, even_one + odd_one);
      store(to + 2 * plane, even_one - odd_one);
      store(to + 3 * plane, even_two + 2 * odd_two);
      store(to + 4 * plane, even_two - 2 * odd_two);
      store(to + 5 * plane, d[5] - d[3] - 4 * odd_two);
    }
  }
}

// Calls put(row, channel, value) for each output, with the bias added.
template <class Put>
INLINE void points_to_outputs(const Points& points, const float* bias, Index tiles, const Put put) {
  const Index stride = points.stride, plane = points.plane;
  const float* from = points.data;
  for (Index row = 0; row < tiles * kOutputs; row += kOutputs) {
    for (Index c = 0; c < stride; c += kLanes, from += kLanes) {
      Vec m[kPoints];
      UNROLL for (int i = 0; i < kPoints; ++i) m[i] = load(from + i * plane);
      m[1] += load(bias + c);  // this point enters every output once
      const Vec even_one = m[1] + m[2], odd_one = m[1] - m[2];
      const Vec even_two = m[3] + m[4], odd_two = m[3] - m[4];
      put(row, c, m[0] + even_one + even_two);
      put(row + 1, c, odd_one + 2 * odd_two);
      put(row + 2, c, even_one + 4 * even_two);
      put(row + 3, c, odd_one + 8 * odd_two + m[5]);
    }
  }
}

// The adjoint of points_to_outputs.
inline void gradients_to_points(ConstRows dy, const Points& points, float* dbias, Index tiles) {
  const Index stride = points.stride, plane = points.plane;
  float* to = points.data;
  for (Index tile = 0; tile < tiles; ++tile, dy = dy.from(kOutputs)) {
    for (Index c = 0; c < stride; c += kLanes, to += kLanes) {
      Vec g[kOutputs];
      UNROLL for (int i = 0; i < kOutputs; ++i) g[i] = load(dy[i] + c);
      const Vec even_one = g[0] + g[2], odd_one = g[1] + g[3];
      const Vec even_two = g[0] + 4 * g[2], odd_two = g[1] + 4 * g[3];
      store(to, g[0]);
      store(to + plane, even_one + odd_one);
      store(to + 2 * plane, even_one - odd_one);
      store(to + 3 * plane, even_two + 2 * odd_two);
      store(to + 4 * plane, even_two - 2 * odd_two);
      store(to + 5 * plane, g[3]);
      store(dbias + c, load(dbias + c) + (even_one + odd_one));
    }
  }
}

// The adjoint of inputs_to_points. Tiles overlap by two rows, so each tile finishes four rows,
// from the one before it on, and leaves two in `carry` for the next.
template <class Put>
INLINE void points_to_gradients(const Points& points, Rows carry, Index tiles, const Put put) {
  const Index stride = points.stride, plane = points.plane;
  for (Index c = 0; c < stride; c += kLanes) {
    Vec first = load(carry[0] + c), second = load(carry[1] + c);
    const float* from = points.data + c;
    for (Index row = 0; row < tiles * kOutputs; row += kOutputs, from += stride) {
      Vec v[kPoints];
      UNROLL for (int i = 0; i < kPoints; ++i) v[i] = load(from + i * plane);
      const Vec even_one = v[1] + v[2], odd_one = v[1] - v[2];
      const Vec even_two = v[3] + v[4] + v[0], odd_two = 2 * (v[3] - v[4]) - 4 * v[5];
      put(row - 1, c, first + 4 * v[0]);
      put(row, c, second - 4 * odd_one - odd_two);
      put(row + 1, c, -4 * (v[0] + even_one) - even_two);
      put(row + 2, c, odd_one + odd_two - v[5]);
      first = even_one + even_two, second = v[5];
    }
    store(carry[0] + c, first), store(carry[1] + c, second);
  }
}

}  // namespace winograd

// One link's values as [subcarrier, channel], with room for the padding and for whole tiles.
class Activations {
 public:
  Activations(Index length, Index most_channels)
      : length_(length),
        tiles_(ceil_div(length, winograd::kOutputs)),
        stride_(padded(most_channels)),
        space_((tiles_ * winograd::kOutputs + 2) * stride_) {}

  Index length() const { return length_; }
  Index tiles() const { return tiles_; }
  Rows rows() const { return {space_.data() + stride_, stride_}; }

  void clear_padding() const {
    std::fill_n(rows()[-1], stride_, 0.f);
    std::fill(rows()[length_], rows()[tiles_ * winograd::kOutputs + 1], 0.f);
  }

 private:
  Index length_, tiles_, stride_;
  Scratch<> space_;
};

// A layer's parameters as torch stores them: weight[outputs, inputs, 3] and bias[outputs].
template <class T>
struct LayerOf {
  T *weight, *bias;
  Index inputs, outputs;
};
using Layer = LayerOf<const float>;

// A layer's weights at the Winograd points, packed to map inputs to outputs or, if `adjoint`, back.
inline std::vector<PackedMatrix> weights_at_points(Layer layer, bool adjoint, bool bf16) {
  const Index inputs = layer.inputs, outputs = layer.outputs, size = inputs * outputs;
  Scratch<> taps(3 * size), point(size), turned(size);
  transpose({layer.weight, 3}, taps.rows(size), size, 3);
  std::vector<PackedMatrix> packed;
  for (const auto& factors : winograd::kKernelToPoints) {
    multiply(ConstRows{factors, 3}, taps.rows(size), point.rows(size), 1, 3, size);
    if (adjoint) {
      transpose(point.rows(inputs), turned.rows(outputs), outputs, inputs);
      packed.emplace_back(turned.rows(outputs), outputs, inputs);
    } else {
      packed.emplace_back(point.rows(inputs), inputs, outputs, bf16);
    }
  }
  return packed;
}

class Convolution {
 public:
  Convolution(Layer layer, bool bf16)
      : inputs_(layer.inputs),
        outputs_(layer.outputs),
        bias_(Buffer::zeros(padded(outputs_))),
        weights_(weights_at_points(layer, false, bf16)) {
    std::copy_n(layer.bias, outputs_, bias_.data());
  }

  // y[k, c] = finish(k, c, the convolution there), for a vector of channels at a time.
  template <class Finish>
  void apply(const Activations& x, const Activations& y, const Finish finish) const {
    using namespace winograd;
    x.clear_padding();
    // Each product overwrites the input of the one before, which keeps the whole block in L1.
    const Index plane = kTileBlock * padded(std::max(inputs_, outputs_));
    Scratch<> space((kPoints + 1) * plane);
    const Points in{space.data() + plane, padded(inputs_), plane},
        out{space.data(), padded(outputs_), plane};
    const Rows to = y.rows();
    for (Index tile = 0; tile < x.tiles(); tile += kTileBlock) {
      const Index tiles = std::min(kTileBlock, x.tiles() - tile), first = tile * kOutputs;
      inputs_to_points(x.rows().from(first - 1), in, tiles);
      for (Index p = 0; p < kPoints; ++p) weights_[p].apply(in.at(p), out.at(p), tiles);
      points_to_outputs(out, bias_.data(), tiles, [=](Index row, Index c, Vec value) {
        store(to[first + row] + c, finish(first + row, c, value));
      });
    }
  }

 private:
  Index inputs_, outputs_;
  Buffer bias_;
  std::vector<PackedMatrix> weights_;
};

// A layer's backward pass. The parameters' gradients are summed over links at the Winograd
// points, as [point, input, output] and then the bias.
class ConvolutionBackward {
 public:
  explicit ConvolutionBackward(Layer layer)
      : inputs_(layer.inputs),
        outputs_(layer.outputs),
        weights_(weights_at_points(layer, true, false)) {}

  Index sum_size() const { return winograd::kPoints * plane() + padded(outputs_); }

  // Adds to `sum`, and sets dx[k, c] = finish(k, c, the input's gradient there).
  template <class Finish>
  void apply(const Activations& x, const Activations& dy, const Activations& dx, float* sum,
             const Finish finish) const {
    using namespace winograd;
    x.clear_padding();
    dy.clear_padding();
    const Index in_width = padded(inputs_), out_width = padded(outputs_);
    Scratch<> x_space(kPoints * kTileBlock * in_width), dy_space(kPoints * kTileBlock * out_width),
        carried(2 * in_width);
    const Points in{x_space.data(), in_width, kTileBlock * in_width},
        out{dy_space.data(), out_width, kTileBlock * out_width};
    const auto put = [to = dx.rows(), finish](Index k, Index c, Vec value) {
      store(to[k] + c, finish(k, c, value));
    };
    std::fill_n(carried.data(), 2 * in_width, 0.f);
    for (Index tile = 0; tile < x.tiles(); tile += kTileBlock) {
      const Index tiles = std::min(kTileBlock, x.tiles() - tile), first = tile * kOutputs;
      inputs_to_points(x.rows().from(first - 1), in, tiles);
      gradients_to_points(dy.rows().from(first), out, sum + kPoints * plane(), tiles);
      for (Index p = 0; p < kPoints; ++p) {
        multiply(Left::transposed(in.at(p)), out.at(p), {sum + p * plane(), out_width}, inputs_,
                 tiles, out_width, true);
        weights_[p].apply(out.at(p), in.at(p), tiles);
      }
      points_to_gradients(in, carried.rows(in_width), tiles,
                          [=](Index row, Index c, Vec value) { put(first + row, c, value); });
    }
    for (Index c = 0; c < in_width; c += kLanes)
      put(x.tiles() * kOutputs - 1, c, load(&carried[c]));
  }

  void write(const float* sum, LayerOf<float> to) const {
    using namespace winograd;
    const Index out_width = padded(outputs_);
    Scratch<> taps(3 * plane());  // [input, tap, output]
    for (Index i = 0; i < inputs_; ++i)
      multiply(Left::transposed({kKernelToPoints[0], 3}), ConstRows{sum + i * out_width, plane()},
               taps.rows(out_width).from(3 * i), 3, kPoints, out_width);
    transpose(taps.rows(out_width), {to.weight, 3 * inputs_}, 3 * inputs_, outputs_);
    std::copy_n(sum + kPoints * plane(), outputs_, to.bias);
  }

 private:
  Index plane() const { return inputs_ * padded(outputs_); }

  Index inputs_, outputs_;
  std::vector<PackedMatrix> weights_;
};

}  // namespace CHANNELKAN_NAMESPACE
