"""No command replaces its input, what pairs with it, or a file of another kind."""

import shutil

import h5py
import numpy as np
import pytest

from tests.cli.running import refusal, run
from tests.data.saving import FORMAT_1, fading, llm4cp, save_hdf5, save_npy, save_v5, save_v73

H = fading(users=10, subcarriers=8)
COMMANDS = {
    "train": ["train", "in.npy", "--steps", 10**9, "--out"],
    "report": ["evaluate", "in.npy", "--out"],
    "plot": ["inspect", "in.npy", "--plot"],
    "predict": ["predict", "in.npy", "--model", "hold", "--out"],
    "simulate": ["simulate", "--out"],
}
PRECIOUS = {
    "a.h5": lambda path: save_hdf5(path, H=H),
    "more.h5": lambda path: save_hdf5(path, prediction=H, H=H),
    "simulated.h5": lambda path: shutil.copy(FORMAT_1 / "data.h5", path),
    "y.npy": lambda path: save_npy(path, H[:, :, 16:]),
    "v5.mat": lambda path: save_v5(path, H=H),
    "v73.mat": lambda path: save_v73(path, H=H),
    "model.safetensors": lambda path: shutil.copy(FORMAT_1 / "model.safetensors", path),
    "a.resume": lambda path: shutil.copy(FORMAT_1 / "unfinished.safetensors.resume", path),
    "settings.json": lambda path: path.write_text('{"rate": 1}'),
    "notes.svg": lambda path: path.write_text("notes"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_npy(tmp_path / "in.npy", H)
    return tmp_path


def refused_with_nothing_changed(folder, *arguments):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    line = refusal(*arguments)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    return line


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("train", ["a.h5", "y.npy", "a.resume", "settings.json"]),
        ("report", ["model.safetensors", "settings.json", "v5.mat"]),
        ("plot", ["notes.svg"]),
        ("predict", ["a.h5", "more.h5", "simulated.h5", "y.npy", "v5.mat", "v73.mat"]),
        ("simulate", ["a.h5"]),
    ],
)
def test_a_file_of_another_kind_stays(command, names, folder):
    for name in names:
        PRECIOUS[name](folder / name)
        line = refused_with_nothing_changed(folder, *COMMANDS[command], name)
        assert line.startswith(f"error: {name} is a")
        assert "would be replaced" in line


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("report", "a.json"),
        ("plot", "a.svg"),
        *(("predict", n) for n in ("a.npy", "a.mat", "a.h5")),
    ],
)
def test_an_empty_file_or_an_earlier_output_is_replaced(command, name, folder):
    (folder / name).touch()
    assert run(*COMMANDS[command], name).code == 0
    earlier = (folder / name).read_bytes()
    assert run(*COMMANDS[command], name, "--subcarriers", "0:4").code == 0
    assert (folder / name).read_bytes() != earlier != b""


def test_predict_takes_no_name_that_pairs_with_its_input(folder):
    save_npy(folder / "run_history.npy", H[:, :, :16])
    save_npy(folder / "run_target.npy", H[:, :, 16:])
    save_v73(folder / "H_U_his.mat", H=llm4cp(H[:, :, :16]))
    save_v73(folder / "H_U_pre.mat", prediction=llm4cp(H[:, :, 16:]))
    for history, out in [
        ("run_history.npy", "run_target.npy"),
        ("run_history.npy", "RUN_TARGET_FDD.npy"),
        ("H_U_his.mat", "H_U_pre.mat"),
        ("H_U_his.mat", folder / "H_D_pre.mat"),
    ]:
        line = refused_with_nothing_changed(folder, "predict", history, "--out", out)
        assert "the name of the targets" in line


def test_predict_keeps_a_file_that_its_input_links_to(folder):
    save_hdf5(folder / "store.h5", prediction=H)
    with h5py.File(folder / "a.h5", "w") as file:
        file["history"] = h5py.ExternalLink("store.h5", "prediction")
    line = refused_with_nothing_changed(folder, "predict", "a.h5", "--out", "store.h5")
    assert "one of the inputs" in line
    assert run("predict", "a.h5", "--model", "hold", "--out", "b.npy").code == 0
    np.testing.assert_array_equal(np.load("b.npy")[:, :, 0], H[:, :, -1])
