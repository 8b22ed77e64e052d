import json
import subprocess
import sys
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch

from channelkan_fast import InputError
from channelkan_fast.data import open_dataset
from channelkan_fast.data.simulate import Scenario, simulate
from channelkan_fast.data.simulate import datasets as simulation
from channelkan_fast.reference import ar_forecast
from tests.cli.running import refusal, run
from tests.data.saving import FORMAT_1, noise, read_all

SMALL = Scenario(rows=1, columns=2, subcarriers=8)


def assert_mean_nmse(prediction, target, expected):
    """To three standard errors of the mean over users."""
    nmse = (abs(prediction - target) ** 2).sum((1, 2, 3)) / (abs(target) ** 2).sum((1, 2, 3))
    standard_error = nmse.std() / np.sqrt(len(nmse))
    assert abs(nmse.mean() - expected) < 3 * standard_error < 0.2 * expected


def test_the_default_cell_is_as_hard_as_llm4cps():
    pytest.importorskip("sionna")
    history, target = simulate(200, Scenario(speed="100"), seed=0).read(0, 200)
    assert_mean_nmse(history[:, :, -1:], target, 1.58)
    history, target = simulate(400, seed=0).read(0, 400)
    power = np.mean(abs(history) ** 2, (1, 2, 3), keepdims=True)
    noisy = history + noise(*history.shape) * np.sqrt(power / 2 * 10**-1.8)
    assert_mean_nmse(ar_forecast(torch.tensor(noisy), 4).numpy(), target, 0.018)


