"""An ONNX graph in ONNX Runtime or OpenVINO, with their telemetry off and without torch."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

Runtime = Callable[[np.ndarray], np.ndarray]


def in_onnxruntime(graph: bytes, threads: int) -> Runtime:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    return lambda pairs: session.run(None, {"history": pairs})[0]


def in_openvino(graph: bytes, threads: int, precision: str = "fp32") -> Runtime:
    infer = openvino_stage(graph, threads, precision)
    return lambda pairs: infer([pairs])[0]


def openvino_stage(graph: bytes, threads: int, precision: str) -> Callable[[Any], Any]:
    """From a graph's inputs to its outputs, which the next call overwrites."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or the import reports home
    import openvino

    core = openvino.Core()
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": {"fp32": "f32", "bf16": "bf16"}[precision],
    }
    request = core.compile_model(core.read_model(graph), "CPU", settings).create_infer_request()
    return functools.partial(request.infer, share_inputs=True, share_outputs=True)
