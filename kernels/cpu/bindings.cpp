// The Python module. Each function checks its arrays, releases the GIL and calls one kernel.
#include <unistd.h>

#include "alignment.h"
#include "arrays.h"
#include "chebyshev_linear.h"
#include "doppler.h"
#include "engine.h"

namespace CHANNELKAN_NAMESPACE {
namespace {

using Arrays = std::vector<Array>;
using MaybeArray = std::optional<Array>;
using Keep = std::vector<Index>;
using Pair = std::complex<float>;

// Python states tighter limits; these keep the kernels' index arithmetic in range.
constexpr Index kMostSteps = 256, kMostWidth = 1 << 20, kMostThreads = 4096;

// Before 3.14, Python ends a daemon thread that wants the GIL back during shutdown by unwinding its
// stack. Through pybind11's guard that aborts the process, so the thread waits here for the exit.
class WithoutGil {
 public:
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

template <class Kernel>
void run(Index threads, const Kernel& kernel) {
  const int team = bounded(threads, "threads", 1, kMostThreads);
  const WithoutGil released;
  kernel(team);
}

void chebyshev_kan(Array x, Array coeffs, Array y, Index threads) {
  const float* in = input(x, "x", {kAny, kAny});
  const Index batch = x.shape(0), width = x.shape(1);
  const float* series = input(coeffs, "coeffs", {kAny, width});
  float* out = output(y, "y", {batch, width});
  const ChebyshevKan op(series, coeffs.shape(0), batch, width);
  run(threads, [&](int team) { op.forward(in, out, team); });
}

void chebyshev_kan_backward(Array grad, Array x, Array coeffs, Array dx, Array dcoeffs,
                            Index threads) {
  const float* in = input(x, "x", {kAny, kAny});
  const Index batch = x.shape(0), width = x.shape(1);
  const float* g = input(grad, "grad", {batch, width});
  const float* series = input(coeffs, "coeffs", {kAny, width});
  float* din = output(dx, "dx", {batch, width});
  float* dseries = output(dcoeffs, "dcoeffs", {coeffs.shape(0), width});
  const ChebyshevKan op(series, coeffs.shape(0), batch, width);
  run(threads, [&](int team) { op.backward(g, in, din, dseries, team); });
}

ChebyshevLinear linear_op(const Array& x, const Array& coeffs) {
  const float* series = input(coeffs, "coeffs", {x.shape(1), kAny, kAny});
  return {series, x.shape(0), x.shape(1), coeffs.shape(1), coeffs.shape(2)};
}

void chebyshev_linear(Array x, Array coeffs, Array y, Index threads) {
  const float* in = input(x, "x", {kAny, kAny});
  const ChebyshevLinear op = linear_op(x, coeffs);
  float* out = output(y, "y", {op.batch, op.outputs});
  run(threads, [&](int team) { op.forward(in, out, team); });
}

void chebyshev_linear_backward(Array grad, Array x, Array coeffs, MaybeArray dx, Array dcoeffs,
                               Index threads) {
  const float* in = input(x, "x", {kAny, kAny});
  const ChebyshevLinear op = linear_op(x, coeffs);
  const float* g = input(grad, "grad", {op.batch, op.outputs});
  float* din = dx ? output(*dx, "dx", {op.batch, op.inputs}) : nullptr;
  float* dseries = output(dcoeffs, "dcoeffs", {op.inputs, op.outputs, op.terms});
  run(threads, [&](int team) { op.backward(g, in, din, dseries, team); });
}

const float* checked_mix(const Array& mix, const Keep& keep, Index steps) {
  return input(mix, "mix",
               {Index(keep.size()), bounded(steps, "T", 1, SpectralTopk::kMostSteps), steps});
}

SpectralTopkOp spectral_op(const Array& x, const Array& mix, const Keep& keep) {
  return {{checked_mix(mix, keep, x.shape(1)), keep, x.shape(1)}, x.shape(0), x.shape(2)};
}

void spectral_topk(Array x, Array mix, Keep keep, Array z, Index threads) {
  const float* in = input(x, "x", {kAny, kAny, kAny});
  const SpectralTopkOp op = spectral_op(x, mix, keep);
  float* out = output(z, "z", {op.batch, x.shape(1), op.columns});
  run(threads, [&](int team) { op.forward(in, out, team); });
}

void spectral_topk_backward(Array grad, Array x, Array mix, Keep keep, Array dx, Array dmix,
                            Index threads) {
  const float* in = input(x, "x", {kAny, kAny, kAny});
  const SpectralTopkOp op = spectral_op(x, mix, keep);
  const float* g = input(grad, "grad", {op.batch, x.shape(1), op.columns});
  float* din = output(dx, "dx", {op.batch, x.shape(1), op.columns});
  float* dscales = output(dmix, "dmix", {mix.shape(0), mix.shape(1), mix.shape(2)});
  run(threads, [&](int team) { op.backward(g, in, din, dscales, team); });
}

// A branch's mix, convolution weights, biases and coeffs, or their gradients.
using BranchArrays = std::tuple<MaybeArray, Arrays, Arrays, MaybeArray>;

// `channels` is what the CNN takes and gives back.
BranchWeights checked_branch(const BranchArrays& arrays, const Keep& keep, Index rows, Index length,
                             Index channels) {
  const auto& [mix, weights, biases, coeffs] = arrays;
  BranchWeights branch{rows, length, nullptr, keep, {}, nullptr, 0};
  if (mix) {
    require(rows % 2 == 0, "x", "must have an even number of rows");
    branch.mix = checked_mix(*mix, keep, rows / 2);
  }
  require(weights.size() == biases.size(), "biases", "must be as many as the weights");
  for (size_t i = 0; i < weights.size(); ++i) {
    const Index inputs = i ? branch.layers.back().outputs : channels;
    const float* weight =
        input(weights[i], "a weight", {i + 1 < weights.size() ? kAny : channels, inputs, 3});
    const Index outputs = weights[i].shape(0);
    branch.layers.push_back({weight, input(biases[i], "a bias", {outputs}), inputs, outputs});
  }
  if (coeffs) {
    branch.coeffs = input(*coeffs, "coeffs", {kAny, rows, length});
    branch.terms = coeffs->shape(0);
  }
  return branch;
}

BranchWeights branch_for(const Array& x, const BranchArrays& arrays, const Keep& keep) {
  require(!std::get<1>(arrays).empty(), "weights", "must not be empty");
  return checked_branch(arrays, keep, x.shape(1), x.shape(2), x.shape(1));
}

void branch(Array x, BranchArrays arrays, Keep keep, Array features, MaybeArray saved,
            Index threads) {
  const float* in = input(x, "x", {kAny, kAny, kAny});
  const BranchWeights weights = branch_for(x, arrays, keep);
  const Index links = x.shape(0), size = weights.size(), saved_size = weights.saved_size();
  float* out = output(features, "features", {links, weights.rows, weights.length});
  float* kept = saved ? output(*saved, "saved", {links, saved_size}) : nullptr;
  run(threads, [&](int team) {
    const Branch packed(weights);
    parallel_shares(links, team, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i)
        packed.forward(in + i * size, out + i * size, kept ? kept + i * saved_size : nullptr);
    });
  });
}

void branch_backward(Array grad, Array x, Array saved, BranchArrays arrays, Keep keep,
                     MaybeArray dx, BranchArrays darrays, Index threads) {
  const float* in = input(x, "x", {kAny, kAny, kAny});
  const BranchWeights weights = branch_for(x, arrays, keep);
  const Index links = x.shape(0), rows = weights.rows, length = weights.length;
  const float* g = input(grad, "grad", {links, rows, length});
  const float* kept = input(saved, "saved", {links, weights.saved_size()});
  const auto& [dmix, dweights, dbiases, dcoeffs] = darrays;
  require(bool(dmix) == bool(weights.mix) && bool(dcoeffs) == bool(weights.coeffs) &&
              dweights.size() == weights.layers.size() && dbiases.size() == weights.layers.size(),
          "the gradients", "must match the weights one for one");
  BranchGradients out{
      dx ? output(*dx, "dx", {links, rows, length}) : nullptr,
      dmix ? output(*dmix, "dmix", {Index(keep.size()), rows / 2, rows / 2}) : nullptr,
      dcoeffs ? output(*dcoeffs, "dcoeffs", {weights.terms, rows, length}) : nullptr,
      {}};
  for (size_t i = 0; i < weights.layers.size(); ++i) {
    const auto [weight, bias, inputs, outputs] = weights.layers[i];
    out.layers.push_back({output(dweights[i], "a dweight", {outputs, inputs, 3}),
                          output(dbiases[i], "a dbias", {outputs}), inputs, outputs});
  }
  run(threads, [&](int team) { BranchBackward(weights).run(g, in, kept, links, out, team); });
}

void expand(Array pairs, Array frequency, Array delay, Array scales, Index threads) {
  const float* in = input(pairs, "pairs", {kAny, kAny, kAny, 2});
  const Index links = pairs.shape(0), steps = pairs.shape(1), width = pairs.shape(2);
  float* first = output(frequency, "frequency", {links, 2 * steps, width});
  float* second = output(delay, "delay", {links, 2 * steps, width});
  float* divisors = output(scales, "scales", {links, 1, 1});
  run(threads,
      [&](int team) { dual_domain(in, first, second, divisors, links, steps, width, team); });
}

// The floats of a fusion's weight and bias, or of their gradients. No bias means `tap`.
template <auto Access>
auto fusion_arrays(const Array& weight, const MaybeArray& bias, Index branches, Index rows,
                   Index horizon, Index width) {
  const Index outputs = 2 * horizon * width;
  return std::pair{bias ? Access(weight, "the fusion", {outputs, branches * rows * width})
                        : Access(weight, "the fusion", {branches, 2 * horizon, rows}),
                   bias ? Access(*bias, "the fusion's bias", {outputs}) : nullptr};
}

// `future` is the op's output, or that output's gradient.
FusionOp fusion_op(const Arrays& features, const Array& weight, const MaybeArray& bias,
                   const Array& scales, const Array& future) {
  const Index branches = bounded(features.size(), "branches", 1, 2);
  const Index links = future.shape(0), horizon = future.shape(1), width = future.shape(2);
  std::vector<const float*> inputs;
  for (const Array& branch : features)
    inputs.push_back(
        input(branch, "features", {links, inputs.empty() ? kAny : features[0].shape(1), width}));
  const Index rows = features[0].shape(1);
  const auto [map, offset] = fusion_arrays<input<>>(weight, bias, branches, rows, horizon, width);
  return {inputs, map, offset, input(scales, "scales", {links, 1, 1}), links, rows, horizon, width};
}

void fusion(Arrays features, Array weight, MaybeArray bias, Array scales, Array future,
            Index threads) {
  float* out = output(future, "future", {kAny, kAny, kAny, 2});
  const FusionOp op = fusion_op(features, weight, bias, scales, future);
  run(threads, [&](int team) { op.forward(out, team); });
}

void fusion_backward(Array grad, Arrays features, Array weight, MaybeArray bias, Array scales,
                     Arrays dfeatures, Array dweight, MaybeArray dbias, Index threads) {
  const float* g = input(grad, "grad", {kAny, kAny, kAny, 2});
  const FusionOp op = fusion_op(features, weight, bias, scales, grad);
  require(dfeatures.size() == features.size() && bool(dbias) == bool(bias), "the gradients",
          "must match the inputs one for one");
  std::vector<float*> din;
  for (const Array& array : dfeatures)
    din.push_back(output(array, "dfeatures", {op.links, op.rows, op.width}));
  const auto dmap =
      fusion_arrays<output<>>(dweight, dbias, op.branches(), op.rows, op.horizon, op.width);
  run(threads, [&](int team) { op.backward(g, din.data(), dmap.first, dmap.second, team); });
}

// Returns predict(history, oldest, future, threads), which owns the packed weights.
py::cpp_function make_engine(Index steps, Index horizon, Index width, Index order,
                             std::vector<BranchArrays> branches, Keep keep, bool cnn_per_step,
                             MaybeArray fusion, MaybeArray bias, bool bf16) {
  ModelWeights model{bounded(steps, "T", 1, kMostSteps), bounded(horizon, "P", 1, kMostSteps),
                     bounded(width, "K", 1, kMostWidth), order};
  bounded(order, "order", branches.empty(), std::max<Index>(0, steps - horizon));
  const Index count = bounded(branches.size(), "branches", 0, 2), rows = 2 * steps;
  require(bool(fusion) == (count > 0) && (fusion || !bias), "the fusion", "goes with the branches");
  for (const BranchArrays& arrays : branches)
    model.branches.push_back(checked_branch(arrays, keep, rows, width, cnn_per_step ? 2 : rows));
  if (fusion)
    std::tie(model.fusion, model.bias) =
        fusion_arrays<input<>>(*fusion, bias, count, rows, horizon, width);
  model.bf16 = bf16;
  return [engine = std::make_shared<const Engine>(model)](Array history, Index oldest, Array future,
                                                          Index threads) {
    const float* in = input<Pair>(history, "history", {kAny, kAny, engine->steps, engine->width});
    const Index users = history.shape(0), antennas = history.shape(1);
    float* out = output<Pair>(future, "future", {users, antennas, engine->horizon, engine->width});
    const History ring{in, engine->steps, engine->width,
                       bounded(oldest, "oldest", 0, engine->steps - 1)};
    run(threads, [&](int team) { engine->predict(ring, out, users, antennas, team); });
  };
}

SpectrumNetwork checked_network(const Arrays& arrays, Index spectra) {
  using Network = SpectrumNetwork;
  require(arrays.size() == 5, "a network", "has five arrays");
  return {spectra,
          input(arrays[0], "spectra", {Network::kChannels, spectra, 3}),
          input(arrays[1], "constants", {Network::kChannels, Network::kConstants + 1}),
          input(arrays[2], "hidden", {Network::kWidth, Network::kWidth, 3}),
          input(arrays[3], "bias", {Network::kWidth}),
          input(arrays[4], "chebyshev", {Network::kDegree, Network::kWidth})};
}

ErrorNetwork checked_error_network(const Arrays& arrays) {
  require(arrays.size() == 3, "the error's network", "has three arrays");
  return {input(arrays[0], "hidden", {ErrorNetwork::kWidth, ErrorNetwork::kClues}),
          input(arrays[1], "bias", {ErrorNetwork::kWidth}),
          input(arrays[2], "output", {ErrorNetwork::kWidth})};
}

// The result owns a copy of the weights.
DopplerModel make_doppler(Index beams, Index sweeps, Index cells, Arrays first, Arrays second,
                          Arrays rest, Arrays error) {
  return {bounded(beams, "beams", 1, kMostSteps),
          bounded(sweeps, "sweeps", 1, kMostSteps),
          bounded(cells, "cells", 1, kMostSteps),
          checked_network(first, 7),
          checked_network(second, 11),
          checked_network(rest, 7),
          checked_error_network(error)};
}

struct Histories {
  const float* data;
  const Index users;
  const UserShape shape;

