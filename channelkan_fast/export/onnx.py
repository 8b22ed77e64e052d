"""Writing a model as ONNX."""

import copy
import logging
import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from ..catalog import load_predictor
from ..checks.verification import MODEL_TOLERANCE, comparable_history, model_error, relative_error
from ..core.config import Config
from ..core.errors import BackendError
from ..core.kinds import Kind
from ..core.limits import MAX_ANTENNAS
from ..core.paths import PathLike, atomic_output
from ..models.channelkan import ChannelKAN
from .portable import PortableChannelKAN, PortableForecast


def import_onnxruntime() -> Any:
    """ONNX Runtime without its telemetry, which would report this machine to its makers."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return import_module("onnxruntime")


def serialise(module: nn.Module, examples: Sequence[Tensor], **options: Any) -> bytes:
    """`torch.onnx.export` with those options, quietly, and without this machine's paths."""
    from onnxscript import optimizer

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it reports on unrelated packages
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            module.cpu().eval(), tuple(examples), verbose=False, optimize=False, **options
        )
    assert program is not None
    # The exporter's whole optimiser would take ten seconds, for rewrites that runtimes make anyway.
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces
    return program.model_proto.SerializeToString()


def _graph(module: nn.Module, config: Config, fixed: tuple[int, int] | None = None) -> bytes:
    example = torch.ones(*(fixed or (2, 3)), config.history, config.subcarriers, 2)
    sizes = {0: torch.export.Dim("users"), 1: torch.export.Dim("antennas", max=MAX_ANTENNAS)}
    names = {"input_names": ["history"], "output_names": ["future"]}
    return serialise(module, [example], dynamic_shapes=None if fixed else (sizes,), **names)


def to_onnx(model: ChannelKAN, fixed: tuple[int, int] | None = None) -> bytes:
    """The graph from `history` `[users, antennas, T, K, 2]` to `future`, serialised.

    The first two sizes are dynamic, unless `fixed` gives them.
    """
    return _graph(PortableChannelKAN(copy.deepcopy(model).float()), model.config, fixed)


def _write_checked(
    path: PathLike,
    make_graph: Callable[[], bytes],
    config: Config,
    error_of: Callable[[Tensor, Tensor], float],
) -> float:
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise BackendError(f"export needs the onnx extra: pip install {' '.join(missing)}")
    onnxruntime = import_onnxruntime()
    with atomic_output(path, Kind.ONNX) as scratch:
        graph = make_graph()
        session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
        history = comparable_history(config, users=3, antennas=8)
        (future,) = session.run(None, {"history": torch.view_as_real(history).numpy()})
        error = error_of(history, torch.view_as_complex(torch.from_numpy(future)))
        if error > MODEL_TOLERANCE:
            raise BackendError(f"ONNX Runtime differs from the reference by {error:.1e}")
        scratch.write_bytes(graph)
    return error


def export(model: ChannelKAN, path: PathLike) -> float:
    """Writes `model` as ONNX if ONNX Runtime agrees with the reference; returns the error."""
    return _write_checked(path, partial(to_onnx, model), model.config, partial(model_error, model))


def export_untrained(name: str, sizes: Config, path: PathLike) -> float:
    """`export` for `ar` or `hold`."""
    config = Config(
        sizes.history, sizes.horizon, sizes.subcarriers, prior=name == "ar", multi_scale=False
    )
    module = PortableForecast(config) if config.prior else _Hold(config.horizon)
    predict = load_predictor(
        name, config.history, config.horizon, config.subcarriers, backend="reference"
    )

    def error_of(history: Tensor, future: Tensor) -> float:
        return relative_error(future, predict(history.to(torch.complex128)))

    return _write_checked(path, partial(_graph, module, config), config, error_of)


class _Hold(nn.Module):
    def __init__(self, horizon: int) -> None:
        super().__init__()
        self.horizon = horizon

    def forward(self, history: Tensor) -> Tensor:
        return history[:, :, -1:].repeat(1, 1, self.horizon, 1, 1)
