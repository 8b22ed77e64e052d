import os
import struct
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import torch

from channelkan_fast import InputError
from channelkan_fast.data import FileOptions, Sampler, open_dataset
from tests.cli.running import imported_by
from tests.data.saving import (
    fields,
    noise,
    read_all,
    save_hdf5,
    save_npy,
    save_npz,
    save_pt,
    save_v5,
    save_v73,
)

H = noise(5, 3, 20, 7)
OTHERS = {"speed": np.arange(5.0), "mask": np.ones((5, 7)), "gain": np.array([[1j]])}


def tensor(array):
    return torch.from_numpy(array.copy())


SAVERS = {
    "a.npy": lambda path: save_npy(path, H),
    "double.npy": lambda path: save_npy(path, H.astype(np.complex128)),
    "big-endian.npy": lambda path: save_npy(path, H.astype(">c8")),
    "fortran.npy": lambda path: save_npy(path, np.asfortranarray(H)),
    "fields.npy": lambda path: save_npy(path, fields(H, "re", "im")),
    "CAPITALS.NPY": lambda path: save_npy(path, H),
    "信道 [b]$x$ 'é'.v2.npy": lambda path: save_npy(path, H),
    "beside.npz": lambda path: save_npz(path, H=H, note=np.array([{}]), **OTHERS),
    "fortran.NPZ": lambda path: save_npz(path, H=np.asfortranarray(H.astype(">c16"))),
    "v5.mat": lambda path: save_v5(path, H=H),
    "v7.MAT": lambda path: save_v5(path, True, H=H.astype(complex), note="text", **OTHERS),
    "struct.mat": lambda path: save_v5(path, run={"fc": 2.4, "data": {"H": H}}),
    "v73.mat": lambda path: save_v73(path, H=H, **OTHERS),
    "uncompressed.mat": lambda path: save_v73(path, chunks=None, H=H),
    "v73-struct.mat": lambda path: save_v73(path, **{"run/H": H}),
    "信道 [é].mat": lambda path: save_v73(path, H=H),
    "a.h5": lambda path: save_hdf5(path, H=H, **OTHERS),
    "userblock.h5": lambda path: save_hdf5(path, userblock=1024, H=H),
    "chunked.h5": lambda path: save_hdf5(path, chunks=(2, 3, 20, 7), H=H),
    "group.HDF5": lambda path: save_hdf5(path, **{"day 1/run/H": H.astype(">c16")}),
    "real-imag.h5": lambda path: save_hdf5(path, H=fields(H, kind=">f4")),
    "imag-first.h5": lambda path: save_hdf5(path, H=fields(H, "r", "i", "<f4", swapped=True)),
    "capitals.h5": lambda path: save_hdf5(path, H=fields(H, "Real", "Imag")),
    "hdf5.data": lambda path: save_hdf5(path, H=H),
    "a.pt": lambda path: save_pt(path, tensor(H)),
    "dict.PT": lambda path: save_pt(path, {"run": [tensor(H).cdouble(), torch.ones(3)], "n": 5}),
    "conjugate.pt": lambda path: save_pt(path, tensor(H.conj()).requires_grad_().conj()),
    "transposed.pt": lambda path: save_pt(path, tensor(H.T).permute(3, 2, 1, 0)),
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_container_gives_the_same_samples(name, tmp_path, any_size):
    path = SAVERS[name](tmp_path / name)
    np.testing.assert_array_equal(read_all(open_dataset(path)), H)
    plain = open_dataset(save_npz(tmp_path / "plain.npz", H=H))
    ours, expected = (Sampler(data, 3, seed=0).batch(4) for data in (open_dataset(path), plain))
    np.testing.assert_array_equal(ours[0], expected[0])
    np.testing.assert_array_equal(ours[1], expected[1])


def test_integer_and_half_precision_parts(tmp_path):
    counts = (20 * H).round()
    parts = torch.view_as_real(tensor(counts)).bfloat16()
    for path, axes in [
        (save_hdf5(tmp_path / "iq.h5", H=fields(counts, "I", "Q", "<i2")), None),
        (save_pt(tmp_path / "half.pt", parts), "sample,antenna,time,subcarrier,complex"),
    ]:
        np.testing.assert_array_equal(read_all(open_dataset(path, FileOptions(axes=axes))), counts)


def save_cells(path, version, arrays):
    if version == 5:
        cells = np.empty((len(arrays), 1), object)
        for index, array in enumerate(arrays):
            cells[index, 0] = array
        return save_v5(path, cells=cells)
    save_v73(path, **{f"#refs#/{index}": array for index, array in enumerate(arrays)})
    with h5py.File(path, "r+") as file:
        references = [[file[f"#refs#/{index}"].ref for index in range(len(arrays))]]
        file.create_dataset("cells", data=references, dtype=h5py.ref_dtype)
    return path


@pytest.mark.parametrize("version", [5, 7.3])
def test_cells_of_one_shape_are_stacked(version, tmp_path):
    path = save_cells(tmp_path / "cells.mat", version, list(H))
    np.testing.assert_array_equal(read_all(open_dataset(path)), H)
    ragged = save_cells(tmp_path / "ragged.mat", version, [H[0, :, :-1], H[1], H[2]])
    with pytest.raises(InputError, match=r"cell \{1\} is \(3, 19, 7\).*2 of the 3 are \(3, 20, 7"):
        open_dataset(ragged)


def test_unequal_cells_beside_the_channel_do_no_harm(tmp_path):
    notes = np.array([np.ones((2, 2)), np.ones(3)], object)
    path = save_v5(tmp_path / "a.mat", H=H, notes=notes)
    np.testing.assert_array_equal(read_all(open_dataset(path)), H)


def test_a_filter_is_read_with_hdf5plugin_and_named_without(tmp_path):
    plugin = pytest.importorskip("hdf5plugin")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("H", data=H.round(), **plugin.Blosc())
    try:
        h5py.h5z.unregister_filter(plugin.BLOSC_ID)
        with pytest.raises(InputError, match=r"filter Blosc \(32001\).*pip install hdf5plugin"):
            open_dataset(tmp_path / "a.h5")
    finally:
        plugin.register("blosc")
    command = ["-m", "channelkan_fast", "predict", "a.h5", "--model", "hold", "--out", "b.npy"]
    imported_by(command, tmp_path)  # a new process, in which no filter is registered yet
    np.testing.assert_array_equal(np.load(tmp_path / "b.npy")[:, :, 0], H.round()[:, :, -1])


@pytest.mark.parametrize("virtual", [False, True], ids=["link", "virtual"])
def test_values_in_another_file_are_read_and_its_loss_is_named(virtual, tmp_path):
    source = save_hdf5(tmp_path / "source.h5", a=H[:, :, :16], b=H[:, :, 16:])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, theirs, steps in [("run/history", "a", 16), ("run/target", "b", 4)]:
            if virtual:
                layout = h5py.VirtualLayout((5, 3, steps, 7), np.complex64)
                layout[...] = h5py.VirtualSource(source.name, theirs, layout.shape)
                file.create_virtual_dataset(name, layout)
            else:
                file[name] = h5py.ExternalLink(source.name, theirs)
    data = open_dataset(tmp_path / "a.h5")
    np.testing.assert_array_equal(read_all(data), H)
    assert source in data.paths
    del data
    source.unlink()
    with pytest.raises(InputError, match=r"'run/history' .* (link|virtual).*source\.h5"):
        open_dataset(tmp_path / "a.h5")


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    witness = tmp_path / "witness"
    objects = np.array([MakesFolder(witness)])
    for path in [
        save_npy(tmp_path / "a.npy", objects),
        save_npz(tmp_path / "a.npz", H=objects),
        save_pt(tmp_path / "a.pt", MakesFolder(witness)),
    ]:
        with pytest.raises(InputError, match="object"):
            open_dataset(path)
    assert not witness.exists()


@pytest.mark.parametrize("protocol", [2, 4])
def test_torchs_old_format_is_refused_with_the_way_to_save_it_again(protocol, tmp_path):
    options = {"_use_new_zipfile_serialization": False, "pickle_protocol": protocol}
    old = save_pt(tmp_path / "old.pt", tensor(H), **options)
    with pytest.raises(InputError, match=r"pre-1\.6 format.*torch\.save\(torch\.load"):
        open_dataset(old)
    new = save_pt(tmp_path / "new.pt", torch.load(old, weights_only=False))
    np.testing.assert_array_equal(read_all(open_dataset(new)), H)


@pytest.mark.parametrize(
    "name", ["a.npy", "beside.npz", "v5.mat", "v7.MAT", "v73.mat", "a.h5", "a.pt"]
)
@pytest.mark.parametrize("share", [0.003, 0.1, 0.5])
def test_a_cut_off_file_is_named(name, share, tmp_path):
    path = SAVERS[name](tmp_path / name)
    os.truncate(path, int(share * path.stat().st_size))
    with pytest.raises(InputError, match=rf"{name} is damaged"):
        read_all(open_dataset(path))


@pytest.mark.parametrize("content", [H, {"csi": H}], ids=["array", "struct"])
def test_a_v5_file_that_ends_in_zeros_is_named(content, tmp_path):
    path = tmp_path / "a.mat"
    scipy.io.savemat(path, {"H": content})
    size = path.stat().st_size
    os.truncate(path, size // 3)
    os.truncate(path, size)
    with pytest.raises(InputError, match=r"a\.mat is damaged.*no MATLAB element"):
        open_dataset(path)


def test_damage_that_crashes_scipy_is_named(tmp_path):
    path = save_v5(tmp_path / "a.mat", H=H)
    header, matrix = path.read_bytes()[:128], path.read_bytes()[128:]
    values_tag = struct.pack("<II", 7, 4 * H.size)
    deflated = zlib.compress(matrix.replace(values_tag, bytes(4) + values_tag[4:]))
    path.write_bytes(header + struct.pack("<II", 15, len(deflated)) + deflated)
    with pytest.raises(InputError, match=r"a\.mat is damaged"):
        open_dataset(path)


def test_a_damaged_chunk_is_named(tmp_path):
    path = save_v73(tmp_path / "a.mat", H=H)
    data = bytearray(path.read_bytes())
    data[-200:-100] = bytes(100)
    path.write_bytes(data)
    with pytest.raises(InputError, match=r"a\.mat is damaged"):
        read_all(open_dataset(path))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.mat", None, "no data file at"),
        ("a.mat", b"", "is empty"),
        ("a.mat", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        ("a.mat", b"<!DOCTYPE html>" * 20, "in another format"),
        ("a.csv", b"1,2", r"use \.mat"),
    ],
)
def test_what_is_not_a_data_file(name, content, cause, tmp_path):
    if content is not None:
        Path(tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        open_dataset(tmp_path / name)


def test_a_newer_format_is_refused(tmp_path):
    with h5py.File(save_hdf5(tmp_path / "a.h5", H=H), "r+") as file:
        file.attrs["channelkan_format_version"] = 2
    with pytest.raises(InputError, match=r"version 2.*upgrade"):
        open_dataset(tmp_path / "a.h5")
