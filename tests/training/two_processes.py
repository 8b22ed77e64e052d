"""Run by torchrun: saves each process's gradients, then trains."""

import sys
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch

from channelkan_fast.catalog import build_model
from channelkan_fast.training import Recipe, train
from channelkan_fast.training.batches import Batches
from channelkan_fast.training.processes import join
from channelkan_fast.training.step import Step
from tests.training.channels import dataset, small_config

RECIPE = Recipe(steps=10, batch=8)


def gradients(preset, processes):
    model = build_model("channelkan", small_config(preset))
    # A fusion of zeros would pass no gradient on to the branches.
    torch.nn.init.normal_(model.fusion.weight, std=0.1, generator=torch.Generator().manual_seed(0))
    batch = Batches([dataset()], RECIPE, model.config.prior, processes).draw(3)
    return Step(model, RECIPE, processes).gradients(*batch)[1]


def weights_after_soap(processes):
    model = build_model("channelkan", small_config())
    step = Step(model, replace(RECIPE, optimiser="soap"), processes)
    for index in range(4):
        step.prepare(index)
        step(*Batches([dataset()], RECIPE, False, processes).draw(index))
    return model.state_dict()


def trained(out, processes):
    model = build_model("channelkan", small_config())
    return train(model, [dataset().split(0.25, 0)], RECIPE, out, processes=processes)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with join() as processes:
        for preset in ("paper", "array"):
            path = folder / f"{preset}-{processes.rank}-of-{processes.count}"
            safetensors.torch.save_file(gradients(preset, processes), path)
        safetensors.torch.save_file(weights_after_soap(processes), folder / f"{processes.rank}")
        trained(folder / "together.safetensors", processes)
