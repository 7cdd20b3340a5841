"""Reopening what was written and comparing it with its source. Any difference raises `LossError`.

In every function, `source` and `found` have the same images in the same order.
"""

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
from ..io.locations import Location
from ..reading.masks import has_stored_masks, instance_masks, traced_outlines
from ..reading.reading import eighth_size, read_sample
from ..structures.index import Files, Index, Objects
from ..structures.outlines import all_points
from ..structures.unlabelled import unlabelled_classes, unlabelled_shapes
from .items import WrittenImage, checksum_of

_TOLERANCE = 0.01  # pixels; coordinates are written to a thousandth of one
_FLOAT32_ERROR = 1e-6  # as a fraction of the image
_16_BIT_ERROR = 1e-4  # of a value from -1 to 1
# Masks that changed their form have to be drawn twice, which takes longer than writing them did. So that is
# done for the first images that have such masks, and then for one in every few.
_FIRST_DRAWN = 16
_DRAWN_STEP = 16


@contextmanager
def quietly() -> Iterator[None]:
    """Hide the warnings of opening data again, which the user has had from its first opening."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        yield


def config_in(folder: Path) -> Config:
    """Return the description in `folder`, with paths that start there even if the folder is yet to move."""
    path = folder / "data.yaml"
    return Config(Location(path), Location(folder), read_yaml(path))


def reopen(config: Config, split: str, source: Index) -> Index:
    """Read the split that was written from `source`, and raise `LossError` if that fails."""
    if source.schema.kind.has_labels and not len(source.objects.values):
        config = _as_test_split(config, split)
        split = "test"
    try:
        with quietly():
            return read_index(config, split, source.schema.task)
    except DataError as error:
        refuse(str(error))


def _as_test_split(config: Config, split: str) -> Config:
    """Return `config` with `split` as its test split, the only one that opens without objects."""
    keys = dict(config.keys)
    keys["test"] = keys[split]
    if "annotations" in keys:
        keys["annotations"] = keys["annotations"] | {"test": keys["annotations"][split]}
    return replace(config, keys=keys)


def check_copy(source: Index, images: Sequence[WrittenImage], found: Index, has_boxes: bool = True) -> Index:
    """Raise `LossError` unless `found` holds the `images` that were written from `source`, and its labels.

    Return `found` in the order of `source`.

    Args:
        has_boxes: False if the format stores no box beside an outline.
    """
    written_names = [image.name for image in images]
    found_names = [os.path.basename(name) for name in found.images.names]
    if source.schema.kind.is_whole_image and len(set(written_names)) < len(written_names):
        written_names = _with_classes(written_names, source)
        found_names = _with_classes(found_names, found)
    found = _in_order(written_names, found_names, source, found)

    written_checksums = np.array([image.checksum for image in images])
    found_checksums = np.array([google_crc32c.value(data) for data in _contents(found.images)])
    refuse_images(source, found_checksums != written_checksums, "other bytes")

    sizes = np.array([image.size for image in images], np.int64).reshape(-1, 2)
    if found.sizes is not None:
        is_recorded = found.sizes.all(axis=1)
        is_different = (found.sizes != sizes).any(axis=1)
        refuse_images(source, is_recorded & is_different, "another size")

    compare_objects(source, found, sizes, has_boxes)
    compare_masks(source, found, sizes)
    if source.schema.maps:
        compare_maps(source, found, [image.maps_checksum for image in images])
    return found


def _with_classes(names: list[str], index: Index) -> list[str]:
    """Return the file names of a classification split, told apart by the class of each."""
    return [f"{label}/{name}" for label, name in zip(index.objects.values.labels.tolist(), names)]


def _contents(files: Files) -> Iterator[bytes]:
    """Yield the bytes of each image. A file that holds many is opened once."""
    paths = list(files.paths)
    spans = [(0, 0)] * len(files) if files.spans is None else files.spans.tolist()
    for path, rows in itertools.groupby(range(len(files)), key=lambda row: paths[row]):
        with files.store.open(path) as file:
            for row in rows:
                offset, length = spans[row]
                file.seek(offset)
                yield file.read(length) if length else file.read()


def check_selection(source: Index, found: Index) -> None:
    """Raise `LossError` unless `found` names the very images of `source`, with the same labels."""
    found = _in_order(list(source.images.names), list(found.images.names), source, found)
    compare_objects(source, found, sizes=None, has_boxes=True)
    compare_outlines(source, found)
    compare_regions(source, found)
    if source.pixel_ranges is not None and found.pixel_ranges is not None:
        is_given = source.pixel_ranges[:, 2] == 0
        is_different = (source.pixel_ranges != found.pixel_ranges).any(axis=1)
        refuse_images(source, is_given & is_different, "another `pixel_range`")
    if source.maps is not None and (found.maps is None or source.maps.names != found.maps.names):
        refuse("its images have other targets.")


def _in_order(expected: list[str], names: list[str], source: Index, found: Index) -> Index:
    """Return `found`, whose images are called `names`, in the order of `expected`."""
    fatal = [problem for problem in found.problems if problem.fatal]
    if fatal:
        refuse(f"\n{list_problems(fatal, 3)}")
    if names == expected:
        return found
    row_of = {name: row for row, name in enumerate(names)}
    is_missing = np.array([name not in row_of for name in expected], bool)
    refuse_images(source, is_missing, "no counterpart")
    if len(names) != len(expected):
        refuse(f"it has {len(names):,} images, not {len(expected):,}.")
    rows = np.array([row_of[name] for name in expected], np.int64)
    return found.take(rows)


def refuse(cause: str) -> NoReturn:
    """Raise the error that discards a result."""
    raise LossError(f"The result was discarded, since it does not read back as its source: {cause}")


def refuse_images(source: Index, is_wrong: NDArray[np.bool_], what: str) -> None:
    """Raise for the first image where `is_wrong` (images,) is true, saying that it has `what`."""
    if is_wrong.any():
        row = int(is_wrong.argmax())
        refuse(f"{source.images.name(row)} has {what}.")


def _refuse_objects(source: Index, is_wrong: NDArray[np.bool_], what: str) -> None:
    if is_wrong.any():
        first = int(is_wrong.argmax())
        row = int(source.objects.owners[first])
        number = first - source.objects.offsets[row] + 1
        refuse(f"object {number} of {source.images.name(row)} has {what}.")


def _tolerances(source: Index, sizes: NDArray[np.int64] | None) -> NDArray[np.float64]:
    """Return how far each of the (N,) objects' points may move, as a fraction of its image."""
    if sizes is None:
        return np.full(len(source.objects.values), _FLOAT32_ERROR)
    of_images = _TOLERANCE / sizes.min(axis=1) + _FLOAT32_ERROR
    return of_images[source.objects.owners]


