"""Which class means "nothing found". The user says so, by a flag or by the class's name."""

import re
from collections.abc import Sequence

from keras_onn.data.listing import class_name, some

__all__ = ["find_normal"]

USUAL_NAMES = re.compile(
    r"ok|okay|good|normal|nominal|sound|healthy|pass|passed|clean|intact|undamaged|flawless|none"
    r"|nothing|negative|background|defectfree|(no|non|not|without)(defects?|defective|findings?)"
)


def find_normal(
    given: str | None, names: Sequence[str], multi_label: bool
) -> tuple[str | None, list[str]]:
    """The class, if there is one, and what the summary should say of it."""
    if given is None:
        return None, []
    if multi_label and given.lower() not in ("auto", "none"):
        raise ValueError("With several labels, a normal image is one with no label. Drop --normal.")
    matches = [name for name in names if name.casefold() == class_name(given).casefold()]
    if given == "auto":
        matches = [n for n in names if USUAL_NAMES.fullmatch(re.sub(r"[\W_]", "", n.casefold()))]
    elif given in names:
        matches = [given]
    elif len(matches) != 1 and given.lower() != "none":
        raise ValueError(f"--normal must be none, or one of {some(names, 20)}, not {given!r}.")
    if multi_label or len(matches) != 1:
        return None, []
    undo = " That follows from its name; --normal none undoes it." * (given == "auto")
    return matches[0], [
        f"{matches[0]!r} is the normal class: it means that nothing was found.{undo}"
    ]
