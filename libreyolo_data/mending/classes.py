"""Dropping, keeping and renaming the classes of all splits, and listing what became of each."""

from collections.abc import Mapping, Sequence

from ..curate.classes import class_ids, remap
from ..errors import Problem
from ..structures.index import Index
from .ledger import Cleaning


def with_classes(
    indexes: dict[str, Index],
    keep: Sequence[int | str] | None,
    drop: Sequence[int | str],
    rename: Mapping[str, str],
    ledger: Cleaning,
) -> dict[str, Index]:
    """Return the splits as `Dataset.remap` would. Images that lose all their objects stay, as background."""
    if keep is None and not drop and not rename:
        return indexes
    names = next(iter(indexes.values())).schema.names
    kept = list(range(len(names))) if keep is None else _ids(keep, names)
    dropped = _ids(drop, names)
    remapped = {split: remap(index, kept, dropped, rename, None, False) for split, index in indexes.items()}

    new_names = next(iter(remapped.values())).schema.names
    for old_id, name in enumerate(names):
        new_name = rename.get(name, name)
        if old_id in dropped or old_id not in kept:
            count = sum(int((index.objects.values.labels == old_id).sum()) for index in indexes.values())
            cause = f"dropped, with its {count:,} labels"
        elif (new_names.index(new_name), new_name) != (old_id, name):
            cause = f"is now class {new_names.index(new_name)}, {new_name}"
        else:
            continue
        ledger.add("class", [Problem(f"class {old_id}, {name}", None, cause)])
    return remapped


def _ids(classes: Sequence[int | str], names: Sequence[str]) -> list[int]:
    """Return the ids of `classes`. Text that is no class's name may be an id or a list, as typed in a command."""
    wanted: list[int | str] = []
    for given in [classes] if isinstance(classes, str) else classes:
        parts = [str(given)] if given in names else [part.strip() for part in str(given).split(",")]
        is_text = isinstance(given, str)
        for part in parts:
            is_name = is_text and part in names
            wanted.append(int(part) if part.isdecimal() and not is_name else part)
    return class_ids(wanted, names)
