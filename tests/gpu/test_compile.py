"""The real launches, compiled for each GPU generation. The interpreter can't show any of this.

All of it takes a quarter of an hour. CI leaves out what is marked `exhaustive`: it compiles for
Hopper on Triton 3.6, whose assembler has failed there, and for the other chips on the newest.
"""

import re
from importlib.metadata import version
from itertools import product

import pytest
import torch

from channelkan_fast import Config, Predictor, ops
from channelkan_fast.checks.verification import random_model
from tests.gpu import sass
from tests.support.cases import Target, branch_call, kan_call, linear_call, spectral_call

offline = pytest.importorskip("tests.gpu.offline")
pytestmark = pytest.mark.compile

OTHER_CHIPS = sorted(offline.SHARED_KIB.keys() - {90})
OLD_TRITON = version("triton") == "3.6.0"
PRESETS = ["array", "paper"]
MISCOMPILED = [{"multi_scale": False}, {"cnn_per_step": True}]  # by ptxas 12.8
ABLATIONS = [*MISCOMPILED, {"cnn_kan": False}, {"dual_domain": False}, {"kan": False}]
WITHOUT_PRODUCTS = re.compile(r"_kan|_sum|_pack|_row_norms|_hartley")
# Their products are too small to gain from the tensor cores.
SMALL_PRODUCTS = re.compile(r"measure|trust|sharpen|cell_filters|instants")
# These fill whole 64-row tiles, and so must reach each generation's fastest instruction.
WHOLE_TILES = re.compile(
    r"_branch|_network|_dense_fusion|_linear|_\w+_taps|_dual|_spectral|_conv_layer"
)
FASTEST_PRODUCT = {90: "wgmma.mma_async", 100: "tcgen05.mma"}


@pytest.fixture(autouse=True)
def _triton_takes_cpu_tensors(monkeypatch):
    monkeypatch.setattr("channelkan_fast.ops.backends.TRITON_INTERPRETED", True)
    monkeypatch.setenv("TRITON_DISABLE_LINE_INFO", "1")  # a fifth of the time to compile


def exhaustive_unless(routine):
    return () if routine else pytest.mark.exhaustive


def on_chips(*cases, in_turn=False):
    """Each case on every chip. With `in_turn`, CI gives each case to one chip besides Hopper."""
    for turn, case in enumerate(cases):
        yield pytest.param(90, *case, marks=exhaustive_unless(OLD_TRITON))
        for index, chip in enumerate(OTHER_CHIPS):
            routine = in_turn and index == turn and not OLD_TRITON
            yield pytest.param(chip, *case, marks=exhaustive_unless(routine))


def compiled(chip, run, may_spill=False):
    """The names of the kernels that `run` launches, once each has been checked."""
    with offline.compiling_for(chip) as binaries:
        run()
    faults = []
    for binary in binaries:
        fastest = FASTEST_PRODUCT.get(chip) if WHOLE_TILES.match(binary.name) else None
        checks = {
            f"spills {binary.stack_bytes} bytes": may_spill or not binary.spills(),
            f"needs {binary.shared_bytes} bytes of shared memory": (
                binary.shared_bytes <= 1024 * offline.SHARED_KIB[chip]
            ),
            "needs too much tensor memory": binary.tensor_memory_columns <= 512,
            "uses TF32 or float64": not re.search(r"[.:](tf32|f64)\b", binary.ptx),
            "misses the tensor cores": bool(
                may_spill
                or WITHOUT_PRODUCTS.match(binary.name)
                or SMALL_PRODUCTS.match(binary.name)
                or re.search(fastest or r"mma\.sync|mma_async|tcgen05\.mma", binary.ptx)
            ),
            "uses atomics": not re.search(r"\b(atom|red)\.(?!shared)", binary.ptx),
        }
        if "wgmma" in binary.ptx:
            checks["reads an unwritten register"] = not sass.unwritten_reads(binary.code())
        if chip == 90:
            checks["doesn't await its inputs"] = "griddepcontrol.wait" in binary.ptx
        faults += [f"{binary.name} {fault}" for fault, passed in checks.items() if not passed]
    assert not faults, "; ".join(faults)
    return [binary.name for binary in binaries]


def history_for(config, *leading):
    return torch.randn(*leading, config.history, config.subcarriers, dtype=torch.complex64)


def predict(config, precision="fp32", leading=(1, 32)):
    Predictor(random_model(config), "cpu", precision, "triton")(history_for(config, *leading))