  explicit Histories(const Array& history)
      : data(input<Pair>(history, "history", {kAny, kAny, kAny, kAny})),
        users(history.shape(0)),
        shape{bounded(history.shape(1), "A", 1, kMostSteps),
              bounded(history.shape(2), "T", 1, Soundings::kMostSteps),
              bounded(history.shape(3), "K", 1, kMostWidth)} {}

  DopplerUser fit(const DopplerModel& model, Index user, int threads) const {
    return {model, data + user * shape.size(), shape, threads};
  }
};

// `ahead` lists the P instants, once for all the users or for each in turn.
class Forecasts {
 public:
  Forecasts(const std::vector<double>& ahead, const Array& future, const MaybeArray& error,
            Index users, Index antennas, Index width)
      : ahead_(ahead),
        futures_(output<Pair>(future, "future", {users, antennas, kAny, width})),
        instants_(bounded(future.shape(2), "P", 1, kMostSteps)),
        size_(2 * antennas * instants_ * width),
        errors_(error ? output(*error, "error", {users, instants_}) : nullptr) {
    require(std::ssize(ahead) == instants_ || std::ssize(ahead) == users * instants_, "ahead",
            "has the wrong length");
    for (double instant : ahead) require(std::abs(instant) <= 1e9, "ahead", "is out of range");
  }

