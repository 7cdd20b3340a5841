"""What a row of a YOLO label file means."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ...errors import Problem
from ...io.readahead import ahead
from ...structures.columns import Ragged, concat, ranges, to_offsets
from ...structures.geometry import extents
from ...structures.index import Objects
from ...structures.object_kinds import ObjectKind
from ...structures.outlines import or_rectangles, single_rings
from ..common.number_rows import Rows, explain_non_number, parse_rows, read_bytes

LOWEST, HIGHEST = -0.5, 1.5  # a coordinate outside these is no overhang, but another unit
_CHUNK_BYTES = 1 << 20  # parsed at once: bounds the memory, and stays in the processor's cache

Report = Callable[[int, int | None, str, str], None]  # sample, line, kind, cause


@dataclass(frozen=True)
class RowKind:
    """What rows hold, and what is wanted from them."""

    objects: ObjectKind
    kpt_shape: tuple[int, int] | None = None  # every row has these points after its box
    keeps_keypoints: bool = False


def read_objects(
    label_files: Sequence[str], images: Sequence[str], kind: RowKind
) -> tuple[Ragged[Objects], list[Problem]]:
    """Parse one label file per image ("" for none). Rows that cannot be parsed become problems."""
    problems: list[Problem] = []

    def report(sample: int, line: int | None, check: str, cause: str) -> None:
        problems.append(Problem(label_files[sample], line, cause, check, True, images[sample]))

    return concat(
        [_parse(contents, first, kind, report) for first, contents in _chunks(label_files, report)]
    ), problems


def sample_rows(label_files: Sequence[str], limit: int) -> Rows:
    """Return the rows of at most `limit` files, evenly spread. Those that cannot be read give none."""
    spread = label_files[:: len(label_files) // limit + 1]
    return concat([parse_rows(contents) for _, contents in _chunks(spread, lambda *_: None)])


def _chunks(label_files: Sequence[str], report: Report) -> Iterator[tuple[int, list[bytes]]]:
    first, size = 0, 0
    contents: list[bytes] = []
    for sample, path in enumerate(ahead(label_files)):
        try:
            data = read_bytes(path) if path else b""
        except OSError as error:
            report(sample, None, "labels.syntax", f"cannot be read ({error.strerror})")
            data = b""
        contents.append(data)
        size += len(data)
        if size > _CHUNK_BYTES:
            yield first, contents
            first, contents, size = sample + 1, [], 0
    yield first, contents


def _parse(contents: list[bytes], first: int, kind: RowKind, report: Report) -> Ragged[Objects]:
    rows = parse_rows(contents)
    lines_of = cache(lambda file: contents[file].splitlines())

    def refuse(rows: Rows, bad: np.ndarray, check: str, cause: Callable[[np.ndarray, bytes], str]) -> None:
        for row in np.flatnonzero(bad).tolist():
            file, line = int(rows.files[row]), int(rows.lines[row])
            report(first + file, line, check, cause(rows.fields[row], lines_of(file)[line - 1]))

    counts, starts, values = rows.fields.counts, rows.fields.offsets[:-1], rows.fields.values
    finite = np.logical_and.reduceat(np.isfinite(values), starts)
    np.clip(values, -(2.0**31), 2.0**31, out=values)  # so that float32 holds them
    refuse(rows, ~finite, "labels.syntax", lambda _, text: explain_non_number(text))
    fits, expected = _field_rule(counts, kind)
    refuse(
        rows,
        finite & ~fits,
        "keypoints.count" if kind.kpt_shape else "labels.syntax",
        lambda row, _: f"{len(row)} fields, but {expected}",
    )
    whole = (values[starts] == np.floor(values[starts])) & (np.abs(values[starts]) < 2**31)
    refuse(rows, finite & fits & ~whole, "labels.syntax", lambda row, _: f"{row[0]:g} is not a class id")
    if not (usable := finite & fits & whole).all():
        rows = rows.take(usable)

    objects, outside = _objects(rows, kind)
    if kind.kpt_shape and kind.keeps_keypoints:
        points = _keypoints(rows, *kind.kpt_shape)
        odd = np.isin(points[..., 2], (0, 1, 2)).sum(axis=1) < kind.kpt_shape[0]
        refuse(rows, odd, "keypoints.visibility", lambda *_: "a keypoint's visibility is not 0, 1 or 2")
        outside |= ((points[..., :2] < LOWEST) | (points[..., :2] > HIGHEST)).any(axis=(1, 2))
        objects = objects.replace(keypoints=points)
    refuse(rows, outside, "labels.coords_out_of_range", _explain_outside)
    return Ragged.grouped(objects, rows.files, len(contents))


def _field_rule(counts: np.ndarray, kind: RowKind) -> tuple[np.ndarray, str]:
    """Return which rows have a usable number of fields, and the rule in words."""
    if kind.kpt_shape:
        full = 5 + kind.kpt_shape[0] * kind.kpt_shape[1]
        fits = (counts == full) | ((counts == 5) & (not kind.keeps_keypoints))
        return fits, f"kpt_shape {list(kind.kpt_shape)} needs {full}"
    if kind.objects.has_corners:
        return counts == 9, "an oriented box has 9: the class and four corners"
    rule = "a box has 5 and a polygon 7, 9, 11, ...; remove any confidence or track id"
    return (counts >= 5) & (counts % 2 == 1), rule


def _objects(rows: Rows, kind: RowKind) -> tuple[Objects, np.ndarray]:
    """Return the objects of well-formed rows, and which of them have a coordinate far outside the image."""
    counts, starts, values = rows.fields.counts, rows.fields.offsets[:-1], rows.fields.values
    head = values[starts[:, None] + np.arange(1, 5)]
    boxes = np.concatenate([head[:, :2] - head[:, 2:] / 2, head[:, :2] + head[:, 2:] / 2], axis=1)
    is_polygon = (counts > 5) & (not kind.kpt_shape)
    sizes = np.where(is_polygon, counts - 1, 0)
    polygons = Ragged(
        values[ranges(starts + 1, sizes)].reshape(-1, 2).astype(np.float32), to_offsets(sizes // 2)
    )
    boxes[is_polygon] = head[is_polygon] = extents(polygons)[is_polygon]
    objects = Objects(values[starts].astype(np.int32), boxes.astype(np.float32), rows.lines.astype(np.int32))
    if kind.objects.has_corners:
        objects = objects.replace(corners=polygons.values.reshape(-1, 4, 2))
    elif kind.objects.has_masks:
        objects = objects.replace(outlines=or_rectangles(single_rings(polygons), objects.boxes, ~is_polygon))
    elif is_polygon.any():
        objects = objects.replace(from_polygon=is_polygon)
    return objects, ((head < LOWEST) | (head > HIGHEST)).any(axis=1)


def _keypoints(rows: Rows, count: int, depth: int) -> np.ndarray:
    points = np.full((len(rows), count, 3), 2, np.float32)
    points[..., :depth] = rows.fields.values.reshape(-1, 5 + count * depth)[:, 5:].reshape(-1, count, depth)
    is_unlabelled = points[..., 2] == 0
    if depth == 2:  # with no visibility to say so, tools write -1 or `0 0` for a missing point
        is_unlabelled = (points[..., :2] < 0).any(axis=2) | (points[..., :2] == 0).all(axis=2)
    points[is_unlabelled] = 0
    return points


def _explain_outside(row: np.ndarray, _text: bytes) -> str:
    value = max(
        row[1:],
        key=lambda value: (value != 2, abs(value - 0.5)) if not LOWEST <= value <= HIGHEST else (False, 0),
    )
    return f"{value:g} is outside {LOWEST}..{HIGHEST}; coordinates are fractions of the image, not pixels"
