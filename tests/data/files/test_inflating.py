import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from channelkan_fast.data.files.containers.inflating import Inflater
from tests.data.saving import fields, noise

VALUES = fields(noise(5, 7, 9))


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    options = {"chunks": (2, 7, 4), "compression": "gzip"}
    path = tmp_path_factory.mktemp("inflating") / "a.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("deflated", data=VALUES, **options)
        file.create_dataset("shuffled", data=VALUES, shuffle=True, **options)
        file.create_dataset("gaps", VALUES.shape, VALUES.dtype, **options)[0] = VALUES[0]
        raw = file.create_dataset("raw chunk", data=VALUES, **options)
        raw.id.write_direct_chunk((0, 0, 0), VALUES[2:4, :, :4].tobytes(), filter_mask=1)
    with h5py.File(path) as file:
        yield file


def side(size):
    return st.builds(
        lambda ends, step: slice(min(ends), max(ends) + 1, step),
        st.tuples(*[st.integers(0, size - 1)] * 2),
        st.sampled_from([None, None, None, 2]),
    )


@pytest.mark.parametrize("name", ["deflated", "shuffled", "gaps", "raw chunk"])
@settings(max_examples=30)
@given(box=st.tuples(*map(side, VALUES.shape)))
def test_it_reads_what_hdf5_reads(file, name, box):
    np.testing.assert_array_equal(Inflater(file[name])[box], file[name][box])


def test_matlabs_kind_of_chunks_take_the_threads(file, monkeypatch):
    inflater = Inflater(file["deflated"])
    monkeypatch.delattr(h5py.Dataset, "__getitem__")
    np.testing.assert_array_equal(inflater[:, :, :], VALUES)
