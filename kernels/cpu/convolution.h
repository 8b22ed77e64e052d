// Conv1d with kernel 3 along the subcarriers, as one matrix product for each of Winograd's points.
#pragma once

#include "matmul.h"
#include "winograd.h"

namespace CHANNELKAN_NAMESPACE {

// How a link's subcarriers are cut into Winograd tiles.
class Tiling {
 public:
  static constexpr Index kNarrow = 4, kWide = 8;

  // Wide tiles take fewer products, if there are enough to fill the registers. They amplify
  // rounding too much for bf16.
  Tiling(Index length, bool bf16)
      : width(length > 3 * kWide && !bf16 ? kWide : kNarrow), tiles(ceil_div(length, width)) {}

  Index points() const { return width + 2; }

  // Calls body(a Winograd of this width).
  template <class Body>
  INLINE void with_transforms(const Body& body) const {
    width == kWide ? body(Winograd<kWide>{}) : body(Winograd<kNarrow>{});
  }

  const Index width, tiles;
};

// Some links' values, each as [subcarrier, channel], with room for the padding and for whole tiles.
class Activations {
 public:
  Activations(Index length, Index most_channels, Index links = 1)
      : length_(length),
        height_(ceil_div(length, Tiling::kWide) * Tiling::kWide + 2),
        stride_(padded(most_channels)),
        space_(links * height_ * stride_) {}

  Rows rows(Index link = 0) const { return space_.rows(stride_).from(link * height_ + 1); }

  // The link's rows from the one before the first, with zeros around them.
  ConstRows padded_rows(Index link = 0) const {
    const Rows own = rows(link);
    std::fill_n(own[-1], stride_, 0.f);
    std::fill(own[length_], own[height_ - 1], 0.f);
    return own.from(-1);
  }

 private:
  Index length_, height_, stride_;
  Scratch<> space_;
};

// A layer's parameters as torch stores them: weight[outputs, inputs, 3] and bias[outputs].
template <class T>
struct LayerOf {
  T *weight, *bias;
  Index inputs, outputs;
};
using Layer = LayerOf<const float>;

// A layer's weights at each point, packed to map inputs to outputs or, if `adjoint`, back.
inline PackedMatrices weights_at_points(Layer layer, Tiling tiling, bool adjoint, bool bf16) {
  const Index depth = adjoint ? layer.outputs : layer.inputs;
  const Index columns = adjoint ? layer.inputs : layer.outputs, stride = padded(columns);
  Scratch<> by_input(3 * layer.inputs * padded(layer.outputs)), by_output(3 * depth * stride);
  const Rows turned = by_input.rows(padded(layer.outputs));
  transpose({layer.weight, 3 * layer.inputs}, turned, layer.outputs, 3 * layer.inputs, true);
  for (Index tap = 0; adjoint && tap < 3; ++tap)
    transpose({turned[tap], 3 * turned.stride}, {&by_output[tap * stride], 3 * stride}, columns,
              depth, true);
  const ConstRows taps = adjoint ? by_output.rows(stride) : turned;  // [depth, tap] of columns
  return {
      tiling.points(), depth, columns, bf16, [&](Index point, Index first, Index width, Rows to) {
        float factors[3];
        tiling.with_transforms([&](auto winograd) {
          for (int tap = 0; tap < 3; ++tap) factors[tap] = winograd.kernel_factor(point, tap);
        });
        const Vec left = splat(factors[0]), middle = splat(factors[1]), right = splat(factors[2]);
        for (Index c = 0; c < width; c += kLanes) {
          ConstRows from = taps.from(0, first + c);
          for (Index d = 0; d < depth; ++d, from = from.from(3))
            store(to[d] + c, left * load(from[0]) + middle * load(from[1]) + right * load(from[2]));
        }
      }};
}

class Convolution {
 public:
  Convolution(Layer layer, Index length, bool bf16)
      : inputs_(layer.inputs),
        outputs_(layer.outputs),
        tiling_(length, bf16 && Bf16Pairs::available()),
        bias_(Buffer::zeros(padded(outputs_))),
        weights_(weights_at_points(layer, tiling_, false, bf16)) {
    std::copy_n(layer.bias, outputs_, bias_.data());
  }

  // y[k, c] = finish(k, c, the convolution there), for a vector of channels at a time.
  template <class Finish>
  void apply(const Activations& x, const Activations& y, const Finish finish) const {
    const Index blocks = ceil_div(tiling_.tiles, kTileBlock),
                most = ceil_div(tiling_.tiles, blocks);
    // Each product overwrites the input of the one before, which keeps the whole block in L1.
    const Index plane = most * padded(std::max(inputs_, outputs_)) + 16;
    Scratch<> space((tiling_.points() + 1) * plane);
    const Points in{space.data() + plane, padded(inputs_), plane},
        out{space.data(), padded(outputs_), plane};
    const ConstRows from = x.padded_rows();
    tiling_.with_transforms([&, to = y.rows()](auto winograd) {
      for (Index tile = 0; tile < tiling_.tiles; tile += most) {
        const Index tiles = std::min(most, tiling_.tiles - tile), first = tile * tiling_.width;
        winograd.inputs_to_points(from.from(first), in, tiles);
        for (Index p = 0; p < winograd.kPoints; ++p) weights_.apply(p, in.at(p), out.at(p), tiles);
        winograd.points_to_outputs(out, bias_.data(), tiles, [=](Index row, Index c, Vec value) {
          store(to[first + row] + c, finish(first + row, c, value));
        });
      }
    });
  }