def _rows_to_draw(rows: list[int]) -> list[int]:
    return rows[:_FIRST_DRAWN] + rows[_FIRST_DRAWN::_DRAWN_STEP]


def compare_objects(source: Index, found: Index, sizes: NDArray[np.int64] | None, has_boxes: bool) -> None:
    """Compare the class names and channels, and each object's class, flags, box, corners and keypoints.

    Args:
        sizes: (images, 2) in pixels, if the coordinates were rounded to be written; None if they were not.
        has_boxes: False if the format stores no box beside an outline.
    """
    _compare_names(source.schema.names, found.schema.names)
    if source.schema.channels != found.schema.channels:
        refuse(f"its images have {found.schema.channels} channels, not {source.schema.channels}.")
    if not source.schema.kind.has_labels:  # any objects only stand for the pixels of a target
        return
    refuse_images(source, source.objects.counts != found.objects.counts, "another number of objects")
    before = source.objects.values
    after = found.objects.values
    if not len(before):
        return
    _refuse_objects(source, before.labels != after.labels, "another class")
    for name in ("crowds", "difficult"):
        _refuse_objects(source, before.flags(name) != after.flags(name), f"another `{name}` flag")

    tolerances = _tolerances(source, sizes)

    def compare_points(old: NDArray[np.float32], new: NDArray[np.float32] | None, what: str) -> None:
        if new is None or new.shape != old.shape:
            refuse(f"its objects lack their {what}.")
        moves = np.abs(old - new).reshape(len(old), -1).max(axis=1)
        is_close = moves <= tolerances  # false for NaN too
        _refuse_objects(source, ~is_close, f"other {what}")

    if before.corners is not None:
        compare_points(before.corners, after.corners, "corners")
    elif has_boxes or before.outlines is None:
        compare_points(before.boxes.clip(0, 1), after.boxes.clip(0, 1), "box coordinates")
    if before.keypoints is not None:
        compare_points(before.keypoints, after.keypoints, "keypoints")


def _compare_names(before: tuple[str, ...], after: tuple[str, ...]) -> None:
    in_only_one = sorted(set(before) ^ set(after))
    if in_only_one:
        refuse(f"its classes differ, as in {in_only_one[0]!r}.")
    if before != after:
        refuse("its classes have another order.")


