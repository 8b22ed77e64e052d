"""Each kind of benchmark: ours and the peers on the same inputs, with a check of their outputs."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

import channelkan_fast as ck
from channelkan_fast import reference
from channelkan_fast.checks.verification import (
    BF16_TOLERANCE,
    MODEL_TOLERANCE,
    OP_TOLERANCE,
    comparable_history,
    model_error,
    near_ties,
    random_model,
    relative_error,
)
from channelkan_fast.export import portable
from channelkan_fast.reference.real_spectral import SpectralTopk

from . import peers
from .gradients import GradientCheck
from .timing import BACK_TO_BACK, Load

OURS = "channelkan"
INPUTS = 4  # rotated, so that no contender times one warm buffer
ACOS_TOLERANCE = 1e-3  # the usual dense layer loses digits where tanh nears +-1

Run = Callable[[int], Any]


@dataclass(frozen=True)
class Setting:
    device: str = "cpu"
    precision: str = "fp32"
    peers: tuple[str, ...] = peers.NAMES


@dataclass
class Contest:
    """`runs[name](call number)` is timed once `error(name)` is within `tolerance`."""

    runs: dict[str, Run]
    error: Callable[[str], float]
    tolerance: float
    multiply_adds: int = 0  # of the model as written, with direct convolutions
    forwards: dict[str, Callable[[], Any]] = field(default_factory=dict)  # for the saved memory
    peer_tolerance: float = 0
    load: Load = BACK_TO_BACK
    wrong: dict[str, str] = field(default_factory=dict)  # the peers that `check` removed, and why

    def check(self) -> None:
        """Raises if one of our results is wrong. A peer that is wrong moves to `wrong`."""
        errors = {name: self.error(name) for name in self.runs}
        for name, error in errors.items():
            ours = name.startswith(OURS)
            if error > max(self.tolerance, 0 if ours else self.peer_tolerance):
                fault = f"differs from the reference by {error:.1e}"
                if ours:
                    raise AssertionError(f"{name} {fault}")
                self.wrong[name] = fault
                del self.runs[name]
                self.forwards.pop(name, None)


def saved_bytes(forward: Callable[[], Any]) -> int:
    """The memory that a forward pass keeps for the backward pass, without the parameters."""
    storages: dict[int, Tensor] = {}

    def note(tensor: Tensor) -> Tensor:
        if not isinstance(tensor if tensor._base is None else tensor._base, torch.nn.Parameter):
            storages[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        forward()
    return sum(tensor.untyped_storage().nbytes() for tensor in storages.values())


def _link_multiply_adds(config: ck.Config) -> int:
    """Those of the convolutions and the fusion."""
    convs = sum(3 * inputs * outputs for inputs, outputs in config.conv_widths)
    fusion = math.prod(config.fusion_shape) * (config.subcarriers if config.fusion == "tap" else 1)
    return len(config.domains) * convs * config.subcarriers + fusion


def _channels(
    config: ck.Config, users: int, antennas: int, steps: int, device: str
) -> list[Tensor]:
    shape = (users, antennas, steps, config.subcarriers)
    return [torch.randn(shape, dtype=torch.complex64, device=device) for _ in range(INPUTS)]


def _histories(config: ck.Config, users: int, antennas: int, device: str) -> list[Tensor]:
    """The first is the one on which outputs are checked."""
    checked = comparable_history(config, users, antennas).to(device)
    return [checked, *_channels(config, users, antennas, config.history, device)[1:]]


def rotating(function: Callable[[Any], Any], inputs: list[Any]) -> Run:
    return lambda call: function(inputs[call % INPUTS])


def _prediction_error(model: ck.ChannelKAN, history: Tensor, result: Any) -> float:
    """Of the first users' future, which may be an array or a tensor, complex or in pairs."""
    future = torch.as_tensor(result).detach()
    future = future if future.is_complex() else torch.view_as_complex(future.float())
    return model_error(model, history[:8], future[:8])


def _tolerance(setting: Setting) -> float:
    return MODEL_TOLERANCE if setting.precision == "fp32" else BF16_TOLERANCE


