import numpy as np
import pytest
from scipy import stats

from keras_onn.data.records import Record
from keras_onn.inference.figures import contradictions, doubtful, figures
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


def outcomes_of(labels, chances, groups=None, normal=None):
    """Two classes, with `chances` of the second."""
    groups = [None] * len(labels) if groups is None else map(str, groups)
    records = [
        Record(f"{n}.jpg", (label,), "test", group, str(n))
        for n, (label, group) in enumerate(zip(labels, groups, strict=True))
    ]
    answers = [(r, np.array([1 - p, p]), 1) for r, p in zip(records, chances, strict=True)]
    return score(answers, ["a", "b"], normal=normal)


def test_the_confusion_matrix_and_each_class_by_hand():
    found = figures(outcomes_of("aaaabb", [0.1, 0.2, 0.3, 0.6, 0.9, 0.8]))
    assert found["confusion"] == {"a": {"a": 3, "b": 1}, "b": {"b": 2}}
    assert found["classes"]["b"] == pytest.approx(
        {"precision": 2 / 3, "recall": 1, "f1": 0.8, "support": 2}
    )
    assert sum(each["share"] for each in found["calibration"]["bins"]) == pytest.approx(1)


def test_an_unknown_class_is_an_anomaly_and_any_alarm_is_right():
    found = figures(outcomes_of("aaaabz", [0.1, 0.2, 0.3, 0.7, 0.6, 0.9], normal="a"))
    assert found["recall"] == {"a": 0.75, "b": 1, "anomaly": 1}
    assert (found["false_alarms"], found["caught"], found["auc"]) == (0.25, 1, 7 / 8)
    assert [found["curve"][n]["caught"] for n in (0, -1)] == [0.5, 1]


def test_any_alarm_is_right_for_a_photo_that_is_labelled_anomaly():
    names = ["crack", "ok", "anomaly"]
    rows = [("anomaly", 0), ("anomaly", 2), ("anomaly", 1), ("crack", 2)]
    answers = [(Record("", (label,)), np.eye(3)[answer], 1) for label, answer in rows]
    assert score(answers, names, normal="ok").correct.tolist() == [True, True, False, False]
    assert score(answers, names).correct.tolist() == [False, True, False, False]


def test_intervals_are_binomial_for_single_photos_and_wider_for_groups():
    chances = np.repeat([0.1] * 8 + [0.9] * 2, 5)
    alone, grouped = (
        figures(outcomes_of("a" * 50, chances, groups))["intervals"]["top1"]
        for groups in (None, np.arange(50) // 5)
    )
    np.testing.assert_allclose(alone, stats.beta.ppf([0.025, 0.975], 40.5, 10.5), atol=0.005)
    np.testing.assert_allclose(grouped, stats.beta.ppf([0.025, 0.975], 8.5, 2.5), atol=0.02)
    perfect = figures(outcomes_of("ab" * 5, [0.1, 0.9] * 5))["intervals"]["balanced"]
    assert 0.7 < perfect[0] < 0.8 and perfect[1] == 1


def test_the_surest_disagreement_is_the_most_doubtful():
    rows = doubtful(outcomes_of("aabb", [0.1, 0.6, 0.05, 0.7]))
    assert [(row["path"], row["answer"]) for row in rows] == [("2.jpg", "a"), ("1.jpg", "b")]
    twins = [
        Record(path, (label,), digest=key) for path, label, key in ("xa1", "yb1", "za2", "wa2")
    ]
    assert contradictions(twins) == [[{"path": "x", "label": "a"}, {"path": "y", "label": "b"}]]
