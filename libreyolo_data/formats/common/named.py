"""What VOC and DOTA share: objects in pixels, with classes by name, in one file per image."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ...errors import DataError, Problem
from ...io.images import Size
from ...io.stores import LOCAL, ByteStore
from ...structures.columns import Ragged, Strings, to_offsets
from ...structures.geometry import enclosing_boxes
from ...structures.index import Files, Index, Objects, Schema
from ...structures.outlines import Outlines, Rings, with_quads

_LIMIT = 1e9  # coordinates are clipped to this, so that they stay finite as float32


class Named(NamedTuple):
    """One object."""

    name: str
    points: Sequence[float]  # x, y of four corners
    difficult: bool
    line: int = 0
    polygons: Sequence[Sequence[float]] = ()  # x, y, ... of each part of its outline, if that is drawn
    is_turned: bool = False  # its corners are not those of an upright box


class Document(NamedTuple):
    """One label file."""

    objects: list[Named]
    problems: list[Problem]
    size: Size | None = None  # as it records


EMPTY = Document([], [])


def class_names(documents: Iterable[Document], known: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Return the first `known` list that has all the classes, or else the classes in sorted order."""
    found = {each.name for document in documents for each in document.objects}
    for names in known:
        if found <= set(names):
            return tuple(names)
    return tuple(sorted(found))


def to_index(
    images: list[str],
    label_files: list[str],
    documents: list[Document],
    schema: Schema,
    problems: list[Problem],
    store: ByteStore = LOCAL,
) -> Index:
    """Return the index of parsed `documents`. Each labelled image's header is read, for its true size."""
    ids: dict[str, int] = {}
    for number, name in enumerate(schema.names):
        ids.setdefault(name, number)
    files = Files.at(images, store)
    sizes = np.ones((len(images), 2), np.float32)
    as_stored = np.zeros(len(images), bool)
    for row, (image, path, document) in enumerate(zip(images, label_files, documents)):
        found = _label_problems(document, ids, path, image)
        try:
            header = files.header(row) if document.objects else None
        except DataError as error:
            cause = str(error).removeprefix(f"{image}: ")
            problems.append(Problem(image, None, cause, "images.corrupt", True, image))
            header = None
        if header is not None:
            # A recorded size that fits a turned image only as it is stored shows where the labels were drawn.
            as_stored[row] = document.size == header.stored and header.stored != header.upright
            sizes[row] = header.stored if as_stored[row] else header.upright
            if document.size not in (None, header.stored, header.upright):
                cause = f"records the size {document.size}, but the image is {header.upright}, which is used"
                found.append(Problem(path, None, cause, "labels.size_mismatch", False, image))
        problems += found

    named = [each for document in documents for each in document.objects]
    counts = [len(document.objects) for document in documents]
    objects = _to_objects(named, np.repeat(sizes, counts, axis=0), ids, schema)
    by_image = Ragged(objects, to_offsets(counts))
    return Index(files, by_image, Strings(label_files), schema, tuple(problems), as_stored)


def _label_problems(document: Document, ids: dict[str, int], path: str, image: str) -> list[Problem]:
    """Return a label file's own problems, now tied to its image, and one for each object of an unknown class."""
    found = [Problem(path, own.line, own.cause, own.kind, own.fatal, image) for own in document.problems]
    for each in document.objects:
        if each.name not in ids:
            cause = f"the class {each.name!r} is not in `names`"
            found.append(Problem(path, each.line or None, cause, "labels.class_out_of_range", True, image))
    return found


def _to_objects(
    named: list[Named], sizes: NDArray[np.float32], ids: dict[str, int], schema: Schema
) -> Objects:
    """Return the columns of N objects. `sizes` (N, 2) has the width and height of each one's image."""
    pixels = np.array([each.points for each in named], np.float64).reshape(-1, 4, 2).clip(-_LIMIT, _LIMIT)
    if schema.kind.has_corners:
        for row, each in enumerate(named):
            if each.polygons:
                points = np.concatenate(each.polygons).reshape(-1, 2).clip(-_LIMIT, _LIMIT)
                pixels[row] = cv2.boxPoints(cv2.minAreaRect(points.astype(np.float32)))
    corners = (pixels / sizes[:, None]).astype(np.float32)
    return Objects(
        labels=np.array([ids.get(each.name, 0) for each in named], np.int32),
        boxes=enclosing_boxes(corners),
        lines=np.array([each.line for each in named], np.int32),
        difficult=np.array([each.difficult for each in named], bool),
        corners=corners if schema.kind.has_corners else None,
        outlines=_outlines(named, corners, sizes) if schema.kind.has_masks else None,
    )


def _outlines(named: list[Named], corners: NDArray[np.float32], sizes: NDArray[np.float32]) -> Outlines:
    """Return each object's polygons as fractions of its (N, 2) image size, or else its (N, 4, 2) `corners`."""
    rings = [np.reshape(ring, (-1, 2)) / size for each, size in zip(named, sizes) for ring in each.polygons]
    points = np.concatenate([np.zeros((0, 2)), *rings]).clip(-_LIMIT, _LIMIT).astype(np.float32)
    polygons = Ragged(points, to_offsets([len(ring) for ring in rings]))
    is_hole = np.zeros(len(rings), bool)
    outlines = Ragged(Rings(polygons, is_hole), to_offsets([len(each.polygons) for each in named]))
    is_bare = outlines.counts == 0
    return with_quads(outlines, corners[is_bare], is_bare)
