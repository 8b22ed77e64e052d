"""Small data sets that a model can learn from in a few steps."""

import numpy as np

from channelkan_fast import Config
from channelkan_fast.data import Dataset

SIZES = {"history": 8, "horizon": 2, "subcarriers": 6}


def fading(users=24, antennas=2, history=8, horizon=2, subcarriers=6, seed=0):
    """`[user, antenna, time, subcarrier]`: two paths, each with its own Doppler shift."""
    random = np.random.default_rng(seed)
    gains = random.normal(size=(users, antennas, 1, subcarriers, 2, 2)) @ [1, 1j]
    turns = random.uniform(-0.08, 0.08, (users, 1, 1, 1, 2))
    times = np.arange(history + horizon)[:, None, None]
    return (gains * np.exp(2j * np.pi * turns * times)).sum(-1).astype(np.complex64)


def dataset(speeds=None, other_band=False, **sizes):
    channel, history = fading(**sizes), sizes.get("history", SIZES["history"])
    return Dataset.from_arrays(channel[:, :, :history], channel[:, :, history:], speeds, other_band)


def small_config(preset="paper", **changes):
    return Config.preset(preset, **(SIZES | {"channels": (8,)} | changes))


def saved(folder, name="data.npz", **sizes):
    """A file with a history, its targets and two speeds."""
    channel, history = fading(**sizes), sizes.get("history", SIZES["history"])
    speeds = np.resize([10.0, 50.0], len(channel))
    path = folder / name
    np.savez(
        path, history=channel[:, :, :history], target=channel[:, :, history:], speed_kmh=speeds
    )
    return path
