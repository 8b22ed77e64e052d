"""The study's one command."""

import json
from pathlib import Path

import click

from channelkan_fast.core.errors import BackendError, InputError

from .experiments import run_experiments
from .plan import BUDGETS
from .report import write_report
from .runs import Study


@click.command(context_settings={"show_default": True})
@click.option(
    "--budget",
    type=click.Choice(BUDGETS),
    default="cpu",
    help="cpu fits 2 cores; full needs a GPU.",
)
@click.option("--device", default="cpu", help="cpu, cuda or cuda:N.")
@click.option(
    "--work", type=Path, show_default="build/study-BUDGET", help="The folder for 2.5 GB of data."
)
def study(budget: str, device: str, work: Path | None) -> None:
    """Redo the paper's figures and tables. The same command resumes an interrupted study."""
    work = work or Path("build") / f"study-{budget}"
    try:
        results = run_experiments(Study(BUDGETS[budget], work, device))
    except (InputError, BackendError) as error:
        raise SystemExit(f"error: {error}") from error
    report = work / "report"
    report.mkdir(exist_ok=True)
    (report / "study.json").write_text(json.dumps(results) + "\n")
    print(write_report(results, report))
    print(f"The results, tables and figures are in {report}.")


if __name__ == "__main__":
    study()
