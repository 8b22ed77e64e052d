import h5py
import numpy as np
import pytest

from channelkan_fast import InputError
from channelkan_fast.data import FileOptions, open_dataset
from tests.cli.running import run
from tests.data.saving import noise, read_all, save_hdf5, save_npy, save_v5

H, OTHER = noise(5, 2, 28, 6), noise(5, 2, 28, 6, seed=1)
PAST, FUTURE, SPEEDS = H[:, :, :24], H[:, :, 24:], np.arange(5.0)


def opened(path, **options):
    return open_dataset(path, FileOptions(**options))


@pytest.mark.parametrize(
    ("history", "target"),
    [
        ("history", "targets"),
        ("history", "future"),
        ("H", "H_future"),
        ("csiPast", "csiFuture"),
        ("X", "Labels"),
        ("H_history", "ground_truth"),
        ("run/H", "run/H_target"),
        ("history/H", "future/H"),
    ],
)
def test_targets_are_known_by_their_usual_names(history, target, tmp_path):
    path = save_hdf5(tmp_path / "a.h5", **{history: PAST, target: FUTURE})
    np.testing.assert_array_equal(read_all(opened(path)), H)


def test_the_targets_of_another_group_and_class_labels_are_not_taken(tmp_path):
    arrays = {"a/history": H, "b/history": PAST, "b/future": FUTURE, "labels": np.ones((5, 3))}
    path = save_hdf5(tmp_path / "a.h5", **arrays)
    assert opened(path, variable="a/history").future is None
    np.testing.assert_array_equal(read_all(opened(path, variable="b/history")), H)


@pytest.mark.parametrize(
    "arrays",
    [{"H": PAST, "H_future": FUTURE}, {"H": FUTURE, "pilots": noise(3, 3)}, {"G": FUTURE}],
    ids=["a copy of the history", "another array", "alone"],
)
def test_a_target_file_gives_its_targets(arrays, tmp_path):
    history, target = save_v5(tmp_path / "a.mat", H=PAST), save_v5(tmp_path / "c.mat", **arrays)
    np.testing.assert_array_equal(read_all(opened(history, target=target)), H)


@pytest.mark.parametrize("arrays", [{"H": PAST, "G": FUTURE}, {"future": FUTURE, "truth": FUTURE}])
def test_a_target_file_with_two_candidates_is_refused(arrays, tmp_path):
    history, target = save_v5(tmp_path / "a.mat", H=PAST), save_v5(tmp_path / "c.mat", **arrays)
    with pytest.raises(InputError, match=r"several.*--target-variable"):
        opened(history, target=target)


def test_what_may_be_the_targets_is_never_passed_over(tmp_path):
    path = save_hdf5(tmp_path / "a.h5", history=PAST, y=FUTURE)
    with pytest.raises(InputError, match=r"--target-variable y, or pass --no-targets"):
        opened(path)
    np.testing.assert_array_equal(read_all(opened(path, target_variable="y")), H)
    assert len(opened(path, no_targets=True)) == 5 * 5

    path = save_npy(tmp_path / "run_history.npy", PAST)
    run("predict", path, "--model", "hold", "--out", tmp_path / "run_future.npy")
    assert opened(path).future is None
    save_npy(tmp_path / "run_future.npy", FUTURE)
    with pytest.raises(InputError, match=r"--target .*run_future\.npy"):
        opened(path)


@pytest.mark.parametrize(
    ("speeds", "expected"),
    [
        ({"test/speed_kmh": SPEEDS, "train/speed_kmh": SPEEDS + 1, "speed_kmh": 3}, SPEEDS),
        ({"meta/Speed_kmh": SPEEDS}, SPEEDS),
        ({"speed_kmh": 3}, [3] * 5),
        ({"train/speed_kmh": SPEEDS}, None),
    ],
)
def test_speeds_come_from_the_historys_own_group(speeds, expected, tmp_path):
    path = save_hdf5(tmp_path / "a.h5", **{"test/H": H, "train/H": OTHER}, **speeds)
    np.testing.assert_equal(opened(path, variable="test/H").user_speeds, expected)


def test_hidden_files_leave_a_folder_unambiguous(tmp_path):
    for name, part in [("x_history.npy", PAST), ("x_target.npy", FUTURE)]:
        save_npy(tmp_path / name, part)
        (tmp_path / f"._{name}").write_bytes(b"\x00\x05\x16\x07")
    np.testing.assert_array_equal(read_all(opened(tmp_path)), H)


def test_targets_may_be_a_soft_link(tmp_path):
    arrays = {"run/history": PAST, "store/y": FUTURE}
    with h5py.File(path := save_hdf5(tmp_path / "a.h5", **arrays), "r+") as file:
        file["run/target"], file["run/default"] = map(h5py.SoftLink, ["/store/y", "/run/history"])
    np.testing.assert_array_equal(read_all(opened(path)), H)
