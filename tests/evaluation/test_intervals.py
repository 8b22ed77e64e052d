import numpy as np
import pytest
from scipy import stats

from channelkan_fast import InputError
from channelkan_fast.data import FileOptions, open_dataset
from channelkan_fast.evaluation import evaluate
from channelkan_fast.evaluation.intervals import estimate, independent_groups
from tests.training.channels import dataset, fading


def test_symmetric_values_give_students_interval():
    values = np.array([1.0, 2, 4, 6, 7])
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert estimate(values, np.arange(5))[1:] == pytest.approx(expected)


def test_it_covers_the_mean_of_skewed_errors():
    draws = np.random.default_rng(0).lognormal(0, 1, (2000, 100))
    intervals = np.array([estimate(values, np.arange(100))[1:] for values in draws])
    covered = (intervals[:, 0] < np.exp(0.5)) & (np.exp(0.5) < intervals[:, 1])
    assert 0.93 < covered.mean() < 0.97


def test_copies_of_a_users_window_dont_narrow_it():
    values, users = np.random.default_rng(0).exponential(size=30), np.arange(30)
    assert estimate(values.repeat(9), users.repeat(9)) == pytest.approx(estimate(values, users))
    assert estimate(values, 0 * users)[1:] == (None, None)


@pytest.mark.parametrize(("users", "steps", "groups"), [(3, 30, 3), (1, 30, 1), (1, 210, 5)])
def test_groups_are_users_or_long_stretches_of_a_recording(tmp_path, users, steps, groups):
    np.save(tmp_path / "data.npy", fading(users, history=steps))
    data = open_dataset(tmp_path / "data.npy", FileOptions(history=8, horizon=2))
    assert len(set(independent_groups(data))) == groups


def test_a_paired_difference_shows_a_gap_that_separate_intervals_hide():
    def shrunk(history):
        return 0.98 * history[:, :, [-1, -1]]

    data = dataset(users=60)
    hold, other = evaluate(data, ["hold", shrunk])
    assert hold.nmse.low < other.nmse.mean < hold.nmse.high
    assert other.difference.high < 0
    assert other.difference.mean == pytest.approx(other.mean.nmse - hold.mean.nmse)
    assert (other.model, other.against, other.minus(hold)) == ("shrunk", "hold", other.difference)
    with pytest.raises(InputError, match="same data"):
        other.minus(*evaluate(dataset(users=60, seed=1), ["hold"]))
