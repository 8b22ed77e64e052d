// The fusion of the branches' features into the future, in its `tap` and `dense` forms.
#pragma once

#include "dft.h"
#include "matmul.h"
#include "threads.h"

namespace CHANNELKAN_NAMESPACE {

// weight[0] * frequency features + DFT(weight[1] * delay features), for one link.
struct TapFusion {
  const Dft& dft;
  const float* weight;  // [branches, 2 * horizon, rows]
  Index rows, horizon, width;

  // One branch's share of the future, as [2 * horizon, width].
  void share(Index branch, const float* features, float* out) const {
    multiply(map(branch), ConstRows{features, width}, {out, width}, 2 * horizon, rows, width);
    const Planes planes = Planes::stacked(out, horizon, width);
    if (branch == 1) dft.forward(planes, planes, horizon);
  }

  ConstRows map(Index branch) const { return {weight + branch * 2 * horizon * rows, rows}; }
};

// The op: features[branch] is [links, rows, width], and the future is [links, horizon, width, 2],
// each link times its scale. A null bias means `tap`.
struct FusionOp {
  std::vector<const float*> features;
  const float *weight, *bias, *scales;
  Index links, rows, horizon, width;

  void forward(float* future, int threads) const {
    bias ? dense_forward(future, threads) : tap_forward(future, threads);
  }

  void backward(const float* grad, float* const* dfeatures, float* dweight, float* dbias,
                int threads) const {
    if (bias) return dense_backward(grad, dfeatures, dweight, dbias, threads);
    tap_backward(grad, dfeatures, dweight, threads);
  }

  Index branches() const { return features.size(); }
  Index in_size() const { return rows * width; }
  Index out_size() const { return 2 * horizon * width; }

 private:
  Planes planes(float* data) const { return Planes::stacked(data, horizon, width); }

  void write_future(float* rows_of_link, float* future, Index link) const {
    join_pairs(planes(rows_of_link), future + link * out_size(), horizon, width, scales[link]);
  }

  void read_gradient(const float* grad, Index link, float* rows_of_link) const {
    split_pairs(grad + link * out_size(), planes(rows_of_link), horizon, width, scales[link]);
  }

  void tap_forward(float* future, int threads) const {
    const Dft dft(width);
    const TapFusion tap{dft, weight, rows, horizon, width};
    parallel_shares(links, threads, [&](Index begin, Index end) {
      Scratch<> total(out_size()), other(out_size());
      for (Index link = begin; link < end; ++link) {
        for (Index b = 0; b < branches(); ++b)
          tap.share(b, features[b] + link * in_size(), b ? other.data() : total.data());
        if (branches() == 2) add_to(total.data(), other.data(), out_size());
        write_future(total.data(), future, link);
      }
    });
  }

  void tap_backward(const float* grad, float* const* dfeatures, float* dweight, int threads) const {
    const Dft dft(width);
    const TapFusion tap{dft, weight, rows, horizon, width};
    const Index outputs = 2 * horizon, stride = padded(outputs), plane = rows * stride;
    Scratch<> total(branches() * plane);  // each branch's gradient, transposed
    const auto add = [&](Index begin, Index end, float* sum) {
      Scratch<> g(out_size()), turned(width * stride);
      for (Index link = begin; link < end; ++link) {
        read_gradient(grad, link, g.data());
        for (Index b = 0, at = link * in_size(); b < branches(); ++b) {
          if (b == 1) dft.inverse(planes(g.data()), planes(g.data()), horizon);
          multiply(Left::transposed(tap.map(b)), g.rows(width), {dfeatures[b] + at, width}, rows,
                   outputs, width);
          transpose(g.rows(width), turned.rows(stride), outputs, width, true);
          multiply(ConstRows{features[b] + at, width}, turned.rows(stride),
                   {sum + b * plane, stride}, rows, width, stride, true);
        }
      }
    };
    parallel_sum(links, 32, threads, total.data(), branches() * plane, add);
    for (Index b = 0; b < branches(); ++b)
      transpose({&total[b * plane], stride}, {dweight + b * outputs * rows, rows}, rows, outputs);
  }

  void dense_forward(float* future, int threads) const {
    Scratch<> flat(links * out_size());
    const Rows out = flat.rows(out_size());
    for_column_blocks(out_size(), threads, [&](Index first, Index columns) {
      copy_rows({bias + first, 0}, out.from(0, first), links, columns);
      const ConstRows own{weight + first * branches() * in_size(), branches() * in_size()};
      for (Index b = 0; b < branches(); ++b)
        multiply_large<true>({features[b], in_size()}, own.from(0, b * in_size()),
                             out.from(0, first), links, in_size(), columns, true);
    });
    parallel_shares(links, threads, [&](Index begin, Index end) {
      for (Index link = begin; link < end; ++link) write_future(out[link], future, link);
    });
  }

  void dense_backward(const float* grad, float* const* dfeatures, float* dweight, float* dbias,
                      int threads) const {
    const Index stride = branches() * in_size(), turned_stride = padded(links) + kLanes;
    Scratch<> flat(links * out_size()), turned(out_size() * turned_stride);
    const Rows g = flat.rows(out_size());
    std::fill_n(dbias, out_size(), 0.f);
    for (Index link = 0; link < links; ++link) {
      read_gradient(grad, link, g[link]);
      add_to(dbias, g[link], out_size());
    }
    transpose(g, turned.rows(turned_stride), links, out_size(), true);
    for (Index b = 0; b < branches(); ++b) {
      for_column_blocks(in_size(), threads, [&](Index first, Index columns) {
        const Index at = b * in_size() + first;
        multiply_large<false>(g, {weight + at, stride}, {dfeatures[b] + first, in_size()}, links,
                              out_size(), columns, false);
        multiply_large<false>(turned.rows(turned_stride), {features[b] + first, in_size()},
                              {dweight + at, stride}, out_size(), links, columns, false);
      });
    }
  }

  // Blocks narrow enough for their packed weights to stay in L2, and enough of them for all
  // threads.
  template <class Body>
  static void for_column_blocks(Index columns, int threads, const Body& body) {
    const Index block = std::min<Index>(192, ceil_div(columns, threads * kPanel) * kPanel);
    parallel_for(ceil_div(columns, block), threads,
                 [&](Index i) { body(i * block, std::min(block, columns - i * block)); });
  }
};

}  // namespace CHANNELKAN_NAMESPACE
