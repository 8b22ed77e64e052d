"""Models as a user would write them."""

import torch
from torch import nn


class Filter(nn.Module):
    """Has what ours lack: complex, frozen, unused, tied and lazy weights, buffers and dropout."""

    def __init__(self, history=8, horizon=2):
        super().__init__()
        self.taps = nn.Parameter(torch.zeros(horizon, history, dtype=torch.complex64))
        self.tied, self.unused = self.taps, nn.Parameter(torch.ones(2, 2))
        self.frozen = nn.Parameter(torch.ones(()), requires_grad=False)
        self.gain = nn.Sequential(nn.BatchNorm1d(1), nn.Dropout(0.2), nn.LazyLinear(1))

    def forward(self, history):
        gain = self.frozen + 0.01 * self.gain(history[:, 0, 0, :1].abs())
        return self.taps @ history * gain[..., None, None]


def last_snapshot(horizon):
    return lambda history: history[:, :, [-1] * horizon]


def wrong_shape():
    return nn.Identity()


def needs_more(width):
    return nn.Linear(width, width)
