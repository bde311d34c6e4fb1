import numpy as np
import pytest
from PIL import Image
from scipy import special

import keras_onn
from keras_onn import ONN, Committee, Predictor, ScanClassifier
from keras_onn.data.synthetic import draw_weaves
from keras_onn.estimators.folds import Folds
from keras_onn.training.candidates import Candidate, Choice, Problem
from keras_onn.training.committees import convene
from tests.helpers import (
    as_numpy,
    draw_marks,
    nudged,
    random_images,
    tiny_backbone,
    train_committee,
)


def chances(predictions):
    return np.array([list(each.probabilities.values()) for each in predictions])


@pytest.mark.parametrize(("step", "multi_label"), [(1, False), (-1, True)])
def test_the_members_logits_add_up(step, multi_label, tmp_path):
    options = {"num_classes": 3, "multi_label": multi_label}
    scan = ScanClassifier(tiny_backbone(), frame=(48, 48), **options)
    views = ONN(tiny_backbone(seed=1), levels=2, unifier="mean", **options)
    members, images = [nudged(scan), nudged(views)][::step], random_images(2, 64, 64, 3)
    model = Committee(members)
    model.advice.bias.assign(bias := [0.5, 0, -1])
    model.save(tmp_path / "model.keras")

    own = [as_numpy(member(images)) for member in members]
    logits = (special.logit(own) if multi_label else np.log(own)).sum(axis=0) + bias
    expected = special.expit(logits) if multi_label else special.softmax(logits, axis=1)
    predictor = Predictor(tmp_path / "model.keras", "keras")
    np.testing.assert_allclose(as_numpy(predictor.model(images)), expected, atol=1e-4)
    np.testing.assert_allclose(chances(answers := predictor.predict(images)), expected, atol=0.02)
    assert answers[0].passes == 4 + 6


def test_members_must_fit_together():
    def scan(classes=2, **options):
        return ScanClassifier(tiny_backbone(), classes, **options)

    lead = scan()
    for others, cause in (
        ([], "two or more"),
        ([scan(3)], "must agree"),
        ([scan(has_verdict=True)], "Only the first"),
    ):
        with pytest.raises(ValueError, match=cause):
            Committee([lead, *others])
    assert not Committee([nudged(lead), scan()]).is_trained


def test_independent_errors_cancel_and_a_blind_member_has_little_say():
    rng, photos = np.random.default_rng(0), np.arange(2000)
    targets = np.eye(2)[photos % 2]
    problem = Problem([], targets, Folds(photos % 5, photos), ["a", "b"], False, None, False)

    def candidate(name, gap):
        scores = gap * targets + rng.normal(size=targets.shape)
        return Candidate(name, photos, special.softmax(gap * scores, axis=1), photos * 0 + 2, None)

    lead, twin, second, blind = map(candidate, ["lead", "twin", "second", "blind"], [3, 3, 3, 0])
    convene(problem, choice := Choice(lead), [[lead, twin], [], [blind], [second]])
    assert problem.least_loss([choice.chosen]) < problem.least_loss([lead, second]) / 3
    assert (choice.chosen.passes == 6).all() and "twin" not in choice.notes[0]
    assert choice.notes[0].endswith(("blind (3%).", "blind (4%)."))


def test_a_scan_leads_with_a_normal_class(committee):
    run, test = committee
    predictor, paths = Predictor(run, "keras"), [path for path, _ in test]
    assert [type(each) for each in predictor.model.members[:2]] == [ScanClassifier] * 2
    answers = predictor.predict(paths)
    assert [each.label for each in answers] == [path.parent.name for path in paths]
    called = predictor.model(np.stack([Image.open(path).convert("RGB") for path in paths]))
    np.testing.assert_allclose(as_numpy(called), chances(answers), atol=1e-3)
    centre = np.reshape(keras_onn.search(predictor, paths[0])[0].box, (2, 2)).mean(axis=0)
    np.testing.assert_allclose(centre[::-1], test[0][1] + 6, atol=6)
    assert keras_onn.embed(predictor, paths[:2]).shape == (2, 48)
    assert predictor.predict(np.zeros((128, 128), "uint8"))[0].label == "anomaly"


def test_the_threshold_holds_for_the_whole_committee(committee, tmp_path):
    draw_marks(tmp_path, [["sound"]] * 40, seed=2)
    answers = Predictor(committee[0], "keras", false_alarms=0.5).predict(tmp_path)
    assert 0.25 < np.mean([each.label == "sound" for each in answers]) < 0.75


@pytest.mark.thorough
def test_a_committee_answers_as_it_did_out_of_fold(tmp_path):
    draw_weaves(tmp_path / "data", train=40, test=40, side=128)
    run = train_committee(tmp_path / "data", tmp_path / "run")
    (chosen,) = [each for each in run.metrics["candidates"] if each["chosen"]]
    assert chosen["name"] == "Committee of 3" and run.metrics["models"][-1]["top1"] == 1
    assert run.metrics["models"][-1]["loss"] == pytest.approx(chosen["loss"], rel=0.5)
