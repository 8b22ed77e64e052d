import h5py
import numpy as np
import pytest

from tests.cli.running import refusal, run
from tests.data.saving import SHARED, fading, needs_shared, save_hdf5, save_npy, save_npz


def test_it_lists_reads_and_plots(tmp_path):
    channel = fading()
    path = save_npz(tmp_path / "[red]$\\x$.npz", **{"[b]H": channel, "t": np.arange(3)})
    result = run("inspect", path, "--plot", tmp_path / "plot.png")
    assert result.code == 0
    for text in [
        "[b]H      (6, 4, 20, 12)  complex64",
        "[red]$\\x$.npz, read as [sample 6, antenna 4, time 20, subcarrier 12]",
        f"Mean power   {np.mean(abs(channel) ** 2):.3g}",
        "No junk subcarriers",
    ]:
        assert text in result.out
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_terabyte_is_only_sampled(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("H", (4 * 10**6, 32, 20, 48), np.complex64, chunks=(1, 1, 20, 48))
    result = run("inspect", tmp_path / "a.h5")
    assert "(4000000, 32, 20, 48)" in result.out
    assert "sample of 64 x 4 x 20" in result.out
    assert "all zeros" in result.out


def test_an_assumed_layout_is_said_aloud(tmp_path):
    result = run("inspect", save_npy(tmp_path / "a.npy", np.ones((50, 12), complex)))
    assert "ambiguous" in result.out
    assert "assumes --axes time,subcarrier." in result.out
    assert "The channel is constant" in result.out


def test_the_list_comes_even_when_nothing_can_be_read(tmp_path):
    path = save_hdf5(tmp_path / "a.h5", up=fading(), down=fading())
    assert "down" in run("inspect", path).out
    assert "--variable" in refusal("inspect", path)
    assert run("inspect", path, "--variable", "up").code == 0


@needs_shared
@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("quadriga", ["LLM4CP's layout", "H_U_pre_test.mat", "No junk subcarriers"]),
        ("wifi/intel5300.npz", ["--axes time,subcarrier,antenna,antenna", "A random phase"]),
        ("wifi/nexmon.mat", ["Junk subcarriers: 0:2,128", "Pass --subcarriers 134:"]),
        ("wifi/intel_cells.mat", ["(26, 2, 3, 30)", "--axes time,antenna,antenna,subcarrier"]),
        ("matlab/complex_v7.3.mat", ["(1, 7)", "vector", "too short"]),
    ],
)
def test_outside_data(name, texts):
    result = run("inspect", SHARED / name)
    assert result.code == 0
    for text in texts:
        assert text in result.out
