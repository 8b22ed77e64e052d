"""Running contests, and showing their results as a table and a chart."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch

from . import timing
from .cases import OURS, Contest, Setting, saved_bytes


@dataclass(frozen=True)
class Result:
    name: str
    timings: dict[str, timing.Timing]
    saved_bytes: dict[str, int]
    gflops: float
    wrong: dict[str, str] = field(default_factory=dict)  # the peers that weren't timed, and why

    def fastest(self, prefix: str = "") -> float | None:
        """The best p50 among the peers whose name starts with `prefix`."""
        peers = (name for name in self.timings if name.startswith(prefix) and OURS not in name)
        return min((self.timings[name].p50_ms for name in peers), default=None)

    @property
    def speedup(self) -> float | None:
        best = self.fastest()
        return best and best / self.timings[OURS].p50_ms


def prepare(make: Callable[[Setting], Contest], setting: Setting) -> Contest:
    """Builds a contest and checks every contender's output."""
    torch.compiler.reset()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False  # fp32 means fp32, for the peers too
    torch.backends.cudnn.benchmark = True
    contest = make(setting)
    contest.check()
    return contest


def measure(
    name: str, make: Callable[[Setting], Contest], setting: Setting, seconds: float
) -> Result:
    contest = prepare(make, setting)
    saved = {contender: saved_bytes(forward) for contender, forward in contest.forwards.items()}
    for run in contest.runs.values():  # whatever compiles or records on its first calls
        for call in range(3):
            run(call)
    timings = timing.race(contest.runs, seconds, setting.device, contest.load)
    gflops = 2e-6 * contest.multiply_adds / timings[OURS].p50_ms
    return Result(name, timings, saved, gflops, contest.wrong)


def _ms(value: float | None) -> str:
    return "" if value is None else f"{value:.0f}" if value >= 1000 else f"{value:#.3g}".rstrip(".")


def _peer_cell(result: Result, prefix: str) -> str:
    wrong = any(name.startswith(prefix) for name in result.wrong)
    return _ms(result.fastest(prefix)) or ("wrong" if wrong else "")


def table(results: list[Result], peak_gflops: float | None) -> str:
    """Markdown, in milliseconds, without the columns that no row fills; then any wrong peers."""
    rows = []
    for result in results:
        ours, numpy = result.timings[OURS], result.timings.get(f"{OURS}, NumPy")
        eager = [size for name, size in result.saved_bytes.items() if name.startswith("eager")]
        share = result.gflops / peak_gflops if peak_gflops else 0
        rows.append(
            {
                "Case": result.name,
                "p50": _ms(ours.p50_ms),
                "p99": _ms(ours.p99_ms),
                "p50, NumPy": _ms(numpy.p50_ms if numpy else None),
                "Usual form": _peer_cell(result, "usual"),
                "Eager": _peer_cell(result, "eager"),
                "torch.compile": _peer_cell(result, "torch.compile"),
                "ONNX Runtime": _peer_cell(result, "onnxruntime"),
                "OpenVINO": _peer_cell(result, "openvino"),
                "Speed-up": f"{result.speedup:.2f}x" if result.speedup else "",
                "Of peak": f"{share:.0%}" if share else "",
                "Saved / eager's": f"{result.saved_bytes[OURS] / min(eager):.2f}" if eager else "",
            }
        )
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[c] for c in columns] for row in rows)]
    widths = [max(len(line[i]) for line in lines) for i in range(len(columns))]
    text = "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
    faults = [
        f"Left out of {result.name}: {peer} {fault}."
        for result in results
        for peer, fault in result.wrong.items()
    ]
    return "\n\n".join([text, *faults])


def chart(results: list[Result], title: str, path: Path) -> None:
    """One bar for each case: our speed over the fastest peer's."""
    from matplotlib.figure import Figure

    speedups = {result.name: result.speedup for result in results if result.speedup}
    figure = Figure(figsize=(9, 1.4 + 0.26 * len(speedups)), layout="constrained")
    axes = figure.subplots()
    colours = ["tab:blue" if speedup >= 2 else "tab:orange" for speedup in speedups.values()]
    bars = axes.barh(list(speedups), list(speedups.values()), color=colours)
    axes.bar_label(bars, fmt="%.2fx", padding=3, fontsize=8)
    for level in (1, 2):
        axes.axvline(level, color="grey", linewidth=0.8, linestyle="--", zorder=0)
    axes.set(xlabel="Speed over the fastest peer (p50)", ylim=(len(speedups) - 0.4, -0.6))
    axes.margins(x=0.1)
    axes.tick_params(labelsize=8)
    figure.suptitle(title, fontsize=8, wrap=True)
    figure.savefig(path, dpi=110)
