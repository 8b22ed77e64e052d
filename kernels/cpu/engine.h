// The whole model, from complex history to complex future, on weights that are packed once.
// Users pass through in small groups, so working memory doesn't grow with the batch.
#pragma once

#include "ar_forecast.h"
#include "branch.h"
#include "fusion.h"

namespace CHANNELKAN_NAMESPACE {

// With no branches, the model is the forecast alone. An `order` of 0 leaves the forecast out.
struct ModelWeights {
  Index steps, horizon, width, order;
  std::vector<BranchWeights> branches = {};
  const float* fusion = nullptr;
  const float* bias = nullptr;  // null for the `tap` fusion
  bool bf16 = false;
};

class Engine {
 public:
  explicit Engine(const ModelWeights& model)
      : steps(model.steps),
        horizon(model.horizon),
        width(model.width),
        order_(model.order),
        dft_(width) {
    const Index branches = model.branches.size();
    for (const BranchWeights& branch : model.branches) branches_.emplace_back(branch, model.bf16);
    if (!model.bias) {
      tap_weight_ = Buffer::copy_of(model.fusion, branches * 4 * horizon * steps);
      return;
    }
    bias_ = Buffer::copy_of(model.bias, out_size());
    const ConstRows weight{model.fusion, branches * in_size()};
    dense_.emplace(branches, in_size(), out_size(), model.bf16,
                   [&](Index branch, Index first, Index count, Rows to) {
                     transpose(weight.from(first, branch * in_size()), to, count, in_size(), true);
                   });
  }

  // The history of [users, antennas] links to future[users, antennas, horizon, width, 2].
  void predict(History history, float* future, Index users, Index antennas, int threads) const {
    if (!order_) users *= std::exchange(antennas, 1);  // only the forecast ties links together
    // The dense fusion reads all its weights for each group; otherwise a group should stay in L2.
    const Index target = dense_ ? 96 : 32768 / in_size();
    const Index most = std::max<Index>(1, target / antennas);
    Index groups = ceil_div(users, most);
    if (groups > 1) groups = std::min(users, ceil_div(groups, threads) * threads);
    parallel_jobs(groups, threads, [&](Index group, int team) {
      const Index first = users * group / groups, count = users * (group + 1) / groups - first;
      predict_group(history.from(first * antennas), future + first * antennas * out_size(), count,
                    antennas, team);
    });
  }

  const Index steps, horizon, width;

 private:
  struct Group {
    History history;
    const Taps& taps;
    Rows forecasts;  // for each link, in the frequency domain
    float* scales;
    Rows shares;  // for each branch and link, its part of the scaled future
    Index links;
  };

  Index in_size() const { return 2 * steps * width; }
  Index out_size() const { return 2 * horizon * width; }
  Planes future_planes(float* data) const { return Planes::stacked(data, horizon, width); }

  void predict_group(History history, float* future, Index users, Index antennas,
                     int threads) const {
    const Index links = users * antennas, branches = branches_.size(), stride = padded(out_size());
    const Taps taps(order_ ? links : 0, steps + horizon, width);
    Scratch<> forecasts(links * stride), scales(links), shares(branches * links * stride);
    const Group group{history, taps, forecasts.rows(stride), scales.data(), shares.rows(stride),
                      links};
    if (order_)
      ArForecast{steps, horizon, order_, width}.run(dft_, history, users, antennas, taps, threads);

    const auto finish_links = [&](Index begin, Index end) {
      for (Index link = begin; link < end; ++link) finish(group, link, future + link * out_size());
    };
    // Threads take a branch each where that balances better, or halves the dense weights they read.
    const bool by_branch =
        branches == 2 && threads % 2 == 0 && (dense_ || (links < 4 * threads && links % threads));
    if (!by_branch)
      return parallel_shares(links, threads, [&](Index begin, Index end) {
        for (Index branch = 0; branch < branches; ++branch) run_branch(group, branch, begin, end);
        finish_links(begin, end);
      });
    const Index pieces = std::min<Index>(links, threads / 2);
    parallel_for(2 * pieces, threads, [&](Index task) {
      run_branch(group, task % 2, links * (task / 2) / pieces, links * (task / 2 + 1) / pieces);
    });
    parallel_shares(links, links < 8 ? 1 : threads, finish_links);
  }

  void run_branch(const Group& group, Index branch, Index begin, Index end) const {
    const Rows shares = group.shares.from(branch * group.links);
    const Index stride = padded(in_size()) + kLanes;  // off a power of two, for the cache's sake
    Scratch<> window(in_size()), features(dense_ ? (end - begin) * stride : stride);
    const TapFusion tap{dft_, tap_weight_.data(), 2 * steps, horizon, width};
    for (Index link = begin; link < end; ++link) {
      load_window(group, branch, link, window.data());
      if (link + 1 < end && !(order_ && branch))
        prefetch(group.history.from(link + 1).pairs, in_size());
      float* row = features.rows(stride)[dense_ ? link - begin : 0];
      branches_[branch].forward(window.data(), row);
      if (!dense_) tap.share(branch, row, shares[link]);
    }
    if (dense_) dense_->apply(branch, features.rows(stride), shares.from(begin), end - begin);
  }

  // The network's scaled input: the last T steps of the history and the forecast, in one domain.
  void load_window(const Group& group, Index branch, Index link, float* window) const {
    const Planes rows = Planes::stacked(window, steps, width);
    const Index dropped = order_ ? horizon : 0;
    if (order_ && branch == 1) {
      copy_planes(group.taps.of(link).from(dropped), rows, steps, width);
    } else {
      group.history.from(link).read(dropped, rows);
      if (branch == 1) dft_.inverse(rows, rows, steps);
      if (order_)
        copy_planes(transform_forecast(group, link), rows.from(steps - horizon), horizon, width);
    }
    // The DFT is unitary, so each domain finds the same scale.
    const Scale scale(energy(window, in_size()), steps * width, kLinkHeadroom);
    copy_rows({window, 0}, {window, 0}, 1, in_size(), scale.gain);
    if (branch == 0) group.scales[link] = scale.divisor;
  }

  Planes transform_forecast(const Group& group, Index link) const {
    const Planes forecast = future_planes(group.forecasts[link]);
    dft_.forward(group.taps.of(link).from(steps), forecast, horizon);
    return forecast;
  }

  void finish(const Group& group, Index link, float* future) const {
    float* total = group.forecasts[link];
    if (branches_.empty()) {
      transform_forecast(group, link);
    } else {
      for (Index i = 0; i < out_size(); i += kLanes) {
        const Index count = out_size() - i;
        Vec sum = bias_.data() ? load(bias_.data() + i, count) : Vec{};
        for (size_t b = 0; b < branches_.size(); ++b)
          sum += load(group.shares[b * group.links + link] + i, count);
        store(total + i, sum * group.scales[link] + (order_ ? load(total + i, count) : Vec{}));
      }
    }
    join_pairs(future_planes(total), future, horizon, width);
  }

  Index order_;
  Dft dft_;
  std::vector<Branch> branches_;
  std::optional<PackedMatrices> dense_;
  Buffer bias_, tap_weight_;
};

}  // namespace CHANNELKAN_NAMESPACE
