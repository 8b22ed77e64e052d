"""`predict RUNTIME MODEL.onnx DATA.h5 OUT.npy`, on a graph that is fixed to `USERS` users."""

import os
import sys
from pathlib import Path

import h5py
import numpy as np

from .runtimes import in_onnxruntime, in_openvino

USERS = 2  # both runtimes are fastest while a batch stays in the cache


def main(runtime: str, model: str, data: str, out: str) -> None:
    load = in_onnxruntime if runtime == "onnxruntime" else in_openvino
    run = load(Path(model).read_bytes(), len(os.sched_getaffinity(0)))
    with h5py.File(data) as file:
        history, future = file["history"], np.empty(file["target"].shape, np.complex64)
        for first in range(0, len(history), USERS):
            pairs = history[first : first + USERS][..., None].view(np.float32)
            future[first : first + USERS] = run(pairs).view(np.complex64)[..., 0]
    np.save(out, future)


if __name__ == "__main__":
    main(*sys.argv[1:])
