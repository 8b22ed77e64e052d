"""PyTorch's files: tensors, alone or in dicts and lists. No other object is ever unpickled."""

import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ....core.errors import InputError
from ..boxes import Box, mapped_pieces
from ..variable import Variable, plain_chunks

# What a file in the format before the zip archive starts with, after the pickle's own header.
_OLD_MAGIC = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")


def variables(path: Path) -> Iterator[Variable]:
    with path.open("rb") as file:
        if _OLD_MAGIC in file.read(32):
            raise InputError(
                f"{path} is in torch's pre-1.6 format, which can't be loaded safely. If you trust "
                "it, save it again: torch.save(torch.load(OLD, weights_only=False), NEW)"
            )
    mappable = str(path).isprintable()  # torch maps a file only by a name that is valid Unicode

    def load() -> dict[str, torch.Tensor]:
        try:
            with path.open("rb") as file:
                source = path if mappable else file
                saved = torch.load(source, map_location="cpu", weights_only=True, mmap=mappable)
        except pickle.UnpicklingError as error:
            raise InputError(
                f"{path} is damaged or holds pickled objects other than tensors, which are never "
                "loaded: save the tensor alone with torch.save"
            ) from error
        return dict(_tensors(saved, ()))

    loaded = load()
    for name, tensor in loaded.items():
        yield _variable(path, name, tensor, load if mappable else lambda: loaded, mappable)


def _tensors(saved: Any, keys: tuple[str, ...]) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(saved, torch.Tensor):
        yield "/".join(keys), saved
    elif isinstance(saved, dict | list | tuple):
        for key, item in saved.items() if isinstance(saved, dict) else enumerate(saved):
            yield from _tensors(item, (*keys, str(key)))


def _variable(
    path: Path,
    name: str,
    tensor: torch.Tensor,
    load: Callable[[], dict[str, torch.Tensor]],
    mappable: bool,
) -> Variable:
    wanted = torch.complex64 if tensor.is_complex() else torch.float32

    def fetch(box: Box) -> np.ndarray:
        view = load()[name].detach()[box]
        values = torch.empty_like(view, dtype=wanted)
        for piece in mapped_pieces(view.shape, [view.element_size() * s for s in view.stride()]):
            values[piece] = load()[name].detach()[box][piece]
        return values.numpy(force=True)

    shape, dtype = tuple(tensor.shape), torch.empty(0, dtype=wanted).numpy().dtype
    column_major = tensor.dim() > 1 and tensor.stride(0) < tensor.stride(-1)
    chunks = plain_chunks(shape, column_major) if mappable else None
    kind = str(tensor.dtype).removeprefix("torch.")
    return Variable(path, name, shape, kind, lambda: dtype, fetch, chunks)
