import numpy as np
import pytest

from channelkan_fast.data.quality.diagnosis import diagnose
from tests.data.saving import fading, noise

H = fading(users=3, steps=64, subcarriers=32).astype(complex)
INDEX = np.arange(32)


def spoilt(subcarriers, value):
    channel = H.copy()
    channel[..., subcarriers] = value
    return channel


@pytest.mark.parametrize("amplitude", [1e-15, 1, 1e15])
def test_a_fading_channel_has_no_finding(amplitude):
    diagnosis = diagnose(amplitude * H, INDEX)
    assert diagnosis.findings == []
    assert diagnosis.power == pytest.approx(amplitude**2 * np.mean(abs(H) ** 2), abs=0)


def test_one_path_peaks_at_its_delay_and_doppler():
    path = np.exp(2j * np.pi * (np.arange(16)[:, None] * 2 / 16 - INDEX * 5 / 32))
    diagnosis = diagnose(path[None, None], INDEX)
    assert diagnosis.delay_profile.argmax() == 16 + 5
    assert diagnosis.doppler_profile.argmax() == 8 + 2
    assert diagnosis.correlation == pytest.approx(1)


@pytest.mark.parametrize(
    ("channel", "cause"),
    [
        (H * np.exp(10j * noise(3, 1, 64, 1).real), "random phase on each packet"),
        (np.broadcast_to(H[:, :, :1], H.shape), "constant"),
        (noise(*H.shape), "uncorrelated"),
        (0 * H, "all zeros"),
        (H[:, :, :1], "single snapshot"),
        (spoilt([0, 1, 16], 1e3), "Junk subcarriers: 0:2,16 hold 100%"),
        (spoilt([0, 1, 16], 1e3), "--subcarriers 2:16,17:32"),
        (spoilt([16], 0), "Null subcarriers: 1 "),
    ],
)
def test_each_fault_is_named_and_no_other(channel, cause):
    (finding,) = diagnose(channel, INDEX).findings
    assert cause in finding


@pytest.mark.parametrize("floor", ["noise", "channel"])
@pytest.mark.parametrize(("start", "stop"), [(6, 59), (100, 126), (0, 120)])
def test_a_narrow_signal_is_kept_and_not_called_junk(floor, start, stop):
    signal = fading(users=1, antennas=1, steps=64, subcarriers=256).astype(complex)
    channel = 0.003 * (signal if floor == "channel" else noise(*signal.shape))
    channel[..., start:stop] = signal[..., start:stop]
    (finding,) = diagnose(channel, np.arange(256)).findings
    assert finding.startswith(f"Null subcarriers: {256 - stop + start} ")
    assert finding.endswith(f"--subcarriers {start}:{stop}")
    channel[..., 200:203] = 300
    (finding,) = diagnose(channel, np.arange(256)).findings
    assert finding.startswith("Junk subcarriers: 200:203 ")
    assert finding.endswith(f"--subcarriers {start}:{stop}")


def test_nan_is_reported_with_the_files_own_index():
    assert (
        "NaN or Inf, on subcarriers 103" in diagnose(spoilt([3], np.nan), INDEX + 100).findings[0]
    )
