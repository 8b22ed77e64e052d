import errno
import json
import os
from dataclasses import asdict
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from channelkan_fast import ChannelKAN, InputError
from channelkan_fast.catalog import load_model
from tests.training.channels import small_config

pytestmark = pytest.mark.parametrize("load", [ChannelKAN.load, load_model])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def write(path, tensors=None, config=None, **metadata):
    """A checkpoint as format 1 lays it out, with any part changed."""
    model = ChannelKAN(small_config())
    metadata = {
        "format_version": "1",
        "architecture": "channelkan",
        "config": json.dumps(asdict(model.config) | (config or {})),
    } | metadata
    safetensors.torch.save_file(model.state_dict() | (tensors or {}), path, metadata)
    return model


def test_format_1_loads_as_trainable_weights_that_outlive_the_file(path, load):
    written = write(path)
    model = load(path)
    path.write_bytes(bytes(path.stat().st_size))
    assert model.config == written.config
    torch.testing.assert_close(model.state_dict(), written.state_dict(), rtol=0, atol=0)
    assert all(weight.requires_grad for weight in model.parameters())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_weights_saved_in_another_precision_load_as_fp32(path, load, dtype):
    written = ChannelKAN(small_config()).to(dtype)
    written.save(path)
    expected = written.float().state_dict()
    torch.testing.assert_close(load(path).state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: b"", "is empty"),
        (lambda content: content[:-10], "damaged"),
        (lambda content: content[:40], "damaged"),
        (lambda content: b"PK\x03\x04" + content, "isn't a safetensors file"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda content: safetensors.torch.save({"x": torch.ones(1)}), "isn't a channelkan"),
    ],
)
def test_a_damaged_file_is_named_for_what_it_is(path, load, damage, cause):
    write(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=cause):
        load(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": "2"}, "upgrade"),
        ({"architecture": "mamba"}, "mamba"),
        ({"config": {"degree": 1000}}, "degree must be from"),
        ({"config": {"subcarriers": 16_000}}, "use fusion='tap'"),
        ({"config": {"novelty": 1}}, "unusable config"),
        ({"config": {"kan": False}}, "'delay.coeffs' is .* should be absent"),
        ({"tensors": {"fusion.bias": torch.full((24,), torch.nan)}}, "'fusion.bias' holds NaN"),
        ({"tensors": {"fusion.bias": torch.full((24,), 1e300, dtype=torch.float64)}}, "or Inf"),
        ({"tensors": {"fusion.bias": torch.ones(24, dtype=torch.int32)}}, "not real numbers"),
    ],
)
def test_wrong_contents_are_refused(path, load, change, cause):
    write(path, **change)
    with pytest.raises(InputError, match=cause):
        load(path)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and not result.is_meta:
            self.size = max(self.size, result.numel())
        return result


def test_a_false_config_is_refused_before_its_weights_are_allocated(path, load):
    write(path, config={"subcarriers": 1400})  # a fusion of 1 GB
    with LargestTensor() as largest, pytest.raises(InputError, match="doesn't match its own"):
        load(path)
    assert largest.size < path.stat().st_size


def test_a_full_disk_keeps_the_earlier_checkpoint(path, load, monkeypatch):
    model = write(path)
    earlier, write_bytes = path.read_bytes(), Path.write_bytes

    def fill_up(file, content):
        write_bytes(file, content[:100])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(InputError, match=r"model\.safetensors: No space left"):
        model.save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (earlier, [path])
    assert load(path).config == model.config
