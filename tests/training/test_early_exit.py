import numpy as np
import pytest

from keras_onn import ONN
from keras_onn.training.candidates import Sample
from keras_onn.training.early_exit import fit_early_exit
from keras_onn.training.heads import calibrate
from tests.helpers import tiny_backbone


def noisy_views(seed, count, disagreement):
    """Ten classes. All 16 views share some noise, and each has `disagreement` of its own."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(10, size=count)
    shared = 3 * np.eye(24)[labels] + rng.normal(size=(count, 24))
    features = shared[:, None] + disagreement * rng.normal(size=(count, 16, 24))
    return features.astype("float32"), labels


def fitted(features, labels, class_sizes=(500,) * 10):
    model, targets = ONN(tiny_backbone(), 10, unifier="mean"), np.eye(10)[labels]
    model.unifier.set_weights([np.eye(24, 10), np.zeros(10)])
    calibrate(model, np.asarray(model.logits(features)), targets)
    fit_early_exit(model, Sample(features, np.zeros(0), targets), np.array(class_sizes))
    return model


def outcomes(model, features, labels):
    """Whether each image is right with all views, whether with early exit, and its passes."""
    ranks = np.argsort(np.argsort(-np.asarray(model.gaze.prior)))
    with_all = np.asarray(model.logits(features)).argmax(axis=1)
    early, passes = with_all.copy(), np.full(len(labels), 16)
    for stop in reversed(model.stops()):
        seen = np.tile(ranks < stop, (len(labels), 1)).astype("float32")
        probabilities, sure = map(np.asarray, model.step(features, seen))
        early[sure], passes[sure] = probabilities[sure].argmax(axis=1), stop
    return with_all == labels, early == labels, passes


@pytest.mark.parametrize(("disagreement", "most_passes"), [(0, 1), (0.3, 2), (1, 7)])
def test_fresh_images_keep_their_accuracy_in_few_passes(disagreement, most_passes):
    fresh = noisy_views(100, 10_000, disagreement)
    models = (fitted(*noisy_views(seed, 300, disagreement)) for seed in range(3))
    with_all, early, passes = np.mean([outcomes(model, *fresh) for model in models], axis=(0, 2))
    assert passes <= most_passes and early > with_all - 0.005


def test_no_early_exit_where_it_would_cost_a_rare_class():
    features, labels = noisy_views(0, 1000, 0.3)
    with_all, early, _ = outcomes(fitted(features, labels), features, labels)
    victim = labels[with_all & ~early][0]
    model = fitted(features, labels, np.where(np.arange(10) == victim, 20, 500))
    with_all, early, _ = outcomes(model, features, labels)
    assert early[with_all & (labels == victim)].all()
