import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_onn.tiling import Tiling, assemble, level_size

SIDES = st.integers(1, 1500)


@given(
    SIDES, SIDES, st.sampled_from([(224, 224), (75, 75), (32, 64), (8, 8)]), st.sampled_from([1, 2])
)
def test_every_cell_comes_from_its_own_place(height, width, crop, divisions):
    tiling = Tiling(crop)
    stride = tiling.overlap // divisions
    rows, columns = tiling.axis(height, 0, stride), tiling.axis(width, 1, stride)
    within = np.indices(tiling.grid(stride)).transpose(1, 2, 0) * stride
    corners = np.stack(np.meshgrid(rows.starts, columns.starts, indexing="ij"), -1).reshape(-1, 2)
    expected = np.stack(np.mgrid[:height:stride, :width:stride], axis=-1)
    np.testing.assert_array_equal(
        assemble(corners[:, None, None] + within, rows, columns)[0], expected
    )
    assert len(corners) == tiling.count(height, width)


def test_inner_cells_never_come_from_a_tiles_edge():
    assert set(Tiling((224, 224)).axis(1360, 0, 16).cells[1:-1] % 14) == set(range(1, 13))


@pytest.mark.parametrize(
    ("size", "level"),
    [
        ((800, 1360), (400, 680)),
        ((1360, 800), (680, 400)),
        ((1600, 2720), (400, 680)),  # The same scene from a finer camera.
        ((800, 4080), (400, 2040)),  # More of the scene.
        ((300, 500), (300, 500)),
        ((1, 90_000), (1, 90_000)),
    ],
)
def test_level_sizes(size, level):
    assert level_size(*size, (400, 680)) == level


@given(st.integers(300, 1500), st.integers(300, 1500), st.floats(0.2, 0.6), st.randoms())
def test_a_coarse_peak_marks_the_tile_that_owns_its_place(height, width, scale, random):
    tiling, level = Tiling((224, 224)), (height, width)
    size = [round(side * scale) for side in level]
    plane = np.zeros([-(-side // 16) for side in size])
    peak = [random.randrange(side // 16) for side in size]
    plane[*peak] = 1
    tile = [
        tiling.axis(level[n], n, 16).cells[int((peak[n] + 0.5) * level[n] / size[n])] // 14
        for n in (0, 1)
    ]
    maxima = tiling.maxima(plane, size, level, 16).reshape(
        len(tiling.axis(height, 0, 16).starts), -1
    )
    assert maxima[*tile] == 1 and maxima.sum() <= 4 and maxima.min() >= 0
