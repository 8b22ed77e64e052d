import pytest

from bench.study import soundings
from channelkan_fast.data.simulate import Scenario


def test_a_cell_of_the_study():
    pytest.importorskip("sionna")
    scores = soundings.score_cell(Scenario(speed="60", subcarriers=12), snr_db=18, users=8)
    assert max(scores[name] for name in soundings.IMPAIRMENTS) < scores["hold"] / 2
    assert scores["clean"] < scores["all"]
    assert scores["rate, hold"] < scores["rate, all"] < scores["rate, perfect"]
