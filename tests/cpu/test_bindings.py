"""No Python input may crash the native modules. `make sanitize` runs this under ASan and UBSan."""

import contextlib
from itertools import pairwise

import numpy as np
import pytest
from channelkan_fast.kernels import cpu
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from channelkan_fast.core.doppler_config import ERROR_SHAPES, NETWORKS, network_shapes

SIZE = st.integers(1, 6) | st.sampled_from([8, 15, 16, 17, 33, 49, 67])
THREADS = st.sampled_from([1, 2, 3])
KEEP = st.lists(st.integers(-2, 10) | st.just(2**62), min_size=1, max_size=4)
SPECIAL = st.sampled_from([1.0, 0.0, np.nan, np.inf, 1e38, 1e-44])
fuzz = settings(max_examples=25, suppress_health_check=list(HealthCheck))

DAMAGE = {
    "float64": lambda a: a.real.astype(np.float64),
    "bytes": lambda a: np.zeros(a.shape, np.uint8),
    "objects": lambda a: a.astype(object),
    "swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "strided": lambda a: np.repeat(np.stack([a, a]), 2, axis=-1)[..., ::2],
    "broadcast": lambda a: np.broadcast_to(a.flat[0], (10**6, *a.shape)),
    "misaligned": lambda a: np.frombuffer(bytearray(a.nbytes + 1), a.dtype, offset=1).reshape(
        a.shape
    ),
    "empty": lambda a: a[:0],
    "scalar": lambda a: np.zeros((), a.dtype),
    "one more axis": lambda a: a[None],
    "text": lambda a: "x",
}


def values(draw, *shape, dtype=np.float32):
    array = np.random.default_rng(0).standard_normal(shape).astype(dtype)
    array.flat[::3] = draw(SPECIAL)
    return array


def blank(tree):
    return map_arrays(np.empty_like, tree)


def map_arrays(change, tree):
    if isinstance(tree, list | tuple):
        return type(tree)(map_arrays(change, item) for item in tree)
    return change(tree) if isinstance(tree, np.ndarray) else tree


def branch_weights(draw, steps, length, keep, channels, least_layers):
    hidden = draw(st.lists(SIZE, max_size=2))
    widths = (
        list(pairwise([channels, *hidden, channels])) if least_layers or draw(st.booleans()) else []
    )
    return (
        values(draw, len(keep), steps, steps) if draw(st.booleans()) else None,
        [values(draw, outputs, inputs, 3) for inputs, outputs in widths],
        [values(draw, outputs) for _, outputs in widths],
        values(draw, draw(st.integers(1, 5)), 2 * steps, length) if draw(st.booleans()) else None,
    )


@st.composite
def op_calls(draw):
    """A binding's name, and arguments that it must accept."""
    batch, rows, columns, terms, keep = (
        draw(SIZE),
        draw(SIZE),
        draw(SIZE),
        draw(st.integers(1, 9)),
        draw(KEEP),
    )
    flat, cube = values(draw, batch, columns), values(draw, batch % 7 + 1, 2 * rows, columns)
    series, dense = values(draw, terms, columns), values(draw, columns, rows, terms)
    mix, out = values(draw, len(keep), 2 * rows, 2 * rows), values(draw, batch, rows)
    weights = branch_weights(draw, rows, columns, keep, 2 * rows, least_layers=1)
    saved = values(draw, len(cube), sum(map(len, weights[2])) * columns)
    pairs = values(draw, len(cube), rows, columns, 2)
    features = [cube] * draw(st.integers(1, 2))
    fusion = [values(draw, len(features), 2 * rows, 2 * rows), None]
    if rows * columns < 400 and draw(st.booleans()):
        fusion = [
            values(draw, cube[0].size, len(features) * cube[0].size),
            values(draw, cube[0].size),
        ]
    scales = values(draw, len(cube), 1, 1)
    calls = {
        "chebyshev_kan": [flat, series, blank(flat)],
        "chebyshev_kan_backward": [flat, flat, series, blank(flat), blank(series)],
        "chebyshev_linear": [flat, dense, blank(out)],
        "chebyshev_linear_backward": [
            out,
            flat,
            dense,
            blank(flat) if batch % 4 else None,
            blank(dense),
        ],
        "spectral_topk": [cube, mix, keep, blank(cube)],
        "spectral_topk_backward": [cube, cube, mix, keep, blank(cube), blank(mix)],
        "branch": [cube, weights, keep, blank(cube), blank(saved) if terms % 2 else None],
        "branch_backward": [
            cube,
            cube,
            saved,
            weights,
            keep,
            blank(cube) if terms % 2 else None,
            blank(weights),
        ],
        "dual_domain": [pairs, blank(cube), blank(cube), blank(scales)],
        "fusion": [features, *fusion, scales, blank(pairs)],
        "fusion_backward": [pairs, features, *fusion, scales, blank(features), *blank(fusion)],
    }
    return {name: [*arguments, draw(THREADS)] for name, arguments in calls.items()}


