"""Choosing an index's samples by their file or their classes, and small pictures of them with their labels."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import ConfigError, DataError
from ..index_ops.classes import class_ids
from ..index_ops.hashes import THUMBNAIL_DETAIL
from ..io.file_names import stem_of
from ..io.images import Size, as_rgb, decode_image, read_header
from ..io.locations import with_slashes
from ..reading.masks import instance_masks
from ..reading.reading import Sample, read_sample
from ..reading.scaling import objects_of
from ..structures.index import Index, Objects, trainable
from ..structures.object_kinds import Arrays, PixelObjects
from .draw import data_url, draw_sample, resize_nearest

_SIDE = 320
_MOST_MASKS = 200  # drawn on one thumbnail
# Labels as written may lie anywhere. They are drawn no farther than one image size outside the image.
_LOWEST = -1
_HIGHEST = 2


def thumbnail_url(index: Index, row: int) -> str | None:
    """Return the image with its labels as a data URL; without its maps if those are at fault."""
    try:
        sample = _read(index, row)
        size = _thumbnail_size(sample.size)
        target = _target(index, sample, size)
    except DataError:
        return None
    pixels = cv2.resize(as_rgb(sample.pixels), size, interpolation=cv2.INTER_AREA)
    return data_url(draw_sample(pixels, target, index.schema))


def _read(index: Index, row: int) -> Sample:
    """Return the sample, or only its image if the whole of it cannot be read."""
    try:
        return read_sample(index, row, detail=lambda width, height: _SIDE / max(width, height))
    except DataError:
        name = index.images.name(row)
        data = index.images.read(row)
        header = read_header(data, name)
        return Sample(
            row, name, header.upright, pixels=decode_image(data, header, name, index.schema.channels)
        )


def _thumbnail_size(size: Size) -> Size:
    width, height = size
    longest = max(size)
    return max(width * _SIDE // longest, 1), max(height * _SIDE // longest, 1)


def _target(index: Index, sample: Sample, size: Size) -> Arrays:
    """Return the labels of `sample` on a thumbnail of this `size`."""
    schema = index.schema
    target = {}
    if sample.maps:
        target = schema.maps[0].to_fields(_shrink_map(sample.maps[0], size))
    objects = objects_of(index, sample.row, sample.size)
    in_pixels = PixelObjects.scaled(_drawable(objects), np.array(size))
    if schema.kind.has_masks and _are_masks_drawn(objects):
        masks = instance_masks(objects, sample.size)
        in_pixels.masks = np.array([resize_nearest(mask, size) for mask in masks])
    return target | schema.kind.to_sample_arrays(in_pixels, schema, np.float64)


def _shrink_map(values: NDArray[Any], size: Size) -> NDArray[Any]:
    """Return an (H, W) or (H, W, C) map at `size`, without blending any of its values."""
    width, height = size
    rows = np.arange(height) * values.shape[0] // height
    columns = np.arange(width) * values.shape[1] // width
    return np.ascontiguousarray(values[np.ix_(rows, columns)])


def _drawable(objects: Objects) -> Objects:
    """Return `objects` within reach of the image, and with any invalid visibility shown as hidden."""
    objects = objects.replace(boxes=objects.boxes.clip(_LOWEST, _HIGHEST))
    if objects.corners is not None:
        objects = objects.replace(corners=objects.corners.clip(_LOWEST, _HIGHEST))
    if objects.keypoints is not None:
        keypoints = objects.keypoints.clip(_LOWEST, _HIGHEST)
        is_valid = np.isin(objects.keypoints[..., 2], (0, 1, 2))
        keypoints[~is_valid, 2] = 1
        objects = objects.replace(keypoints=keypoints)
    return objects


def _are_masks_drawn(objects: Objects) -> bool:
    """Whether the masks are few enough, and near enough to the image, to be drawn quickly."""
    return 0 < len(objects) <= _MOST_MASKS and bool(np.abs(objects.boxes).max() < _HIGHEST)


def rows_of_files(index: Index, files: Sequence[str], split: str) -> NDArray[np.int64]:
    """Return the samples of `files`. Each is the path, its end or the stem of an image or a label file."""
    rows = []
    for file in files:
        found = [
            row
            for row, paths in enumerate(zip(index.images.names, index.label_files))
            if any(_is_named(path, file) for path in paths if path)
        ]
        if not found:
            raise ConfigError(
                f"The split {split} has no file {file!r}. Its first is {index.images.name(0)}. "
                "If the file is in another split, name that with --split."
            )
        rows += found
    return np.array(list(dict.fromkeys(rows)))


def _is_named(path: str, file: str) -> bool:
    if stem_of(path) == file:
        return True
    if not path.endswith(os.path.basename(file)):  # this spares most paths the slower tests
        return False
    return path == os.path.abspath(file) or with_slashes(f"/{path}").endswith(with_slashes(f"/{file}"))


def rows_with_classes(index: Index, rows: NDArray[np.int64], classes: Sequence[str]) -> Iterator[int]:
    """Yield those of `rows` that show any of `classes`, which are names or ids. Masks are read as needed."""
    schema = index.schema
    if not schema.kind.has_labels and schema.maps[0].field != "masks":
        raise ConfigError(f"A {schema.task} dataset has no classes to choose from.")
    wanted = [int(word) if word.isdecimal() and word not in schema.names else word for word in classes]
    ids = class_ids(wanted, schema.names)
    if schema.kind.has_labels:
        objects = trainable(index.objects)
        owners = objects.owners[np.isin(objects.values.labels, ids)]
        yield from rows[np.isin(rows, owners)].tolist()
        return
    for row in rows.tolist():
        if np.isin(read_sample(index, row, THUMBNAIL_DETAIL).maps[0], ids).any():
            yield row
