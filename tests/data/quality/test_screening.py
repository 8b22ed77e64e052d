"""A misread file is refused, and the option that is named then gives the clean file's samples."""

import re

import numpy as np
import pytest

from channelkan_fast import InputError
from channelkan_fast.data import FileOptions, open_dataset
from channelkan_fast.data.files.layout import OWN_AXES
from tests.cli.running import refusal, run
from tests.data.saving import (
    SHARED,
    fields,
    needs_shared,
    noise,
    read_all,
    save_hdf5,
    save_npy,
    save_npz,
)


def rays(users=8, antennas=8, steps=20, subcarriers=48, doppler=0.05, delay=0.05, spread=1.0):
    """A linear array; `doppler` and `delay` are in cycles for each snapshot and subcarrier."""
    random, shape = np.random.default_rng(0), (users, 12)
    angles = random.uniform(-1, 1, (users, 1)) + spread * random.normal(size=shape)
    cycles = [
        (np.sin(angles) / 2, antennas),
        (doppler * np.cos(random.uniform(0, 2 * np.pi, shape)), steps),
        (-random.exponential(delay, shape), subcarriers),
    ]
    waves = [np.exp(2j * np.pi * each[..., None] * np.arange(count)) for each, count in cycles]
    channel = np.einsum("np,npa,npt,npk->natk", noise(*shape), *waves, optimize=True)
    return (channel / 5).astype(np.complex64)


H = rays()
GOOD = {
    "plain": H,
    "noisy": H + noise(*H.shape),
    "static": rays(doppler=0),
    "fast": rays(doppler=0.45),
    "aliased": rays(doppler=3, spread=0.3),
    "one antenna": rays(antennas=1),
    "one static link": rays(users=1, antennas=1, doppler=0),
    "few subcarriers": rays(subcarriers=3, steps=40),
    "flat": rays(delay=0),
    "far subcarriers": rays(delay=2),
    "mirrored delays": H.conj(),
    "random phase": H * np.exp(10j * noise(8, 1, 20, 1).real),
    "zero guards": H * (abs(np.arange(48) - 24) < 5),
    "unequal users": H * np.logspace(-12, 12, 8, dtype=np.float32)[:, None, None, None],
    "gaussian": noise(*H.shape),
    "uniform": np.random.default_rng(0).random((*H.shape, 2)) @ [1, 1j],
    "constant": np.full(H.shape, 1 + 1j),
    "a receding tone": np.exp(-0.3j * np.arange(20))[:, None] * np.ones(H.shape),
}


def advised(path, **options):
    """The data set as opened with the first option that the refusal names."""
    with pytest.raises(InputError) as refused:
        open_dataset(path, FileOptions(**options))
    name, value = re.search(r"--(axes|subcarriers|iq-offset) (\S+)", str(refused.value)).groups()
    advice = {"iq_offset": float(value)} if name == "iq-offset" else {name: value}
    return open_dataset(path, FileOptions(**options, **advice))


@pytest.mark.parametrize("name", GOOD)
def test_good_data_is_neither_refused_nor_changed(name, tmp_path):
    channel = GOOD[name].astype(np.complex64)
    data = open_dataset(save_npy(tmp_path / "a.npy", channel))
    np.testing.assert_array_equal(data.read(0, 1)[0], channel[:1, :, :16])


@pytest.mark.parametrize("order", [(0, 1, 3, 2), (0, 2, 1, 3), (0, 2, 3, 1), (0, 3, 2, 1)])
@pytest.mark.parametrize("apart", [False, True], ids=["windows", "targets"])
def test_another_order_is_refused_with_the_right_axes(order, apart, tmp_path):
    parts = {"history": H[:, :, :16], "target": H[:, :, 16:]} if apart else {"H": H}
    path = save_npz(tmp_path / "a.npz", **{k: v.transpose(order) for k, v in parts.items()})
    np.testing.assert_array_equal(read_all(advised(path)), H)


@pytest.mark.parametrize("ports", [(2, 4), (8, 1), (1, 8)])
@pytest.mark.parametrize("steps", [14, 28])
def test_the_5g_toolboxs_order_is_suggested(ports, steps, tmp_path):
    channel = rays(users=1, steps=steps, subcarriers=72)
    path = save_npy(tmp_path / "a.npy", channel.T.reshape(72, steps, *ports))
    data = advised(path, history=steps - 2, horizon=2)
    np.testing.assert_array_equal(read_all(data), channel)


