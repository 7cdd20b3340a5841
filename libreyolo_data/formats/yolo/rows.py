"""What the rows of YOLO label files mean. Many files are parsed at once."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import DataError, Problem
from ...io.images import for_channels
from ...io.stores import ByteStore
from ...structures.columns import Ragged, concat, ranges, to_offsets
from ...structures.geometry import Polygons, box_corners, enclosing_boxes, extents
from ...structures.index import Files, Objects
from ...structures.object_kinds import ObjectKind
from ...structures.outlines import single_rings, with_rectangles
from ...structures.prefetch import headers_ahead
from ...structures.rectangles import smallest_rectangle
from ..text import MAX_LABEL_BYTES, Rows, as_utf8, explain_non_number, parse_rows
from .row_kinds import JOINED, surely_joined

_CHUNK_BYTES = 1 << 20  # bounds the memory that parsing takes, and stays in the processor's cache
_MOST_CHUNKS_KEPT = 16

# A coordinate outside these limits is no overhang, but another unit.
_LOWEST = -0.5
_HIGHEST = 1.5
_INT32_LIMIT = 2.0**31


@dataclass(frozen=True)
class LabelChunk:
    """The label files of consecutive images."""

    first_image: int
    texts: list[bytes] = field(default_factory=list)  # UTF-8; empty if there is no file or it cannot be read
    errors: dict[int, OSError] = field(default_factory=dict)  # by position in `texts`

    @cached_property
    def rows(self) -> Rows:
        """The rows of `texts`."""
        return parse_rows(self.texts)


class LabelFiles:
    """The label file of each image ("" for none). Up to `most_kept` are read once, and more whenever needed."""

    def __init__(self, paths: Sequence[str], store: ByteStore, most_kept: int) -> None:
        self.paths = paths
        self._store = store
        self._kept: list[LabelChunk] = []
        if sum(map(bool, paths)) < most_kept:
            chunks = list(itertools.islice(read_chunks(paths, store), _MOST_CHUNKS_KEPT + 1))
            self._kept = chunks if len(chunks) <= _MOST_CHUNKS_KEPT else []

    def chunks(self) -> Iterable[LabelChunk]:
        """Return all the files."""
        return self._kept or read_chunks(self.paths, self._store)

    def sample(self, images: Sequence[int], limit: int) -> Rows:
        """Return the rows of at most `limit` of these sorted `images`, evenly spread. Each image is one file."""
        chosen = images[:: len(images) // limit + 1]
        if not self._kept:
            return _all_rows(read_chunks([self.paths[image] for image in chosen], self._store))
        rows = _all_rows(self._kept)
        return rows.take(np.isin(rows.files, chosen))


def _all_rows(chunks: Iterable[LabelChunk]) -> Rows:
    return concat([chunk.rows.replace(files=chunk.rows.files + chunk.first_image) for chunk in chunks])


def read_chunks(label_files: Sequence[str], store: ByteStore) -> Iterator[LabelChunk]:
    """Yield the text of each image's label file ("" for none), in at least one chunk."""
    results = store.read_many([path for path in label_files if path], MAX_LABEL_BYTES)
    chunk = LabelChunk(first_image=0)
    size = 0
    for image, path in enumerate(label_files):
        result = next(results) if path else b""
        if isinstance(result, OSError):
            chunk.errors[len(chunk.texts)] = result
            text = b""
        else:
            text = as_utf8(result)
        chunk.texts.append(text)
        size += len(text)
        if size > _CHUNK_BYTES:
            yield chunk
            chunk = LabelChunk(first_image=image + 1)
            size = 0
    yield chunk


@dataclass(frozen=True)
class RowKind:
    """What rows hold, and what is wanted from them."""

    objects: ObjectKind
    kpt_shape: tuple[int, int] | None = None  # every row has these points after its box
    keeps_keypoints: bool = False
    channels: int = 3  # of the images, whose sizes shape the rectangle around a polygon


class ParsedRows(NamedTuple):
    """What the label files of some images hold."""

    objects: Ragged[Objects]
    field_counts: NDArray[np.int64]  # (N,) of each object's row
    problems: list[Problem]


class _Refusals:
    """Collects the fatal problems of one chunk of label files."""

    def __init__(self, chunk: LabelChunk, label_files: Sequence[str], images: Sequence[str]) -> None:
        self.problems: list[Problem] = []
        self._chunk = chunk
        self._label_files = label_files
        self._images = images
        self._lines_of_file: dict[int, list[bytes]] = {}

    def refuse_file(self, file: int, line: int | None, kind: str, cause: str) -> None:
        """Record a problem of the chunk's file at position `file`."""
        image = self._chunk.first_image + file
        self.problems.append(Problem(self._label_files[image], line, cause, kind, True, self._images[image]))

    def refuse_row(self, rows: Rows, row: int, kind: str, cause: str) -> None:
        """Record a problem of one of the chunk's rows."""
        self.refuse_file(int(rows.files[row]), int(rows.lines[row]), kind, cause)

    def text_of(self, rows: Rows, row: int) -> bytes:
        """Return a row as it is written."""
        file = int(rows.files[row])
        if file not in self._lines_of_file:
            self._lines_of_file[file] = self._chunk.texts[file].splitlines()
        return self._lines_of_file[file][rows.lines[row] - 1]


