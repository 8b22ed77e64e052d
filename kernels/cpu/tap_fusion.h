// The `tap` fusion: weight[0] * frequency features + DFT(weight[1] * delay features).
#pragma once

#include "dft.h"
#include "matmul.h"
#include "threads.h"

namespace CHANNELKAN_NAMESPACE {

struct TapFusion {
  const Dft& dft;
  const float* weight;  // [branches, 2 * horizon, rows]
  Index branches, rows, horizon, width;

  // One branch's share of one link's future, as [2 * horizon, width].
  void share(Index branch, const float* features, float* out) const {
    multiply(map(branch), ConstRows{features, width}, {out, width}, 2 * horizon, rows, width);
    if (branch == 1) dft.forward(planes(out), planes(out), horizon);
  }

  // features[branch] is [links, rows, width], and `future` [links, horizon, width, 2].
  void forward(const float* const* features, float* future, Index links, int threads) const {
    parallel_ranges(links, 8, threads, [&](Index begin, Index end) {
      Scratch<> total(size()), other(size());
      for (Index link = begin; link < end; ++link) {
        for (Index b = 0; b < branches; ++b)
          share(b, features[b] + link * rows * width, b ? other.data() : total.data());
        if (branches == 2) add_to(total.data(), other.data(), size());
        join_pairs(planes(total.data()), future + link * size(), horizon, width);
      }
    });
  }

  void backward(const float* grad, const float* const* features, float* const* dfeatures,
                float* dweight, Index links, int threads) const {
    const Index outputs = 2 * horizon, stride = padded(outputs), plane = rows * stride;
    Scratch<> total(branches * plane);  // each branch's gradient, transposed
    const auto add = [&](Index begin, Index end, float* sum) {
      Scratch<> g(size()), turned(width * stride);
      for (Index link = begin; link < end; ++link) {
        split_pairs(grad + link * size(), planes(g.data()), horizon, width);
        for (Index b = 0, at = link * rows * width; b < branches; ++b) {
          if (b == 1) dft.inverse(planes(g.data()), planes(g.data()), horizon);
          multiply(Left::transposed(map(b)), g.rows(width), {dfeatures[b] + at, width}, rows,
                   outputs, width);
          transpose(g.rows(width), turned.rows(stride), outputs, width, true);
          multiply(ConstRows{features[b] + at, width}, turned.rows(stride),
                   {sum + b * plane, stride}, rows, width, stride, true);
        }
      }
    };
    parallel_sum(links, 32, threads, total.data(), branches * plane, add);
    for (Index b = 0; b < branches; ++b)
      transpose({&total[b * plane], stride}, {dweight + b * outputs * rows, rows}, rows, outputs);
  }

  Index size() const { return 2 * horizon * width; }
  Planes planes(float* data) const { return Planes::stacked(data, horizon, width); }
  ConstRows map(Index branch) const { return {weight + branch * 2 * horizon * rows, rows}; }
};

}  // namespace CHANNELKAN_NAMESPACE
