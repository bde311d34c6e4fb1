"""Which class means "nothing found". The user says so: by a flag, a name, or giving no other."""

from collections.abc import Sequence
from dataclasses import replace

from keras_onn.data.collection import Collection
from keras_onn.data.listing import as_normal_or_anomalies, class_name, some, sounds_normal
from keras_onn.models.classes import ANOMALY

__all__ = ["find_normal", "with_strangers"]


def find_normal(
    given: str | None, names: Sequence[str], multi_label: bool
) -> tuple[str | None, list[str]]:
    """The class, if there is one, and what the summary should say of it."""
    if len(names) == 1 and not multi_label:
        return _only(given, names[0])
    if given is None:
        return None, []
    if multi_label and given.lower() not in ("auto", "none"):
        raise ValueError("With several labels, a normal image is one with no label. Drop --normal.")
    matches = [name for name in names if name.casefold() == class_name(given).casefold()]
    if given == "auto":
        matches = list(filter(sounds_normal, names))
    elif given in names:
        matches = [given]
    elif len(matches) != 1 and given.lower() != "none":
        raise ValueError(f"--normal must be none, or one of {some(names, 20)}, not {given!r}.")
    if multi_label or len(matches) != 1:
        return None, []
    _check(matches[0])
    undo = " That follows from its name; --normal none undoes it." * (given == "auto")
    return matches[0], [
        f"{matches[0]!r} is the normal class: it means that nothing was found.{undo}"
    ]


def _only(given: str | None, name: str) -> tuple[str, list[str]]:
    if given is None or class_name(given).casefold() not in ("auto", name.casefold()):
        raise ValueError(
            f"The training images are all of {name!r}, which makes that the normal class. Drop "
            "--normal, or add images of another class."
        )
    _check(name)
    return name, [
        f"The training images are all of {name!r}, so what is unlike them is {ANOMALY!r}."
    ]


def _check(normal: str) -> None:
    if normal.casefold() == ANOMALY:
        raise ValueError(f"{normal!r} cannot be the normal class: it is the label for all others.")


def with_strangers(data: Collection, normal: str | None) -> Collection:
    """With a normal class, test images of classes that training lacks are anomalies to catch."""
    if normal is None:
        data.notes.extend(filter(None, [data.strangers_note]))
        return data
    if len(data.class_names) == 1:
        data = _good_parts_alone(data, normal)
    tested = [record for record in data.strangers if record.split == "test"]
    tested = as_normal_or_anomalies(tested, data.class_names, normal, data.notes)
    data = replace(data, strangers=[record for record in data.strangers if record.split != "test"])
    data.notes.extend(filter(None, [data.strangers_note]))
    return replace(data, records=data.records + tested, strangers=[])


def _good_parts_alone(data: Collection, normal: str) -> Collection:
    if any(record.boxes for record in data.split("train")):
        raise ValueError(
            f"The training images are all of {normal!r}, and have boxes round it. Add images "
            "without it, from which the model can tell it apart."
        )
    data = replace(data, class_names=[normal, ANOMALY])
    splits = {record.split for record in (*data.records, *data.strangers)}
    if not data.strangers or "test" in splits:
        return data
    # Nothing is chosen on the val split, so it is a fair test.
    data.notes.append("With no defect to learn from, the val split serves as the test split.")
    data = replace(data, strangers=[replace(record, split="test") for record in data.strangers])
    if not data.has_own_validation:
        return data
    moved = [replace(r, split="test") if r.split == "val" else r for r in data.records]
    return replace(data, has_own_validation=False).with_records(moved)
