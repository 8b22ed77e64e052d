import pytest

from channelkan_fast import Config, InputError
from channelkan_fast.core.config import forecast_order


def test_lists_become_tuples_so_that_configs_compare_and_hash():
    assert {Config(keep=[2, 4, 9], channels=[32, 32])} == {Config.preset("array")}


def test_the_forecast_order_fits_every_window():
    assert forecast_order(16, 4) == 10
    for history in range(2, 129):
        assert all(1 <= forecast_order(history, p) <= history - p for p in range(1, history))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"history": 4}, "too short"),
        ({"history": 129}, "history must be from 1 to 128"),
        ({"subcarriers": 10**9}, "subcarriers must be from 1 to 16,384"),
        ({"subcarriers": 1200, "fusion": "dense"}, "use fusion='tap'"),
        ({"degree": 33}, "degree must be from 1 to 32"),
        ({"degree": 2.0}, "whole number"),
        ({"keep": ()}, "number of scales"),
        ({"channels": 32}, "sequence"),
        ({"channels": (8,) * 17}, "hidden layers"),
        ({"fusion": "sum"}, "'dense' or 'tap'"),
        ({"prior": "no"}, "True or False"),
        ({"name": "big"}, "unknown preset"),
    ],
)
def test_a_bad_field_is_named(changes, cause):
    with pytest.raises(InputError, match=cause):
        Config.preset(**changes)