def parse_chunks(
    chunks: Iterable[LabelChunk],
    label_files: Sequence[str],
    images: Sequence[str],
    kind: RowKind,
    store: ByteStore,
) -> ParsedRows:
    """Parse the `chunks` of `label_files`."""
    parts = []
    field_counts = []
    problems: list[Problem] = []
    for chunk in chunks:
        refusals = _Refusals(chunk, label_files, images)
        rows = _well_formed(chunk, kind, refusals)
        objects = _checked_objects(rows, kind, refusals)
        if kind.objects.has_corners:
            own_images = images[chunk.first_image : chunk.first_image + len(chunk.texts)]
            objects = _with_corners(objects, rows, Files.at(own_images, store), kind.channels, problems)
        parts.append(Ragged.grouped(objects, rows.files, len(chunk.texts)))
        field_counts.append(rows.fields.counts)
        problems += refusals.problems
    return ParsedRows(concat(parts), concat(field_counts), problems)


def _checked_objects(rows: Rows, kind: RowKind, refusals: _Refusals) -> Objects:
    """Return the objects of well-formed rows, and refuse those whose values cannot be meant."""
    objects, is_outside = _to_objects(rows, kind)

    if kind.kpt_shape and kind.keeps_keypoints:
        keypoints = _keypoints(rows, kind.kpt_shape)
        objects = objects.replace(keypoints=keypoints)
        valid_counts = np.isin(keypoints[..., 2], (0, 1, 2)).sum(axis=1)
        for row in _where(valid_counts < keypoints.shape[1]):
            refusals.refuse_row(rows, row, "keypoints.visibility", "a keypoint's visibility is not 0, 1 or 2")
        is_outside |= _is_outside(keypoints[..., :2]).any(axis=(1, 2))

    for row in _where(is_outside):
        refusals.refuse_row(rows, row, "labels.coords_out_of_range", _explain_outside(rows.fields[row]))
    return objects


def _well_formed(chunk: LabelChunk, kind: RowKind, refusals: _Refusals) -> Rows:
    """Return the rows that are a class id and a usable number of finite values, and refuse the others."""
    for file, error in chunk.errors.items():
        refusals.refuse_file(file, None, "labels.syntax", f"cannot be read ({error.strerror})")
    rows = chunk.rows
    values = rows.fields.values
    starts = rows.fields.offsets[:-1]
    counts = rows.fields.counts

    is_finite = np.logical_and.reduceat(np.isfinite(values), starts)
    for row in _where(~is_finite):
        refusals.refuse_row(rows, row, "labels.syntax", explain_non_number(refusals.text_of(rows, row)))

    is_joined = np.zeros(len(rows), bool) if kind.kpt_shape else surely_joined(rows, kind.objects.has_corners)
    is_one_row = is_finite & ~is_joined
    for row in _where(is_finite & is_joined):
        refusals.refuse_row(rows, row, "labels.syntax", JOINED)

    has_right_count, rule = _field_rule(counts, kind)
    count_problem = "keypoints.count" if kind.kpt_shape else "labels.syntax"
    for row in _where(is_one_row & ~has_right_count):
        cause = f"{counts[row]} fields, but {rule}"
        has_spare_field = counts[row] > (
            9 if kind.objects.has_corners else 5
        )  # six may be a box and an angle
        if has_spare_field and not kind.kpt_shape:
            cause += "; remove any confidence or track id"
        refusals.refuse_row(rows, row, count_problem, cause)

    classes = values[starts]
    has_class_id = (classes == np.floor(classes)) & (np.abs(classes) < _INT32_LIMIT)
    for row in _where(is_one_row & has_right_count & ~has_class_id):
        refusals.refuse_row(rows, row, "labels.syntax", f"{classes[row]:g} is not a class id")

    is_usable = is_one_row & has_right_count & has_class_id
    usable = rows if is_usable.all() else rows.take(is_usable)
    np.clip(
        usable.fields.values, -_INT32_LIMIT, _INT32_LIMIT, out=usable.fields.values
    )  # so that float32 holds them
    return usable


def _field_rule(counts: NDArray[np.int64], kind: RowKind) -> tuple[NDArray[np.bool_], str]:
    """Return which rows have a usable number of fields, and the rule in words."""
    if kind.kpt_shape:
        keypoint_count, depth = kind.kpt_shape
        full_count = 5 + keypoint_count * depth
        fits = counts == full_count
        if not kind.keeps_keypoints:
            fits |= counts == 5
        return fits, f"kpt_shape {list(kind.kpt_shape)} needs {full_count}"
    fits = (counts >= 5) & (counts % 2 == 1)
    if kind.objects.has_corners:
        return fits, "an oriented box has 9: the class and four corners"
    return fits, "a box has 5 and a polygon 7, 9, 11, ..."


