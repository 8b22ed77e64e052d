"""The standing benchmarks, by suite: each maps a row's name to the maker of its contest."""

from collections.abc import Callable
from functools import partial

from channelkan_fast import Config

from . import cases
from .cases import Contest, Setting
from .timing import Load

Suite = dict[str, Callable[[Setting], Contest]]
PRESETS = {name: Config.preset(name) for name in ("array", "paper")}
PORTS = 32
PASSES = {"forward": False, "forward + backward": True}


def _as_users(links: int) -> tuple[int, int]:
    return max(1, links // PORTS), min(links, PORTS)


def _links(count: int) -> str:
    return f"{count:,} link{'s' * (count > 1)}"


def inference(device: str) -> Suite:
    sizes = (1, 32, 1024) if device == "cpu" else (32, 1024, 32768)
    return {
        f"{name}, {_links(links)}": partial(cases.inference, config, *_as_users(links))
        for name, config in PRESETS.items()
        for links in sizes
    }


def network(device: str) -> Suite:
    """A bound on the `array` ratios that doesn't depend on how well the peers run the forecast."""
    return {
        f"array, {_links(links)}, peers without the forecast": partial(
            cases.inference, PRESETS["array"], *_as_users(links), spare_peers=True
        )
        for links in (1, 32, 1024)
    }


def streaming(device: str) -> Suite:
    loads = {
        "": Load(),
        ", every 5 ms": Load(0.005),
        ", every 20 ms": Load(0.02),
        ", every 5 ms on busy cores": Load(0.005, busy=True),
    }
    return {
        f"array, step(), 32 ports{label}": partial(
            cases.streaming, PRESETS["array"], 1, PORTS, load=load
        )
        for label, load in loads.items()
        if device == "cpu" or not label
    }


def shapes(device: str) -> Suite:
    """Shapes that nothing was tuned to."""
    suite: Suite = {}
    for preset, history, subcarriers, channels, users, antennas in (
        ("array", 8, 24, (20, 20), 1, 32),
        ("array", 10, 72, (24, 40), 8, 3),
        ("array", 40, 273, (32, 32), 1, 64),
        ("array", 32, 600, (50, 50), 1, 8),
        ("array", 16, 1200, (32, 32), 1, 1),
        ("paper", 8, 24, (40, 40), 2, 64),
        ("paper", 10, 72, (72, 56), 1, 3),
        ("paper", 32, 120, (50, 50), 1, 32),
    ):
        config = Config.preset(preset, history=history, subcarriers=subcarriers, channels=channels)
        suite[describe(preset, config, users, antennas)] = partial(
            cases.inference, config, users, antennas
        )
    return suite


def interfaces(device: str) -> Suite:
    """`step()` and training, on shapes that nothing was tuned to."""
    suite: Suite = {}
    for history, subcarriers, antennas in ((10, 72, 3), (40, 273, 64), (16, 1200, 1)):
        config = Config(history=history, subcarriers=subcarriers)
        rows = own_shape("array", config, 1, antennas)
        suite |= {name: make for name, make in rows.items() if not name.endswith("window")}
    return suite


def training(device: str) -> Suite:
    sizes = (64, 256) if device == "cpu" else (256, 4096)
    return {
        f"{name}, {_links(links)}, {label}": partial(
            cases.training, config, *_as_users(links), optimise=optimise
        )
        for name, config in PRESETS.items()
        for links in sizes
        for label, optimise in (("forward + backward", False), ("step with Adam", True))
    }


def ops(device: str) -> Suite:
    sizes = (32, 1024) if device == "cpu" else (1024, 32768)
    return {
        f"{op.__name__}, {_links(links)}, {label}": partial(
            op, PRESETS["array"], links, backward=backward
        )
        for op in (cases.chebyshev_kan, cases.spectral_topk)
        for links in sizes
        for label, backward in PASSES.items()
    }


def linear(device: str) -> Suite:
    rows, both = 256 if device == "cpu" else 4096, "forward + backward"
    sizes = [(rows, features, degree, both) for features in (64, 256, 1024) for degree in (3, 8)]
    if device == "cpu":
        sizes += [(1, 1024, 3, "forward"), (8, 500, 5, both), (32, 500, 5, both)]
        sizes += [(1, 1024, 3, "as a first layer"), (4096, 200, 4, "as a first layer")]
    return {
        f"chebyshev_linear, {count} x {features}, degree {degree}, {label}": partial(
            cases.chebyshev_linear,
            *(count, features, degree),
            backward=label != "forward",
            input_grad=label == both,
        )
        for count, features, degree, label in sizes
    }


def describe(preset: str, config: Config, users: int, antennas: int) -> str:
    widths = "-".join(map(str, config.channels))
    sizes = f"T {config.history}, K {config.subcarriers}, widths {widths}"
    return f"{preset}, {sizes}, {users} x {antennas} links"


def own_shape(preset: str, config: Config, users: int, antennas: int) -> Suite:
    """Each interface at one shape."""
    name = describe(preset, config, users, antennas)
    kinds: dict[str, Callable[..., Contest]] = {
        "window": cases.inference,
        "step()": cases.streaming,
        "step with Adam": cases.training,
    }
    return {
        f"{name}, {label}": partial(kind, config, users, antennas) for label, kind in kinds.items()
    }


SUITES = {
    suite.__name__: suite
    for suite in (inference, network, streaming, shapes, interfaces, training, ops, linear)
}
