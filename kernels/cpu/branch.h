// One link's branch, from the spectral masking through the CNN to the KAN, within the cache.
#pragma once

#include <optional>
#include <vector>

#include "chebyshev_kan.h"
#include "convolution.h"
#include "spectral_topk.h"

namespace CHANNELKAN_NAMESPACE {

// A branch on x[rows, length]. A null `mix` or `coeffs`, or no layers, leaves that step out.
struct BranchWeights {
  Index rows, length;
  const float* mix;
  std::vector<Index> keep;
  std::vector<Layer> layers;
  const float* coeffs;
  Index terms;

  Index size() const { return rows * length; }

  // What training keeps of a link: each hidden layer as [length, width], then the KAN's input.
  Index saved_size() const {
    Index total = 0;
    for (const Layer& layer : layers) total += layer.outputs * length;
    return total;
  }
};

// What the forward and the backward pass share.
class BranchStart {
 protected:
  explicit BranchStart(const BranchWeights& weights)
      : rows_(weights.rows), length_(weights.length), terms_(weights.terms) {
    if (weights.mix) spectral_.emplace(weights.mix, weights.keep, rows_ / 2);
    for (const Layer& layer : weights.layers) widest_ = std::max(widest_, layer.outputs);
    // The imaginary part's rows are written in whole vectors from the middle on.
    masked_width_ = std::max(rows_, rows_ / 2 + padded(rows_ / 2));
  }

  void mask(const float* x, Rows z) const {
    const ConstRows from{x, length_};
    if (!spectral_) return transpose(from, z, rows_, length_, true);
    for (Index part : {Index(0), rows_ / 2})
      spectral_->forward(from.from(part), z.from(0, part), length_);
  }

  Index rows_, length_, terms_, widest_ = 1, masked_width_;
  std::optional<SpectralTopk> spectral_;
};

class Branch : BranchStart {
 public:
  // A CNN with fewer channels than there are rows is confined to one time step.
  explicit Branch(const BranchWeights& weights, bool bf16 = false) : BranchStart(weights) {
    for (const Layer& layer : weights.layers) {
      convolutions_.emplace_back(layer, length_, bf16);
      widths_.push_back(layer.outputs);
    }
    if (weights.coeffs) coeffs_ = Buffer::copy_of(weights.coeffs, terms_ * weights.size());
  }

  // `saved` is null outside training.
  void forward(const float* x, float* features, float* saved = nullptr) const {
    const Activations z(length_, masked_width_);
    mask(x, z.rows());
    if (!widths_.empty()) widths_.back() == rows_ ? add_cnn(z, saved) : add_cnn_to_each_step(z);
    float* q = saved ? saved : features;
    for (size_t i = 0; saved && i + 1 < widths_.size(); ++i) q += widths_[i] * length_;
    transpose(z.rows(), {q, length_}, length_, rows_);
    const Index size = rows_ * length_;
    if (coeffs_.data())
      ChebyshevSeries{{coeffs_.data(), size}, terms_}.forward(q, features, size);
    else if (saved)
      std::copy_n(q, size, features);
  }

 private:
  void add_cnn(const Activations& z, float* saved) const {
    // Two buffers, since a block of tiles reads one row that the block before it writes.
    const Activations even(length_, widest_), odd(length_, widest_);
    const Activations* in = &z;
    for (size_t i = 0; i + 1 < widths_.size(); ++i) {
      const Activations& out = i % 2 ? odd : even;
      convolutions_[i].apply(*in, out, [](Index, Index, Vec v) { return at_least(v, Vec{}); });
      in = &out;
      if (!saved) continue;
      copy_rows(out.rows(), {saved, widths_[i]}, length_, widths_[i]);
      saved += widths_[i] * length_;
    }
    if (in == &z) {
      copy_rows(z.rows(), even.rows(), length_, widths_.back());
      in = &even;
    }
    convolutions_.back().apply(
        *in, z, [skip = z.rows()](Index k, Index c, Vec v) { return v + load(skip[k] + c); });
  }

  void add_cnn_to_each_step(const Activations& z) const {
    const Activations step(length_, 2);
    const Rows all = z.rows(), parts = step.rows();
    for (Index t = 0, steps = rows_ / 2; t < steps; ++t) {
      for (Index k = 0; k < length_; ++k) store(parts[k], Vec{all[k][t], all[k][steps + t]});
      add_cnn(step, nullptr);
      for (Index k = 0; k < length_; ++k) all[k][t] = parts[k][0], all[k][steps + t] = parts[k][1];
    }
  }

