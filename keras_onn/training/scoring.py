"""The figures of a finished training, and the sentences that go with them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_onn.data.collection import Collection
from keras_onn.data.listing import count, some
from keras_onn.data.records import Record, held_out
from keras_onn.data.splitting import bundle_numbers
from keras_onn.estimators.folds import Folds
from keras_onn.estimators.losses import surprise
from keras_onn.estimators.selection import beats_chance, paired_difference
from keras_onn.inference.backend import in_numpy
from keras_onn.inference.evaluation import hit_rate, judge
from keras_onn.inference.figures import answer_rows, contradictions, doubtful, figures
from keras_onn.inference.metrics import Outcomes, encode, score
from keras_onn.inference.predictor import Predictor
from keras_onn.models import ONN
from keras_onn.training.candidates import Candidate, Choice, Problem
from keras_onn.training.store import Store
from keras_onn.training.verdicts import fit_verdict, with_verdict
from keras_onn.training.view_features import ViewFeatures

__all__ = ["Scored", "score_choice"]


MOST_DOUBTED = 20_000  # Training photos whose labels are checked.


class Scored(NamedTuple):
    """A finished training.

    Attributes:
        metrics: The contents of `metrics.json`.
        outcomes: The answers behind the headline figures.
        out_of_fold: The head's answers for training photos that it was not fitted on.
        rows: Both, for `held_out.csv`.
    """

    predictor: Predictor
    metrics: dict[str, Any]
    outcomes: Outcomes
    out_of_fold: Outcomes
    rows: list[dict[str, Any]]


def score_choice(
    choice: Choice, problem: Problem, data: Collection, store: Store, false_alarms: float | None
) -> Scored:
    """Finishes the chosen model, and scores it and its rivals: on `test`, or else out of fold."""
    chosen, test = choice.chosen, held_out(data.records)
    rows = [*(rival for rival in choice.rivals if rival is not chosen), chosen]
    model = with_verdict(chosen.assemble())
    model.value_range = data.value_range
    predictor = Predictor(model, store.engine)
    answers, notes = fit_verdict(predictor.look, chosen, problem, false_alarms, data.seed)
    held = score(answers, model.class_names, data.multi_label, problem.normal)
    records = test or held.records

    def outcomes_of(row: Candidate) -> Outcomes:
        if row is chosen:
            return judge(predictor, test) if test else held
        if test:
            return _from_the_store(row.assemble(), test, store, problem.normal)
        places = {id(record): n for n, record in enumerate(problem.some(row.photos))}
        same = [places[id(record)] for record in records]
        own = zip(records, row.probabilities[same], row.passes[same], strict=True)
        return score(own, data.class_names, data.multi_label, problem.normal)

    outcomes = [outcomes_of(row) for row in rows]
    out_of_fold = _cross_validated(chosen, problem, held, data.seed)
    ours, groups = outcomes[-1], bundle_numbers(records)
    names = [row.name for row in rows[:-1]]
    gains = [paired_difference(o.losses, ours.losses, ours.weights, groups) for o in outcomes[:-1]]
    split = "test" if test else "val"
    metrics = {
        "split": split,
        "folds": len(np.unique(problem.folds.fold[chosen.photos])),
        "models": [
            *({"name": name} | each.scores for name, each in zip(names, outcomes, strict=False)),
            {"name": "Chosen: " * bool(choice.candidates) + chosen.name}
            | figures(ours)
            | hit_rate(predictor, test),
        ],
        "gains": [
            {"name": name, "gain": gain.mean, "low": gain.interval[0], "high": gain.interval[1]}
            for name, gain in zip(names, gains, strict=True)
            if np.isfinite(gain.error)
        ],
        "candidates": [
            {
                "name": each.name,
                "passes": float(each.passes.mean()),
                "loss": problem.loss(*each.judged()),
                "images": len(each.photos),
                "chosen": each is chosen,
            }
            for each in choice.candidates
        ],
        "by_passes": list(chosen.by_passes),
        "notes": [
            *_chance(problem, records, ours),
            *data.notes,
            *choice.notes,
            *notes,
            *_gaps(data, records, problem.some(chosen.photos), split),
        ],
        "doubtful": doubtful(out_of_fold),
        "contradictions": contradictions(data.records),
        "skipped": data.skipped,
    }
    # Only the held-out photos have been through the verdict. The others have the head's answer.
    bare = [
        row | dict.fromkeys(row.keys() & {"score", "unfamiliar"})
        for row in answer_rows(out_of_fold)
    ]
    table = list({row["path"]: row for row in (*bare, *answer_rows(held))}.values())
    if not data.has_own_validation and choice.candidates:
        table = [row | {"split": "train"} for row in table]
    table += answer_rows(ours) if test else []
    return Scored(predictor, metrics, ours, out_of_fold, table)


def _cross_validated(chosen: Candidate, problem: Problem, held: Outcomes, seed: int) -> Outcomes:
    """`held`, or the head's answers under folds that hold out more of the photos."""
    is_whole = len(held.records) == (problem.folds.fold >= 0).sum() and len(problem.folds) > 1
    if is_whole or not (chosen.cross_validate and problem.defects):
        return held
    folds = Folds.across(problem.targets, bundle_numbers(problem.records), seed, MOST_DOUBTED)
    if len(folds.scored) <= len(held.records):
        return held
    photos, probabilities = chosen.cross_validate(folds)
    answers = ((r, row, 0) for r, row in zip(problem.some(photos), probabilities, strict=True))
    return score(answers, problem.class_names, problem.multi_label, problem.normal)


def _from_the_store(
    rival: ONN, records: Sequence[Record], store: Store, normal: str | None
) -> Outcomes:
    """A rival reads one view, which the search for near copies has usually stored already."""
    alone = store.alone()
    alone.fill(records, [features := ViewFeatures(rival, alone)])
    answer = in_numpy(lambda x: rival.gaze(rival.logits(x)))
    rows = (row for _, x in features.batches(records) for row in answer(x))
    answers = ((record, row, 1) for record, row in zip(records, rows, strict=True))
    return score(answers, rival.class_names, rival.multi_label, normal)


def _chance(problem: Problem, records: Sequence[Record], ours: Outcomes) -> list[str]:
    if problem.multi_label:
        blind = surprise(problem.blind_guess(len(records)), encode(records, ours.names), True)
        is_better = paired_difference(blind, ours.losses, ours.weights).interval[0] > 0
    elif (classes := len(np.unique(ours.labels))) == 1:
        return ["The scored images are all of one class, so they give no balanced accuracy."]
    else:
        copies = bundle_numbers(records, by_group=False)
        is_better = beats_chance(ours.correct, ours.weights, classes, copies)
    message = "The model is no better than chance: guessing could score as well on these images."
    return [] if is_better else [message]


def _gaps(
    data: Collection, scored: Sequence[Record], tuned: Sequence[Record], split: str
) -> list[str]:
    """What the figures do not cover."""
    notes, names = [], {label for record in data.split("train") for label in record.labels}
    if joined := [name for name in data.class_names if ";" in name or "|" in name]:
        notes.append(f"{joined[0]!r} is one class. For several labels, name the column `labels`.")
    if copies := len(data.split("test")) - len(held_out(data.records)):
        notes.append(f"Left {count(copies, 'test image')} unscored, as copies of fitted files.")
    if unscored := names.difference(*(record.labels for record in scored)):
        notes.append(f"The figures say nothing of classes with no {split} image: {some(unscored)}.")
    if split == "test" and (untuned := names.difference(*(record.labels for record in tuned))):
        notes.append(f"Settings were chosen without any validation image of: {some(untuned)}.")
    return notes