def test_sionnas_seven_axes_are_tested_too(tmp_path):
    stored = H.reshape(8, 1, 1, 1, 8, 20, 48)
    np.testing.assert_array_equal(read_all(open_dataset(save_npy(tmp_path / "a.npy", stored))), H)
    swapped = save_npy(tmp_path / "b.npy", stored.swapaxes(5, 6))
    np.testing.assert_array_equal(read_all(advised(swapped)), H)


@needs_shared
@pytest.mark.parametrize("order", [(0, 1, 3, 2), (0, 2, 1, 3)])
@pytest.mark.parametrize("users", [slice(None), slice(30, 31)], ids=["all", "one"])
def test_quadrigas_channels_in_another_order(order, users, tmp_path):
    channel = read_all(open_dataset(SHARED / "quadriga"))[users]
    path = save_npy(tmp_path / "a.npy", channel.transpose(order))
    np.testing.assert_array_equal(read_all(advised(path)), channel)


def test_axes_are_always_obeyed(tmp_path):
    path = save_npy(tmp_path / "a.npy", H.swapaxes(2, 3))
    assert open_dataset(path, FileOptions(axes=OWN_AXES)).subcarriers == 20


@pytest.mark.parametrize("junk", [300, 300 * H[..., :3], 30 * noise(8, 8, 20, 3)])
@pytest.mark.parametrize("padding", [0, 5])
def test_junk_subcarriers(junk, padding, tmp_path):
    channel = H * (np.arange(8) >= padding)[:, None, None]
    spoilt = channel.copy()
    spoilt[:, padding:, :, [0, 1, 24]] = np.broadcast_to(junk, (8, 8, 20, 3))[:, padding:]
    path = save_npy(tmp_path / "a.npy", spoilt)
    np.testing.assert_array_equal(read_all(advised(path)), np.delete(channel, [0, 1, 24], 3))
    np.testing.assert_array_equal(read_all(open_dataset(path, FileOptions(as_is=True))), spoilt)


def test_junk_in_the_targets_alone(tmp_path):
    future = H[:, :, 16:] + 300 * (np.arange(48) == 0)
    path = save_npz(tmp_path / "a.npz", history=H[:, :, :16], target=future)
    np.testing.assert_array_equal(read_all(advised(path)), H[..., 1:])


def test_a_narrow_signal_in_a_noise_floor(tmp_path):
    channel = 0.003 * noise(8, 8, 20, 256)
    channel[..., 6:54] = H
    np.testing.assert_array_equal(read_all(advised(save_npy(tmp_path / "a.npy", channel))), H)


@pytest.mark.parametrize(
    ("zero", "form"), [(128, "fields"), (2048, "axis"), (2**31, "fields"), (128, "complex")]
)
def test_unsigned_iq(zero, form, tmp_path):
    counts = (20 * H).round().astype(complex)
    stored, kind = counts + zero * (1 + 1j), np.min_scalar_type(zero)
    array, axes = {
        "fields": (fields(stored, "I", "Q", kind), None),
        "axis": (stored[..., None].view(float).astype(kind), f"{OWN_AXES},complex"),
        "complex": (stored, None),
    }[form]
    path = save_hdf5(tmp_path / "a.h5", H=array)
    np.testing.assert_array_equal(read_all(advised(path, axes=axes)), counts)


@pytest.mark.parametrize(
    ("channel", "option"),
    [
        (H.swapaxes(2, 3), "--axes sample,antenna,subcarrier,time"),
        (H + 300 * (np.arange(48) == 0), "--subcarriers 1:48"),
        ((20 * H).round() + (128 + 128j), "--iq-offset 128"),
    ],
    ids=["order", "junk", "offset"],
)
def test_every_command_makes_the_checks(channel, option, tmp_path):
    path, out = save_npy(tmp_path / "a.npy", channel), tmp_path / "out.npy"
    assert option in run("inspect", path).out
    for command in (["evaluate"], ["train"], ["predict", "--model", "ar"]):
        assert option in refusal(*command, path, "--out", out)
    assert run("predict", path, "--model", "ar", "--out", out, *option.split()).code == 0
