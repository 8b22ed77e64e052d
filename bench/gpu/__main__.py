"""`python -m bench.gpu`: tests, benchmarks and the sweep. It goes on past failures."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import click

from . import outcomes

ROOT = Path(__file__).resolve().parents[2]
TESTS_SHARE = 0.36  # of the time limit; the stages of the plan share the rest
TRITON_TESTS = ["tests", "-k", "triton or gpu or test_every_back_end"]


def run_tests(selection: list[str], at_once: int, deadline: float) -> Iterator[dict[str, Any]]:
    """The outcomes so far, every few seconds, and last the whole stage's."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", outcomes.__name__]
    command += ["-n", str(at_once), "--dist", "loadgroup", "--no-loadscope-reorder", *selection]
    with tempfile.NamedTemporaryFile() as file, tempfile.TemporaryFile("w+") as output:
        log, failure = Path(file.name), "out of time"
        process = subprocess.Popen(
            command, cwd=ROOT, stdout=output, stderr=output, start_new_session=True,
            env=os.environ | {outcomes.LOG_VARIABLE: file.name},
        )  # fmt: skip
        try:
            while process.poll() is None and (left := deadline - time.monotonic()) > 0:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(min(left, 15))
                yield outcomes.read(log)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            else:
                output.seek(0)
                failure = f"{output.read()[-2000:]}exit status {process.returncode}"
        yield outcomes.read(log) | ({"failed": failure} if process.wait() else {})


def _summary(result: dict[str, Any]) -> str:
    hidden = ("timings", "default", "failed", "not passed")
    parts = [
        f"{key}: " + ", ".join(f"[{name}] {_short(each)}" for name, each in values.items())
        for key, values in result.items()
        if values and key not in hidden
    ]
    if "failed" in result:
        parts.append(f"FAILED: {result['failed'].splitlines()[-1]}")
        for outcome in ("failed", "cut off"):
            parts += [f"\n{outcome}: {t}" for t in result.get("not passed", {}).get(outcome, ())]
    return "; ".join(parts)


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)[:60]


@click.command(context_settings={"show_default": True})
@click.option("--only", default="", help="Run the rows whose name matches this pattern.")
@click.option("--limit", type=click.FloatRange(0), default=420, help="Seconds for the whole run.")
@click.option(
    "--seconds",
    type=click.FloatRange(0),
    default=0.15,
    help="Timed for each contender in each row.",
)
@click.option(
    "--at-once",
    type=click.IntRange(1),
    show_default="one a core",
    help="Processes that compile together.",
)
@click.option("--rehearse", is_flag=True, help="Try the run on the CPU. Its times mean nothing.")
def main(only: str, limit: float, seconds: float, at_once: int | None, rehearse: bool) -> None:
    """Check and time the GPU code, and write one results file to $OUT or bench/results."""
    start, device = time.monotonic(), "cpu" if rehearse else "cuda"
    at_once = at_once or min(16, len(os.sched_getaffinity(0)))
    os.environ |= {
        "TRITON_INTERPRET": "1" if rehearse else "0",  # read when the kernels are imported
        "OMP_NUM_THREADS": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "2",
    }
    import torch

    from .. import timing
    from . import jobs, plan

    if not rehearse and not torch.cuda.is_available():
        raise click.UsageError("torch sees no GPU: --rehearse tries the run on the CPU")
    machine = timing.machine(device) | {"cuda": str(torch.version.cuda)}
    machine |= {d.name: d.version for d in metadata.distributions() if d.name.startswith("cupy")}
    chip = "rehearsal" if rehearse else re.sub(r"\W+", "-", machine["gpu"].lower())
    path = Path(os.environ.get("OUT") or ROOT / "bench/results") / f"gpu-check-{chip}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    results: dict[str, dict[str, Any]] = {}

    def note(name: str, result: dict[str, Any]) -> None:
        results[name], elapsed = result, time.monotonic() - start
        click.echo(f"[{elapsed:3.0f} s] {name}: {_summary(result)}")
        record = {"machine": machine, "seconds": round(elapsed), "results": results}
        path.write_text(json.dumps(record, indent=1) + "\n")

    if re.search(only, "tests"):
        selection = ["tests/gpu", "-k", "four_launches"] if rehearse else TRITON_TESTS
        for so_far in run_tests(selection, at_once, start + TESTS_SHARE * limit):
            note("tests", so_far)
    stages = [
        (share, rows)
        for share, stage in (plan.rehearsal() if rehearse else plan.full())
        if (rows := {name: job for name, job in stage.items() if re.search(only, name)})
    ]
    for index, (share, rows) in enumerate(stages):
        # A stage may use what earlier ones left over, but nothing of a later one's share.
        now, shares = time.monotonic(), sum(share for share, _ in stages[index:])
        deadline = now + (start + limit - now) * share / shares
        for name, result in jobs.run_jobs(rows, device, seconds, at_once, deadline):
            note(name, result)

    if not results:
        raise click.UsageError(f"no row's name matches {only!r}")
    failed = [name for name, result in results.items() if "failed" in result]
    click.echo(f"Wrote {path}: {len(results) - len(failed)} rows passed, {len(failed)} failed.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
