"""Reopening what was written and comparing it with its source, before it takes its place."""

import itertools
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from ..config import Config
from ..config.yaml_file import read_yaml
from ..errors import DataError, DataWarning, LossError, list_problems
from ..formats import read_index
from ..io.images import Size
from ..samples.masks import has_stored_masks, instance_masks, traced_outlines
from ..samples.reading import read_sample
from ..structures.index import Files, Index, Objects
from ..structures.outlines import all_points
from .items import WrittenImage

_TOLERANCE = 0.01  # pixels; coordinates are written to a thousandth of one
_FLOAT32_ERROR = 1e-6  # as a fraction of the image
# Masks that changed their form have to be drawn twice, which takes longer than writing them did. So that is
# done for the first images that have such masks, and then for one in every few.
_FIRST_DRAWN = 16
_DRAWN_STEP = 16


@contextmanager
def quietly() -> Iterator[None]:
    """Hide the warnings of opening data again, which the user has had from its first opening."""
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        yield


def _refuse(cause: str) -> NoReturn:
    raise LossError(f"The result was discarded, since it does not read back as its source: {cause}")


def config_in(folder: Path) -> Config:
    """Return the description in `folder`, with paths that start there even if the folder is yet to move."""
    return Config(folder / "data.yaml", folder, read_yaml(folder / "data.yaml"))


def reopen(config: Config, split: str, source: Index) -> Index:
    """Read the split that was written from `source`, and raise `LossError` if that fails."""
    if source.schema.kind.has_labels and not len(source.objects.values):
        config = _as_test_split(config, split)
        split = "test"
    try:
        with quietly():
            return read_index(config, split, source.schema.task)
    except DataError as error:
        _refuse(str(error))


def _as_test_split(config: Config, split: str) -> Config:
    """Return `config` with `split` as its test split, the only one that opens without objects."""
    keys = {**config.keys, "test": config.keys[split]}
    if "annotations" in keys:
        keys["annotations"] = keys["annotations"] | {"test": keys["annotations"][split]}
    return replace(config, keys=keys)


def check_copy(source: Index, images: Sequence[WrittenImage], found: Index, has_boxes: bool = True) -> None:
    """Raise `LossError` unless `found` holds the `images` that were written from `source`, and its labels.

    Args:
        has_boxes: False if the format stores no box beside an outline.
    """
    names = [os.path.basename(name) for name in found.images.names]
    found = _in_order([image.name for image in images], names, source, found)
    checksums = np.array([google_crc32c.value(data) for data in _contents(found.images)])
    _check_rows(source, checksums != [image.checksum for image in images], "other bytes")
    sizes = np.array([image.size for image in images], np.int64).reshape(-1, 2)
    if found.sizes is not None:
        _check_rows(source, found.sizes.all(axis=1) & (found.sizes != sizes).any(axis=1), "another size")
    _check_objects(source, found, sizes, has_boxes)
    _check_masks(source, found, sizes)
    if source.schema.maps:
        _check_maps(source, found)


def _contents(files: Files) -> Iterator[bytes]:
    """Yield the bytes of each image. A file that holds many is opened once."""
    spans = [(0, 0)] * len(files) if files.spans is None else files.spans.tolist()
    for path, places in itertools.groupby(zip(files.paths, spans), key=lambda place: place[0]):
        with open(path, "rb", buffering=0) as file:
            for _, (offset, length) in places:
                file.seek(offset)
                yield file.read(length or -1)


def check_selection(source: Index, found: Index) -> None:
    """Raise `LossError` unless `found` names the very images of `source`, with the same labels."""
    found = _in_order(list(source.images.names), list(found.images.names), source, found)
    _check_objects(source, found, None, has_boxes=True)
    if source.objects.values.outlines is not None:
        changed = ~_has_same_points(source.objects.values, found.objects.values, np.float64(_FLOAT32_ERROR))
        _check_objects_of(source, changed, "another outline")
    if source.pixel_ranges is not None and found.pixel_ranges is not None:
        is_given = source.pixel_ranges[:, 2] == 0
        _check_rows(
            source,
            is_given & (source.pixel_ranges != found.pixel_ranges).any(axis=1),
            "another `pixel_range`",
        )
    if source.maps is not None and (found.maps is None or source.maps.names != found.maps.names):
        _refuse("its images have other targets.")


def _in_order(expected: list[str], names: list[str], source: Index, found: Index) -> Index:
    """Return `found`, whose images are called `names`, in the order of `expected`."""
    if fatal := [problem for problem in found.problems if problem.fatal]:
        _refuse(f"\n{list_problems(fatal, 3)}")
    if names == expected:
        return found
    row_of = {name: row for row, name in enumerate(names)}
    _check_rows(source, np.array([name not in row_of for name in expected], bool), "no counterpart")
    if len(names) != len(expected):
        _refuse(f"it has {len(names):,} images, not {len(expected):,}.")
    return found.take(np.array([row_of[name] for name in expected], np.int64))


def _check_rows(source: Index, is_wrong: NDArray[np.bool_], what: str) -> None:
    if is_wrong.any():
        _refuse(f"{source.images.name(int(is_wrong.argmax()))} has {what}.")


