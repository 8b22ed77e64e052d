import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from channelkan_fast import Config, DopplerKAN, InputError, Predictor, align
from channelkan_fast.evaluation.precoding import aligned_nmse
from channelkan_fast.reference import alignment, soundings
from tests.cli.running import imported_by
from tests.support.doppler_channels import distance, impaired, noisy, user


@pytest.fixture(scope="module")
def users():
    torch.manual_seed(0)
    pairs = [user(16, 24, count=40, seed=seed) for seed in range(8)]
    history, target = map(torch.stack, zip(*pairs, strict=True))
    return noisy(history), target


def through(history, **radio):
    return torch.stack([impaired(each, seed, **radio) for seed, each in enumerate(history)])


@pytest.mark.parametrize(
    "radio",
    [
        {},
        {"phase_deg": 180},
        {"timing_taps": 8},
        {"gain_db": 20},
        {"phase_deg": 5, "timing_taps": 0.1, "gain_step_db": 3},
        {"carrier_offset_hz": 900},
        {"drift_taps": 0.03},
        {"drift_taps": 0.5},
    ],
    ids=str,
)
@pytest.mark.parametrize("lost", [[], [2, 5, 6, 11, 13]], ids=["whole", "gaps"])
def test_the_default_model_hardly_minds_a_radio(users, radio, lost):
    history, target = users[0].index_fill(2, torch.tensor(lost, dtype=int), 0), users[1]
    clean, heard = (Predictor()(each) for each in (history, through(history, **radio)))
    assert aligned_nmse(heard, target).mean() < 1.3 * aligned_nmse(clean, target).mean()


def test_the_module_aligns_as_the_engine_does(users):
    history = through(users[0][:2])
    assert distance(DopplerKAN.load("doppler")(history).detach(), Predictor()(history)) < 1e-3


def test_it_rescues_another_model(users):
    history, target = through(users[0]), users[1]
    forecast = Predictor("ar", config=Config(16, 4, 24))
    clean, raw, aligned = (
        aligned_nmse(forecast(each), target).mean() for each in (users[0], history, align(history))
    )
    assert aligned < 1.3 * clean < 0.3 * raw


@pytest.mark.parametrize("steps", [1, 3, 16])
def test_clean_users_come_back_as_they_were(users, steps):
    history = users[0][:, :, -steps:]
    for each in (history, history.to(torch.complex128) / 3, history.clone().requires_grad_()):
        assert torch.equal(align(each), each)
    assert np.array_equal(align(history.numpy()), history)


def test_the_fading_of_a_few_paths_is_seldom_taken_for_an_impairment():
    torch.manual_seed(0)
    users = noisy(torch.stack([user(1, 3, count=6, seed=n)[0] for n in range(60)]), 40)
    present = soundings.present(users)
    suspects = users[alignment.diagnose(alignment.in_beams(users, present), present)[0]]
    assert len(suspects) >= 5
    for aligned in (align(suspects), alignment.align(suspects, present[: len(suspects)])):
        assert (aligned != suspects).flatten(1).any(1).sum() <= len(suspects) // 3


@pytest.mark.parametrize("with_gradient", [False, True])
@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_losses_nulls_and_the_last_sounding_stay_in_any_unit(users, unit, with_gradient):
    history = impaired(users[0][0])
    history[:, 4] = history[..., :3] = 0
    history[0, -1, 7] = torch.nan
    expected = align(history)
    aligned = align((history * unit).requires_grad_(with_gradient)).detach()
    assert torch.equal(aligned == 0, history == 0)
    torch.testing.assert_close(
        aligned[:, -2:], history[:, -2:] * unit, equal_nan=True, rtol=0, atol=0
    )
    assert distance(aligned[:, :-1] / unit, expected[:, :-1]) < 1e-3
    assert distance(history[:, :-1], expected[:, :-1]) > 0.5


@given(
    shape=st.tuples(st.integers(0, 2), st.integers(1, 10), st.integers(1, 20), st.integers(1, 9)),
    density=st.sampled_from([0.02, 0.3, 1]),
    spread=st.sampled_from([0, 1, 10]),
    seed=st.integers(0, 1000),
)
def test_any_finite_history_stays_finite(shape, density, spread, seed):
    random = np.random.default_rng(seed)
    history = random.choice([1, -1, 1j], shape) * (random.random(shape) < density)
    history = (history * np.exp(spread * random.uniform(-1, 1, (shape[2], 1)))).astype(np.complex64)
    assert np.isfinite(align(history)).all()


@pytest.mark.parametrize(
    ("history", "cause"),
    [
        (np.ones((2, 65, 4), np.complex64), "snapshots to align"),
        (np.ones((257, 4, 4), np.complex64), "antennas to align"),
        (np.ones((2, 4, 4)), "complex"),
    ],
)
def test_refusals(history, cause):
    with pytest.raises(InputError, match=cause):
        align(history)


def test_it_needs_no_torch():
    code = "import numpy, channelkan_fast as ck; ck.align(numpy.ones((2, 4, 4), complex))"
    assert "torch" not in imported_by(["-c", code])