def test_a_seed_gives_one_data_set(monkeypatch):
    pytest.importorskip("sionna")
    monkeypatch.setattr(simulation, "_BLOCK_SIZE", 30_000)  # two users in a block
    first, again, other = (read_all(simulate(5, SMALL, seed)) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert len({user.tobytes() for user in [*first, *other]}) == 10


# In a new process, since Sionna's import is one of the things that reseed.
CALLER = """
import sys, torch
from channelkan_fast.data.simulate import Scenario, simulate

def draws(between, device=sys.argv[1]):
    torch.manual_seed(5)
    between()
    return torch.rand(3, device=device).tolist()

def sionnas_draws(between, device=sys.argv[1]):
    from sionna.phy import config
    config.seed = 5
    generators = config.torch_rng(device), config.np_rng, config.py_rng
    first = config.np_rng.random(), config.py_rng.random()
    between()
    assert generators == (config.torch_rng(device), config.np_rng, config.py_rng)
    ours = torch.rand(3, device=device, generator=generators[0]).tolist()
    return config.seed, first, ours, config.np_rng.random(), config.py_rng.random()

for run in (draws, draws, sionnas_draws):
    for cell in (Scenario(rows=1, columns=1, channel=name) for name in ("cdl-d", "uma")):
        assert run(lambda: simulate(2, cell, seed=1)) == run(lambda: None)
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_the_callers_generators_are_left_alone(device):
    pytest.importorskip("sionna")
    subprocess.run([sys.executable, "-c", CALLER, device], check=True)


def test_the_command_writes_what_the_function_returns(tmp_path):
    pytest.importorskip("sionna")
    options = "--users 3 --speed 0,50 --rows 1 --columns 3 --polarisations 1 --subcarriers 7 "
    options += "--history 9 --horizon 2 --antenna omni --los --fdd --seed 4 --period-ms 1 "
    options += "--carrier-ghz 3.5 --spacing-khz 30"
    assert run("simulate", "--out", tmp_path / "a.h5", *options.split()).code == 0
    scenario = Scenario("0,50", 3.5, 7, 30, 1, 3, 1, 1, 9, 2, "omni", los=True, fdd=True)
    data = open_dataset(tmp_path / "a.h5")
    np.testing.assert_array_equal(read_all(data), read_all(simulate(3, scenario, seed=4)))
    assert (list(data.speeds), data.other_band, data.history) == ([0, 50, 0], True, 9)
    standing = data.read(0, 1)[0]
    np.testing.assert_allclose(standing[:, :, -1], standing[:, :, 0], rtol=1e-5)
    with h5py.File(tmp_path / "a.h5") as file:
        assert file.attrs["channelkan_format_version"] == 1
        assert json.loads(file.attrs["settings"])["carrier_ghz"] == 3.5


def test_without_a_seed_each_file_has_new_users_and_says_how_to_repeat_them(tmp_path):
    pytest.importorskip("sionna")
    options = ["--speed", 60, "--rows", 1, "--columns", 1, "--out", tmp_path / "a.h5"]

    def simulated(*more):
        printed = run("simulate", *options, *more).err.split("--seed ")[1]
        with h5py.File(tmp_path / "a.h5") as file:
            assert json.loads(file.attrs["settings"])["seed"] == int(printed)
            return int(printed), {user.tobytes() for user in file["history"]}

    (seed, first), (_, second) = simulated("--users", 3), simulated("--users", 3)
    assert len(first | second) == 6
    assert simulated("--users", 3, "--seed", seed) == (seed, first)


def test_impairments_change_the_history_of_the_same_users(tmp_path, monkeypatch):
    pytest.importorskip("sionna")
    monkeypatch.setattr(simulation, "_BLOCK_SIZE", 30_000)
    options = "--users 3 --rows 1 --columns 2 --subcarriers 8 --seed 1 --phase-deg 180 --loss 0.3"
    assert run("simulate", "--out", tmp_path / "a.h5", *options.split()).code == 0
    history, target = open_dataset(tmp_path / "a.h5").read(0, 3)
    clean, future = simulate(3, SMALL, seed=1).read(0, 3)
    np.testing.assert_array_equal(target, future)
    present = history != 0
    assert 0.5 < present.mean() < 0.9
    np.testing.assert_allclose(abs(history), abs(clean) * present, rtol=1e-5)
    assert np.angle(history / clean).std() > 1


def test_a_delay_line_has_its_spread_and_a_band_above():
    pytest.importorskip("sionna")
    line = replace(SMALL, channel="cdl-c", speed="0", user_antennas=2, subcarriers=16)
    wide, _ = simulate(2, replace(line, delay_spread_ns=100), seed=0).read(0, 2)
    assert wide.shape == (2, 8, 16, 16)
    assert not np.allclose(wide[:, :4], wide[:, 4:], rtol=0.1)
    # Half the spacing at twice the spread is the same channel.
    halves = replace(line, delay_spread_ns=200, spacing_khz=90, subcarriers=4, fdd=True)
    lower, upper = simulate(2, halves, seed=0).read(0, 2)
    np.testing.assert_allclose(lower, wide[..., 6:10], atol=1e-4)
    np.testing.assert_allclose(upper, wide[..., :4, 10:14], atol=1e-4)


def test_a_range_of_speeds():
    speeds = Scenario(speed="30:60").speeds(500, np.random.default_rng(0))
    assert 30 <= speeds.min() < 31 < 59 < speeds.max() <= 60


@pytest.mark.parametrize("speed", ["fast", "-1", "nan", "60:30", "1:2:3", "", "1e9"])
def test_wrong_speeds(speed):
    with pytest.raises(InputError, match="the speed must be"):
        Scenario(speed=speed)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--users 0", "number of users"),
        ("--users 10000000 --subcarriers 16000", "No space left"),
        ("--rows 100 --columns 100", "number of antennas"),
        ("--carrier-ghz 2.4e9", "carrier in GHz"),
        ("--period-ms nan", "pilot period"),
        ("--seed -1", "seed"),
        ("--channel rma --carrier-ghz 60", "carrier in GHz"),
        ("--channel cdl-a --los", "line of sight"),
        ("--delay-spread-ns 100", "for CDL"),
        ("--channel cdl-a --delay-spread-ns 0", "delay spread"),
        ("--loss 30", "probability"),
        ("--phase-deg nan", "phase in degrees"),
    ],
)
def test_a_refusal_leaves_earlier_output(options, cause, tmp_path):
    out = tmp_path / "a.h5"
    earlier = (FORMAT_1 / "data.h5").read_bytes()
    out.write_bytes(earlier)
    assert cause in refusal("simulate", "--out", out, *options.split())
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [earlier]
