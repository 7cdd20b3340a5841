"""Class names in files such as `classes.txt`. Labelling tools write one per folder, each in its own order."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...config import Config
from ...errors import ConfigError, DataError, Problem
from ...io.paths import Layout, Listing
from ...io.text import read_text
from ...structures.index import Index
from ..accounting.label_signs import holds_labels

NAME_FILES = ("classes.txt", "labels.txt", "obj.names", "_darknet.labels")


def read_names(path: Path) -> list[str]:
    """Read one class name per line. A blank line between names would shift the ids, so it is refused."""
    names = [line.strip() for line in read_text(path).rstrip().split("\n")]
    if "" in names:
        raise ConfigError(
            f"{path}:{names.index('') + 1}: a blank line leaves a class with no name. Remove it."
        )
    return names


def _names_file_in(folder: str, listing: Listing) -> Path | None:
    for name in NAME_FILES:
        # `labels.txt` may also be the label file of `labels.jpg`.
        if name in listing.files(folder) and not holds_labels(os.path.join(folder, name)):
            return Path(folder, name)
    return None


def _nearest_names_file(config: Config, folder: str) -> Path | None:
    """Return the names file in a label folder, or in the nearest one above it that is below the root."""
    found = _names_file_in(folder, config.listing)
    parent = os.path.dirname(folder)
    if found is None and parent.startswith(f"{config.root}{os.sep}"):
        return _nearest_names_file(config, parent)
    return found


def names_files(config: Config, layout: Layout) -> list[Path]:
    """Return the names files of all splits' label folders."""
    entries = [str(entry) for split in config.splits for entry in config.entries(split)]
    tops = filter(None, (layout.find_folder(entry, config.listing) for entry in entries))
    folders = (folder for top in tops for folder in config.listing.forgiving().tree(top))
    return list(dict.fromkeys(filter(None, (_nearest_names_file(config, folder) for folder in folders))))


def gather_names(config: Config, layout: Layout) -> list[str]:
    """Return the names in the first names file, and then those that only later ones have."""
    general = (
        _names_file_in(str(folder), config.listing) for folder in (config.root, config.root / "labels")
    )
    names: list[str] = []
    for path in [*filter(None, general), *names_files(config, layout)]:
        known = set(names)
        names += [name for name in read_names(path) if name not in known]
    return names


def match_classes_by_name(
    config: Config, index: Index, layouts: Sequence[Layout], folders: set[str]
) -> Index:
    """Renumber the objects of those label `folders` whose names file is in another order than the dataset's."""
    names = index.schema.names
    nearest = {folder: _nearest_names_file(config, folder) for folder in folders}
    orders = {path: _names_if_known(path, names) for path in set(nearest.values()) if path}
    orders = {path: own for path, own in orders.items() if tuple(own) != names[: len(own)]}
    if not orders:
        return index
    everywhere = {*orders, *(path for layout in layouts for path in names_files(config, layout))}
    if not config.source.is_dir() and len({tuple(_names_if_known(path, names)) for path in everywhere}) == 1:
        raise ConfigError(
            f"{min(orders)} has the classes in another order than `names` in {config.source}. "
            "Give `names` that order, or delete the file if it is out of date."
        )

    labels = index.objects.values.labels.copy()
    problems = list(index.problems)
    new_ids = {path: np.array([names.index(name) for name in own]) for path, own in orders.items()}
    for row, label_file in enumerate(index.label_files):
        path = nearest.get(os.path.dirname(label_file))
        if path not in new_ids:
            continue
        own_labels = labels[index.objects.offsets[row] : index.objects.offsets[row + 1]]
        is_named = (own_labels >= 0) & (own_labels < len(new_ids[path]))
        if is_named.all():
            own_labels[:] = new_ids[path][own_labels]
        else:
            cause = f"class {own_labels[~is_named][0]} is not in {path}"
            line = index.objects[row].lines[~is_named][0]  # type: ignore[index]
            image = index.images.name(row)
            problems.append(Problem(label_file, int(line), cause, "labels.class_out_of_range", True, image))
    objects = index.objects.holding(index.objects.values.replace(labels=labels))
    return index.replace(objects=objects, problems=tuple(problems))


def _names_if_known(path: Path, names: Sequence[str]) -> list[str]:
    """Return the names in a file, or none if it is unreadable or the dataset calls its classes otherwise."""
    try:
        own = read_names(path)
    except DataError:
        return []
    return own if set(own) <= set(names) else []
