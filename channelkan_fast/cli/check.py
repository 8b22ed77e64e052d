"""`channelkan check`."""

import typer

from ..console import printable
from ..errors import BackendError


def check() -> None:
    """Show the devices and back ends, and check each back end against the reference."""
    from .. import selfcheck

    for topic, facts in selfcheck.describe().items():
        typer.echo(f"{topic + ':':17}{printable(facts)}")
    outcomes = []
    for target in selfcheck.targets():
        typer.echo(f"\n{target.name}")
        for outcome in selfcheck.run(target):
            found = outcome.failure or f"error {outcome.error:.1e}, allowed {outcome.tolerance:.0e}"
            verdict = "ok" if outcome.passed else "FAILED"
            typer.echo(f"  {verdict:8}{outcome.check:18}{printable(found)}")
            outcomes.append(outcome)
    if failed := sum(not outcome.passed for outcome in outcomes):
        raise BackendError(f"{failed} of {len(outcomes)} checks failed")
    typer.echo(f"\nAll {len(outcomes)} checks passed.")
