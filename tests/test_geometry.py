import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_onn.geometry import Geometry, level_sizes

points = st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=1, max_size=6)
sizes = st.builds(
    level_sizes, st.integers(1, 4), st.tuples(*[st.integers(8, 40)] * 2), st.floats(1, 1.8)
)


@pytest.mark.parametrize(
    ("zoom", "expected"),
    [(1.683, [224, 377, 634, 1068]), (1.25, [224, 280, 350, 438, 547, 684, 854, 1068])],
)
def test_the_papers_sizes(zoom, expected):
    assert level_sizes(len(expected), 224, zoom) == [(side, side) for side in expected]


def test_the_papers_sixteen_views():
    assert len(Geometry.of(level_sizes(4, 224, 1.683)).views) == 16


@given(st.integers(2, 8), st.integers(1, 300), st.integers(0, 2000), st.integers(0, 2000))
def test_levels_run_from_the_crop_to_the_base(levels, crop, taller, wider):
    found = level_sizes(levels, crop, base_size=(crop + taller, crop + wider))
    assert found[0] == (crop, crop) and found[-1] == (crop + taller, crop + wider)
    assert (np.diff(found, axis=0) >= 0).all()


@given(sizes, points)
def test_a_view_is_inside_its_level_and_holds_its_point(sizes, points):
    geometry = Geometry.of(sizes, points)
    assert len(set(geometry.views)) == len(geometry.views)
    for (x, y), stack in zip(points, geometry.index, strict=True):
        for left, top, right, bottom in (geometry.boxes[place] for place in stack):
            assert 0 <= left <= x <= right <= 1 and 0 <= top <= y <= bottom <= 1


@given(sizes, st.floats(0, 1), st.floats(0, 1))
def test_no_small_thing_falls_on_a_seam_of_the_grid(sizes, x, y):
    geometry = Geometry.of(sizes, "grid")
    height, width = sizes[0]
    tall, wide = height // 8, width // 8
    top, left = y * (sizes[-1][0] - tall), x * (sizes[-1][1] - wide)
    assert any(
        view.top <= top <= view.top + height - tall
        and view.left <= left <= view.left + width - wide
        for view in geometry.views
        if view.level == len(sizes) - 1
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, 224), "`levels`"),
        ((4, 0), "`crop_size`"),
        ((4, 224.5), "`crop_size`"),
        ((4, 224, 0.5), "`zoom`"),
        ((4, 224, 2, 448), "not both"),
        ((4, 224, None, 100), "larger than its level"),
        ((40, 224, 2), "at most"),
    ],
)
def test_impossible_sizes(arguments, message):
    with pytest.raises(ValueError, match=message):
        level_sizes(*arguments)
