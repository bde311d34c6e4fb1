"""A candidate that pools the best answers of each backbone and method.

Members are not searched for. On a few hundred photos, the combination with the lowest held-out
loss does worse on new ones than the best single model, and this fixed rule does better.
"""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from keras_onn.estimators.folds import Folds
from keras_onn.estimators.losses import TINY, activate, to_logits
from keras_onn.models import Committee
from keras_onn.runs import Classifier
from keras_onn.training.candidates import Candidate, Choice, Problem
from keras_onn.training.verdicts import with_verdict

__all__ = ["convene"]

MOST_MEMBERS = 3


def convene(problem: Problem, choice: Choice, families: Iterable[Sequence[Candidate]]) -> None:
    """Gives the chosen candidate the best of the other `families` as advisers."""

    def loss(candidate: Candidate) -> float:
        return problem.loss(*candidate.judged())

    others = [min(each, key=loss) for each in families if each and choice.chosen not in each]
    members = [choice.chosen, *sorted(others, key=loss)][:MOST_MEMBERS]
    if len(members) == 1:
        return
    shares = 1 / (np.array([*map(loss, members)]) + TINY)
    shares /= shares.sum()
    choice.chosen = _committee(problem, members, shares)
    choice.candidates.append(choice.chosen)
    seats = (f"{each.name} ({share:.0%})" for each, share in zip(members, shares, strict=True))
    choice.notes.append(f"The committee, with each member's say: {'; '.join(seats)}.")


def _committee(problem: Problem, members: Sequence[Candidate], shares: np.ndarray) -> Candidate:
    scored, multi_label = problem.folds.scored, problem.multi_label

    def pooled(answers: Sequence[np.ndarray]) -> np.ndarray:
        return np.tensordot(shares, to_logits(np.stack(answers), multi_label), 1)

    held_out = [each.judged()[0] for each in members]
    factor, shift = np.ones(1), np.zeros(len(problem.class_names))
    if not multi_label:  # A member has one weight, so each label cannot have a factor of its own.
        factor, shift = problem.calibrate(pooled(held_out))

    def answer(answers: Sequence[np.ndarray]) -> np.ndarray:
        return activate(pooled(answers) * factor + shift, multi_label)

    def assemble() -> Committee:
        weights = zip(members, shares * factor[0], strict=True)
        lead, *advisers = (_seated(each, x, each is members[0]) for each, x in weights)
        model = Committee([with_verdict(lead), *advisers])
        model.advice.bias.assign(shift)
        return model

    def cross_validate(folds: Folds) -> tuple[np.ndarray, np.ndarray]:
        each = [_again(member, folds) for member in members]
        photos = functools.reduce(np.intersect1d, (own for own, _ in each))
        return photos, answer([_rows(*x, photos) for x in each])

    def in_full(folds: Folds, photos: np.ndarray) -> np.ndarray:
        return answer(
            [
                x.in_full(folds, photos) if x.in_full else _rows(*_again(x, folds), photos)
                for x in members
            ]
        )

    return Candidate(
        f"Committee of {len(members)}",
        scored,
        answer(held_out),
        np.sum([each.passes for each in members], axis=0),
        assemble,
        cross_validate=cross_validate,
        in_full=in_full,
    )


def _seated(member: Candidate, weight: float, leads: bool) -> Classifier:
    assert member.seat is not None
    return member.seat(weight, leads)


def _again(member: Candidate, folds: Folds) -> tuple[np.ndarray, np.ndarray]:
    assert member.cross_validate is not None
    return member.cross_validate(folds)


def _rows(photos: np.ndarray, answers: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return answers[np.searchsorted(photos, wanted)]
