import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from keras_onn.estimators.folds import Folds
from keras_onn.estimators.losses import balancing_weights
from keras_onn.estimators.selection import beats_chance, paired_difference, select


def even(count):
    return np.full(count, 1 / count)


def test_the_standard_error_is_scipys():
    first, second = np.random.default_rng(0).normal(size=(2, 50))
    assert paired_difference(first, second, even(50)).error == pytest.approx(
        stats.sem(first - second)
    )


def test_copies_in_a_group_do_not_narrow_it():
    first, second = np.random.default_rng(0).normal(size=(2, 30)).repeat(4, axis=1)
    grouped = paired_difference(first, second, even(120), np.arange(120) // 4)
    assert grouped.error == pytest.approx(stats.sem((first - second)[::4]))


@pytest.mark.parametrize(("gap", "chosen"), [(0.9, 1), (1.1, 0)])
def test_the_cheaper_wins_only_within_one_standard_error(gap, chosen):
    rng = np.random.default_rng(0)
    best, noise = rng.exponential(size=200), stats.zscore(rng.normal(size=200), ddof=1)
    assert select([best, best + noise + gap / 200**0.5], [16, 1], even(200)) == chosen


def test_guessing_seldom_beats_chance_and_skill_does():
    rng, weights = np.random.default_rng(0), balancing_weights(np.repeat([0, 1, 2], [150, 40, 20]))
    verdicts = [
        np.mean([beats_chance(rng.random(210) < p, weights, 3, np.arange(210)) for _ in range(500)])
        for p in (1 / 3, 0.6)
    ]
    assert verdicts[0] < 0.02 and verdicts[1] > 0.98


@given(st.lists(st.tuples(st.sets(st.integers(0, 2)), st.integers(0, 12)), min_size=2, max_size=60))
def test_folds_keep_groups_whole_and_every_class_in_every_fit(rows):
    targets = np.array([[label in labels for label in range(3)] for labels, _ in rows], float)
    groups = np.array([group for _, group in rows])
    folds = Folds.across(targets, groups)
    for fitted, held in folds:
        assert not set(groups[fitted]) & set(groups[folds.scored[held]])
        assert (targets[fitted].any(axis=0) == targets.any(axis=0)).all()


def test_every_rare_photo_is_scored_however_many_others_there_are():
    targets = np.eye(2)[[0] * 3000 + [1] * 10]
    folds = Folds.across(targets, np.arange(3010))
    assert len(folds.scored) == 2000 and targets[folds.scored, 1].sum() == 10
    assert np.bincount(folds.fold[-10:]).tolist() == [2] * 5
