"""What a precoder cares about. It needs no user's common gain or phase, so neither counts here."""

import torch
from torch import Tensor

from ..core.errors import InputError

LINK_SNR_DB = 10.0
_RIDGE = 1e-9  # lets two users with one channel be solved, to a rate near zero
_DELAY_OVERSAMPLING = 8
_NEWTON_STEPS = 3


def aligned_nmse(prediction: Tensor, target: Tensor, *, delay: bool = False) -> Tensor:
    """Each user's NMSE `[...]` after the best complex gain for each step of `[..., A, P, K]`.

    That is 1 less the squared cosine similarity, averaged over the steps. With `delay`, each step
    also gets its best timing offset, as a measured target needs. A target's lost steps, which are
    all zero, don't count.

    >>> target = torch.randn(4, 2, 12, dtype=torch.complex64)
    >>> bool(aligned_nmse(2j * target, target) < 1e-12)
    True
    """
    return aligned_nmses(prediction, target)[delay]


def aligned_nmses(prediction: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """`aligned_nmse` without `delay` and with it, which share most of their work."""
    prediction, target = (h.to(torch.complex128) for h in (prediction, target))
    predicted, true = (_step_energy(h) for h in (prediction, target))
    products = torch.linalg.vecdot(prediction, target, dim=-3)
    inner = torch.stack([products.sum(-1), _at_best_delay(products)])
    errors = 1 - inner.abs().square() / predicted.masked_fill(predicted == 0, 1) / true
    plain, retimed = errors.clamp(min=0).nanmean(-1).float()
    return plain, retimed


def sum_rate(prediction: Tensor, channel: Tensor, snr_db: float = LINK_SNR_DB) -> Tensor:
    """Bit/s/Hz `[..., P]` when the U users of `[..., U, A, P, K]` are served at once.

    The zero-forcing precoder is made from `prediction`, and the signal passes through `channel`.
    The users share the power equally. Each is scaled to unit mean power, so `snr_db` is what one
    antenna would give one user with all of it. Subcarriers that are zero for all don't count.

    >>> apart = torch.eye(2, dtype=torch.complex64)[..., None, None]
    >>> sum_rate(apart, apart, snr_db=0).round(decimals=3)
    tensor([2.])
    """
    if prediction.shape != channel.shape or channel.ndim < 4:
        raise InputError(
            "the prediction and the channel must both be [..., users, antennas, steps, "
            f"subcarriers], not {tuple(prediction.shape)} and {tuple(channel.shape)}"
        )
    users, antennas = channel.shape[-4:-2]
    if users > antennas:
        raise InputError(f"zero-forcing can't serve {users} users with {antennas} antennas")
    seen, true = (h.to(torch.complex128) for h in (prediction, channel))
    live = true.ne(0).any(-3, keepdim=True)
    true = _unit(true, (-3, -2, -1)) * (antennas * live.sum((-2, -1), keepdim=True)).sqrt()
    seen, true = (h.movedim((-4, -3), (-2, -1)) for h in (_unit(seen, (-3,)), true))
    gram = seen @ seen.mH + _RIDGE * torch.eye(users, device=seen.device)
    beams = _unit(torch.linalg.solve(gram, seen), (-1,))
    received = (true @ beams.mH).abs().square() * (10 ** (snr_db / 10) / users)
    wanted = received.diagonal(dim1=-2, dim2=-1)
    rates = torch.log2(1 + wanted / (1 + received.sum(-1) - wanted)).sum(-1)
    return (rates.sum(-1) / live.any(-4).sum((-3, -1)).clamp(min=1)).float()


def _step_energy(channel: Tensor) -> Tensor:
    parts = torch.view_as_real(channel.resolve_conj())
    return torch.linalg.vector_norm(parts, dim=(-2, -1)).square().sum(-2)


def _unit(values: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Scaled to unit energy over `axes`; zeros stay."""
    norm = (values.real.square() + values.imag.square()).sum(axes, keepdim=True).sqrt()
    return values / norm.masked_fill(norm == 0, 1)


def _at_best_delay(products: Tensor) -> Tensor:
    """The largest sum of `[..., K]` under a phase ramp: a grid's best, then Newton's steps."""
    count = products.shape[-1]
    grid = _DELAY_OVERSAMPLING * count
    tones = torch.arange(count, dtype=torch.float64, device=products.device) - (count - 1) / 2
    slope = torch.fft.fft(products, grid).abs().argmax(-1, keepdim=True).double() / grid
    products = products * torch.exp(-2j * torch.pi * slope * tones)
    for _ in range(_NEWTON_STEPS):
        value, first, second = ((products * tones**n).sum(-1, keepdim=True) for n in range(3))
        curvature = (value.conj() * second).real - first.abs().square()
        step = torch.where(curvature > 0, (value.conj() * first).imag / curvature, 0)
        products = products * torch.exp(-1j * step.clamp(-torch.pi / grid, torch.pi / grid) * tones)
    return products.sum(-1)
