"""Channels, and the many ways in which users save them."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import torch

SHARED = Path(__file__).parents[3] / "shared" / "data"
FORMAT_1 = Path(__file__).parents[1] / "format_1"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the outside data isn't here")


def noise(*shape, seed=0):
    values = np.random.default_rng(seed).standard_normal((*shape, 2), np.float32)
    return values.view(np.complex64)[..., 0]


def fading(users=6, antennas=4, steps=20, subcarriers=12, seed=0):
    """A few paths with their own Doppler shifts and delays, so that it can be predicted."""
    random = np.random.default_rng(seed)
    doppler, delay = random.uniform(-0.06, 0.06, (users, 6)), random.uniform(0, 0.4, (users, 6))
    in_time = np.exp(2j * np.pi * doppler[..., None] * np.arange(steps))
    in_frequency = np.exp(-2j * np.pi * delay[..., None] * np.arange(subcarriers))
    gains = noise(users, 6, antennas, seed=seed)
    return np.einsum("npa,npt,npk->natk", gains, in_time, in_frequency).astype(np.complex64)


def fields(array, real="real", imaginary="imag", kind="<f8", swapped=False):
    names = [imaginary, real] if swapped else [real, imaginary]
    pairs = np.empty(array.shape, [(name, kind) for name in names])
    pairs[real], pairs[imaginary] = array.real, array.imag
    return pairs


def as_matlab(array):
    """Without the trailing axes of length 1."""
    while array.ndim > 2 and array.shape[-1] == 1:
        array = array[..., 0]
    return array


def save_v73(path, chunks=True, **arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            stored = as_matlab(fields(array) if np.iscomplexobj(array) else array).T
            options = {"chunks": chunks, "compression": "gzip"} if chunks else {}
            dataset = file.create_dataset(name, data=stored, **options)
            dataset.attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("rb+") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


def save_v5(path, compressed=False, **arrays):
    with path.open("wb") as file:
        scipy.io.savemat(file, arrays, do_compression=compressed)
    return path


def save_hdf5(path, userblock=None, chunks=None, **arrays):
    with h5py.File(path, "w", userblock_size=userblock) as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, chunks=chunks)
    return path


def save_npy(path, array):
    with path.open("wb") as file:
        np.save(file, array)
    return path


def save_npz(path, **arrays):
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)
    return path


def save_pt(path, saved, **options):
    torch.save(saved, path, **options)
    return path


def llm4cp(channel, speeds=10, panel=(2, 1, 2)):
    """`[sample, antenna, time, subcarrier]` in LLM4CP's seven axes."""
    return np.moveaxis(channel, 1, -1).reshape(speeds, -1, *channel.shape[2:], *panel)


def read_all(dataset):
    """Every sample's history and target, joined in time."""
    return np.concatenate([np.concatenate([b.history, b.target], 2) for b in dataset.blocks()])