def _to_objects(rows: Rows, kind: RowKind) -> tuple[Objects, NDArray[np.bool_]]:
    """Return the objects of well-formed rows, and which of them have a coordinate far outside the image."""
    values = rows.fields.values
    starts = rows.fields.offsets[:-1]
    is_polygon = np.zeros(len(rows), bool) if kind.kpt_shape else rows.fields.counts > 5
    polygons = _polygons(rows, is_polygon)
    polygon_extents = extents(polygons)[is_polygon]

    written = values[starts[:, None] + np.arange(1, 5)]  # (N, 4) centre and size, if the row is a box
    centres = written[:, :2]
    half_sizes = written[:, 2:] / 2
    boxes = np.concatenate([centres - half_sizes, centres + half_sizes], axis=1)
    boxes[is_polygon] = polygon_extents
    # Of a polygon's coordinates, only the extremes need to be checked.
    written[is_polygon] = polygon_extents
    is_outside = np.logical_or.reduce(_is_outside(written), axis=1)

    labels = values[starts].astype(np.int32)
    objects = Objects(labels, boxes.astype(np.float32), rows.lines.astype(np.int32))
    if kind.objects.has_masks:
        outlines = with_rectangles(single_rings(polygons), objects.boxes, ~is_polygon)
        objects = objects.replace(outlines=outlines, from_polygon=is_polygon)
    elif is_polygon.any() and not kind.objects.has_corners:
        objects = objects.replace(from_polygon=is_polygon)
    return objects, is_outside


def _with_corners(
    objects: Objects, rows: Rows, images: Files, channels: int, problems: list[Problem]
) -> Objects:
    """Give each object its four corners: those written, its box's, or those of the rectangle around its polygon."""
    counts = rows.fields.counts
    is_quad = counts == 9
    corners = box_corners(objects.boxes)
    corners[is_quad] = _polygons(rows, is_quad).values.reshape(-1, 4, 2)

    # A right angle is one only in pixels, so the other polygons need the sizes of their images.
    is_polygon = (counts > 5) & ~is_quad
    sizes = np.ones((len(images), 2), np.float32)
    for image in headers_ahead(images, np.unique(rows.files[is_polygon]).tolist()):
        try:
            sizes[image] = for_channels(images.header(image), channels).upright
        except DataError as error:
            name = images.name(image)
            cause = str(error).removeprefix(f"{name}: ")
            problems.append(Problem(name, None, cause, "images.corrupt", True, name))
    polygons = _polygons(rows, is_polygon)
    for row in _where(is_polygon):
        size = sizes[rows.files[row]]
        corners[row] = smallest_rectangle(polygons[row] * size) / size
    boxes = np.where(is_polygon[:, None], enclosing_boxes(corners), objects.boxes)
    return objects.replace(boxes=boxes, corners=corners)


def _polygons(rows: Rows, is_polygon: NDArray[np.bool_]) -> Polygons:
    """Return a polygon for each row, which is empty where `is_polygon` (N,) is false."""
    first_coordinates = rows.fields.offsets[:-1] + 1
    coordinate_counts = np.where(is_polygon, rows.fields.counts - 1, 0)
    coordinates = rows.fields.values[ranges(first_coordinates, coordinate_counts)]
    points = coordinates.reshape(-1, 2).astype(np.float32)
    return Ragged(points, to_offsets(coordinate_counts // 2))


def _keypoints(rows: Rows, kpt_shape: tuple[int, int]) -> NDArray[np.float32]:
    """Return the (N, K, 3) x, y and visibility of well-formed rows. An unlabelled point is all zeros."""
    count, depth = kpt_shape
    fields = rows.fields.values.reshape(-1, 5 + count * depth)
    keypoints = np.full((len(rows), count, 3), 2, np.float32)
    keypoints[..., :depth] = fields[:, 5:].reshape(-1, count, depth)
    if depth == 2:
        # With no visibility to say so, tools write -1 or `0 0` for a missing point.
        positions = keypoints[..., :2]
        is_unlabelled = (positions < 0).any(axis=2) | (positions == 0).all(axis=2)
    else:
        is_unlabelled = keypoints[..., 2] == 0
    keypoints[is_unlabelled] = 0
    return keypoints


def _is_outside(coordinates: NDArray[np.floating]) -> NDArray[np.bool_]:
    return (coordinates < _LOWEST) | (coordinates > _HIGHEST)


def _explain_outside(fields: NDArray[np.float64]) -> str:
    """Name the row's value that lies farthest outside the image."""

    def rank(value: float) -> tuple[bool, float]:
        if _LOWEST <= value <= _HIGHEST:
            return False, 0
        # A 2 is probably a keypoint's visibility, so any other value outside the limits comes first.
        return value != 2, abs(value - 0.5)

    worst = max(fields[1:], key=rank)
    return f"{worst:g} is outside {_LOWEST}..{_HIGHEST}; coordinates are fractions of the image, not pixels"


def _where(is_marked: NDArray[np.bool_]) -> list[int]:
    return np.flatnonzero(is_marked).tolist()
