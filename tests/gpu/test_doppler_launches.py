"""DopplerKAN on Triton, at sizes that the interpreter can bear.

On a GPU, the cases of the native kernels and of the shipped weights run on Triton too.
"""

import numpy as np
import pytest
import torch

from channelkan_fast import BackendError, Predictor, Tracker
from channelkan_fast.ops.backends import TRITON_INTERPRETED
from tests.gpu.test_launches import FIRST_USE, TorchWork, record_launches
from tests.support.doppler_channels import distance, impaired, noisy, user

pytest.importorskip("triton")
DEVICE = "cpu" if TRITON_INTERPRETED else "cuda"
pytestmark = [pytest.mark.usefixtures("poisoned_outputs")]
AHEAD = [1, -0.4]


def assert_close(result, expected):
    assert distance(torch.as_tensor(result.channel), torch.as_tensor(expected.channel)) < 1e-3
    np.testing.assert_allclose(result.error, expected.error, rtol=0.02, atol=1e-5)


def check(history):
    before = history.clone()
    result = Predictor(device=DEVICE, backend="triton").forecast(history, AHEAD)
    assert_close(result, Predictor(backend="reference").forecast(history.cdouble(), AHEAD))
    torch.testing.assert_close(history, before, rtol=0, atol=0, equal_nan=True)


def test_losses_nulls_and_several_tiles():
    history = noisy(user(17, 6, 18, count=30)[0]) * 1e15
    history[:, [0, 5, 17]], history[..., 2] = 0, 0
    history[3, 9, 1] = torch.nan
    check(history)


def test_an_impaired_user_is_aligned():
    check(impaired(noisy(user(3, 4, 6)[0]), phase_deg=180, timing_taps=1) * 1e-15)


def test_wide_bands_take_the_fft(monkeypatch):
    monkeypatch.setattr("channelkan_fast.kernels.gpu.doppler.launches.MOST_SUBCARRIERS", 1)
    check(noisy(user(2, 2, 3)[0]))


def test_users_with_nothing_to_fit_are_held():
    histories = torch.zeros(4, 2, 3, 5, dtype=torch.complex64)
    histories[1], histories[2, :, 1], histories[3] = 2 - 1j, 1j, torch.nan
    predictor = Predictor(device=DEVICE, backend="triton")
    for batch in (histories, histories, histories[:0]):
        expected = Predictor(backend="reference").forecast(batch)
        torch.testing.assert_close(predictor.forecast(batch), expected, equal_nan=True)


def test_a_tracker_reuses_fits_of_any_length():
    trackers = Tracker(1, device=DEVICE, backend="triton"), Tracker(1, backend="reference")
    for name, slots in (("old", [0, 1, 3, 4]), ("new", [4])):
        history = noisy(user(2, 2, 5)[0])
        for tracker in trackers:
            for slot in slots:
                tracker.update(name, history[:, slot], slot)
    for times in ([[4.5], [5]], [[6], [4.1]]):
        assert_close(*(tracker.predict(["old", "new"], times) for tracker in trackers))


@pytest.mark.parametrize("shape", [(1, 32, 16, 48), (64, 64, 16, 273)])
def test_it_takes_eight_launches_and_no_torch_work(shape, monkeypatch):
    launches = record_launches(monkeypatch)
    monkeypatch.setattr(torch.utils.deterministic, "fill_uninitialized_memory", False)
    predictor = Predictor(device=DEVICE, backend="triton")
    history = torch.empty(shape, dtype=torch.complex64, device=DEVICE)
    predictor(history)
    launches.clear()
    with TorchWork() as work:
        predictor(history)
    assert (len(launches), work.ops) == (8, [])


def test_a_wrong_result_on_the_probe_is_refused(monkeypatch):
    def wrong(self, histories, ahead):
        return histories[:, :, -4:], torch.ones(len(histories), 4)

    monkeypatch.setattr(f"{FIRST_USE}.needs_check", lambda device: True)
    monkeypatch.setattr("channelkan_fast.kernels.gpu.doppler.launches.Launches.forecast", wrong)
    with pytest.raises(BackendError, match="differ from the reference"):
        Predictor(device=DEVICE, backend="triton")(user(2, 2)[0])


@pytest.mark.gpu
def test_calls_and_a_tracker_never_wait_for_the_gpu():
    cupy = pytest.importorskip("cupy")
    history = noisy(user()[0]).cuda()
    predictor, tracker = Predictor(device="cuda"), Tracker(1, device="cuda")
    expected = predictor(history, AHEAD)
    tracker.update("first", history[:, 0], 0)
    tracker.predict(["first"], [1])  # compiles, and checks the result
    torch.cuda.synchronize()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with cupy.cuda.Stream(non_blocking=True):
            given = cupy.from_dlpack(history)
            for slot in range(16):
                tracker.update("ue", given[:, slot], slot - 15)
            results = predictor(given, AHEAD), tracker.predict(["ue"], AHEAD).channel[0]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    for result in results:
        assert distance(torch.from_dlpack(result), expected) < 1e-5
