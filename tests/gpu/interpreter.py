"""Importing this makes Triton's interpreter stricter, closer to a GPU, and quicker.

TRITON_INTERPRET=1 must be set first. The bounds check can't see a stray access that lands inside
another argument of the same launch.
"""

import ctypes
import warnings
from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

_Builder = interpreter.InterpreterBuilder
_launch = interpreter.GridExecutor.__call__
_patch_language = interpreter._patch_lang
_patch_tensor = interpreter._patch_lang_tensor
_cast, _load, _store = _Builder.cast_impl, _Builder.create_masked_load, _Builder.create_masked_store

_extents = []  # the first and past-the-last address of each tensor in the running launch
_patched_scopes = {}


def _tensors(values):
    for value in values:
        if isinstance(value, tuple):
            yield from _tensors(value)
        elif torch.is_tensor(value) and value.numel():
            yield value


def _reach(tensor):
    """How many elements lie from a tensor's first to its last."""
    return 1 + sum((n - 1) * s for n, s in zip(tensor.shape, tensor.stride(), strict=True))


def _rebuilder(value):
    """A function from what a replay passes for `value` to what the interpreter takes."""
    if isinstance(value, tuple):
        items = list(map(_rebuilder, value))
        return lambda given: tuple(item(each) for item, each in zip(items, given, strict=True))
    if not torch.is_tensor(value):
        return lambda given: given
    if not value.numel():
        return lambda given: value
    memory = ctypes.c_char * (_reach(value) * value.element_size())
    dtype, layout = value.dtype, (value.shape, value.stride())
    return lambda at: torch.frombuffer(memory.from_address(at), dtype=dtype).as_strided(*layout)


def _compiled_stand_in(self, *args, **kwargs):
    """Launches, and returns what takes addresses as a compiled kernel does, so replays run too."""
    _strict_launch(self, *args, **kwargs)
    rebuild = _rebuilder(args)

    def run(*given):
        with _gpu_launch._INTERPRETER_LOCK:
            assert given[:3] == (*self.grid, 1, 1)[:3]
            _strict_launch(self, *rebuild(given[9:]), **kwargs)

    kinds = zip(self.arg_names, args, strict=False)
    constants = [value for name, value in kinds if name in self.constexprs]
    binary = f"{self.fn.__name__}{constants}"
    return SimpleNamespace(run=run, function=None, packed_metadata=None, hash=binary)


def _strict_launch(self, *args, **kwargs):
    _extents.clear()
    _patched_scopes.clear()
    for tensor in _tensors((*args, *kwargs.values())):
        start = tensor.data_ptr()
        _extents.append((start, start + _reach(tensor) * tensor.element_size()))
    # A GPU overflows and makes NaN without a word.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return _launch(self, *args, **kwargs)


def _check_bounds(access, pointers, mask):
    addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
    if addresses.size:
        low, high = int(addresses.min()), int(addresses.max())
        if not any(first <= low and high < end for first, end in _extents):
            raise IndexError(f"a {access} reaches outside its tensor")


def _strict_load(self, pointers, mask, other, *args, **kwargs):
    _check_bounds("load", pointers, mask)
    if other is None and not mask.data.all():
        raise ValueError("a masked load without `other` gives garbage on a GPU")
    return _load(self, pointers, mask, other, *args, **kwargs)


def _strict_store(self, pointers, value, mask, *args, **kwargs):
    _check_bounds("store", pointers, mask)
    return _store(self, pointers, value, mask, *args, **kwargs)


def _cast_like_a_gpu(self, source, target):
    """The interpreter's own conversion to bf16 truncates, where a GPU rounds to nearest even."""
    kinds = source.dtype.scalar, target.scalar
    if kinds == (tl.bfloat16, tl.float32):
        widened = (source.data.astype(np.uint32) << 16).view(np.float32)
        return interpreter.TensorHandle(widened, tl.float32)
    if kinds == (tl.float32, tl.bfloat16):
        rounded = torch.from_numpy(np.array(source.data)).bfloat16()
        return interpreter.TensorHandle(rounded.view(torch.uint16).numpy(), tl.bfloat16)
    return _cast(self, source, target)


def _patch_tensor_for_range(tensor, scope):
    """Triton 3.6 calls `int` on a 1-D array for a run-time loop bound, which NumPy 2.4 refuses."""
    _patch_tensor(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))


def _patch_language_once(function):
    """Triton repeats this patching, which takes milliseconds, at every device function call."""
    module = function.__module__
    if module not in _patched_scopes:
        _patched_scopes[module] = _patch_language(function)
    return _patched_scopes[module]


# These checks triple the cost of integer arithmetic, and the interpreter never acts on them.
_builder = interpreter.interpreter_builder
_builder.options = replace(_builder.options, sanitize_overflow=False)
interpreter.GridExecutor.__call__ = _compiled_stand_in
interpreter._patch_lang = _patch_language_once
interpreter._patch_lang_tensor = _patch_tensor_for_range
_Builder.cast_impl = _cast_like_a_gpu
_Builder.create_masked_load = _strict_load
_Builder.create_masked_store = _strict_store

_gpu_launch = import_module("channelkan_fast.kernels.gpu.launch")
import_module("channelkan_fast.kernels.gpu.replay")._current_stream = lambda device: None
