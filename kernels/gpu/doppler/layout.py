"""Where each array lies in a user's *workspace*, and on a program's own *desk*.

Kernels take the layout as a constant, `L`. Its sizes are in capitals: A antennas, K subcarriers,
D taps, R beams and F bins, and `ANTENNAS`, `BEAMS`, `BINS` and `STEPS` padded to fill tiles. A
history is padded in front with lost snapshots, so all of up to 16 share one layout. There are
`FILTERS` filters: first `RESTS` for the taps' rests, then the cells'. Alignment uses `FEW` beams.
"""

import functools
from types import SimpleNamespace

import triton.language as tl

from ..launch import INTERPRETED, block_for, cdiv

ROWS = tl.constexpr(16)  # series in a tile
WIDTH = tl.constexpr(8)  # hidden channels
MOST_SPECTRA = 11  # that a network takes
ALIGNMENT_BEAMS, PROBED = 8, tl.constexpr(64)  # the alignment probes that many cells

SILENCE = tl.constexpr(1e-7)
RIDGE = tl.constexpr(5e-5)
CELL_FLOOR = tl.constexpr(1e-6)
TINY = tl.constexpr(1e-20)


class Layout(SimpleNamespace):
    """Triton keys its compiled code by the `repr`, which holds every size and offset."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(repr(self))

    def for_kernels(self) -> "Layout":
        """The compiler needs each number marked as a constant; the interpreter, bare."""
        if INTERPRETED:
            return self
        return Layout(**{name: tl.constexpr(value) for name, value in vars(self).items()})

    def place(self, start: int, real: dict[str, int], complex_: dict[str, int]) -> int:
        """Sets each array's offset, in its own elements. Returns where they end, in floats."""
        for floats, sizes in enumerate((real, complex_), start=1):
            for name, size in sizes.items():
                setattr(self, name, start // floats)
                start += cdiv(floats * size, 32) * 32
        return start


@functools.lru_cache(256)
def layout_for(
    antennas: int, steps: int, subcarriers: int, beams: int, sweeps: int, cells: int
) -> Layout:
    taps, beams, bins = 2 * subcarriers, min(beams, antennas), 16 * cdiv(max(steps, 16), 4)
    cells, links = min(cells * subcarriers, taps * beams), antennas + beams
    steps, ports, rows = (block_for(size, least=16) for size in (steps, antennas, beams))
    wide, tile = 4 * steps, ROWS.value
    rests, few = cdiv(taps, tile) * tile, min(ALIGNMENT_BEAMS, antennas)
    filters, probed = rests + cdiv(cells, tile) * tile, PROBED.value
    layout = Layout(
        A=antennas, K=subcarriers, D=taps, R=beams, F=bins, CELLS=cells, SWEEPS=sweeps, LINKS=links,
        ANTENNAS=ports, BEAMS=rows, BINS=wide, STEPS=steps, RESTS=rests, FILTERS=filters, FEW=few,
    )  # fmt: skip

    def each(names: str, size: int) -> dict[str, int]:
        return dict.fromkeys(names.split(), size)

    # What further instants need comes first, so that a fit can be kept without the remainder.
    layout.KEPT = layout.place(
        0,
        each("is_still count length scale noise middle", 1)
        | each("index share surprise doubt", cells)
        | each("side width", wide)
        | each("size explained", filters)
        | {"starts": taps + 1, "is_cell": taps * beams, "present": steps, "live": subcarriers}
        | {"filter_spectra": filters * wide},
        {
            "newest": antennas * subcarriers,
            "analysis": steps * wide,
            "beams": ports * rows,
            "grid": taps * links * steps,
            "filter_whiteners": filters * steps * steps,
        },
    )
    model_end = layout.place(
        layout.KEPT,
        each("measured sharp spectrum resolved misfit shape", cells * wide)
        | each("tap_power rest_power freedom", taps)
        | {"spanned": steps, "offset": wide, "noise_shape": wide, "trust": cells}
        | {"strength": taps * beams, "rest_measured": taps * wide},
        each("windowed waves half_solved solved", steps * wide)
        | each("time_covariance fill_whitener fill_filter", steps * steps)
        | {"slope": 1, "fill_lags": steps, "band": links * steps * taps},
    )
    alignment_end = layout.place(  # it is over before the model begins
        layout.KEPT,
        each("is_retimed is_suspect first_surprise probe_count", 1)
        | each("probe_index probe_share probe_power probe_trace", probed)
        | each("offsets found gradient", 3 * steps)
        | each("raw_spectra probe_spectra", probed * wide)
        | {"energy": steps, "few_strength": few * taps},
        each("to_transform transformed", (few + 5) * steps * taps)
        | {"in_beams": few * steps * subcarriers, "probe_waves": probed * subcarriers}
        | {"probe_series": probed * 2 * steps, "probe_whiteners": probed * steps * steps}
        | {"whitened": 2 * probed * steps * steps, "curvature": 2 * steps * steps},
    )
    layout.SIZE = layout.place(
        max(model_end, alignment_end),
        {"gain": 1},
        {"covariance": ports * ports, "channel": steps * antennas * subcarriers},
    )
    layout.DESK = layout.place(
        0,
        {"planes": (MOST_SPECTRA + WIDTH.value) * tile * wide + 1, "by_beam": rows * wide},
        {"operand": tile * wide, "lags": tile * steps, "whiteners": tile * steps * steps},
    )
    return layout
