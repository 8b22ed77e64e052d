"""`channelkan simulate`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from ..console import notes, printable
from ..data.scenario import Scenario


def simulate(
    out: Annotated[Path, Option(help="The HDF5 file to write.")] = Path("channels.h5"),
    users: Annotated[int, Option(help="Users, each of them one sample.")] = 1000,
    speed: Annotated[
        str, Option(help="km/h: one value, a list such as 10,50,100, or a range to draw from.")
    ] = Scenario.speed,
    carrier_ghz: Annotated[float, Option(help="The band.")] = Scenario.carrier_ghz,
    subcarriers: Annotated[int, Option(help="How many subcarriers.")] = Scenario.subcarriers,
    spacing_khz: Annotated[float, Option(help="Their spacing.")] = Scenario.spacing_khz,
    rows: Annotated[int, Option(help="Rows of the base station's panel.")] = Scenario.rows,
    columns: Annotated[int, Option(help="Its columns.")] = Scenario.columns,
    polarisations: Annotated[int, Option(help="1 (V) or 2 (V, H).")] = Scenario.polarisations,
    period_ms: Annotated[float, Option(help="The pilot period.")] = Scenario.period_ms,
    history: Annotated[int, Option(help="Snapshots of history.")] = Scenario.history,
    horizon: Annotated[int, Option(help="Snapshots of targets.")] = Scenario.horizon,
    antenna: Annotated[
        Literal["directional", "omni"],
        Option(help="The user's antenna. A directional one points along the heading."),
    ] = Scenario.antenna,
    los: Annotated[bool, Option("--los", help="With a line of sight.")] = False,
    fdd: Annotated[bool, Option("--fdd", help="Put the targets in the next band up.")] = False,
    seed: Annotated[int, Option(help="One seed gives one data set.")] = 0,
) -> None:
    """Simulate users in a 3GPP urban macro cell, with Sionna."""
    from ..data.simulate import simulate_to_file

    scenario = Scenario(
        speed=speed,
        carrier_ghz=carrier_ghz,
        subcarriers=subcarriers,
        spacing_khz=spacing_khz,
        rows=rows,
        columns=columns,
        polarisations=polarisations,
        period_ms=period_ms,
        history=history,
        horizon=horizon,
        antenna=antenna,
        los=los,
        fdd=fdd,
    )
    simulate_to_file(out, users, scenario, seed)
    notes.print(f"Wrote {users:,} users of {scenario.antennas} ports to {printable(out)}")
