import itertools
import os
import resource
import shutil
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from channelkan_fast import InputError
from channelkan_fast.data import Dataset, FileOptions, Sampler, open_dataset
from channelkan_fast.data.sampler import STEPS_AHEAD
from channelkan_fast.data.storage import tracks
from tests.data.saving import llm4cp, noise, read_all, save_npy, save_v73

H = noise(20, 4, 20, 6)


def in_memory(channel=H, **extras):
    return Dataset.from_arrays(channel[:, :, :16], channel[:, :, 16:], **extras)


def numbered_recording(folder, steps):
    path = save_npy(folder / "a.npy", np.arange(steps)[:, None] * np.ones(3, np.complex64))
    return open_dataset(path, FileOptions(axes="time,subcarrier"))


def test_a_split_shares_no_user_and_keeps_the_speeds(any_size):
    rest, chosen = in_memory(speeds=np.arange(20)).split(0.25, seed=3)
    assert (len(rest), len(chosen)) == (15, 5)
    assert sorted([*rest.speeds, *chosen.speeds]) == list(range(20))
    np.testing.assert_array_equal(read_all(chosen), H[chosen.speeds.astype(int)])
    assert list(in_memory().split(0.25, seed=3)[1].users) == list(chosen.users)
    assert list(in_memory().split(0.25, seed=4)[1].users) != list(chosen.users)


def test_a_split_of_a_large_file_reads_scattered_users(tmp_path, any_size):
    chosen = open_dataset(save_npy(tmp_path / "a.npy", H.astype(complex))).split(0.2, seed=0)[1]
    np.testing.assert_array_equal(read_all(chosen), H[chosen.users])


def test_the_windows_of_one_user_stay_on_one_side(tmp_path):
    channel = np.arange(4)[:, None, None, None] * np.ones((4, 2, 30, 5), np.complex64)
    rest, chosen = open_dataset(save_npy(tmp_path / "a.npy", channel)).split(0.25, seed=0)
    assert (len(rest), len(chosen)) == (33, 11)
    assert not set(read_all(rest).ravel()) & set(read_all(chosen).ravel())


@pytest.mark.parametrize(
    ("steps", "fraction", "cut"), [(300, 0.1, 270), (45, 0.1, 25), (40, 0.9, 20)]
)
def test_a_recording_is_split_by_time(steps, fraction, cut, tmp_path):
    early, late = numbered_recording(tmp_path, steps).split(fraction, seed=0)
    assert set(read_all(early).real.ravel()) == set(range(cut))
    assert set(read_all(late).real.ravel()) == set(range(cut, steps))


def test_too_little_to_split(tmp_path):
    with pytest.raises(InputError, match="recording of 40 snapshots"):
        numbered_recording(tmp_path, 39).split(0.1, seed=0)
    with pytest.raises(InputError, match="between 0 and 1"):
        in_memory().split(1, seed=0)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e60])
@pytest.mark.parametrize("container", ["npy", "mat"])
def test_nan_and_inf_are_located(bad, container, tmp_path, any_size):
    spoilt = H.astype(np.complex128 if bad == 1e60 else np.complex64)
    spoilt[13, 2, 17, 5] = complex(0, bad)
    if container == "npy":
        path, place = save_npy(tmp_path / "a.npy", spoilt), "sample 13, at snapshot 17"
    else:
        path = save_v73(tmp_path / "H_U_his.mat", H=llm4cp(spoilt))
        place = r"sample 13, which is \(6, 1\) on the sample axes, at snapshot 17"
    with pytest.raises(InputError, match=f"NaN or Inf in {place}"):
        read_all(open_dataset(path))
    with pytest.raises(InputError, match=f"NaN or Inf in {place}"):
        Sampler(open_dataset(path), 2, seed=0)


def test_arrays_must_match():
    with pytest.raises(InputError, match=r"must be \[n, A, T, K\]"):
        Dataset.from_arrays(H, H[:, :2])
    with pytest.raises(InputError, match="one entry for each"):
        in_memory(speeds=[1])


def test_a_read_is_the_callers_own():
    data = in_memory()
    data.read(0, 20)[0][:] = 0
    np.testing.assert_array_equal(read_all(data), H)


