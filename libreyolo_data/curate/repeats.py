"""Images that several splits or sources name."""

import numpy as np
from numpy.typing import NDArray

from ..errors import ConfigError
from ..samples.reading import labelled_view
from ..structures.columns import Ragged
from ..structures.index import Index, Objects
from ..structures.unlabelled import (
    unlabelled_classes,
    unlabelled_shapes,
    with_unlabelled_classes,
    with_unlabelled_shapes,
)


def join_repeats(index: Index) -> Index:
    """Return `index` with each image once, holding every object that any of its entries has."""
    rows_of: dict[str, list[int]] = {}
    for row, name in enumerate(index.images.names):
        rows_of.setdefault(name, []).append(row)
    if len(rows_of) == len(index):
        return index

    owners = np.zeros(len(index), np.int64)  # the position of each entry's image in the result
    is_kept = np.ones(len(index.objects.values), bool)
    for position, rows in enumerate(rows_of.values()):
        owners[rows] = position
        if len(rows) > 1:
            is_kept[_repeated_objects(index, rows)] = False

    kept = np.flatnonzero(is_kept)
    kept_owners = owners[index.objects.owners[kept]]
    by_image = np.argsort(kept_owners, kind="stable")
    values = index.objects.values.take(kept[by_image])
    objects = Ragged.grouped(values, kept_owners[by_image], len(rows_of))
    first_rows = np.array([rows[0] for rows in rows_of.values()])
    joined = index.take(first_rows).replace(objects=objects, unlabelled_shapes=None)
    return _with_regions_of_all(joined, index, owners) if index.has_unlabelled else joined


def _with_regions_of_all(joined: Index, entries: Index, owners: NDArray[np.int64]) -> Index:
    """Give each image the shapes of all its entries, and as unlabelled the classes that none of them labels."""
    rows = np.arange(len(entries))
    is_unlabelled = np.ones((len(joined), len(joined.schema.names)), bool)
    np.logical_and.at(is_unlabelled, owners, unlabelled_classes(entries, rows))
    shapes = unlabelled_shapes(entries, rows)
    images = owners[shapes.owners]
    distinct = {(image, shapes.values[at].tobytes()): at for at, image in enumerate(images.tolist())}
    kept = np.array(list(distinct.values()), np.int64)
    joined = with_unlabelled_shapes(joined, shapes.values.take(kept), images[kept])
    return with_unlabelled_classes(joined, is_unlabelled)


def _repeated_objects(index: Index, rows: list[int]) -> list[int]:
    """Return the objects that an earlier one of these entries of one image has too."""
    offsets = index.objects.offsets
    seen: set[tuple[object, ...]] = set()
    repeated = []
    for row in rows:
        positions = range(offsets[row], offsets[row + 1])
        identities = [identity(index.objects.values, at) for at in positions]
        repeated += [at for at, each in zip(positions, identities) if each in seen]
        if row != rows[0]:
            adds_objects = not seen.issuperset(identities)
            _check_joinable(index, rows[0], row, adds_objects)
        seen.update(identities)
    return repeated


def identity(objects: Objects, at: int) -> tuple[object, ...]:
    """Return what two objects share only if they are the same label."""
    arrays = (objects.labels, objects.boxes, objects.corners, objects.keypoints)
    parts: list[object] = [column[at].tobytes() for column in arrays if column is not None]
    if objects.outlines is not None:
        points = objects.outlines.values.points
        start = points.offsets[objects.outlines.offsets[at]]
        end = points.offsets[objects.outlines.offsets[at + 1]]
        parts.append(points.values[start:end].tobytes())
    if objects.rles is not None:
        parts.append(objects.rles[at])
    return tuple(parts)


def _check_joinable(index: Index, first: int, row: int, adds_objects: bool) -> None:
    """Raise unless the entry `row` can be joined with `first`, the first entry of the same image."""
    if index.maps is not None:
        is_at_odds = adds_objects or index.maps.name(first) != index.maps.name(row)
    elif index.schema.kind.is_whole_image:
        is_at_odds = adds_objects
    else:  # objects can be joined, unless they were drawn on differently turned views
        is_at_odds = adds_objects and labelled_view(index, first) != labelled_view(index, row)
    if is_at_odds:
        raise ConfigError(
            f"{index.images.name(row)} is in several sources, with labels that cannot be joined. "
            "Split each source by itself."
        )
