import h5py
import numpy as np
import pytest
import scipy.io

from channelkan_fast.data import FileOptions
from channelkan_fast.data.files import writing
from channelkan_fast.data.files.containers import list_variables
from channelkan_fast.data.files.layout import find_layout
from channelkan_fast.data.opening import last_snapshots, open_channel
from channelkan_fast.data.predicting import write_predictions
from tests.data.saving import as_matlab, llm4cp, noise, save_npy, save_v73

H = noise(20, 4, 18, 6)

# How a channel is stored, and the axes to pass for it.
LAYOUTS = {
    "own": (lambda x: x, None),
    "llm4cp": (llm4cp, None),
    "dropped": (lambda x: as_matlab(llm4cp(x, panel=(4, 1, 1))), None),
    "sionna": (lambda x: x.reshape(5, 2, 2, 2, 2, -1, 6).swapaxes(2, 3), None),
    "recording": (lambda x: x[0].transpose(1, 2, 0), "time,subcarrier,antenna"),
    "parts": (lambda x: np.stack([x.real, x.imag]).T, "subcarrier,time,antenna,sample,complex"),
}


def predict(source, out, axes=None):
    options = FileOptions(axes=axes)
    variable, _ = open_channel(source, options)
    past = last_snapshots(variable, find_layout(variable, axes), 16, options)
    return write_predictions(past, lambda history: 2 * history[:, :, :3], 3, out)


def load(path):
    if path.suffix == ".npy":
        return np.load(path)
    if not h5py.is_hdf5(path):
        return scipy.io.loadmat(path)["prediction"]
    with h5py.File(path) as file:
        stored = file["prediction"][()]
    if path.suffix == ".h5":
        return stored
    assert scipy.io.matlab.matfile_version(path) == (2, 0)
    return (stored["real"] + 1j * stored["imag"] if stored.dtype.names else stored).T


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("suffix", [".npy", ".h5", ".mat"])
def test_the_output_has_the_inputs_layout(layout, suffix, tmp_path, any_size, monkeypatch):
    if any_size == "large":
        monkeypatch.setattr(writing, "MAT_V5_BYTES", 0)
    store, axes = LAYOUTS[layout]
    if layout in ("llm4cp", "dropped"):
        source = save_v73(tmp_path / "H_U_his.mat", H=store(H))
    else:
        source = save_npy(tmp_path / "in.npy", store(H))
    out, expected = tmp_path / f"out{suffix}", store(2 * H[:, :, 2:5])
    assert predict(source, out, axes) == expected.shape == list_variables(out)[0].shape
    np.testing.assert_array_equal(load(out), expected)
    assert h5py.is_hdf5(out) == (suffix == ".h5" or (suffix, any_size) == (".mat", "large"))