def _check_objects_of(source: Index, is_wrong: NDArray[np.bool_], what: str) -> None:
    if is_wrong.any():
        at = int(is_wrong.argmax())
        row = int(source.objects.owners[at])
        _refuse(f"object {at - source.objects.offsets[row] + 1} of {source.images.name(row)} has {what}.")


def _tolerances(source: Index, sizes: NDArray[np.int64] | None) -> NDArray[np.float64]:
    """Return how far each of the (N,) objects' points may move, as a fraction of its image."""
    if sizes is None:
        return np.full(len(source.objects.values), _FLOAT32_ERROR)
    return (_TOLERANCE / sizes.min(axis=1) + _FLOAT32_ERROR)[source.objects.owners]


def _check_objects(source: Index, found: Index, sizes: NDArray[np.int64] | None, has_boxes: bool) -> None:
    if source.schema.names != found.schema.names:
        odd = sorted(set(source.schema.names) ^ set(found.schema.names))
        _refuse(f"its classes differ, as in {odd[0]!r}." if odd else "its classes have another order.")
    if not source.schema.kind.has_labels:  # any objects only stand for the pixels of a target
        return
    _check_rows(source, source.objects.counts != found.objects.counts, "another number of objects")
    before = source.objects.values
    after = found.objects.values
    if not len(before):
        return
    _check_objects_of(source, before.labels != after.labels, "another class")
    for flag in ("crowds", "difficult"):
        changed = _flags(getattr(before, flag), len(before)) != _flags(getattr(after, flag), len(after))
        _check_objects_of(source, changed, f"another `{flag}` flag")

    tolerances = _tolerances(source, sizes)

    def check(old: NDArray[Any], new: NDArray[Any] | None, what: str) -> None:
        if new is None or new.shape != old.shape:
            _refuse(f"its objects lack their {what}.")
        moves = np.abs(old - new).reshape(len(old), -1).max(axis=1)
        _check_objects_of(source, ~(moves <= tolerances), f"other {what}")

    if before.corners is not None:
        check(before.corners, after.corners, "corners")
    elif has_boxes or before.outlines is None:
        check(before.boxes.clip(0, 1), after.boxes.clip(0, 1), "box coordinates")
    if before.keypoints is not None:
        check(before.keypoints, after.keypoints, "keypoints")


def _flags(column: NDArray[np.bool_] | None, count: int) -> NDArray[np.bool_]:
    return np.zeros(count, bool) if column is None else column


def _has_same_points(before: Objects, after: Objects, tolerances: Any) -> NDArray[np.bool_]:
    """Return which of the (N,) objects have the same polygons, point for point."""
    assert before.outlines is not None
    if after.outlines is None:
        _refuse("its objects lack their masks.")
    old = all_points(before.outlines)
    new = all_points(after.outlines)
    same = (before.outlines.counts == after.outlines.counts) & (old.counts == new.counts)
    rows = np.flatnonzero(same)
    if not same.all():
        old = old.take(rows)
        new = new.take(rows)
    owners = rows[old.owners]
    moves = np.abs(old.values - new.values)
    is_moved = np.maximum(moves[:, 0], moves[:, 1]) > np.broadcast_to(tolerances, len(same))[owners]
    same[owners[is_moved]] = False
    return same


def _check_masks(source: Index, found: Index, sizes: NDArray[np.int64]) -> None:
    before = source.objects.values
    after = found.objects.values
    if not source.schema.kind.has_masks or before.outlines is None or not len(before):
        return
    same = _has_same_points(before, after, _tolerances(source, sizes)) & (before.outlines.counts > 0)
    rows = np.unique(source.objects.owners[~same]).tolist()
    for row in rows[:_FIRST_DRAWN] + rows[_FIRST_DRAWN::_DRAWN_STEP]:
        width, height = sizes[row].tolist()
        if not _draws_alike(source.objects[row], found.objects[row], (width, height)):
            _refuse(f"{source.images.name(row)} has other masks.")


def _draws_alike(before: Objects, after: Objects, size: Size) -> bool:
    """Whether each object's masks differ by no more than a thin line of pixels along its edge."""
    assert before.outlines is not None and after.outlines is not None
    # Holes, parts and empty masks that became one polygon have been counted as losses.
    is_reshaped = after.outlines.counts == 1
    if is_reshaped.any():
        outlines = traced_outlines(before, size) if has_stored_masks(before) else before.outlines
        is_reshaped &= outlines.counts != 1
    edges = ((before.boxes[:, 2:] - before.boxes[:, :2]) * size).sum(axis=1)
    pairs = zip(instance_masks(before, size), instance_masks(after, size))
    differences = np.array([np.count_nonzero(old != new) for old, new in pairs])
    return bool((is_reshaped | (differences <= edges + 1)).all())


def _check_maps(source: Index, found: Index) -> None:
    def maps(index: Index, row: int) -> tuple[NDArray[Any], ...]:
        return read_sample(index, row, lambda *_: 1 / 8).maps

    rows = list(range(len(source)))
    for row in rows[:_FIRST_DRAWN] + rows[_FIRST_DRAWN::_DRAWN_STEP]:
        for old, new in zip(maps(source, row), maps(found, row)):
            if not np.array_equal(old, new, equal_nan=True):
                _refuse(f"{source.images.name(row)} has another target.")
