"""What kind of file lies at a path, judged by its contents. An output replaces only its own."""

import re
from enum import StrEnum
from pathlib import Path

from .isolation import isolated

VERSION_ATTRIBUTE = "channelkan_format_version"
DATA_FORMAT_VERSION = 1
PREDICTION_VARIABLE = "prediction"
# A .npy has no place for a name, so a prediction is known by a header longer than NumPy makes one.
NPY_HEADER_BYTES = 512
NPY_START = b"\x93NUMPY\x01\x00" + (NPY_HEADER_BYTES - 10).to_bytes(2, "little")
LATEX_START = "% Written by channelkan evaluate"


class Kind(StrEnum):
    CHECKPOINT = "a checkpoint"
    RUN_STATE = "an unfinished run's state"
    SIMULATION = "a simulated data set"
    PREDICTION = "a prediction"
    REPORT = "a report of `evaluate`"
    PLOT = "a plot"
    ONNX = "an ONNX graph"
    DATA = "a data file"
    OTHER = "a file of another kind"


_SAFETENSORS = rb'.{8}\{"__metadata__":\{.*'
_STARTS = {
    Kind.CHECKPOINT: _SAFETENSORS + rb'"architecture":"',
    Kind.RUN_STATE: _SAFETENSORS + rb'"(run|standing)":"',
    Kind.PREDICTION: re.escape(NPY_START),
    Kind.REPORT: rb'\{\s*"format_version":\s*\d+,\s*"data":|"data","model","snr_db","speed_kmh"|'
    + LATEX_START.encode(),
    Kind.PLOT: rb"\x89PNG|%PDF|%!PS|\xff\xd8\xff|II\*\x00|RIFF....WEBP|<\?xml.*<svg",
    Kind.ONNX: rb"\x08.\x12\x07pytorch",
    Kind.DATA: rb"\x93NUMPY|PK\x03\x04",
}


def kind_of(path: Path) -> Kind:
    with path.open("rb") as file:
        start = file.read(4096)
    if start.startswith((b"MATLAB", b"\x89HDF")):
        try:
            return _kind_of_container(path)
        except Exception:  # whatever is wrong with it, it may be worth saving
            return Kind.DATA
    kinds = (kind for kind, pattern in _STARTS.items() if re.match(pattern, start, re.DOTALL))
    return next(kinds, Kind.OTHER)


def _kind_of_container(path: Path) -> Kind:
    import h5py

    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            if VERSION_ATTRIBUTE in file.attrs:
                return Kind.SIMULATION
            names = list(file)
    else:
        import scipy.io

        names = [name for name, _, _ in isolated(scipy.io.whosmat, str(path))]
    return Kind.PREDICTION if names == [PREDICTION_VARIABLE] else Kind.DATA