def inference(
    config: ck.Config, users: int, antennas: int, setting: Setting, spare_peers: bool = False
) -> Contest:
    """`Predictor` on a window. With `spare_peers`, the peers skip the forecast and we don't."""
    model = random_model(config, "reference")
    theirs = (
        random_model(dataclasses.replace(config, prior=False), "reference")
        if spare_peers
        else model
    )
    histories = _histories(config, users, antennas, setting.device)
    predictor = ck.Predictor(model, setting.device, setting.precision)
    runs = {OURS: rotating(predictor, histories)}
    if setting.device == "cpu":
        runs[f"{OURS}, NumPy"] = rotating(predictor, [history.numpy() for history in histories])
    pairs = [torch.view_as_real(history) for history in histories]
    where = (setting.peers, setting.device, setting.precision)
    for name, peer in peers.inference_peers(theirs, users, antennas, *where).items():
        runs[name] = rotating(peer, pairs)

    def error(name: str) -> float:
        return _prediction_error(
            model if name.startswith(OURS) else theirs, histories[0], runs[name](0)
        )

    return Contest(runs, error, _tolerance(setting), users * antennas * _link_multiply_adds(config))


def streaming(
    config: ck.Config, users: int, antennas: int, setting: Setting, load: Load = BACK_TO_BACK
) -> Contest:
    """`Predictor.step`. The peers get each window ready-made."""
    contest = inference(config, users, antennas, setting)
    model = random_model(config)
    predictor = ck.Predictor(model, setting.device, setting.precision)
    stream = _histories(config, users, antennas, setting.device)[0]
    snapshots: list[Any] = [snapshot.contiguous() for snapshot in stream.unbind(-2)]
    if setting.device == "cpu":
        snapshots = [snapshot.numpy() for snapshot in snapshots]
    *_, future = map(predictor.step, snapshots)
    runs: dict[str, Run] = {OURS: lambda call: predictor.step(snapshots[call % config.history])}
    runs |= {name: run for name, run in contest.runs.items() if not name.startswith(OURS)}

    def error(name: str) -> float:
        return _prediction_error(model, stream, future) if name == OURS else contest.error(name)

    return dataclasses.replace(contest, runs=runs, error=error, load=load)


def training(
    config: ck.Config, users: int, antennas: int, setting: Setting, optimise: bool = True
) -> Contest:
    """`ChannelKAN` in a user's loop: forward, squared error, backward, and fused Adam."""
    device, start = setting.device, random_model(config, "reference")
    histories = _histories(config, users, antennas, device)
    targets = [
        torch.view_as_real(t) for t in _channels(config, users, antennas, config.horizon, device)
    ]
    runs: dict[str, Run] = {}
    forwards: dict[str, Callable[[], Any]] = {}
    gradients = GradientCheck(start, users, antennas)
    gradient_errors: dict[str, Callable[[], float]] = {}

    def enter(
        name: str, backend: str, wrap: Callable[[ck.ChannelKAN], Callable[[Tensor], Tensor]]
    ) -> None:
        model = copy.deepcopy(start).to(device)
        model.backend, predict = backend, wrap(model)
        optimiser = torch.optim.Adam(model.parameters(), lr=1e-5, fused=True)

        def step(call: int) -> None:
            if device != "cpu":
                torch.compiler.cudagraph_mark_step_begin()
            optimiser.zero_grad()
            future = predict(histories[call % INPUTS])
            torch.nn.functional.mse_loss(future, targets[call % INPUTS]).backward()
            if optimise:
                optimiser.step()

        runs[name], forwards[name] = step, lambda: predict(histories[0])
        gradient_errors[name] = lambda: gradients.error(model, predict, device)

    def on_complex(model: ck.ChannelKAN) -> Callable[[Tensor], Tensor]:
        return lambda history: torch.view_as_real(model(history))

    def on_pairs(model: ck.ChannelKAN, compile_it: bool = False) -> Callable[[Tensor], Tensor]:
        module = portable.PortableChannelKAN(model)
        function = peers.compiled(module, device) if compile_it else module
        return lambda history: function(torch.view_as_real(history))

    enter(OURS, "auto", on_complex)
    if "eager" in setting.peers:
        enter("eager", "reference", on_pairs)
        enter("eager, torch.fft", "reference", on_complex)
    if "torch.compile" in setting.peers:
        enter("torch.compile", "reference", functools.partial(on_pairs, compile_it=True))

    def error(name: str) -> float:
        return max(
            gradient_errors[name](), _prediction_error(start, histories[0], forwards[name]())
        )

    work = 3 * users * antennas * _link_multiply_adds(config)
    return Contest(runs, error, MODEL_TOLERANCE, work, forwards)


