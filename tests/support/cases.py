"""Sample inputs for the ops and the model. One set feeds the value, gradient and opcheck tests."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch

from channelkan_fast import Config, ops
from channelkan_fast.checks.verification import near_ties


@dataclass(frozen=True)
class Target:
    backend: str
    device: str


@dataclass
class Call:
    """`function(*tensors, backend=...)`; the first tensor is the input and the rest are weights."""

    function: Callable
    tensors: list

    def run(self, target, grad=None):
        """The result, then each tensor's gradient."""
        leaves = [t.detach().to(target.device).requires_grad_() for t in self.tensors]
        result = self.function(*leaves, backend=target.backend)
        if grad is None:
            grad = torch.randn(result.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
        return [
            result,
            *torch.autograd.grad(result, leaves, grad.to(result), materialize_grads=True),
        ]

    def expected(self, grad=None):
        wide = Call(self.function, [t.double() for t in self.tensors])
        return wide.run(Target("reference", "cpu"), grad)

    def with_input(self, x):
        return Call(self.function, [x, *self.tensors[1:]])


def decided_columns(shape, keep, dtype=torch.float32):
    """Random columns, none of them near a tie between bins."""
    x = torch.randn(shape).to(dtype)
    while x.numel() and (ties := near_ties(x, keep)).any():
        x = torch.where(ties.unsqueeze(-2), torch.randn(shape).to(dtype), x)
    return x


def kan_call(batch=3, shape=(4, 6), degree=4, dtype=torch.float32):
    x = torch.randn(batch, *shape).to(dtype)
    return Call(ops.chebyshev_kan, [x, torch.randn(degree + 1, *shape)])


def linear_call(batch=(3, 4), inputs=6, outputs=5, degree=4, dtype=torch.float32):
    x = torch.randn(*batch, inputs).to(dtype)
    return Call(ops.chebyshev_linear, [x, torch.randn(inputs, outputs, degree + 1)])


def spectral_call(shape=(3, 8, 6), keep=(1, 2, 5), dtype=torch.float32):
    def function(x, mix, backend):
        return ops.spectral_topk(x, mix, keep, backend=backend)

    mix = torch.randn(len(keep), shape[-2], shape[-2])
    return Call(function, [decided_columns(shape, keep, dtype), mix])


def branch_call(
    batch=3, steps=4, length=6, channels=(5,), keep=(1, 3), degree=3, dtype=torch.float32
):
    """No `keep` leaves out the masking, and no `degree` the KAN."""
    widths = list(pairwise((2 * steps, *channels, 2 * steps)))

    def function(x, *parameters, backend):
        rest = list(parameters)
        mix = rest.pop(0) if keep else None
        coeffs = rest.pop() if degree else None
        return ops.branch(x, mix, keep, rest[::2], rest[1::2], coeffs, backend=backend)

    tensors = [decided_columns((batch, 2, steps, length), keep, dtype).flatten(1, 2)]
    tensors += [torch.randn(len(keep), steps, steps) / (2 * steps)] if keep else []
    for inputs, outputs in widths:
        tensors += [torch.randn(outputs, inputs, 3) / (3 * inputs) ** 0.5, torch.randn(outputs) / 4]
    tensors += [torch.randn(degree + 1, 2 * steps, length)] if degree else []
    return Call(function, tensors)


CALLS = {
    "chebyshev_kan": kan_call,
    "chebyshev_linear": linear_call,
    "spectral_topk": spectral_call,
    "branch": branch_call,
}

SMALL = {"history": 6, "horizon": 2, "subcarriers": 10, "keep": (1, 4), "channels": (7,)}
CONFIGS = {
    "array": Config.preset("array"),
    "paper": Config.preset("paper"),
    "odd-tap": Config(
        history=7, horizon=3, subcarriers=13, keep=(3, 1), channels=(9, 20, 5), degree=2
    ),
    "odd-dense": Config.preset(
        "paper", history=5, horizon=7, subcarriers=11, channels=(), degree=7
    ),
    "dense-prior": Config(**SMALL, fusion="dense"),
    "tap-alone": Config(**SMALL, prior=False),
    "all-ones": Config(
        history=1, horizon=1, subcarriers=1, keep=(1,), channels=(1,), degree=1, prior=False
    ),
    "wide-prime": Config(history=10, subcarriers=67, channels=(24,)),
    "no-multi-scale": Config.preset("paper", **SMALL, multi_scale=False),
    "no-cnn-kan": Config.preset("paper", **SMALL, cnn_kan=False),
    "no-dual-domain": Config.preset("paper", **SMALL, dual_domain=False),
    "no-dual-domain-tap": Config(**SMALL, dual_domain=False),
    "no-kan": Config.preset("paper", **SMALL, kan=False),
    "cnn-per-step": Config(**SMALL, cnn_per_step=True),
}
