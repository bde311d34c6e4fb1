import numpy as np
import pytest

from keras_onn.estimators.stopping import fit_stopping, order_views

STOPS = np.array([1, 2, 4, 8, 16])
EVEN, ANY = np.full(10, 500), np.ones(10, bool)


def noisy_views(seed, count, disagreement):
    """Ten classes. All 16 views share some noise, and each has `disagreement` of its own."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(10, size=count)
    views = 2.8 * np.eye(10)[labels] + rng.normal(size=(count, 10))
    views = views + disagreement * rng.normal(size=(16, count, 10))
    return np.stack([2.8 * views[:stop].mean(axis=0) for stop in STOPS]), labels


def stop_early(logits, leads):
    """Each photo's answer and passes, one photo at a time."""
    for photo in logits.swapaxes(0, 1):
        for stop, row, needed in zip(STOPS, photo, leads, strict=True):
            second, best = np.sort(row)[-2:]
            if best - second >= needed[row.argmax()] or stop == 16:
                yield row.argmax(), stop
                break


@pytest.mark.parametrize(("disagreement", "most_passes"), [(0, 1), (0.3, 2.5), (1, 7)])
def test_fresh_photos_disagree_no_more_than_promised(disagreement, most_passes):
    fresh, labels = noisy_views(100, 4000, disagreement)
    full, rates, passes = fresh[-1].argmax(axis=1), [], []
    for seed in range(4):
        leads = fit_stopping(*noisy_views(seed, 400, disagreement), EVEN, ANY).leads
        answers, used = np.transpose(list(stop_early(fresh, leads)))
        rates.append(np.mean(answers != full))
        passes.append(used.mean())
    assert np.mean(rates) <= 0.25 * np.mean(full != labels) and np.mean(passes) <= most_passes


def test_it_never_costs_a_rare_class_a_photo():
    logits, labels = noisy_views(0, 1000, 0.5)

    def lost(sizes):
        answers, _ = np.transpose(
            list(stop_early(logits, fit_stopping(logits, labels, sizes, ANY).leads))
        )
        return labels[(logits[-1].argmax(axis=1) == labels) & (answers != labels)]

    victim = lost(EVEN)[0]
    assert victim not in lost(np.where(np.arange(10) == victim, 20, 500))


def test_a_small_faultless_sample_permits_no_early_answer():
    labels = np.arange(30) % 10
    stopping = fit_stopping(np.tile(9 * np.eye(10)[labels], (5, 1, 1)), labels, EVEN, ANY)
    assert np.isinf(stopping.leads).all() and (stopping.ends == 4).all()


def test_a_normal_class_is_never_the_early_answer():
    logits, labels = noisy_views(0, 400, 0.3)
    ends = fit_stopping(logits, labels, EVEN, np.arange(10) > 0).ends
    answers = logits[ends, np.arange(400)].argmax(axis=1)
    assert (ends[answers == 0] == 4).all() and (ends[answers > 0] == 0).mean() > 0.5


def test_views_are_ordered_by_what_they_add():
    errors = np.array([9.0, 1, -1.2, 1.1])
    assert order_views(lambda views: abs(errors[views].mean()), 4, []) == [1, 2, 3, 0]
