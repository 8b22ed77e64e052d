"""`channelkan simulate`."""

from pathlib import Path
from typing import Any

import click

from ..core.console import note
from ..data.simulate.scenario import CHANNELS, Scenario


@click.command()
@click.option("--out", type=Path, default="channels.h5", help="The HDF5 file to write.")
@click.option("--users", default=1000, help="Users, each of them one sample.")
@click.option(
    "--speed",
    default=Scenario.speed,
    help="km/h: one value, a list such as 10,50,100, or a range to draw from.",
)
@click.option("--carrier-ghz", type=float, default=Scenario.carrier_ghz, help="The band.")
@click.option("--subcarriers", default=Scenario.subcarriers, help="How many subcarriers.")
@click.option("--spacing-khz", type=float, default=Scenario.spacing_khz, help="Their spacing.")
@click.option("--rows", default=Scenario.rows, help="Rows of the base station's panel.")
@click.option("--columns", default=Scenario.columns, help="Its columns.")
@click.option("--polarisations", default=Scenario.polarisations, help="1 (V) or 2 (V, H).")
@click.option("--period-ms", type=float, default=Scenario.period_ms, help="The pilot period.")
@click.option("--history", default=Scenario.history, help="Snapshots of history.")
@click.option("--horizon", default=Scenario.horizon, help="Snapshots of targets.")
@click.option(
    "--antenna",
    type=click.Choice(["directional", "omni"]),
    default=Scenario.antenna,
    help="The user's antenna. A directional one points along the heading.",
)
@click.option("--los", is_flag=True, help="With a line of sight.")
@click.option("--fdd", is_flag=True, help="Put the targets in the next band up.")
@click.option(
    "--channel",
    type=click.Choice(CHANNELS, case_sensitive=False),
    default=Scenario.channel,
    help="An urban macro, urban micro or rural macro cell, or a clustered delay line.",
)
@click.option("--delay-spread-ns", type=float, show_default="300", help="For a CDL channel.")
@click.option("--user-antennas", default=Scenario.user_antennas, help="Antennas of each user.")
@click.option("--gain-db", default=0.0, help="Each sounding's gain is off by up to this.")
@click.option("--phase-deg", default=0.0, help="Its phase; 180 is any phase.")
@click.option("--timing-taps", default=0.0, help="Its timing. A tap is 1 over the bandwidth.")
@click.option("--gain-step-db", default=0.0, help="One step in gain, at a random sounding.")
@click.option("--carrier-offset-hz", default=0.0, help="A steady turn of the phase.")
@click.option("--drift-taps", default=0.0, help="A steady drift in timing, in each period.")
@click.option("--loss", default=0.0, help="The probability that a sounding is lost, and all zero.")
@click.option("--seed", type=int, show_default="a fresh one", help="One seed gives one data set.")
def simulate(out: Path, users: int, seed: int | None, **settings: Any) -> None:
    """Simulate users in a 3GPP cell, with Sionna."""
    from ..data.simulate import simulate_to_file

    scenario = Scenario(**settings)
    seed = simulate_to_file(out, users, scenario, seed)
    note(f"Wrote {users:,} users of {scenario.antennas} ports to {out}, with --seed {seed}")
