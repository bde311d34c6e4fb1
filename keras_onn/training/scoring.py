"""The figures of a finished training, and the sentences that go with them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_onn.data.collection import Collection
from keras_onn.data.listing import count, some
from keras_onn.data.records import Record, held_out
from keras_onn.data.splitting import bundle_numbers
from keras_onn.estimators.losses import surprise
from keras_onn.estimators.selection import beats_chance, paired_difference
from keras_onn.inference.backend import in_numpy
from keras_onn.inference.evaluation import judge
from keras_onn.inference.metrics import Outcomes, encode, score
from keras_onn.inference.predictor import Predictor
from keras_onn.models import ONN
from keras_onn.training.candidates import Candidate, Choice, Problem
from keras_onn.training.store import Store
from keras_onn.training.view_features import ViewFeatures

__all__ = ["Scored", "score_choice"]


class Scored(NamedTuple):
    """The chosen model, the contents of `metrics.json`, and the model's answers for `records`."""

    predictor: Predictor
    metrics: dict[str, Any]
    records: Sequence[Record]
    outcomes: Outcomes


def score_choice(choice: Choice, problem: Problem, data: Collection, store: Store) -> Scored:
    """Scores the chosen model and its rivals on the test split, or else out of fold."""
    chosen, test = choice.chosen, held_out(data.records)
    rows = [*(rival for rival in choice.rivals if rival is not chosen), chosen]
    model, records = chosen.assemble(), test or problem.some(chosen.photos)
    model.value_range = data.value_range
    predictor = Predictor(model, store.engine)

    def outcomes_of(row: Candidate) -> Outcomes:
        if test and row is chosen:
            return judge(predictor, test)
        if test:
            return _from_the_store(row.assemble(), test, store)
        kept = np.isin(row.photos, chosen.photos)
        answers = zip(records, row.probabilities[kept], row.passes[kept], strict=True)
        return score(answers, data.class_names, data.multi_label)

    outcomes = [outcomes_of(row) for row in rows]
    ours, groups = outcomes[-1], bundle_numbers(records)
    names = [row.name for row in rows[:-1]]
    gains = [paired_difference(o.losses, ours.losses, ours.weights, groups) for o in outcomes[:-1]]
    split = "test" if test else "val"
    metrics = {
        "split": split,
        "folds": len(np.unique(problem.folds.fold[chosen.photos])),
        "models": [
            {"name": name} | each.scores
            for name, each in zip(
                [*names, "Chosen: " * bool(choice.candidates) + chosen.name], outcomes, strict=True
            )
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
            *_gaps(data, records, problem.some(chosen.photos), split),
        ],
        "skipped": data.skipped,
    }
    return Scored(predictor, metrics, records, ours)


def _from_the_store(rival: ONN, records: Sequence[Record], store: Store) -> Outcomes:
    """A rival reads one view, which the search for near copies has usually stored already."""
    alone = Store(store.folder, store.engine, None, store.value_range)  # The other workers wait.
    alone.fill(records, [features := ViewFeatures(rival, alone)])
    answer = in_numpy(lambda x: rival.gaze(rival.logits(x)))
    rows = (row for _, x in features.batches(records) for row in answer(x))
    answers = ((record, row, 1) for record, row in zip(records, rows, strict=True))
    return score(answers, rival.class_names, rival.multi_label)


def _chance(problem: Problem, records: Sequence[Record], ours: Outcomes) -> list[str]:
    targets = encode(records, problem.class_names)
    if problem.multi_label:
        blind = surprise(problem.blind_guess(len(records)), targets, True)
        is_better = paired_difference(blind, ours.losses, ours.weights).interval[0] > 0
    elif (classes := int(targets.any(axis=0).sum())) == 1:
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
    notes, names = [], set(data.class_names)
    if joined := [name for name in data.class_names if ";" in name or "|" in name]:
        notes.append(f"{joined[0]!r} is one class. For several labels, name the column `labels`.")
    if copies := len(data.split("test")) - len(held_out(data.records)):
        notes.append(f"Left {count(copies, 'test image')} unscored, as copies of fitted files.")
    if unscored := names.difference(*(record.labels for record in scored)):
        notes.append(f"The figures say nothing of classes with no {split} image: {some(unscored)}.")
    if split == "test" and (untuned := names.difference(*(record.labels for record in tuned))):
        notes.append(f"Settings were chosen without any validation image of: {some(untuned)}.")
    return notes
