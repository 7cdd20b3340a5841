"""Images that several splits or sources name."""

import hashlib
import itertools

import numpy as np
from numpy.typing import NDArray

from ..errors import ConfigError, ImageError
from ..io.locations import name_of
from ..reading.reading import labelled_view
from ..reading.scanning import in_threads
from ..structures.columns import Ragged
from ..structures.index import Index, Objects
from ..structures.prefetch import request_following
from ..structures.unlabelled import (
    unlabelled_classes,
    unlabelled_shapes,
    with_unlabelled_classes,
    with_unlabelled_shapes,
)
from .differences import SAME_PLACE, differences

_CHUNK = 64  # images that one thread reads in a row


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

    return joined(index, owners, np.array([rows[0] for rows in rows_of.values()]), is_kept)


def joined(
    index: Index, owners: NDArray[np.int64], first_rows: NDArray[np.int64], is_kept: NDArray[np.bool_]
) -> Index:
    """Return one sample for each of `first_rows`, with the objects and regions of all the entries that it owns.

    Args:
        owners: (n,) the sample of the result that each entry of `index` belongs to.
        is_kept: (N,) the objects that are carried over.
    """
    kept = np.flatnonzero(is_kept)
    kept_owners = owners[index.objects.owners[kept]]
    by_image = np.argsort(kept_owners, kind="stable")
    values = index.objects.values.take(kept[by_image])
    objects = Ragged.grouped(values, kept_owners[by_image], len(first_rows))
    result = index.take(first_rows).replace(objects=objects, unlabelled_shapes=None)
    return _with_regions_of_all(result, index, owners) if index.has_unlabelled else result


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


def refuse_rival_labels(index: Index, source_of_row: NDArray[np.int64]) -> None:
    """Raise if two sources label one class in one image differently, since both sets of labels would be kept."""
    if not index.schema.kind.has_boxes:
        return  # `join_repeats` refuses these
    pairs = _images_in_two_sources(index, source_of_row)
    is_compared = ~(unlabelled_classes(index, pairs[:, 0]) | unlabelled_classes(index, pairs[:, 1]))
    has_labels = index.label_files.filled | (index.objects.counts > 0)
    is_compared &= (has_labels[pairs[:, 0]] & has_labels[pairs[:, 1]])[:, None]
    # The labels of one file are joined, and any that differ at all would be doubled. A copy stays a sample.
    is_copy = np.array([index.images.name(one) != index.images.name(other) for one, other in pairs], bool)
    rivals = pairs[differences(index, pairs, is_compared, is_copy * SAME_PLACE).images]
    if len(rivals):
        first, second = rivals[0].tolist()
        raise ConfigError(
            f"Two sources label the same class differently in {len(rivals):,} images, such as "
            f"{index.images.name(first)}, in {index.label_files[first]} and in {index.label_files[second]}. "
            "To put the newer labels in place of the old, run `libreyolo-data update OLD NEW --out DIR`."
        )


def _images_in_two_sources(index: Index, source_of_row: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return (P, 2) samples of different sources that have one file, or two files of the same name and bytes."""
    rows_of: dict[str, list[int]] = {}
    for row, name in enumerate(index.images.names):
        rows_of.setdefault(name_of(name), []).append(row)
    pairs = []
    for rows in rows_of.values():
        if source_of_row[rows[0]] == source_of_row[rows[-1]]:
            continue
        is_one_file = len({index.images.name(row) for row in rows}) == 1
        copies: dict[bytes, list[int]] = {}
        for row in rows:
            copies.setdefault(b"" if is_one_file else file_digest(index, row), []).append(row)
        for digest, own in copies.items():
            if digest or is_one_file:
                pairs += [pair for pair in itertools.combinations(own, 2) if np.ptp(source_of_row[[*pair]])]
    return np.array(pairs, np.int64).reshape(-1, 2)


def file_digest(index: Index, row: int) -> bytes:
    """Return the SHA-1 of a sample's image file, or nothing if that cannot be read."""
    try:
        return hashlib.sha1(index.images.read(row)).digest()
    except ImageError:
        return b""


def file_digests(index: Index) -> list[bytes]:
    """Return the `file_digest` of every sample."""

    def digest(row: int) -> bytes:
        request_following(index, row)
        return file_digest(index, row)

    def of_chunk(start: int) -> list[bytes]:
        return [digest(row) for row in range(start, min(start + _CHUNK, len(index)))]

    return [each for chunk in in_threads(of_chunk, range(0, len(index), _CHUNK)) for each in chunk]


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
            "Split each source by itself, or run `libreyolo-data update` if one corrects the other."
        )
