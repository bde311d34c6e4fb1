import numpy as np
import pytest

from keras_onn.data.records import Record
from keras_onn.inference.metrics import score

NAMES = list("abcdefgh")


def test_scores_by_hand():
    rows = [("a", [0.9, 0.1]), ("a", [0.8, 0.2]), ("a", [0.4, 0.6]), ("b", [0.3, 0.7])]
    answers = [(Record("", (name,)), np.array(row), n) for n, (name, row) in enumerate(rows)]
    scores = score(answers, NAMES[:2]).scores
    assert (scores["top1"], scores["passes"]) == (0.75, 1.5)
    assert scores["balanced"] == pytest.approx((2 / 3 + 1) / 2)


def test_ties_are_not_all_hits():
    scores = score([(Record("", (name,)), np.full(8, 1 / 8), 1) for name in NAMES], NAMES).scores
    assert (scores["top1"], scores["top5"]) == (1 / 8, 5 / 8)


def test_average_precision_by_hand():
    labels, chances = [("a",), (), ("a",), ()], [0.9, 0.8, 0.7, 0.1]
    answers = [(Record("", x), np.array([p]), 1) for x, p in zip(labels, chances, strict=True)]
    assert score(answers, ["a"], True).scores["map"] == pytest.approx((1 + 2 / 3) / 2)


def test_a_rare_class_counts_as_much_as_a_common_one():
    rows = [("a", [1, 0])] * 9 + [("b", [0.5, 0.5])]
    answers = [(Record("", (name,)), np.array(row), 1) for name, row in rows]
    assert score(answers, NAMES[:2]).scores["loss"] == pytest.approx(np.log(2) / 2, 1e-5)
