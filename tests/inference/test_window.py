"""Soundings are stood in for by their slot numbers."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from channelkan_fast import InputError
from channelkan_fast.inference.window import ROWS, Window

PERIOD = 5e-3


def window_of(slots, start=0.0, period=PERIOD):
    window = Window(PERIOD)
    for slot in slots:
        window = window.added(slot, start + slot * period)
    return window


@pytest.mark.parametrize(
    ("slots", "rows", "stride"),
    [
        ([7], [7], 1),
        (range(40), list(range(24, 40)), 1),
        ([0, 1, 4], [0, 1, None, None, 4], 1),
        ([3, 0, 2], [0, None, 2, 3], 1),
        (range(0, 80, 4), list(range(16, 80, 4)), 4),
        ([0, 4, 10], [0, None, 4, None, None, 10], 2),
        ([0, 1, 17], [17], 16),
        ([0, 1, 17, 33], [1, 17, 33], 16),
        ([0, 1, 18], [18], 1),
    ],
)
def test_rows(slots, rows, stride):
    window = window_of(slots)
    assert (window.rows(), window.stride) == (rows, stride)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, ROWS - 1), min_size=1, unique=True), st.floats(-2e9, 2e9))
def test_neither_the_order_nor_the_epoch_matters(slots, start):
    assert window_of(slots, start).rows() == window_of(sorted(slots)).rows()


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(-20, 20), max_size=60))
def test_every_sounding_is_refused_or_in_its_row(moves):
    window, newest = window_of([0]), 0
    for move in moves:
        slot = newest + move
        try:
            window = window.added(slot, slot * PERIOD)
        except InputError:
            assert slot in window.rows() or move <= -ROWS or window.stride > 1
            continue
        newest, rows = max(newest, slot), window.rows()
        assert slot in window.soundings.values()
        assert len(rows) <= ROWS
        assert all(row in (None, newest - i * window.stride) for i, row in enumerate(rows[::-1]))


def test_a_clock_may_drift():
    assert window_of(range(5000), period=PERIOD * 1.001).rows() == list(range(4984, 5000))


def test_after_a_long_silence_any_grid_will_do():
    assert window_of([0, 1, 30.5, 31.5]).rows() == [30.5, 31.5]


@pytest.mark.parametrize(
    ("slot", "message"),
    [
        (19, "already a sounding"),
        (10.01, "already a sounding"),
        (20.3, r"1\.300 periods.*whole number"),
        (18.5, "whole number"),
        (3, "too long before.*restarted"),
        (-1e290, "too long before"),
    ],
)
def test_a_time_that_has_no_row_is_named(slot, message):
    with pytest.raises(InputError, match=message):
        window_of(range(20)).added(slot, slot * PERIOD)
