import numpy as np
import pytest
from scipy import special

from keras_onn.estimators.linear import Moments, fit_prototypes, fit_ridge


def blobs(rows, width=6, offset=0.0, seed=0):
    """Three Gaussian classes, sorted by class."""
    labels = np.arange(rows) * 3 // rows
    noise = np.random.default_rng(seed).normal(size=(rows, width))
    return (noise + 1.5 * np.eye(3, width)[labels] + offset).astype("float32"), labels


def streamed(x, labels):
    moments = Moments(x.shape[1], 3)
    for part in np.split(np.arange(len(x)), [0, 1, 7]):
        moments.add(x[part], np.eye(3)[labels[part]])
    return moments


def plain_ridge(x, targets, penalty, queries):
    x = x.astype("float64")
    centred = x - x.mean(axis=0)
    kernel = np.linalg.solve(
        centred.T @ centred + penalty * np.eye(x.shape[1]), centred.T @ targets
    )
    return (queries - x.mean(axis=0)) @ kernel + targets.mean(axis=0)


@pytest.mark.parametrize(("width", "offset"), [(6, 0), (6, 1000), (80, 0)])
def test_ridge(width, offset):
    x, labels = blobs(40, width, offset)
    wanted = plain_ridge(x, np.eye(3)[labels], 0.1 * 40 * x.var(axis=0).mean(), x)
    np.testing.assert_allclose(streamed(x, labels).ridge(0.1)(x), wanted, atol=1e-3)


@pytest.mark.parametrize("width", [6, 80])
def test_left_out_predictions_equal_refitting(width):
    x, labels = blobs(20, width)
    targets, penalty = np.eye(3)[labels], 0.1 * 20 * x.var(axis=0).mean()
    wanted = [
        plain_ridge(np.delete(x, i, 0), np.delete(targets, i, 0), penalty, x[i]) for i in range(20)
    ]
    _, actual = streamed(x, labels).ridge_left_out(0.1, x, targets)
    np.testing.assert_allclose(actual, wanted, atol=1e-3)


def test_lda_gives_the_gaussian_posterior():
    x, labels = blobs(50)
    means = np.stack([x[labels == c].mean(axis=0) for c in range(3)])
    within = np.cov((x - means[labels]).T, bias=True)
    precision = np.linalg.inv(0.7 * within + 0.3 * np.trace(within) / 6 * np.eye(6))
    gaps = x[:, None] - means
    wanted = special.softmax(-0.5 * np.einsum("nci,ij,ncj->nc", gaps, precision, gaps), axis=1)
    actual = special.softmax(streamed(x, labels).lda(0.3)(x), axis=1)
    np.testing.assert_allclose(actual, wanted, atol=1e-4)


def test_lda_from_one_row_a_class():
    x, labels = blobs(3)
    np.testing.assert_array_equal(streamed(x, labels).lda(0.3)(x).argmax(axis=1), labels)


def test_prototypes_pick_the_nearest_mean():
    x, labels = blobs(60)
    means = np.stack([x[labels == c].mean(axis=0) for c in range(3)])
    head = fit_prototypes([(x[:9], labels[:9]), (x[9:], labels[9:])], 3)
    wanted = np.linalg.norm(x[:, None] - means, axis=2).argmin(axis=1)
    np.testing.assert_array_equal(head(x).argmax(axis=1), wanted)


@pytest.mark.parametrize(("rows", "width"), [(6000, 6), (300, 300)])
@pytest.mark.parametrize("fit", [lambda b: fit_ridge(b, 3, 10.0), lambda b: fit_prototypes(b, 3)])
def test_confidence_matches_accuracy_on_new_rows(fit, rows, width):
    x, labels = blobs(rows, width)
    head = fit((x[i : i + 100], labels[i : i + 100]) for i in range(0, rows, 100))
    x, labels = blobs(3000, width, seed=1)
    probabilities = special.softmax(head(x), axis=1)
    accuracy = np.mean(probabilities.argmax(axis=1) == labels)
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.07)
