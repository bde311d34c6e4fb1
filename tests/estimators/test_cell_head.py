import numpy as np
import pytest
from scipy.spatial.distance import mahalanobis

from keras_onn.estimators.calibration import calibrate
from keras_onn.estimators.cell_head import CellProblem
from keras_onn.estimators.folds import Folds
from keras_onn.estimators.linear import Moments
from keras_onn.estimators.losses import balancing_weights
from keras_onn.estimators.selection import beats_chance
from keras_onn.estimators.whitening import Rarest, Whitening


def whitening_of(cells):
    moments = Moments(cells.shape[1], 1)
    moments.add(cells, np.ones((len(cells), 1)))
    return Whitening.of(moments)


def planted(targets, found, cells=300, width=40, strength=7):
    """Each label puts its own direction into three cells. Every photo has harmless outliers too."""
    rng = np.random.default_rng(0)
    photos = rng.normal(size=(len(targets), cells, width)).astype("float32")
    photos[:, :10] *= 1.5
    for photo, label in zip(*(targets * found).nonzero(), strict=True):
        photos[photo, 20 + 3 * label : 23 + 3 * label, label] += strength
    photos = photos @ (np.eye(width) + rng.normal(size=(width, width)) / width**0.5 / 2) + 5
    whitening, bags = whitening_of(photos[:30].reshape(-1, width)), []
    for photo in photos:
        rarest = Rarest(whitening, 48)
        rarest.add(photo.astype("float32"))
        bags.append(rarest.bag())
    return np.stack(bags)


def out_of_fold(problem):
    folds = Folds.across(problem.targets, np.arange(len(problem.targets)))
    scores = np.zeros(problem.targets.shape)
    for fitted, held in folds:
        scores[held] = problem.logits(problem.fit(fitted), held)
    factor, shift = calibrate(scores, problem.targets, problem.multi_label, problem.normal)
    return scores * factor + shift


@pytest.mark.parametrize(
    ("sizes", "normal"), [([40, 40, 15], None), ([100, 12], 0), ([15, 60, 15], 1)]
)
def test_it_finds_a_few_cells_among_hundreds(sizes, normal):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    targets, found = np.eye(len(sizes))[labels], np.arange(len(sizes)) != normal
    problem = CellProblem(planted(targets, found), targets, normal)
    assert balancing_weights(labels) @ (out_of_fold(problem).argmax(axis=1) == labels) > 0.95
    assert problem.fit(np.arange(len(labels))).kernel.any(axis=0).tolist() == found.tolist()


def test_several_labels():
    targets = (np.random.default_rng(0).random((120, 3)) < 0.35).astype(float)
    problem = CellProblem(planted(targets, np.ones(3)), targets, multi_label=True)
    assert np.mean((out_of_fold(problem) > 0) == targets) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_pure_noise_at_the_real_width_is_chance(seed):
    rng, labels = np.random.default_rng(seed), np.repeat([0, 1], [100, 25])
    bags = rng.standard_normal((125, 48, 912), "float32")
    problem = CellProblem(bags, np.eye(2)[labels], normal=0)
    fitted = problem.logits(problem.fit(np.arange(125)), np.arange(125))
    assert (fitted.argmax(axis=1) == labels).all()  # It can learn anything by heart.
    correct = out_of_fold(problem).argmax(axis=1) == labels
    assert not beats_chance(correct, balancing_weights(labels), 2, np.arange(125))


@pytest.mark.parametrize("width", [10, 400])
def test_rarity_follows_the_mahalanobis_distance(width):
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(20_000, width)) * rng.uniform(1, 50, width) + 100
    queries = 100 + (cells[:30] - 100) * np.linspace(0.5, 4, 30)[:, None]
    inverse = np.linalg.inv(np.cov(cells.T))
    exact = np.array([mahalanobis(query, cells.mean(axis=0), inverse) for query in queries])
    ratios = whitening_of(cells).rarity(queries) ** 0.5 / (exact / width**0.5)
    np.testing.assert_allclose(ratios, 1, atol=0.2)


def test_the_rarest_of_a_stream_are_those_of_the_whole():
    cells = np.random.default_rng(0).normal(size=(500, 6)).astype("float32")
    whitening = whitening_of(cells)
    rarest, rarity = Rarest(whitening, 20), whitening.rarity(cells)
    for part in np.split(cells, [3, 3, 30, 200]):
        rarest.add(part)
    best = np.argsort(-rarity)[:20]
    expected = whitening.whiten(cells[best]) / rarity[best, None] ** 0.25
    np.testing.assert_allclose(rarest.bag(), expected, atol=1e-4)


def test_constant_features_stay_finite():
    whitening = whitening_of(np.ones((50, 4), "float32"))
    assert np.isfinite(whitening.rarity(np.ones((1, 4)))).all()
