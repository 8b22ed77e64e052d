"""`python -m bench.commands`: every command from file to file beside its peers, with start-up."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import torch

from channelkan_fast import ChannelKAN
from channelkan_fast.checks.verification import MODEL_TOLERANCE, float64_twin
from channelkan_fast.data import open_dataset
from channelkan_fast.export import onnx as export

from . import timing
from .scripts.predict import USERS
from .suites import PORTS

# The command, then each peer's. The first word is a module.
OURS = "channelkan_fast"
REFERENCE = "our own `--backend reference`"  # for the commands that no other program has
SIZED = {
    "simulate": (
        f"{OURS} simulate --users {{users}} --out data.h5",
        {"Sionna's UMa": "bench.scripts.simulate --users {users} --out theirs.h5"},
    ),
    "inspect": (f"{OURS} inspect data.h5", {}),
    "train, 500 steps": (
        f"{OURS} train data.h5 --steps 500",
        {REFERENCE: f"{OURS} train data.h5 --steps 500 --backend reference"},
    ),
    "evaluate": (
        f"{OURS} evaluate data.h5 --model uma-array --snr 18",
        {REFERENCE: f"{OURS} evaluate data.h5 --model uma-array --snr 18 --backend reference"},
    ),
    "predict": (
        f"{OURS} predict data.h5 --model uma-array --out ours.npy",
        {
            "ONNX Runtime": "bench.scripts.predict onnxruntime fixed.onnx data.h5 peer-1.npy",
            "OpenVINO": "bench.scripts.predict openvino fixed.onnx data.h5 peer-2.npy",
        },
    ),
}
UNSIZED = ("--help", "check", "export --out model.onnx", "demo")
SHORT_SECONDS = 8


def _seconds(line: str, folder: Path) -> float:
    """A short command runs twice, since the first run may have to fetch its imports from disk."""
    first = _run(line, folder)
    return first if first > SHORT_SECONDS else min(first, _run(line, folder))


def _run(line: str, folder: Path) -> float:
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", *line.split()],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
        check=False,
    )
    # A short run on few users may learn nothing, and has still taken all of its steps.
    if done.returncode and "the run learned nothing" not in done.stderr:
        sys.exit(f"{line} failed:\n{done.stderr}")
    return time.perf_counter() - start


def _is_right(line: str, folder: Path) -> bool:
    """Whether any prediction that the command wrote agrees with the float64 reference.

    The first users are compared, on the median link, since a near-tie may flip.
    """
    path = folder / line.split()[-1]
    if path.suffix != ".npy":
        return True
    history = torch.tensor(open_dataset(folder / "data.h5").read(0, 20)[0], dtype=torch.complex128)
    with torch.no_grad():
        expected = float64_twin(ChannelKAN.load("uma-array"))(history).flatten(-2)
    difference = torch.from_numpy(np.load(path)[:20]).flatten(-2) - expected
    error = (difference.norm(dim=-1) / expected.norm(dim=-1)).median().item()
    click.echo(f"{path.name} differs from the reference by {error:.1e}", err=True)
    return error <= MODEL_TOLERANCE


def _row(name: str, users: int, folder: Path) -> str:
    line, peers = SIZED[name]
    ours = _seconds(line.format(users=users), folder)
    if not _is_right(line, folder):
        sys.exit(f"{line} gave a wrong prediction")
    times = {peer: _seconds(other.format(users=users), folder) for peer, other in peers.items()}
    wrong = [peer for peer, other in peers.items() if not _is_right(other, folder)]
    notes, speedup = [f"{peer} is wrong" for peer in wrong], ""
    if right := [(seconds, peer) for peer, seconds in times.items() if peer not in wrong]:
        seconds, peer = min(right)
        notes, speedup = [f"{seconds:.2f}, {peer}", *notes], f"{seconds / ours:.1f}x"
    return f"| {name} | {users:,} | {ours:.2f} | {'; '.join(notes)} | {speedup} |"


@click.command(context_settings={"show_default": True})
@click.option("--users", "sizes", multiple=True, default=[20, 4000], help="The sizes of data set.")
def main(sizes: tuple[int, ...]) -> None:
    """Time each command, in seconds."""
    if any(size % USERS for size in sizes):
        raise click.UsageError(f"--users must be a multiple of {USERS}, the peers' batch")
    print("; ".join(f"{key}: {value}" for key, value in timing.machine("cpu").items()), end="\n\n")
    print("| Command | Users | Seconds | Fastest peer | Speed-up |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        graph = export.to_onnx(ChannelKAN.load("uma-array"), fixed=(USERS, PORTS))
        (folder / "fixed.onnx").write_bytes(graph)
        for size in sizes:
            for name in SIZED:
                print(_row(name, size, folder), flush=True)
        others = {line.split()[0]: _seconds(f"{OURS} {line}", folder) for line in UNSIZED}
    print("\n" + "; ".join(f"{name}: {seconds:.1f}" for name, seconds in others.items()))


if __name__ == "__main__":
    main()
