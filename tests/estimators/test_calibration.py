import numpy as np
import pytest
from scipy import special

from keras_onn.estimators.calibration import calibrate


def test_it_recovers_a_temperature():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(5000, 4))
    labels = (2.5 * logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    factor, shift = calibrate(logits, np.eye(4)[labels])
    np.testing.assert_allclose(factor, 2.5, rtol=0.05)
    assert not shift.any()


@pytest.mark.parametrize("normal", [None, 0, 1])
def test_a_rare_class_gets_the_line_of_equal_priors(normal):
    """Two unit Gaussians, 3 apart: the log odds are 3 times the distance from their midpoint."""
    labels = np.repeat([0, 1], [8000, 400])
    scores = np.random.default_rng(0).normal(size=(8400, 1)) + 3 * labels[:, None] + 20
    factor, shift = calibrate(scores * [0, 1], np.eye(2)[labels], normal=normal)
    assert factor[1] == pytest.approx(3, rel=0.1)
    assert (shift[0] - shift[1]) / factor[1] == pytest.approx(21.5, abs=0.1)
    assert shift[normal or 0] == 0


def test_glaring_flaws_do_not_pull_the_line_away_from_faint_ones():
    rng, targets = np.random.default_rng(0), np.eye(2)[[0] * 300 + [1] * 40]
    scores = np.concatenate([rng.normal(size=300), np.linspace(5, 30, 40)])[:, None] * [0, 1]
    factor, shift = calibrate(scores, targets, normal=0)
    assert 2.3 < -shift[1] / factor[1] < 5


def test_a_faultless_sample_is_not_certain():
    factor, _ = calibrate(np.eye(2)[[0, 1] * 3], np.eye(2)[[0, 1] * 3])
    assert special.expit(factor[0]) == pytest.approx(7 / 8)


def test_scores_that_are_noise_give_even_odds():
    rng = np.random.default_rng(0)
    scores = 50 * rng.normal(size=(600, 3))
    factor, shift = calibrate(scores, np.eye(3)[rng.integers(3, size=600)])
    assert special.softmax(scores * factor + shift, axis=1).max() < 0.45


def test_a_label_without_examples_is_still_reported():
    rng = np.random.default_rng(0)
    targets = (rng.random((200, 5)) < 0.2) * [1, 1, 1, 1, 0]
    factor, shift = calibrate(0.8 * targets + rng.normal(0, 0.05, (200, 5)), targets, True)
    assert (0.8 * factor + shift > 0).all() and (shift < 0).all()
