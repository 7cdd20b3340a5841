"""Matching the classes of two datasets by their names."""

import re
import unicodedata
from collections import defaultdict, deque
from collections.abc import Callable, Sequence

_INVISIBLE = re.compile("[\u034f\u115f\u1160\ufe00-\ufe0f]")  # besides control and format characters
# One at either end may be a sign, as in `A-` and `-1`.
_INNER_SEPARATORS = re.compile(r"(?<=.)[\s_\u2010-\u2015\u2212-]+(?=.)")


def plain_spelling(name: str) -> str:
    """Return a name in one Unicode form and in lower case, without separators and invisible characters."""
    name = unicodedata.normalize("NFKD", name).casefold()
    name = "".join(letter for letter in name if unicodedata.category(letter) not in ("Cc", "Cf"))
    name = _INVISIBLE.sub("", name).strip()
    return _INNER_SEPARATORS.sub(_kept_between_digits, name)


def _kept_between_digits(separators: re.Match[str]) -> str:
    """Return what stands for some separators: nothing, unless that would make `1-12` and `11-2` one."""
    neighbours = separators.string[separators.start() - 1] + separators.string[separators.end()]
    return " " if neighbours.isdigit() else ""


def matching_ids(own: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Return the id among `names` of each of a dataset's `own` classes, or None if it has no match.

    The very name comes first, and then one that is only spelled otherwise. No two classes get one id.
    """
    ids: list[int | None] = [None] * len(own)
    spellings: list[Callable[[str], str]] = [str, plain_spelling]
    for spelled in spellings:
        if None not in ids:
            break
        taken = set(ids)
        free: defaultdict[str, deque[int]] = defaultdict(deque)
        for class_id, name in enumerate(names):
            if class_id not in taken:
                free[spelled(name)].append(class_id)
        for own_id, name in enumerate(own):
            if ids[own_id] is None and free[spelled(name)]:
                ids[own_id] = free[spelled(name)].popleft()
    return ids


def classes_outside(own: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return those of a dataset's `own` classes that have no match among `names`."""
    return [name for name, class_id in zip(own, matching_ids(own, names)) if class_id is None]


def respelled(own: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """Return the name among `names` of each of a dataset's `own` classes that is spelled otherwise there."""
    matches = [(name, names[at]) for name, at in zip(own, matching_ids(own, names)) if at is not None]
    return {name: match for name, match in matches if name != match}