 private:
  static constexpr Index kTileBlock = 12;  // tiles transformed at once

  Index inputs_, outputs_;
  Tiling tiling_;
  Buffer bias_;
  PackedMatrices weights_;
};

// A layer's backward pass. The parameters' gradients are summed over links at the Winograd
// points, as [point, input, output] and then the bias.
class ConvolutionBackward {
 public:
  ConvolutionBackward(Layer layer, Index length)
      : inputs_(layer.inputs),
        outputs_(layer.outputs),
        tiling_(length, false),
        weights_(weights_at_points(layer, tiling_, true, false)) {}

  Index sum_size() const { return tiling_.points() * plane() + padded(outputs_); }

  // The links whose tiles make one block, so that each pass over the sum adds enough to it.
  Index links_at_once() const { return std::max<Index>(1, kTileBlock / tiling_.tiles); }

  // Adds to `sum`, and sets dx[link, k, c] = finish(link, k, c, the input's gradient there).
  template <class Finish>
  void apply(const Activations& x, const Activations& dy, const Activations& dx, Index links,
             float* sum, const Finish finish) const {
    const Index in_width = padded(inputs_), out_width = padded(outputs_);
    const Index most = std::min(kTileBlock, tiling_.tiles), points = tiling_.points();
    const Index in_plane = links * most * in_width + 16, out_plane = links * most * out_width + 16;
    Scratch<> x_space(points * in_plane), dy_space(points * out_plane),
        carried(2 * links * in_width);
    const Points in{x_space.data(), in_width, in_plane}, out{dy_space.data(), out_width, out_plane};
    std::fill_n(carried.data(), 2 * links * in_width, 0.f);
    tiling_.with_transforms([&](auto winograd) {
      for (Index tile = 0; tile < tiling_.tiles; tile += most) {
        const Index tiles = std::min(most, tiling_.tiles - tile), first = tile * tiling_.width;
        for (Index link = 0; link < links; ++link) {
          winograd.inputs_to_points(x.padded_rows(link).from(first), in.from(link * tiles), tiles);
          winograd.gradients_to_points(dy.padded_rows(link).from(first + 1), out.from(link * tiles),
                                       sum + points * plane(), tiles);
        }
        for (Index p = 0; p < points; ++p) {
          multiply(Left::transposed(in.at(p)), out.at(p), {sum + p * plane(), out_width}, inputs_,
                   links * tiles, out_width, true);
          weights_.apply(p, out.at(p), in.at(p), links * tiles);
        }
        for (Index link = 0; link < links; ++link) {
          const Rows carry = carried.rows(in_width).from(2 * link);
          const auto put = [=, to = dx.rows(link), own = finish(link)](Index row, Index c,
                                                                       Vec value) {
            store(to[first + row] + c, own(first + row, c, value));
          };
          winograd.points_to_gradients(in.from(link * tiles), carry, tiles, put);
          for (Index c = 0; tile + tiles == tiling_.tiles && c < in_width; c += kLanes)
            put(tiles * tiling_.width - 1, c, load(carry[0] + c));
        }
      }
    });
  }

  void write(const float* sum, LayerOf<float> to) const {
    const Index out_width = padded(outputs_), points = tiling_.points();
    float factors[3][Tiling::kWide + 2];
    tiling_.with_transforms([&](auto winograd) {
      for (int tap = 0; tap < 3; ++tap)
        for (int p = 0; p < points; ++p) factors[tap][p] = winograd.kernel_factor(p, tap);
    });
    Scratch<> taps(3 * plane());  // [input, tap, output]
    for (Index i = 0; i < inputs_; ++i)
      multiply(ConstRows{factors[0], Tiling::kWide + 2}, ConstRows{sum + i * out_width, plane()},
               taps.rows(out_width).from(3 * i), 3, points, out_width);
    transpose(taps.rows(out_width), {to.weight, 3 * inputs_}, 3 * inputs_, outputs_);
    std::copy_n(sum + points * plane(), outputs_, to.bias);
  }

 private:
  static constexpr Index kTileBlock = 48;

  Index plane() const { return inputs_ * padded(outputs_); }

  Index inputs_, outputs_;
  Tiling tiling_;
  PackedMatrices weights_;
};

}  // namespace CHANNELKAN_NAMESPACE
