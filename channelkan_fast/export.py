"""Writing a model as ONNX."""

import logging
import os
import warnings
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from .errors import BackendError
from .limits import MAX_ANTENNAS
from .model import ChannelKAN
from .paths import PathLike, atomic_output
from .portable import PortableChannelKAN
from .verification import MODEL_TOLERANCE, comparable_history, model_error


def import_onnxruntime() -> Any:
    """ONNX Runtime without its telemetry, which would report this machine to its makers."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return import_module("onnxruntime")


def to_onnx(model: ChannelKAN, fixed: tuple[int, int] | None = None) -> bytes:
    """The graph from `history` `[users, antennas, T, K, 2]` to `future`, serialised.

    The first two sizes are dynamic, unless `fixed` gives them.
    """
    config, dim = model.config, torch.export.Dim
    example = torch.ones(*(fixed or (2, 3)), config.history, config.subcarriers, 2)
    sizes = {0: dim("users"), 1: dim("antennas", max=MAX_ANTENNAS)}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it reports on unrelated packages
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            PortableChannelKAN(model).cpu().eval(),
            (example,),
            input_names=["history"],
            output_names=["future"],
            dynamic_shapes=None if fixed else (sizes,),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return program.model_proto.SerializeToString()


def export(model: ChannelKAN, path: PathLike) -> float:
    """Writes `model` as ONNX if ONNX Runtime agrees with the reference; returns the error."""
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise BackendError(f"export needs the onnx extra: pip install {' '.join(missing)}")
    onnxruntime = import_onnxruntime()
    with atomic_output(path) as scratch:
        graph = to_onnx(model)
        session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
        pairs = torch.view_as_real(comparable_history(model.config, users=3, antennas=8))
        future = torch.from_numpy(session.run(None, {"history": pairs.numpy()})[0])
        error = model_error(model, torch.view_as_complex(pairs), torch.view_as_complex(future))
        if error > MODEL_TOLERANCE:
            raise BackendError(f"ONNX Runtime differs from the reference by {error:.1e}")
        scratch.write_bytes(graph)
    return error
