import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from channelkan_fast.data.files.boxes import box_shape, boxes


@given(st.lists(st.tuples(st.integers(1, 7), st.integers(1, 4)), max_size=4), st.integers(0, 200))
def test_boxes_cover_each_element_once_in_whole_units(axes, most):
    shape, unit = [size for size, _ in axes], [side for _, side in axes]
    covered = np.zeros(shape, int)
    for box in boxes(shape, most, unit):
        covered[box] += 1
        assert math.prod(box_shape(box)) <= max(most, math.prod(unit))
        assert all(side.start % step == 0 for side, step in zip(box, unit, strict=True))
    assert (covered == 1).all()


@given(st.lists(st.integers(1, 7), min_size=1, max_size=4), st.integers(1, 200))
def test_without_a_unit_boxes_are_in_row_major_order(shape, most):
    index = np.arange(math.prod(shape))
    runs = [index.reshape(shape)[box].ravel() for box in boxes(shape, most)]
    np.testing.assert_array_equal(np.concatenate(runs), index)