Op = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Form:
    """`function(x, *arrange(weight))`: an op, on weights laid out beforehand as suits it."""

    function: Callable[..., Tensor]
    arrange: Callable[[Tensor], list[Tensor]] = lambda weight: [weight]


def _op(
    ours: Op,
    plain: Form,
    oracle: Op,
    inputs: list[Tensor],
    weight: Tensor,
    setting: Setting,
    backward: bool,
    input_grad: bool = True,
    usual: Op | None = None,
) -> Contest:
    forms = {OURS: Form(ours)}
    if "eager" in setting.peers:
        forms |= {"eager": plain} | ({"usual": Form(usual)} if usual else {})
    if "torch.compile" in setting.peers:
        forms["torch.compile"] = Form(peers.compiled(plain.function, setting.device), plain.arrange)
    inputs = [x.to(setting.device).requires_grad_(backward and input_grad) for x in inputs]
    weight = weight.to(setting.device)
    grad = torch.randn_like(ours(inputs[0], weight))

    def results(
        function: Callable[..., Tensor], weights: list[Tensor], grad: Tensor, x: Tensor
    ) -> tuple[Tensor, ...]:
        y = function(x, *weights)
        leaves = (x, *weights) if input_grad else weights
        return (y, *torch.autograd.grad(y, leaves, grad)) if backward else (y,)

    runs: dict[str, Run] = {}
    forwards: dict[str, Callable[[], Any]] = {}
    for name, form in forms.items():
        own: list[Tensor] = [torch.nn.Parameter(w.clone(), backward) for w in form.arrange(weight)]
        runs[name] = rotating(functools.partial(results, form.function, own, grad), inputs)
        if backward:
            forwards[name] = functools.partial(form.function, inputs[0], *own)
    exact = results(oracle, [weight.double().requires_grad_()], grad.double(), inputs[0].double())

    def error(name: str) -> float:
        expected = [*exact[:-1], *forms[name].arrange(exact[-1])] if backward else exact
        return max(map(relative_error, runs[name](0), expected))

    return Contest(runs, error, OP_TOLERANCE, forwards=forwards)


def chebyshev_kan(config: ck.Config, links: int, setting: Setting, backward: bool) -> Contest:
    shape = (2 * config.history, config.subcarriers)
    inputs = [torch.randn(links, *shape) for _ in range(INPUTS)]
    coeffs, oracle = torch.randn(config.degree + 1, *shape), reference.chebyshev_kan
    return _op(
        ck.ops.chebyshev_kan,
        Form(portable.chebyshev_kan),
        oracle,
        inputs,
        coeffs,
        setting,
        backward,
    )


def spectral_topk(config: ck.Config, links: int, setting: Setting, backward: bool) -> Contest:
    keep, steps = config.keep, config.history
    inputs = [torch.randn(links, 2, steps, config.subcarriers) for _ in range(INPUTS)]
    while (ties := near_ties(inputs[0], keep)).any():  # the checked input has no near-ties
        inputs[0] = torch.where(ties.unsqueeze(-2), torch.randn_like(inputs[0]), inputs[0])
    module = SpectralTopk(steps, keep).to(setting.device)
    return _op(
        lambda x, mix: ck.ops.spectral_topk(x, mix, keep),
        Form(lambda x, mix: module(x, module.fold(mix))),
        lambda x, mix: reference.spectral_topk(x, mix, keep),
        inputs,
        torch.randn(len(keep), steps, steps),
        setting,
        backward,
    )


def chebyshev_linear(
    rows: int, features: int, degree: int, setting: Setting, backward: bool, input_grad: bool = True
) -> Contest:
    inputs = [torch.randn(rows, features) for _ in range(INPUTS)]
    coeffs = torch.randn(features, features, degree + 1)
    plain = Form(peers.one_product_chebyshev_linear, peers.arrange_for_one_product)
    forms = (ck.ops.chebyshev_linear, plain, reference.chebyshev_linear)
    contest = _op(
        *forms, inputs, coeffs, setting, backward, input_grad, peers.usual_chebyshev_linear
    )
    work = (2 + input_grad if backward else 1) * rows * coeffs[..., 1:].numel()  # T_0 is a bias
    return dataclasses.replace(contest, multiply_adds=work, peer_tolerance=ACOS_TOLERANCE)
