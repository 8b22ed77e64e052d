"""What a user could pick instead, each given the model in its strongest form."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from channelkan_fast import ChannelKAN
from channelkan_fast.export import onnx as export
from channelkan_fast.export.portable import PortableChannelKAN
from channelkan_fast.reference.channelkan import chebyshev_basis

from .scripts.runtimes import Runtime, in_onnxruntime, in_openvino, openvino_stage

NAMES = ("eager", "torch.compile", "onnxruntime", "openvino")

# From real pairs [users, A, T, K, 2] to the future's, as a tensor or an array.
Runner = Callable[[Tensor], Any]


def compiled(function: Callable[..., Any], device: str, frozen: bool = False) -> Callable[..., Any]:
    """`torch.compile` at its best for the device, specialised to the shapes of its first call."""
    if device == "cpu":
        options = {"cpp_wrapper": True, "freezing": frozen}
    else:
        options = {"max_autotune": True, "coordinate_descent_tuning": True, "freezing": frozen}
        options["triton.cudagraphs"] = True
    return torch.compile(function, fullgraph=True, dynamic=False, options=dict(options))


def usual_chebyshev_linear(x: Tensor, coeffs: Tensor) -> Tensor:
    """The dense layer as most KAN code has it: cos(m acos(tanh x)), then an einsum."""
    degrees = torch.arange(coeffs.shape[-1], device=x.device)
    basis = (x.tanh().acos().unsqueeze(-1) * degrees).cos()
    return torch.einsum("bim,iom->bo", basis, coeffs)


def arrange_for_one_product(coeffs: Tensor) -> list[Tensor]:
    """The weights of T_0 `[inputs, outputs]`, and the rest as `[degree * inputs, outputs]`."""
    by_degree = coeffs.permute(2, 0, 1).contiguous()
    return [by_degree[0], by_degree[1:].flatten(0, 1)]


def one_product_chebyshev_linear(x: Tensor, constant: Tensor, rest: Tensor) -> Tensor:
    """The dense layer at its strongest: the recurrence, then one product, with T_0 as its bias."""
    basis = chebyshev_basis(x, len(rest) // len(constant))
    return torch.addmm(constant.sum(0), torch.cat(basis[1:], dim=1), rest)


def _in_torch(function: Runner, device: str, precision: str) -> Runner:
    if precision == "bf16":
        function = torch.autocast(torch.device(device).type, torch.bfloat16)(function)
    return torch.inference_mode()(function)


def _on_tensors(runtime: Runtime) -> Runner:
    return lambda pairs: runtime(pairs.numpy())


class _Stage(torch.nn.Module):
    """One method of a module, for the exporter."""

    def __init__(self, module: torch.nn.Module, method: str) -> None:
        super().__init__()
        self.module, self.method = module, method

    def forward(self, *tensors: Tensor) -> Any:
        return getattr(self.module, self.method)(*tensors)


def _in_openvino_bf16(portable: PortableChannelKAN, users: int, antennas: int) -> Runtime:
    """OpenVINO has one precision for a graph, so the forecast gets a graph of its own, in fp32."""
    config, threads = portable.config, torch.get_num_threads()
    history = torch.ones(users, antennas, config.history, config.subcarriers, 2)
    front = export.serialise(_Stage(portable, "windows"), [history])
    back = export.serialise(_Stage(portable, "network"), portable.windows(history))
    windows, network = openvino_stage(front, threads, "fp32"), openvino_stage(back, threads, "bf16")
    return lambda pairs: network(windows([pairs]).to_tuple())[0]


def inference_peers(
    model: ChannelKAN,
    users: int,
    antennas: int,
    names: tuple[str, ...],
    device: str,
    precision: str,
) -> dict[str, Runner]:
    """The named peers that serve this device and precision, for a reference-backed `model`."""
    portable = PortableChannelKAN(model).to(device).eval()
    graph = functools.cache(lambda: export.to_onnx(model, fixed=(users, antennas)))
    threads = torch.get_num_threads()
    peers: dict[str, Runner] = {}
    if "eager" in names:
        peers["eager"] = _in_torch(portable, device, precision)
        if precision == "fp32":
            model = model.to(device)
            plain = lambda pairs: torch.view_as_real(model(torch.view_as_complex(pairs)))  # noqa: E731
            peers["eager, torch.fft"] = _in_torch(plain, device, precision)
    if "torch.compile" in names:
        peers["torch.compile"] = _in_torch(
            compiled(portable, device, frozen=True), device, precision
        )
    if "onnxruntime" in names and device == "cpu" and precision == "fp32":  # it has no CPU bf16
        peers["onnxruntime"] = _on_tensors(in_onnxruntime(graph(), threads))
    if "openvino" in names and device == "cpu":
        if precision == "bf16" and model.config.prior:
            peers["openvino"] = _on_tensors(_in_openvino_bf16(portable, users, antennas))
        else:
            peers["openvino"] = _on_tensors(in_openvino(graph(), threads, precision))
    return peers
