"""The processes of a run: this one alone, or all that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ..ops.backends import checked_device

Value = TypeVar("Value")


@dataclass(frozen=True)
class Processes:
    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the one process that writes files and draws progress."""
        return self.rank == 0

    def parallel(self, model: nn.Module) -> nn.Module:
        """`model`, with its gradients averaged over the processes."""
        return nn.parallel.DistributedDataParallel(model) if self.count > 1 else model

    def mean(self, value: Tensor) -> float:
        if self.count > 1:
            value = value.clone()
            dist.all_reduce(value)
        return value.item() / self.count

    def wait(self) -> None:
        if self.count > 1:
            dist.barrier()

    def from_leader(self, value: Value) -> Value:
        """The leading process's `value`: other machines may not see its files."""
        values = [value]
        if self.count > 1:
            dist.broadcast_object_list(values)
        return values[0]


@contextmanager
def join(device_name: str = "cpu") -> Iterator[Processes]:
    """Joins the other processes, if torchrun started any. Each takes a GPU of its own."""
    device = checked_device(device_name)
    count = int(os.environ.get("WORLD_SIZE", 1)) if dist.is_available() else 1
    if count == 1 or not dist.is_torchelastic_launched():
        yield Processes(device)
        return
    if device.type == "cuda":
        device = checked_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Processes(device, dist.get_rank(), count)
    finally:
        dist.destroy_process_group()
