"""`channelkan check`."""

import click

from ..core.console import printable
from ..core.errors import BackendError


@click.command()
def check() -> None:
    """Check this machine's back ends against the reference."""
    from ..checks import selfcheck

    for topic, facts in selfcheck.describe().items():
        click.echo(f"{topic + ':':17}{printable(facts)}")
    outcomes = []
    for target in selfcheck.targets():
        click.echo(f"\n{target.name}")
        for outcome in selfcheck.run(target):
            found = outcome.failure or f"error {outcome.error:.1e}, allowed {outcome.tolerance:.0e}"
            verdict = "ok" if outcome.passed else "FAILED"
            click.echo(f"  {verdict:8}{outcome.check:18}{printable(found)}")
            outcomes.append(outcome)
    if failed := sum(not outcome.passed for outcome in outcomes):
        raise BackendError(f"{failed} of {len(outcomes)} checks failed")
    click.echo(f"\nAll {len(outcomes)} checks passed.")
