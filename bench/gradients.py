"""Checking a model's gradients against the float64 reference, where rounding can't decide them."""

from collections.abc import Callable

import torch
from torch import Tensor

from channelkan_fast import ChannelKAN
from channelkan_fast.checks.verification import float64_twin, links_near_ties, relative_error

KINK_MARGIN = 5e-6  # of the RMS of a ReLU's inputs
MOST_LINKS = 8


def _links_near_kinks(model: ChannelKAN, user: Tensor) -> Tensor:
    """The links of `user` `[A, T, K]` in which rounding may switch some ReLU on or off."""
    twin, near = float64_twin(model), torch.zeros(len(user), dtype=torch.bool)

    def note(conv: torch.nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        values = output.reshape(len(user), -1)
        near.logical_or_(values.abs().amin(1) < KINK_MARGIN * values.square().mean(1).sqrt())

    for domain in model.config.domains:
        for conv in getattr(twin, domain).convs[:-1]:
            conv.register_forward_hook(note)
    with torch.no_grad():
        ChannelKAN.forward(twin, user.to(torch.complex128))  # the oracle would call no hook
    return near


class GradientCheck:
    """A whole batch, and a loss that sees a few of its links: those clear of ties and kinks."""

    def __init__(self, model: ChannelKAN, users: int, antennas: int) -> None:
        config = model.config
        self.history = torch.randn(
            users, antennas, config.history, config.subcarriers, dtype=torch.complex64
        )
        for _ in range(20):
            user = self.history[0].normal_()
            clear = ~(links_near_ties(config, user) | _links_near_kinks(model, user))
            if clear.any():
                break
        else:
            raise AssertionError("every link is near a tie or a kink, so nothing would be compared")
        self._cotangent = torch.zeros(users, antennas, config.horizon, config.subcarriers, 2)
        for link in clear.nonzero()[:MOST_LINKS, 0]:
            self._cotangent[0, link].normal_()
        twin = float64_twin(model)
        future = torch.view_as_real(twin(user.to(torch.complex128)))
        self._expected = torch.autograd.grad(
            future, [*twin.parameters()], self._cotangent[0].double()
        )

    def error(self, model: ChannelKAN, predict: Callable[[Tensor], Tensor], device: str) -> float:
        """The worst among `model`'s weights. `predict` gives the future in real pairs."""
        future = predict(self.history.to(device))
        actual = torch.autograd.grad(future, [*model.parameters()], self._cotangent.to(device))
        return max(map(relative_error, actual, self._expected))
