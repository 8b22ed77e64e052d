"""What the Triton engine launches, and shapes that cross its tiles. Interpreted without a GPU."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from channelkan_fast import BackendError, ChannelKAN, Config, InputError, Predictor
from channelkan_fast.checks.verification import (
    MODEL_TOLERANCE,
    OP_TOLERANCE,
    decided_history,
    fading_channel,
    model_error,
    random_model,
    relative_error,
)
from channelkan_fast.ops.backends import TRITON_INTERPRETED
from tests.support.cases import CONFIGS, Target, branch_call, kan_call, linear_call, spectral_call

triton = pytest.importorskip("triton")
DEVICE = "cpu" if TRITON_INTERPRETED else "cuda"
FIRST_USE = "channelkan_fast.inference.engines.first_use"
pytestmark = [pytest.mark.usefixtures("poisoned_outputs")]
if not TRITON_INTERPRETED:
    pytestmark.append(pytest.mark.gpu)


class TorchWork(TorchDispatchMode):
    """Notes every torch op that is neither a view nor an allocation."""

    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if not op.is_view and op is not torch.ops.aten.empty.memory_format:
            self.ops.append(op)
        return op(*args, **(kwargs or {}))


def record_launches(monkeypatch):
    """A list that gains each kernel's name in place of running it."""
    launches = []
    monkeypatch.setattr(f"{FIRST_USE}.needs_check", lambda device: False)
    monkeypatch.setattr(
        triton.runtime.KernelInterface,
        "__getitem__",
        lambda kernel, grid: lambda *args, **options: launches.append(kernel.__name__),
    )
    return launches


def predictor_for(model, precision="fp32"):
    return Predictor(model, DEVICE, precision, "triton")


def assert_matches_the_reference(call):
    actual, expected = call.run(Target("triton", DEVICE)), call.expected()
    assert max(map(relative_error, actual, expected)) <= OP_TOLERANCE


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("links", [32, 4096])
@pytest.mark.parametrize("preset", ["array", "paper"])
def test_a_preset_takes_four_launches_and_no_torch_work(preset, links, precision, monkeypatch):
    launches = record_launches(monkeypatch)
    predictor = predictor_for(ChannelKAN(Config.preset(preset)), precision)
    history = torch.zeros(links // 32, 32, 16, 48, dtype=torch.complex64, device=DEVICE)
    launches.clear()
    with TorchWork() as work:
        predictor(history)
    assert launches.count("_network_kernel") == 1
    assert len(launches) <= 4
    assert not work.ops


@pytest.mark.parametrize(
    "config",
    [
        Config(4, 2, 130, channels=(5, 6), prior=False),
        Config.preset("paper", history=18, horizon=2, subcarriers=65, channels=(40,)),
        Config(4, 2, 600, channels=(5,), prior=False),
        Config(4, 2, 5, channels=(70,)),
        Config(2, 33, 3, channels=(), prior=False),
    ],
    ids=["three-tiles", "long-history", "600-subcarriers", "wide-layer", "long-horizon"],
)
def test_shapes_past_one_tile(config):
    model, history = random_model(config), decided_history(config, 1)
    assert model_error(model, history, predictor_for(model)(history)) <= MODEL_TOLERANCE


@pytest.mark.parametrize("length", [64, 65, 121])
def test_gradients_across_tile_edges(length):
    assert_matches_the_reference(branch_call(1, 2, length))


@pytest.mark.parametrize(
    "make",
    [
        lambda: kan_call(70, (300,)),
        lambda: spectral_call((7, 4, 30), (1, 2, 3, 1, 2)),
        lambda: spectral_call((70, 20), (3,)),
        lambda: linear_call((300,), 3, 2, 2),
        lambda: branch_call(5, 2, 60, ()),
    ],
    ids=["chebyshev_kan", "spectral_topk", "long-columns", "chebyshev_linear", "branch"],
)
def test_weight_gradients_are_summed_over_shares_and_repeat(make):
    call = make()
    assert_matches_the_reference(call)
    first, again = (call.run(Target("triton", DEVICE)) for _ in range(2))
    assert all(map(torch.equal, first, again))


def test_a_forecast_program_serves_several_users(monkeypatch):
    from channelkan_fast.kernels.gpu.ar_forecast import forecast_taps

    monkeypatch.setitem(forecast_taps.__globals__, "_MOST_SCRATCH", 2 * 5**2)
    config, history = Config(5, 2, 5), torch.randn(3, 35, 5, 5, dtype=torch.complex64)
    future = Predictor("ar", DEVICE, backend="triton", config=config)(history)
    expected = Predictor("ar", backend="reference", config=config)(history.cdouble())
    assert relative_error(future, expected) <= OP_TOLERANCE


def test_bf16_is_within_one_percent_of_fp32s_nmse():
    channel = fading_channel(1, 4, 20, 48)
    history = channel[..., :16, :] + 0.3 * torch.randn_like(channel[..., :16, :])
    exact = Predictor("uma-array")(history)
    rounded = predictor_for("uma-array", "bf16")(history)
    nmse = [relative_error(future, channel[..., 16:, :]) ** 2 for future in (exact, rounded)]
    assert nmse[1] == pytest.approx(nmse[0], rel=0.01)
    assert relative_error(rounded, exact) > OP_TOLERANCE, "bf16 ran as fp32"


def test_bf16_with_the_dense_fusion():
    model = random_model(CONFIGS["odd-dense"])
    history = decided_history(model.config, 2)
    assert 1e-4 < model_error(model, history, predictor_for(model, "bf16")(history)) < 2e-2


@pytest.mark.parametrize(
    "convert",
    [
        lambda h: h.cdouble().requires_grad_(),
        lambda h: h.conj().resolve_conj().conj(),
        lambda h: h.mT.contiguous().mT.to(DEVICE),
        lambda h: h.numpy().astype(">c16"),
        lambda h: h.flip(-1).numpy()[..., ::-1],
    ],
)
def test_gives_back_the_kind_of_array_it_got(convert):
    model = random_model(Config(3, 1, 4, channels=(), prior=False))
    history = decided_history(model.config, 1)
    given = convert(history)
    future = predictor_for(model)(given)
    assert (type(future), future.itemsize) == (type(given), given.itemsize)
    assert str(future.device) == str(given.device)
    assert model_error(model, history, torch.as_tensor(future)) <= MODEL_TOLERANCE


def test_another_kind_of_array_is_refused():
    class Foreign:
        dtype, shape = np.dtype(np.complex64), (1, 16, 48)

    with pytest.raises(InputError, match=r"NumPy, torch and CuPy arrays, not .*Foreign"):
        predictor_for("ar")(Foreign())


def test_new_code_is_checked_once_and_a_wrong_result_is_refused(monkeypatch):
    from channelkan_fast.inference.engines import triton as engine

    probes, probe = [], engine._probe
    monkeypatch.setattr(f"{FIRST_USE}.needs_check", lambda device: True)
    monkeypatch.setattr(engine, "_probe", lambda *given: probes.append(given) or probe(*given))
    model = random_model(Config(3, 1, 4, channels=()))
    predictor, history = predictor_for(model), decided_history(model.config, 2, 2)
    for batch in (history, history, history[:1]):
        assert model_error(model, batch, predictor(batch)) <= MODEL_TOLERANCE
    assert len(probes) == 1

    broken = predictor_for(model)
    broken._engine._run._run = lambda history: 1.01 * predictor._engine._run._run(history)
    for _ in range(2):
        with pytest.raises(BackendError, match=r"differ from the reference by 0\.01"):
            broken(torch.zeros_like(history))
