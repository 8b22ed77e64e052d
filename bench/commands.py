"""`python -m bench.commands`: every command from file to file, start-up included."""

import subprocess
import sys
import tempfile
import time
from typing import Annotated

import typer

from . import timing

SIZED = {
    "simulate": "simulate --users {users} --out data.h5",
    "inspect": "inspect data.h5",
    "train, 500 steps": "train data.h5 --steps 500 --out model-{users}.safetensors",
    "evaluate": "evaluate data.h5 --snr 18",
    "predict": "predict data.h5 --out future.npy",
}
UNSIZED = {
    "--help": "--help",
    "check": "check",
    "export": "export --out model.onnx",
    "demo": "demo",
}


def _seconds(arguments: str, folder: str) -> str:
    command = [sys.executable, "-m", "channelkan_fast", *arguments.split()]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"channelkan {arguments} failed:\n{done.stderr}")
    return f"{time.perf_counter() - start:.1f}"


def main(
    users: Annotated[list[int] | None, typer.Option(help="The sizes of data set.")] = None,
) -> None:
    """Time each command once, in seconds."""
    sizes = users or [20, 4000]
    with tempfile.TemporaryDirectory() as folder:
        columns = [
            {name: _seconds(line.format(users=size), folder) for name, line in SIZED.items()}
            for size in sizes
        ]
        others = {name: _seconds(line, folder) for name, line in UNSIZED.items()}
    print("; ".join(f"{key}: {value}" for key, value in timing.machine("cpu").items()), end="\n\n")
    print("| Command |", *(f"{size:,} users |" for size in sizes))
    print("|---|" + "---|" * len(sizes))
    for name in SIZED:
        print(f"| {name} |", *(f"{column[name]} |" for column in columns))
    print("\n" + "; ".join(f"{name}: {seconds}" for name, seconds in others.items()))


if __name__ == "__main__":
    typer.run(main)