  std::vector<Convolution> convolutions_;
  std::vector<Index> widths_;
  Buffer coeffs_;
};

struct BranchGradients {
  float *x, *mix, *coeffs;  // each is null if it isn't wanted
  std::vector<LayerOf<float>> layers;
};

class BranchBackward : BranchStart {
 public:
  explicit BranchBackward(const BranchWeights& weights) : BranchStart(weights), weights_(weights) {
    for (const Layer& layer : weights.layers) {
      layers_.emplace_back(layer, length_);
      layer_at_.push_back(std::exchange(sum_size_, sum_size_ + layers_.back().sum_size()));
    }
    table_at_ = sum_size_;
    coeffs_at_ = table_at_ + (spectral_ ? spectral_->table_size() : 0);
    sum_size_ = coeffs_at_ + (weights.coeffs ? terms_ * padded(weights.size()) : 0);
  }

  void run(const float* grad, const float* x, const float* saved, Index links,
           const BranchGradients& out, int threads) const {
    const Index size = weights_.size();
    Scratch<> total(sum_size_);
    parallel_sum(links, 64, threads, total.data(), sum_size_,
                 [&](Index begin, Index end, float* sum) {
                   for (Index i = begin, most = layers_[0].links_at_once(); i < end; i += most)
                     add_links(grad + i * size, x + i * size,
                               ConstRows{saved, weights_.saved_size()}.from(i),
                               out.x ? out.x + i * size : nullptr, std::min(most, end - i), sum);
                 });
    for (size_t i = 0; i < layers_.size(); ++i)
      layers_[i].write(&total[layer_at_[i]], out.layers[i]);
    if (spectral_) spectral_->write_mix_gradient(&total[table_at_], out.mix);
    if (weights_.coeffs)
      copy_rows({&total[coeffs_at_], padded(size)}, {out.coeffs, size}, terms_, size);
  }

 private:
  // `saved` has a row for each link, which is read from its end to its start.
  void add_links(const float* grad, const float* x, ConstRows saved, float* dx, Index links,
                 float* sum) const {
    const Index size = weights_.size(), widest = std::max(widest_, masked_width_);
    const Activations dq(length_, masked_width_, links), input(length_, widest, links);
    const Activations even(length_, widest, links), odd(length_, widest, links);
    saved = saved.from(0, saved.stride - size);
    for (Index link = 0; link < links; ++link) {
      const float* rows = grad + link * size;
      if (weights_.coeffs) {
        float* spare = input.rows().data;  // free until the layers need it
        ChebyshevSeries{{weights_.coeffs, size}, terms_}.backward(
            rows, saved[link], spare, {sum + coeffs_at_, padded(size)}, size);
        rows = spare;
      }
      transpose({rows, length_}, dq.rows(link), rows_, length_, true);
    }

    const Activations* dy = &dq;
    for (Index i = layers_.size() - 1; i >= 0; --i) {
      const Index inputs = weights_.layers[i].inputs;
      const Activations& below = i % 2 ? odd : even;
      if (i > 0) {
        saved = saved.from(0, -inputs * length_);
        for (Index link = 0; link < links; ++link)
          copy_rows({saved[link], inputs}, input.rows(link), length_, inputs);
        layers_[i].apply(input, *dy, below, links, sum + layer_at_[i], [&](Index link) {
          return [relu = input.rows(link)](Index k, Index c, Vec v) {
            return (Vec)((Ints)v & (load(relu[k] + c) > 0));
          };
        });
      } else {
        for (Index link = 0; link < links; ++link) mask(x + link * size, input.rows(link));
        layers_[i].apply(input, *dy, below, links, sum + layer_at_[i], [&](Index link) {
          return [skip = dq.rows(link)](Index k, Index c, Vec v) { return v + load(skip[k] + c); };
        });
      }
      dy = &below;
    }

    for (Index link = 0; link < links; ++link) {
      if (!spectral_ && dx) transpose(dy->rows(link), {dx + link * size, length_}, length_, rows_);
      for (Index part = 0; spectral_ && part < rows_; part += rows_ / 2) {
        const Index at = link * size + part * length_;
        spectral_->backward({x + at, length_}, dy->rows(link).from(0, part),
                            {dx ? dx + at : nullptr, length_}, sum + table_at_, length_);
      }
    }
  }

  const BranchWeights& weights_;
  std::vector<ConvolutionBackward> layers_;
  std::vector<Index> layer_at_;  // this and the next two say where each gradient lies in a sum
  Index table_at_, coeffs_at_, sum_size_ = 0;
};

}  // namespace CHANNELKAN_NAMESPACE
