import numpy as np
import pytest

import keras_onn
from keras_onn import Predictor
from keras_onn.estimators.scouting import Scouting, fit_scouting, is_harmless
from tests.helpers import as_numpy, draw_marks


def test_a_scout_skips_most_tiles_and_keeps_the_answers(scouted, tmp_path):
    drawn = draw_marks(tmp_path, [["bars"], ["lines"], ["sound"]] * 10, seed=1, outline=True)
    paths, predictor = [path for path, _ in drawn], Predictor(scouted)
    some, full = predictor.predict(paths), predictor.predict(paths, "all")
    assert "scouted at" in scouted.metrics["models"][-1]["name"]
    assert np.mean([answer.passes for answer in some]) < 0.5 * full[0].passes
    assert np.mean([a.label == path.parent.name for a, path in zip(some, paths, strict=True)]) > 0.9
    # So the threshold, which was set on full scans, still keeps its promise.
    assert all(a.score <= b.score + 1e-3 for a, b in zip(some, full, strict=True))
    called = predictor.model(np.stack([predictor.look.read(path) for path in paths[:3]]))
    expected = [list(answer.probabilities.values()) for answer in full[:3]]
    np.testing.assert_allclose(as_numpy(called), expected, atol=1e-3)
    for path, corner in drawn[:2]:
        centre = np.reshape(keras_onn.search(predictor, path)[0].box, (2, 2)).mean(axis=0)
        np.testing.assert_allclose(centre[::-1], corner + 6, atol=6)


def test_a_scouted_run_catches_a_kind_that_training_never_saw(scouted):
    pixels = np.random.default_rng(0).normal(128, 6, (128, 128))
    pixels[90:110, 20:40] = np.indices((20, 20)).sum(axis=0) // 4 % 2 * 255
    (finding,) = keras_onn.search(scouted, pixels.astype("uint8"), top=1)
    left, top, right, bottom = finding.box
    assert left < 40 and right > 20 and top < 110 and bottom > 90


@pytest.mark.parametrize(("strength", "fewest", "most"), [(8, 1, 1.5), (0, 12, 20)])
def test_tiles_are_skipped_only_where_the_thing_leaves_a_hint(strength, fewest, most):
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    hints, truth = rng.normal(size=(400, 20)), np.eye(2)[labels]
    hints[labels == 1, 7] += strength

    def is_safe(wanted):
        return is_harmless(truth, np.eye(2)[labels * np.array(wanted)[:, 7]], truth, False, 0)

    rule = fit_scouting(list(hints), is_safe)
    assert fewest <= np.mean([rule.among(each).sum() for each in hints]) <= most


def test_the_best_tile_is_always_read():
    assert Scouting(0, 1.0, 99).among(np.array([1, 3.0, 2.5])).tolist() == [False, True, False]


def test_what_counts_as_harm():
    def harmless(sizes, lost, gained=(), normal=None):
        labels = np.arange(len(sizes)).repeat(sizes)
        full, fewer = labels.copy(), labels.copy()
        fewer[list(lost)], full[list(gained)] = 2, 2
        return is_harmless(*np.eye(3)[[full, fewer, labels]], False, normal)

    even, rare = [500, 500, 500], [60, 900, 900]
    assert harmless(even, range(5)) and not harmless(even, range(30))
    assert not harmless([20, 20, 20], [])
    assert harmless(rare, [], range(100, 200)) and not harmless(rare, [0], range(100, 200))
    # Fewer false alarms do not pay for missed defects.
    assert harmless(even, range(30), range(500, 550))
    assert not harmless(even, range(30), range(500, 550), normal=1)