  void fill(const DopplerModel& model, const DopplerUser& fitted, Index user, int threads) const {
    fitted.extrapolate(model, &ahead_[user * instants_ % ahead_.size()], instants_,
                       futures_ + user * size_, errors_ ? errors_ + user * instants_ : nullptr,
                       threads);
  }

 private:
  const std::vector<double>& ahead_;
  float* const futures_;
  const Index instants_, size_;
  float* const errors_;
};

using Fitted = std::vector<std::shared_ptr<DopplerUser>>;

void forecast_users(const DopplerModel& model, Array history, std::vector<double> ahead,
                    Array future, MaybeArray error, Index threads) {
  const Histories in(history);
  const Forecasts out(ahead, future, error, in.users, in.shape.antennas, in.shape.subcarriers);
  run(threads, [&](int all) {
    parallel_jobs(in.users, all, [&](Index user, int team) {
      out.fill(model, in.fit(model, user, team), user, team);
    });
  });
}

Fitted fit_users(const DopplerModel& model, Array history, Index threads) {
  const Histories in(history);
  Fitted fitted(in.users);
  run(threads, [&](int all) {
    parallel_jobs(in.users, all, [&](Index user, int team) {
      fitted[user] = std::make_shared<DopplerUser>(in.fit(model, user, team));
    });
  });
  return fitted;
}

void extrapolate_users(const DopplerModel& model, Fitted fitted, std::vector<double> ahead,
                       Array future, Array error, Index threads) {
  require(!fitted.empty(), "states", "must not be empty");
  for (const auto& user : fitted)
    require(user && user->antennas == fitted[0]->antennas &&
                user->subcarriers == fitted[0]->subcarriers,
            "states", "must be fits to one number of antennas and of subcarriers");
  const Forecasts out(ahead, future, error, fitted.size(), fitted[0]->antennas,
                      fitted[0]->subcarriers);
  run(threads, [&](int all) {
    parallel_jobs(fitted.size(), all,
                  [&](Index user, int team) { out.fill(model, *fitted[user], user, team); });
  });
}

void align_users(Array history, Array aligned, Index threads) {
  const Histories in(history);
  const auto [antennas, steps, subcarriers] = in.shape;
  float* out = output<Pair>(aligned, "aligned", {in.users, antennas, steps, subcarriers});
  run(threads, [&](int all) {
    parallel_jobs(in.users, all, [&](Index user, int team) {
      const Index size = in.shape.size();
      const Soundings soundings(in.data + user * size, in.shape, team);
      if (!align_user(soundings, out + user * size, team))
        std::copy_n(soundings.data, size, out + user * size);
    });
  });
}

// Fastest first. Only the baseline module is safe to ask before the answer is known.
std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
    names.push_back("avx512");
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) names.push_back("avx2");
#endif
  names.push_back("baseline");
  return names;
}