def compare_regions(source: Index, found: Index) -> None:
    """Compare the unlabelled classes and shapes."""
    if not source.has_unlabelled and not found.has_unlabelled:
        return
    rows = np.arange(len(source))
    differs = (unlabelled_classes(source, rows) != unlabelled_classes(found, rows)).any(axis=1)
    refuse_images(source, differs, "other unlabelled classes")
    before = unlabelled_shapes(source, rows)
    after = unlabelled_shapes(found, rows)
    refuse_images(source, before.counts != after.counts, "another number of unlabelled shapes")
    old = before.values.values
    new = after.values.values
    if old.shape != new.shape or not np.allclose(old, new, atol=_FLOAT32_ERROR):
        refuse("its unlabelled shapes have moved.")


def compare_outlines(source: Index, found: Index) -> None:
    """Compare polygons that were not written anew, and so must be the same point for point."""
    if source.objects.values.outlines is not None:
        is_same = _has_same_points(source.objects.values, found.objects.values, _tolerances(source, None))
        _refuse_objects(source, ~is_same, "another outline")


def _has_same_points(before: Objects, after: Objects, tolerances: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return which of the (N,) objects have the same polygons, each point within its object's tolerance."""
    assert before.outlines is not None
    if after.outlines is None:
        refuse("its objects lack their masks.")
    old = all_points(before.outlines)
    new = all_points(after.outlines)
    is_same = (before.outlines.counts == after.outlines.counts) & (old.counts == new.counts)
    # Only the objects with as many points as before can be compared point by point.
    rows = np.flatnonzero(is_same)
    if not is_same.all():
        old = old.take(rows)
        new = new.take(rows)
    owners = rows[old.owners]
    moves = np.abs(old.values - new.values)
    is_moved = np.maximum(moves[:, 0], moves[:, 1]) > tolerances[owners]
    is_same[owners[is_moved]] = False
    return is_same


def compare_masks(source: Index, found: Index, sizes: NDArray[np.int64]) -> None:
    """Compare instance masks, by their points or else as drawn on images of the (images, 2) `sizes`."""
    before = source.objects.values
    after = found.objects.values
    if not source.schema.kind.has_masks or before.outlines is None or not len(before):
        return
    is_polygon = before.outlines.counts > 0
    is_same = is_polygon & _has_same_points(before, after, _tolerances(source, sizes))
    changed_rows = np.unique(source.objects.owners[~is_same]).tolist()
    for row in _rows_to_draw(changed_rows):
        width, height = sizes[row].tolist()
        if not _draws_alike(source.objects[row], found.objects[row], (width, height)):
            refuse(f"{source.images.name(row)} has other masks.")


def _draws_alike(before: Objects, after: Objects, size: Size) -> bool:
    """Whether each object's masks differ by no more than a thin line of pixels along its edge."""
    assert before.outlines is not None and after.outlines is not None
    # Holes, parts and empty masks that became one polygon have been counted as losses.
    is_reshaped = after.outlines.counts == 1
    if is_reshaped.any():
        outlines = traced_outlines(before, size) if has_stored_masks(before) else before.outlines
        is_reshaped &= outlines.counts != 1
    box_sizes = (before.boxes[:, 2:] - before.boxes[:, :2]) * size
    allowed_pixels = box_sizes.sum(axis=1) + 1
    pairs = zip(instance_masks(before, size), instance_masks(after, size))
    changed_pixels = np.array([np.count_nonzero(old != new) for old, new in pairs])
    is_alike = is_reshaped | (changed_pixels <= allowed_pixels)
    return bool(is_alike.all())


def compare_maps(source: Index, found: Index, checksums: list[int]) -> None:
    """Compare the per-pixel targets of a spread of the images with the `checksums` of those in `source`."""
    for row in _rows_to_draw(list(range(len(source)))):
        maps = read_sample(found, row, eighth_size).maps
        if checksum_of(maps) != checksums[row] and not _is_only_rounded(source, row, maps[0]):
            refuse(f"{source.images.name(row)} has another target.")


def _is_only_rounded(source: Index, row: int, found: NDArray[Any]) -> bool:
    """Whether `found` is a sample's normals or edges, which are written to 16 bits and not exactly."""
    if source.schema.task not in ("normals", "edges"):
        return False
    target = read_sample(source, row, eighth_size).maps[0]
    return target.shape == found.shape and np.allclose(target, found, rtol=0, atol=_16_BIT_ERROR)
