"""Dropping, keeping and renaming the classes of all splits, and listing what became of each."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from ..errors import ConfigError, Problem
from ..index_ops.classes import class_ids, relabel, remap
from ..structures.index import Index
from .change_log import Cleaning

Renaming = Mapping[str, str] | Mapping[int, str] | Mapping[int | str, str]  # new names, by old name or id


def with_classes(
    indexes: dict[str, Index],
    keep: Sequence[int | str] | None,
    drop: Sequence[int | str],
    rename: Renaming,
    ledger: Cleaning,
) -> dict[str, Index]:
    """Return the splits as `Dataset.remap` would. Images that lose all their objects stay, as background."""
    if keep is None and not drop and not rename:
        return indexes
    names = next(iter(indexes.values())).schema.names
    kept = list(range(len(names))) if keep is None else _ids(keep, names)
    dropped = _ids(drop, names)
    renamed = renamed_classes(names, rename)
    same_ids = np.arange(len(names))
    remapped = {
        split: remap(relabel(index, same_ids, renamed), kept, dropped, {}, None, False)
        for split, index in indexes.items()
    }

    new_names = next(iter(remapped.values())).schema.names
    members = Counter(renamed[old_id] for old_id in set(kept) - set(dropped))
    for old_id, (name, new_name) in enumerate(zip(names, renamed)):
        if old_id in dropped or old_id not in kept:
            count = sum(int((index.objects.values.labels == old_id).sum()) for index in indexes.values())
            cause = f"dropped, with its {count:,} labels"
            if next(iter(indexes.values())).schema.maps:
                cause = "dropped; its pixels are now ignored"
        elif members[new_name] > 1:
            cause = f"is one of {members[new_name]} that are fused into class {new_names.index(new_name)}, {new_name}"
        else:
            cause = _difference(old_id, name, new_names.index(new_name), new_name)
        if cause:
            ledger.add("class", [Problem(f"class {old_id}, {name}", None, cause)])
    return remapped


def renamed_in_each(
    sources: list[dict[str, Index]], rename: Renaming, ledger: Cleaning
) -> list[dict[str, Index]]:
    """Return the splits of each source, with those of the classes renamed that it has. An id is the first one's."""
    names_of = [next(iter(indexes.values())).schema.names for indexes in sources]
    anywhere = {name for names in names_of for name in names}
    by_name: dict[str, str] = {}
    for old, new in rename.items():
        known = [*names_of[0], *sorted(anywhere.difference(names_of[0]))]
        by_name |= {known[old_id]: new for old_id in _ids([old], known)}
    return [
        with_classes(indexes, None, (), {old: new for old, new in by_name.items() if old in names}, ledger)
        for indexes, names in zip(sources, names_of)
    ]


def renamed_classes(names: Sequence[str], rename: Renaming) -> list[str]:
    """Return the name of each class afterwards."""
    new_name_of: dict[int, str] = {}
    for old, new in rename.items():
        for old_id in _ids([old], names):
            if new_name_of.setdefault(old_id, new) != new:
                raise ConfigError(
                    f"Class {old_id}, {names[old_id]}, gets two names, {new_name_of[old_id]!r} and {new!r}. Choose one."
                )
    return [new_name_of.get(old_id, name) for old_id, name in enumerate(names)]


def _difference(old_id: int, name: str, new_id: int, new_name: str) -> str:
    """Return what changed about a class, or nothing."""
    changes = []
    if new_name != name:
        changes.append(f"is renamed to {new_name}")
    if new_id != old_id:
        changes.append(f"now has the id {new_id}")
    return ", and ".join(changes)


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
