import pytest

from keras_onn import parallel


@pytest.mark.parametrize(("pixels", "ahead"), [(0, 67), (64_000_000, 4), (250_000_000, 2)])
def test_large_items_are_read_less_far_ahead(pixels, ahead, monkeypatch):
    monkeypatch.setattr(parallel, "CORES", 32)
    items = iter(range(100))
    results = parallel.ordered_map(str, items, lambda item: pixels)
    assert next(results) == "0" and next(items) == ahead
