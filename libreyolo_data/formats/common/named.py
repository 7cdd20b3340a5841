"""What VOC and DOTA share: objects in pixels, with classes by name, in one file per image."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ...errors import DataError, Problem
from ...io.images import Size
from ...structures.columns import Ragged, Strings, to_offsets
from ...structures.index import Files, Index, Objects, Schema
from ...structures.outlines import Outlines, Rings, with_quads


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
    return tuple(next((names for names in known if found <= set(names)), sorted(found)))


def to_index(
    images: list[str],
    label_files: list[str],
    documents: list[Document],
    schema: Schema,
    problems: list[Problem],
) -> Index:
    """Return the index of parsed `documents`. Each labelled image's header is read, for its true size."""
    ids = {name: number for number, name in reversed(list(enumerate(schema.names)))}
    files = Files.at(images)
    sizes, as_stored = np.ones((len(images), 2), np.float32), np.zeros(len(images), bool)
    for row, (image, path, document) in enumerate(zip(images, label_files, documents)):
        found = [(problem.line, problem.cause, problem.kind, problem.fatal) for problem in document.problems]
        found += [
            (
                each.line or None,
                f"the class {each.name!r} is not in `names`",
                "labels.class_out_of_range",
                True,
            )
            for each in document.objects
            if each.name not in ids
        ]
        try:
            if document.objects:
                header = files.header(row)
                as_stored[row] = document.size == header.stored != header.upright
                sizes[row] = header.stored if as_stored[row] else header.upright
                if document.size not in (None, header.stored, header.upright):
                    cause = (
                        f"records the size {document.size}, but the image is {header.upright}, which is used"
                    )
                    found.append((None, cause, "labels.size_mismatch", False))
        except DataError as error:
            problems.append(
                Problem(image, None, str(error).removeprefix(f"{image}: "), "images.corrupt", True, image)
            )
        problems += [Problem(path, *rest, image) for rest in found]

    rows = [each for document in documents for each in document.objects]
    counts = [len(document.objects) for document in documents]
    corners = np.array([each.points for each in rows], np.float64).reshape(-1, 4, 2).clip(-1e9, 1e9)
    object_sizes = np.repeat(sizes, counts, axis=0)
    if schema.kind.has_corners:
        for row, each in enumerate(rows):
            if each.polygons:
                points = np.concatenate(each.polygons).reshape(-1, 2).clip(-1e9, 1e9).astype(np.float32)
                corners[row] = cv2.boxPoints(cv2.minAreaRect(points))
    corners = (corners / object_sizes[:, None]).astype(np.float32)
    objects = Objects(
        np.array([ids.get(each.name, 0) for each in rows], np.int32),
        np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1),
        np.array([each.line for each in rows], np.int32),
        difficult=np.array([each.difficult for each in rows], bool),
        corners=corners if schema.kind.has_corners else None,
        outlines=_outlines(rows, corners, object_sizes) if schema.kind.has_masks else None,
    )
    return Index(
        files, Ragged(objects, to_offsets(counts)), Strings(label_files), schema, tuple(problems), as_stored
    )


def _outlines(objects: list[Named], corners: np.ndarray, sizes: np.ndarray) -> Outlines:
    """Return each object's polygons as fractions of its image's size, or else its (4, 2) `corners`."""
    rings = [np.reshape(ring, (-1, 2)) / size for each, size in zip(objects, sizes) for ring in each.polygons]
    points = np.concatenate([np.zeros((0, 2)), *rings]).clip(-1e9, 1e9).astype(np.float32)
    polygons = Ragged(points, to_offsets([len(ring) for ring in rings]))
    outlines = Ragged(
        Rings(polygons, np.zeros(len(rings), bool)), to_offsets([len(each.polygons) for each in objects])
    )
    is_bare = outlines.counts == 0
    return with_quads(outlines, corners[is_bare], is_bare)
