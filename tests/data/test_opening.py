import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from channelkan_fast import InputError
from channelkan_fast.data import FileOptions, open_dataset
from tests.data.saving import (
    SHARED,
    llm4cp,
    needs_shared,
    noise,
    read_all,
    save_hdf5,
    save_npy,
    save_npz,
    save_pt,
    save_v5,
    save_v73,
)

H = noise(20, 4, 20, 6)
DOWNLINK = noise(20, 4, 4, 6, seed=1)


def opened(path, **options):
    return open_dataset(path, FileOptions(**options))


def save_llm4cp(folder, save=save_v73, panel=(2, 1, 2), suffix=".mat"):
    parts = {"H_U_his": H[:, :, :16], "H_U_pre": H[:, :, 16:], "H_D_pre": DOWNLINK}
    for name, part in parts.items():
        save(folder / f"{name}_test{suffix}", **{f"{name}_test": llm4cp(part, panel=panel)})
    return folder / f"H_U_his_test{suffix}"


@pytest.mark.parametrize("panel", [(2, 1, 2), (2, 2, 1), (4, 1, 1)])
def test_llm4cp_even_with_dropped_axes(panel, tmp_path, any_size):
    data = opened(save_llm4cp(tmp_path, panel=panel))
    np.testing.assert_array_equal(read_all(data), H)
    np.testing.assert_array_equal(data.speeds, np.repeat(np.arange(10, 101, 10), 2))
    assert not data.other_band


@pytest.mark.parametrize(("save", "suffix"), [(save_v5, ".MAT"), (save_npz, ".npz")])
def test_llm4cp_in_other_containers_from_its_folder(save, suffix, tmp_path):
    save_llm4cp(tmp_path, save, suffix=suffix)
    np.testing.assert_array_equal(read_all(opened(tmp_path)), H)


def test_llm4cp_fdd_targets(tmp_path):
    path = save_llm4cp(tmp_path)
    for data in [opened(path, fdd=True), opened(path, target=tmp_path / "H_D_pre_test.mat")]:
        assert data.other_band
        np.testing.assert_array_equal(data.read(0, 20)[1], DOWNLINK)
    (tmp_path / "H_U_pre_test.mat").unlink()
    with pytest.raises(InputError, match=r"no H_U_pre_test\.mat beside it"):
        opened(path)


def test_speeds_are_not_made_up(tmp_path):
    path = save_v73(tmp_path / "H_U_his_train.mat", H_U_his_train=llm4cp(H, speeds=4))
    assert opened(path).speeds is None


def test_csi_4cast(tmp_path, any_size):
    save_pt(tmp_path / "H_U_pred.pt", torch.tensor(H[:, :, 16:]))
    path = save_pt(tmp_path / "H_U_hist.pt", torch.tensor(H[:, :, :16]))
    np.testing.assert_array_equal(read_all(opened(path)), H)


def test_sionna_has_a_user_for_each_receiver_and_transmitter(tmp_path, any_size):
    # [batch, rx, tx, rx antenna, tx antenna, ...] to Sionna's order
    stored = H.reshape(5, 2, 2, 2, 2, 20, 6).swapaxes(2, 3)
    np.testing.assert_array_equal(read_all(opened(save_npy(tmp_path / "h.npy", stored))), H)


def test_targets_in_the_same_file(tmp_path):
    past, future = H[:, :, :16], H[:, :, 16:]
    path = save_npz(tmp_path / "a.npz", history=past, target=future, speed_kmh=np.arange(20))
    np.testing.assert_array_equal(read_all(opened(path)), H)
    np.testing.assert_array_equal(opened(path).speeds, np.arange(20))
    np.testing.assert_array_equal(read_all(opened(path, history=10, horizon=3)), H[:, :, 6:19])
    path = save_npz(tmp_path / "b.npz", x=past, y=future)
    with pytest.raises(InputError, match=r"several complex arrays, 'x'.*'y'.*--variable"):
        opened(path)
    np.testing.assert_array_equal(read_all(opened(path, variable="x", target_variable="y")), H)


@settings(max_examples=25)
@given(order=st.permutations(range(6)), matlab=st.booleans())
def test_axes_name_any_order(order, matlab, tmp_path_factory):
    names = ["sample", "antenna", "time", "subcarrier", "complex", "antenna"]
    parts = H.view(np.float32).reshape(*H.shape, 2, 1).transpose(order)
    path = (save_v73 if matlab else save_hdf5)(tmp_path_factory.mktemp("axes") / "a.h5", H=parts)
    data = opened(path, axes=",".join(names[axis] for axis in order))
    np.testing.assert_array_equal(read_all(data), H)


def test_a_recording_is_cut_into_every_window(tmp_path, any_size):
    recording = noise(400, 10, 2)
    path = save_hdf5(tmp_path / "a.h5", chunks=(8, 10, 2), csi=recording)
    data = opened(path, axes="time,subcarrier,antenna", subcarriers="7:,1:3", history=5, horizon=2)
    kept = recording[:, [7, 8, 9, 1, 2]].transpose(2, 0, 1)
    np.testing.assert_array_equal(read_all(data), [kept[:, i : i + 7] for i in range(394)])