@st.composite
def engine_calls(draw):
    """The arguments of `make_engine`, and of the function that it returns."""
    steps, horizon, width, keep = draw(SIZE), draw(st.integers(1, 5)), draw(SIZE), draw(KEEP)
    count = draw(st.integers(0 if steps > horizon else 1, 2))
    order = draw(st.integers(0 if count else 1, min(17, max(0, steps - horizon))))
    per_step, dense = draw(st.booleans()), draw(st.booleans()) and count > 0
    branches = [
        branch_weights(draw, steps, width, keep, 2 if per_step else 2 * steps, 0)
        for _ in range(count)
    ]
    shape = (
        (2 * horizon * width, count * 2 * steps * width)
        if dense
        else (count, 2 * horizon, 2 * steps)
    )
    fusion, bias = (
        values(draw, *shape) if count else None,
        values(draw, shape[0]) if dense else None,
    )
    links = (draw(st.integers(1, 3)), draw(st.sampled_from([1, 2, 9, 70])))
    history = values(draw, *links, steps, width, dtype=np.complex64)
    future = np.empty((*links, horizon, width), np.complex64)
    made = [
        steps,
        horizon,
        width,
        order,
        branches,
        keep,
        per_step,
        fusion,
        bias,
        draw(st.booleans()),
    ]
    return [*made, history, draw(st.integers(0, steps - 1)), future, draw(THREADS)]


def run_engine(*arguments):
    cpu.native().make_engine(*arguments[:-4])(*arguments[-4:])


@st.composite
def doppler_calls(draw):
    """The arguments of `DopplerModel`, and of its `forecast`."""
    effort = [draw(st.sampled_from(options)) for options in ([1, 12, 17], [1, 3], [1, 6, 40])]
    networks = [
        [values(draw, *shape) for shape in shapes.values()]
        for shapes in [*map(network_shapes, NETWORKS.values()), ERROR_SHAPES]
    ]
    links, steps = (draw(st.integers(1, 3)), draw(SIZE)), min(draw(SIZE), 64)
    width = draw(st.sampled_from([1, 2, 9]))
    ahead = draw(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=5))
    history = values(draw, *links, steps, width, dtype=np.complex64)
    future = np.empty((*links, len(ahead), width), np.complex64)
    error = np.empty((links[0], len(ahead)), np.float32)
    return [*effort, *networks, history, ahead, future, error, draw(THREADS)]


def run_doppler(*arguments):
    cpu.native().DopplerModel(*arguments[:-5]).forecast(*arguments[-5:])


def with_one_changed(data, arguments, change):
    arrays = []
    map_arrays(arrays.append, arguments)
    chosen, seen = data.draw(st.integers(0, len(arrays) - 1)), iter(range(len(arrays)))
    return map_arrays(lambda array: change(array) if next(seen) == chosen else array, arguments)


def abuse(data, function, arguments):
    """Sound arguments run, a malformed array is refused, and any other change does no harm."""
    function(*arguments)
    damage = DAMAGE[data.draw(st.sampled_from(sorted(DAMAGE)))]
    with pytest.raises((ValueError, TypeError)):
        function(*with_one_changed(data, arguments, damage))
    with pytest.raises(ValueError, match="threads"):
        function(*arguments[:-1], data.draw(st.sampled_from([0, -1, 2**40])))

    def resize(array):
        shape = list(array.shape)
        shape[data.draw(st.integers(0, array.ndim - 1))] = data.draw(SIZE)
        return np.ones(shape, array.dtype)

    other_number = data.draw(st.sampled_from([-1, 0, 1, 7, 300, 2**31, 2**63 - 1]))
    position = data.draw(st.integers(0, len(arguments) - 2))
    for changed in (
        with_one_changed(data, arguments, resize),
        with_one_changed(data, arguments, lambda array: None),
        [*arguments[:position], other_number, *arguments[position + 1 :]],
    ):
        with contextlib.suppress(ValueError, TypeError):  # the change may leave a sound call
            function(*changed)


@fuzz
@given(calls=op_calls(), data=st.data())
def test_ops(native, calls, data):
    for name, arguments in calls.items():
        abuse(data, getattr(cpu.native(), name), arguments)


@fuzz
@given(arguments=engine_calls(), data=st.data())
def test_engine(native, arguments, data):
    abuse(data, run_engine, arguments)


@fuzz
@given(arguments=doppler_calls(), data=st.data())
def test_doppler(native, arguments, data):
    abuse(data, run_doppler, arguments)


def test_a_read_only_output_is_refused():
    x = np.ones((2, 3), np.float32)
    with pytest.raises(ValueError, match="y must be writeable"):
        cpu.native().chebyshev_kan(x, x, np.frombuffer(x.tobytes(), np.float32).reshape(2, 3), 1)
