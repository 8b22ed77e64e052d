"""`python -m bench.gpu`: tests, benchmarks and the sweep. It goes on past failures."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path
from typing import Any

import click

ROOT = Path(__file__).resolve().parents[2]
TESTS_SHARE = 0.35  # of the time limit
TRITON_TESTS = ["tests/gpu", "tests/ops", "tests/test_model.py", "tests/test_predictor.py"]


def _run_python(arguments: list[str], deadline: float) -> dict[str, Any]:
    command = [sys.executable, *arguments]
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
        start_new_session=True,
    ) as process:  # fmt: skip
        try:
            output, _ = process.communicate(timeout=max(0, deadline - time.monotonic()))
            failure = process.returncode and f"exit status {process.returncode}"
        except subprocess.TimeoutExpired:
            failure, output = "out of time", None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        lines = (output or process.communicate()[0]).splitlines()
    return {"output": lines[-200:]} | ({"failed": failure} if failure else {})


def _summary(result: dict[str, Any]) -> str:
    if "failed" in result:
        return f"FAILED: {result['failed'].splitlines()[-1]}"
    if "output" in result:
        return result["output"][-1]
    figures = {key: value for key, value in result.items() if key not in ("timings", "default")}
    return "; ".join(
        f"{key}: " + ", ".join(f"[{name}] {_short(each)}" for name, each in values.items())
        for key, values in figures.items()
        if values
    )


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

    tests = ["-m", "pytest", "-q", "--tb=short", "-n", str(at_once), "--dist", "loadgroup"]
    tests += ["-k", "four_launches" if rehearse else "triton or gpu or test_every_back_end"]
    tests += ["tests/gpu"] if rehearse else [*TRITON_TESTS, "tests/cli/test_check.py"]
    if re.search(only, "tests"):
        note("tests", _run_python(tests, start + TESTS_SHARE * limit))
    for stage in plan.rehearsal() if rehearse else plan.full():
        rows = {name: job for name, job in stage.items() if re.search(only, name)}
        for name, result in jobs.run_jobs(rows, device, seconds, at_once, start + limit):
            note(name, result)

    if not results:
        raise click.UsageError(f"no row's name matches {only!r}")
    failed = [name for name, result in results.items() if "failed" in result]
    click.echo(f"Wrote {path}: {len(results) - len(failed)} rows passed, {len(failed)} failed.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