// Runs nothing but multiply-adds on every thread, for measuring the machine's peak. Returns the
// number of floating-point operations.
Index multiply_add_loop(Index rounds, Index threads) {
  constexpr int kChains = 12;
  bounded(rounds, "rounds", 0, Index(1) << 32);
  run(threads, [&](int team) {
    parallel_for(team, team, [&](Index) {
      volatile float opaque = 0.5f;
      const Vec half = splat(opaque);
      Vec chains[kChains], total{};
      UNROLL for (Vec& chain : chains) chain = splat(opaque);
      for (Index round = 0; round < rounds; ++round) {
        UNROLL for (Vec& chain : chains) chain = chain * half + half;
      }
      UNROLL for (Vec chain : chains) total += chain;
      for (int lane = 0; lane < kLanes; ++lane) opaque = total[lane];
    });
  });
  return 2 * kChains * kLanes * rounds * threads;
}

}  // namespace
}  // namespace CHANNELKAN_NAMESPACE

PYBIND11_MODULE(CHANNELKAN_MODULE, module) {
  using namespace CHANNELKAN_NAMESPACE;
  survive_fork();
  module.def("chebyshev_kan", chebyshev_kan);
  module.def("chebyshev_kan_backward", chebyshev_kan_backward);
  module.def("chebyshev_linear", chebyshev_linear);
  module.def("chebyshev_linear_backward", chebyshev_linear_backward);
  module.def("spectral_topk", spectral_topk);
  module.def("spectral_topk_backward", spectral_topk_backward);
  module.def("branch", branch);
  module.def("branch_backward", branch_backward);
  module.def("dual_domain", expand);
  module.def("fusion", fusion);
  module.def("fusion_backward", fusion_backward);
  module.def("make_engine", make_engine);
  py::class_<DopplerUser, std::shared_ptr<DopplerUser>>(module, "DopplerUser")
      .def_readonly("antennas", &DopplerUser::antennas)
      .def_readonly("subcarriers", &DopplerUser::subcarriers);
  py::class_<DopplerModel>(module, "DopplerModel")
      .def(py::init(&make_doppler))
      .def("forecast", forecast_users)
      .def("fit", fit_users)
      .def("extrapolate", extrapolate_users);
  module.def("align", align_users);
  module.def("default_threads", [] { return omp_get_max_threads(); });
  module.def("supported_isas", supported_isas);
  module.def("has_bf16_products", Bf16Pairs::available);
  module.def("multiply_add_loop", multiply_add_loop);
}
