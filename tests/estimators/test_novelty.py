import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

from keras_onn.estimators.fusion import Fusion, novelty_scale
from keras_onn.estimators.novelty import Gaussian, k_centres, log_nearest, unfamiliar_limit


def test_every_rare_cluster_keeps_an_exemplar():
    rng = np.random.default_rng(0)
    rare = 20 * np.eye(8)
    rows = rng.permutation(np.vstack([rng.normal(size=(5000, 8)), rare])).astype("float32")
    centres = k_centres(rows, 64)
    assert centres.shape == (64, 8) and cdist(rare, centres).min(axis=1).max() == 0
    assert cdist(rows, centres).min(axis=1).max() < 5


def test_nearest_distances_are_scipys():
    rows, exemplars = np.random.default_rng(0).normal(size=(2, 50, 128))
    nearest = cdist(rows, exemplars).min(axis=1)
    np.testing.assert_allclose(np.exp(log_nearest(rows, exemplars)), nearest, rtol=1e-3)


@pytest.mark.parametrize(("count", "width"), [(400, 20), (12, 40)])
def test_the_gaussian_discounts_the_principal_components(count, width):
    rng = np.random.default_rng(0)
    rows, others = rng.normal(size=(2, count, width)) @ rng.normal(size=(width, width))
    pca, rank = PCA().fit(rows), min(count, width) // 2
    variances, parts = pca.explained_variance_, pca.transform(others)[:, :rank]
    rest = np.square(others - pca.mean_).sum(axis=1) - np.square(parts).sum(axis=1)
    expected = rest + (np.square(parts) / variances[:rank]).sum(axis=1) * variances[rank]
    np.testing.assert_allclose(Gaussian.of(rows).distance(others) ** 2, expected, rtol=1e-4)


@pytest.mark.parametrize("count", [2, 6, 500])
def test_blanks_are_unfamiliar_however_few_the_photos(count):
    own = np.exp(np.random.default_rng(0).normal(0, 0.2, count))
    assert np.quantile(own, 0.99) < unfamiliar_limit(own, np.array([4.0, 9.0])) < 4


def test_photos_that_are_much_alike_admit_a_change_of_light_but_no_other_subject():
    own = np.exp(np.random.default_rng(0).normal(0, 0.1, 200))
    assert 3 < unfamiliar_limit(own, np.array([50.0, 60.0])) < 10


@pytest.mark.parametrize(("defects", "learnt_gain"), [(1, 0), (5, 2), (100, 5)])
def test_a_head_from_few_defects_does_no_harm_and_an_unknown_kind_is_caught(defects, learnt_gain):
    rng, is_bad = np.random.default_rng(0), np.arange(8000) >= 4000
    raw, learnt = rng.normal(size=(2, 8000)) + np.outer([2, learnt_gain], is_bad)
    learnt -= learnt_gain / 2
    factor, shift = novelty_scale(raw[~is_bad], has_defects=True)
    novelty = raw * factor + shift
    fusion = Fusion.of(learnt[~is_bad], novelty[~is_bad], defects, defects * (defects > 1))
    score = np.maximum(fusion.blend(learnt, novelty), novelty)
    best_alone = max(roc_auc_score(is_bad, each) for each in (raw, learnt))
    assert roc_auc_score(is_bad, score) > best_alone - 0.01
    assert 0.002 < (score[~is_bad] > 0).mean() < 0.1
    assert 4 * factor + shift > 0
