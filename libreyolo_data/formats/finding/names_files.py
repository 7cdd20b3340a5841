"""Class names in files such as `classes.txt`. Labelling tools write one per folder, each in its own order."""

from collections.abc import Sequence

import numpy as np

from ...config import Config
from ...errors import ConfigError, DataError, Problem
from ...io.listing import Listing
from ...io.locations import Location, folder_of, join, prefix_of
from ...io.paths import TargetLayout
from ...io.stores import LOCAL, ByteStore
from ...io.text import read_text
from ...structures.index import Index
from ..accounting.label_signs import holds_labels, names_an_image

NAME_FILES = ("classes.txt", "labels.txt", "obj.names", "_darknet.labels")
_LISTS_READ = 20


def read_names(path: Location, store: ByteStore = LOCAL) -> list[str]:
    """Read one class name per line. A blank line between names would shift the ids, so it is refused."""
    text = read_text(path, store=store)
    names = [line.strip() for line in text.rstrip().split("\n")]
    if "" in names:
        line = names.index("") + 1
        raise ConfigError(f"{path}:{line}: a blank line leaves a class with no name. Remove it.")
    return names


def names_file_in(folder: str, listing: Listing) -> Location | None:
    """Return the names file that lies in `folder` itself, if there is one."""
    for name in NAME_FILES:
        # `labels.txt` may also be the label file of `labels.jpg`.
        if name in listing.files(folder) and not holds_labels(join(folder, name), listing.store):
            return Location(folder) / name
    return None


def _nearest_names_file(config: Config, folder: str) -> Location | None:
    """Return the names file in a label folder, or in the nearest one above it that is below the root."""
    found = names_file_in(folder, config.listing)
    parent = folder_of(folder)
    if found is None and parent.startswith(prefix_of(config.root)):
        return _nearest_names_file(config, parent)
    return found


def names_files(config: Config, layout: TargetLayout) -> list[Location]:
    """Return the names files of all splits' label folders."""
    entries = [str(entry) for split in config.splits for entry in config.entries(split)]
    found = []
    for entry in entries:
        top = layout.find_folder(entry, config.listing)
        if not top:
            continue
        for folder in config.listing.forgiving().tree(top):
            if path := _nearest_names_file(config, folder):
                found.append(path)
    return list(dict.fromkeys(found))


def gather_names(config: Config, layout: TargetLayout) -> list[str]:
    """Return the names in the first names file, and then those that only later ones have."""
    paths = []
    for folder in (config.root, config.root / "labels"):
        if path := names_file_in(str(folder), config.listing):
            paths.append(path)
    names: list[str] = []
    for path in paths + names_files(config, layout):
        known = set(names)
        try:
            names += [name for name in read_names(path, config.store) if name not in known]
        except DataError:
            if not names:
                raise  # The first file sets the ids. A later one raises when its own split is opened.
    return names


def names_above(folder: Location, listing: Listing) -> list[str]:
    """Return the names in a file beside `folder`, if that is the only folder there or a list there names its images."""
    listing = listing.forgiving()
    parent = folder.parent
    path = names_file_in(parent, listing)
    if path is None:
        return []
    images = listing.images(folder)
    lists = [parent / name for name in listing.files(parent) if name.lower().endswith(".txt")]
    is_listed = (names_an_image(each, images, listing.store) for each in sorted(lists)[:_LISTS_READ])
    if listing.folders(parent) == [folder.name] or any(is_listed):
        return read_names(path, listing.store)
    return []


def match_classes_by_name(
    config: Config, index: Index, layouts: Sequence[TargetLayout], folders: set[str]
) -> Index:
    """Renumber the objects of those label `folders` whose names file is in another order than the dataset's."""
    names = index.schema.names
    names_file_of = {folder: _nearest_names_file(config, folder) for folder in folders}
    orders = {}
    for path in set(filter(None, names_file_of.values())):
        if config.store.is_folder(config.source):
            read_names(path, config.store)  # raises for a fault that `gather_names` passed over
        order = _names_if_known(path, names, config.store)
        if order != names[: len(order)]:
            orders[path] = order
    if not orders:
        return index

    # If every names file disagrees with a YAML in the same way, either of the two may be out of date.
    everywhere = set(orders)
    for layout in layouts:
        everywhere.update(names_files(config, layout))
    all_orders = {_names_if_known(path, names, config.store) for path in everywhere}
    if len(all_orders) == 1 and not config.store.is_folder(config.source):
        raise ConfigError(
            f"{min(orders)} has the classes in another order than `names` in {config.source}. "
            "Give `names` that order, or delete the file if it is out of date."
        )
    return _renumbered(index, names_file_of, orders)


def _renumbered(
    index: Index, names_file_of: dict[str, Location | None], orders: dict[Location, tuple[str, ...]]
) -> Index:
    """Return `index` with the dataset's ids in the label folders whose names file is among `orders`."""
    names = index.schema.names
    new_ids = {path: np.array([names.index(name) for name in order]) for path, order in orders.items()}
    labels = index.objects.values.labels.copy()
    offsets = index.objects.offsets
    problems = list(index.problems)
    for row, label_file in enumerate(index.label_files):
        path = names_file_of.get(folder_of(label_file))
        if path not in new_ids:
            continue
        own_labels = labels[offsets[row] : offsets[row + 1]]
        is_named = (own_labels >= 0) & (own_labels < len(new_ids[path]))
        if is_named.all():
            own_labels[:] = new_ids[path][own_labels]
            continue
        lines = index.objects[row].lines
        assert lines is not None  # text labels record them
        first = np.flatnonzero(~is_named)[0]
        cause = f"class {own_labels[first]} is not in {path}"
        image = index.images.name(row)
        problems.append(
            Problem(label_file, int(lines[first]), cause, "labels.class_out_of_range", True, image)
        )
    objects = index.objects.holding(index.objects.values.replace(labels=labels))
    return index.replace(objects=objects, problems=tuple(problems))


def _names_if_known(path: Location, names: Sequence[str], store: ByteStore) -> tuple[str, ...]:
    """Return the names in a file, or none if it is unreadable or the dataset calls its classes otherwise."""
    try:
        own = read_names(path, store)
    except DataError:
        return ()
    return tuple(own) if set(own) <= set(names) else ()