def forward_and_backward(*calls):
    for call in calls:
        call.run(Target("triton", "cpu"))


@pytest.mark.parametrize(
    ("chip", "preset", "precision"), [*on_chips(*product(PRESETS, ["fp32", "bf16"]), in_turn=True)]
)
def test_inference(chip, preset, precision):
    assert "_network_kernel" in compiled(chip, lambda: predict(Config.preset(preset), precision))


@pytest.mark.parametrize(("chip", "preset"), [*on_chips(*product(PRESETS))])
def test_training(chip, preset):
    model = random_model(Config.preset(preset), "triton")
    history = history_for(model.config, 2, 32)
    names = compiled(chip, lambda: model(history).abs().sum().backward())
    assert {"_branch_kernel", "_branch_backward_kernel"} <= set(names)


@pytest.mark.parametrize("chip", [*on_chips(())])
def test_doppler(chip):
    history = torch.zeros(32, 16, 48, dtype=torch.complex64)
    assert "finish_kernel" in compiled(chip, lambda: Predictor(backend="triton")(history))


@pytest.mark.exhaustive
@pytest.mark.parametrize("shape", [(256, 64, 3), (1, 20, 1), (2, 1, 513)], ids=str)
def test_doppler_at_its_limits_fits_the_least_shared_memory(shape):
    history = torch.zeros(shape, dtype=torch.complex64)
    assert compiled(89, lambda: Predictor(backend="triton")(history), may_spill=True)


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(each, marks=exhaustive_unless(OLD_TRITON and each in MISCOMPILED))
        for each in ABLATIONS
    ],
    ids=str,
)
@pytest.mark.parametrize("preset", PRESETS)
def test_ablations_on_hopper(preset, change):
    model = random_model(Config.preset(preset, **change), "triton")

    def run():
        predict(model.config)
        model(history_for(model.config, 2, 32)).abs().sum().backward()

    assert compiled(90, run)


def test_the_scan_finds_a_register_that_one_path_leaves_unwritten():
    lines = ["UMOV UR4, 0x1", "@P0 BRA 0x30", "R2UR UR5, R2", "UIADD3 UR6, UR4, UR5, URZ", "EXIT"]

    def faults(lines):
        listing = "".join(f"  /*{16 * i:04x}*/  {line} ;\n" for i, line in enumerate(lines))
        return [fault.opcode for fault in sass.unwritten_reads(sass.instructions(listing))]

    assert faults(lines) == ["UIADD3"]
    assert faults([lines[0], "NOP", *lines[2:]]) == []


@pytest.mark.parametrize("chip", [*on_chips(())])
def test_single_ops(chip):
    calls = (
        kan_call(64, (32, 48)),
        spectral_call((64, 2, 16, 48), (2, 4, 9)),
        linear_call((256,), 256, 256),
    )
    assert len(set(compiled(chip, lambda: forward_and_backward(*calls)))) == 10


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_ops(dtype):
    calls = [kan_call(64, (32, 48), dtype=dtype), linear_call((64,), 64, 64, dtype=dtype)]
    calls[1].tensors[1] = calls[1].tensors[1].to(dtype)
    assert compiled(90, lambda: forward_and_backward(*calls))


@pytest.mark.exhaustive
def test_sizes_of_one():
    """Triton turns an argument of 1 into a constant, which has none of a tensor's methods."""
    ones = Config(2, 1, 1, keep=(1,), channels=(), degree=1)

    def run():
        forward_and_backward(
            kan_call(1, (1,), 0),
            linear_call((1,), 1, 1, 0),
            branch_call(1, 1, 1, (), (1,), 1),
        )
        ops.ar_forecast(history_for(ones, 1), 1, backend="triton")
        predict(ones, "bf16", leading=(1,))

    assert compiled(90, run, may_spill=True)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("chip", "run"),
    [
        (89, lambda: forward_and_backward(branch_call(2, 5, 7, (70,), ()))),
        (89, lambda: forward_and_backward(spectral_call((128, 3), (5, 70)))),
        (120, lambda: predict(Config(31, 5, 73, channels=(50,), degree=1, prior=False))),
    ],
    ids=["wide-layers", "longest-history", "largest-fused-tile"],
)
def test_large_shapes_fit_the_least_shared_memory(chip, run):
    assert compiled(chip, run, may_spill=True)