def test_scratch_files_leave_nothing_and_a_full_disk_is_named(tmp_path, monkeypatch):
    path, scratch = save_v73(tmp_path / "a.mat", H=H), tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr(tracks, "MEMORY_SIZE", 100)
    sampler = Sampler(open_dataset(path), 2, seed=0)
    assert sampler.batch(0)[0].any()
    assert not list(scratch.iterdir())
    full = shutil.disk_usage(scratch)._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    with pytest.raises(InputError, match=r"No space left.*scratch.*TMPDIR"):
        Sampler(open_dataset(path), 2, seed=0)


def test_many_small_files_share_one_memory_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(tracks, "MEMORY_SIZE", 10 * H.size)
    path = save_npy(tmp_path / "a.npy", np.tile(H, (10, 1, 1, 1)))
    tracemalloc.start()
    samplers = [Sampler(open_dataset(path), 2, seed=0) for _ in range(10)]
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 4 * path.stat().st_size
    np.testing.assert_array_equal(samplers[0].batch(3)[0], samplers[-1].batch(3)[0])


class TestSampler:
    @pytest.mark.parametrize("links", [False, True])
    def test_a_batch_depends_on_the_seed_and_the_step_alone(self, links):
        sampler = Sampler(in_memory(), 8, seed=1, links=links)
        history, _ = sampler.batch(7)
        assert history.shape == (8, 1 if links else 4, 16, 6)
        assert not np.array_equal(sampler.batch(8)[0], history)
        assert not np.array_equal(Sampler(in_memory(), 8, 2, links).batch(7)[0], history)
        shares = [Sampler(in_memory(), 8, 1, links).batch(7, rank, 2)[0] for rank in range(2)]
        np.testing.assert_array_equal(np.concatenate(shares), history)
        with pytest.raises(InputError, match="evenly"):
            sampler.batch(0, 0, 3)

    @pytest.mark.parametrize("amplitude", [1e-15, 1, 1e15])
    def test_links_come_from_different_users_scaled_by_the_whole_user(self, amplitude):
        channel = H * np.float32([1, 2, 3, 4])[:, None, None]
        unit = channel / np.sqrt(np.mean(abs(channel[:, :, :16]) ** 2, (1, 2, 3), keepdims=True))
        batch = np.concatenate(Sampler(in_memory(channel * amplitude), 20, 0, True).batch(0), 2)
        matches = np.isclose(batch[:, None], unit, atol=1e-5).all((3, 4))
        links, users, antennas = matches.nonzero()
        assert list(links) == sorted(users) == list(range(20))
        assert set(antennas) == {0, 1, 2, 3}

    def test_it_draws_only_from_its_side_of_a_split(self, tmp_path):
        early, _ = numbered_recording(tmp_path, 60).split(0.4, seed=0)
        history, target = Sampler(early, 500, seed=0).batch(0)
        spacing = (target[:, 0, 1, 0] - target[:, 0, 0, 0]).real
        assert set(np.round(target[:, 0, -1, 0].real / spacing)) == set(range(19, 36))
        np.testing.assert_allclose(np.mean(abs(history) ** 2, (1, 2, 3)), 1, rtol=1e-5)

    @pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="this system takes no hints")
    def test_from_a_busy_disk_it_asks_ahead_for_what_it_will_read(self, tmp_path, monkeypatch):
        monkeypatch.setattr(tracks, "MEMORY_SIZE", 100)
        sampler = Sampler(open_dataset(save_npy(tmp_path / "a.npy", H)), 3, seed=0, links=True)
        asked, read, blocks, preadv = [], [], itertools.count(1), os.preadv

        def noting(descriptor, buffers, offset):
            read.append((offset, len(buffers[0])))
            return preadv(descriptor, buffers, offset)

        monkeypatch.setattr(
            resource, "getrusage", lambda _: SimpleNamespace(ru_inblock=next(blocks))
        )
        monkeypatch.setattr(os, "posix_fadvise", lambda _, *run: asked.append(run[:2]))
        sampler.batch(0)
        monkeypatch.setattr(os, "preadv", noting)
        sampler.batch(STEPS_AHEAD)
        assert len(read) == 6
        assert asked[:6] == read

    def test_a_silent_user_stays_zero(self):
        assert not np.concatenate(Sampler(in_memory(0 * H), 4, 0).batch(0), 2).any()