def test_nan_on_subcarriers_that_are_left_out_does_no_harm(tmp_path):
    spoilt = H.copy()
    spoilt[..., 2] = np.nan
    data = opened(save_npy(tmp_path / "a.npy", spoilt), subcarriers=":2,3:")
    np.testing.assert_array_equal(read_all(data), np.delete(H, 2, axis=3))


@pytest.mark.parametrize(
    ("array", "options", "cause"),
    [
        (H.real, {}, "real-valued"),
        (H.real, {"axes": "sample,antenna,time,subcarrier"}, "real-valued"),
        (np.ones((5, 4, 20, 12, 2)), {}, "--axes sample,antenna,time,subcarrier,complex"),
        (H[0], {}, "ambiguous.*--axes"),
        (H[0, 0], {}, "ambiguous.*--axes time,subcarrier"),
        (H[0, 0, 0], {}, "vector"),
        (H[0, 0, :1], {}, "vector.*--axes subcarrier,time"),
        (llm4cp(H), {}, "ambiguous.*--axes speed,sample"),
        (noise(100, 64, 32, 2), {}, "ambiguous.*--axes time,subcarrier,antenna,antenna"),
        (noise(100, 2, 3, 30), {}, "too short.*--axes time,antenna,antenna,subcarrier"),
        (H[:0], {}, "empty"),
        (H[:, :, :12], {}, "too short.*12 snapshots"),
        (H, {"axes": "sample,time,subcarrier"}, "names 3 axes"),
        (H, {"axes": "sample,port,time,subcarrier"}, "unknown name 'port'"),
        (H, {"axes": "sample,time,time,subcarrier"}, "once each"),
        (H, {"axes": "sample,complex,time,subcarrier"}, "complex already"),
        (H.real, {"axes": "sample,complex,time,subcarrier"}, "length 2"),
        (H, {"subcarriers": "2:7"}, "outside the file's 0:6"),
        (H, {"subcarriers": "1-3"}, "ranges such as"),
        (H, {"subcarriers": "0:3,2:4"}, "overlap"),
        (H, {"variable": "G"}, "no variable 'G'"),
        (H, {"fdd": True}, "--target"),
        (H, {"history": 129}, "history must be from 1 to 128"),
        (H, {"horizon": 0}, "horizon must be"),
    ],
)
def test_refusals_name_the_cause(array, options, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        opened(save_npy(tmp_path / "a.npy", array), **options)


@pytest.mark.parametrize(
    ("target", "options", "cause"),
    [
        (H[:-1, :, 16:], {}, "differ only in time"),
        (H[:, 0, 16:], {}, "differ only in time"),
        (H[:, :, 16:].real, {}, "real-valued"),
        (H[:, :, 16:], {"horizon": 5}, "only 4 snapshots"),
        (H[:, :, 16:], {"history": 17}, "too short"),
    ],
)
def test_targets_must_fit(target, options, cause, tmp_path):
    save_npy(tmp_path / "run_target.npy", target)
    with pytest.raises(InputError, match=cause):
        opened(save_npy(tmp_path / "run_history.npy", H[:, :, :16]), **options)


def test_a_file_is_not_its_own_target(tmp_path):
    path = save_npy(tmp_path / "a.npy", H)
    with pytest.raises(InputError, match="both the history and the targets"):
        opened(path, target=path)


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ((10**6, 5000, 20, 48), "5,000 antennas"),
        ((10**6, 8, 20, 10**6), "1,000,000 subcarriers"),
        ((10**12, 8, 20, 48), "snapshots"),
    ],
)
def test_limits_are_checked_before_anything_is_read(shape, cause, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("H", shape, np.complex64, chunks=(1, 1, 20, 48))
    with pytest.raises(InputError, match=f"{cause}.*the limit is"):
        opened(tmp_path / "a.h5")


@needs_shared
def test_holding_scores_the_known_figures_on_outside_data():
    def hold(data):
        history, target = data.read(0, len(data))
        error = abs(history[:, :, -1:] - target) ** 2
        return error.sum((1, 2, 3)) / (abs(target) ** 2).sum((1, 2, 3))

    quadriga = opened(SHARED / "quadriga")
    assert hold(quadriga).mean() == pytest.approx(0.6426, abs=1e-4)
    assert hold(quadriga)[quadriga.speeds == 100].mean() == pytest.approx(1.3008, abs=1e-4)


@needs_shared
def test_matlabs_own_files_agree():
    options = {"axes": "subcarrier,time", "history": 6, "horizon": 1}
    v6, v7, v73 = (
        read_all(opened(SHARED / "matlab" / f"complex_{version}.mat", **options)).ravel()
        for version in ("v6", "v7", "v7.3")
    )
    assert list(v6) == list(v7) == list(v73) == [1, -1, 1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j, 1j]
