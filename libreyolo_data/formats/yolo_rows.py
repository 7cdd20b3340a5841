"""What a row of a YOLO label file means."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from ..columns import Ragged, concat, ranges, to_offsets
from ..errors import Problem
from ..geometry import extents
from ..index import Objects
from .rows import Rows, explain_non_number, parse_rows, read_bytes

LOWEST, HIGHEST = -0.5, 1.5  # a coordinate outside these is no overhang, but another unit
_CHUNK_BYTES = 1 << 20  # parsed at once: bounds the memory, and stays in the processor's cache

Report = Callable[[int, int | None, str, str], None]  # sample, line, kind, cause


def read_objects(
    label_files: Sequence[str], images: Sequence[str], kpt_shape: tuple[int, int] | None
) -> tuple[Ragged[Objects], list[Problem]]:
    """Parse one label file per image ("" for none). Rows that cannot be parsed become problems."""
    problems: list[Problem] = []

    def report(sample: int, line: int | None, kind: str, cause: str) -> None:
        problems.append(Problem(label_files[sample], line, cause, kind, True, images[sample]))

    parts = [_parse(contents, first, kpt_shape, report) for first, contents in _chunks(label_files, report)]
    return concat(parts), problems


def _chunks(label_files: Sequence[str], report: Report) -> Iterator[tuple[int, list[bytes]]]:
    first, size = 0, 0
    contents: list[bytes] = []
    for sample, path in enumerate(label_files):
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


def _parse(
    contents: list[bytes], first: int, kpt_shape: tuple[int, int] | None, report: Report
) -> Ragged[Objects]:
    rows = parse_rows(contents)
    lines_of = cache(lambda file: contents[file].splitlines())

    def refuse(rows: Rows, bad: np.ndarray, kind: str, cause: Callable[[np.ndarray, bytes], str]) -> None:
        for row in np.flatnonzero(bad).tolist():
            file, line = int(rows.files[row]), int(rows.lines[row])
            report(first + file, line, kind, cause(rows.fields[row], lines_of(file)[line - 1]))

    counts, starts, values = rows.fields.counts, rows.fields.offsets[:-1], rows.fields.values
    finite = np.logical_and.reduceat(np.isfinite(values), starts)
    refuse(rows, ~finite, "labels.syntax", lambda _, text: explain_non_number(text))
    fits, expected = _field_rule(counts, kpt_shape)
    refuse(rows, finite & ~fits, "labels.syntax", lambda row, _: f"{len(row)} fields, but {expected}")
    whole = (values[starts] == np.floor(values[starts])) & (np.abs(values[starts]) < 2**31)
    refuse(rows, finite & fits & ~whole, "labels.syntax", lambda row, _: f"{row[0]:g} is not a class id")
    if not (usable := finite & fits & whole).all():
        rows = rows.take(usable)

    objects, outside = _objects(rows, kpt_shape)
    refuse(rows, outside, "labels.coords_out_of_range", _explain_outside)
    return Ragged.grouped(objects, rows.files, len(contents))


def _field_rule(counts: np.ndarray, kpt_shape: tuple[int, int] | None) -> tuple[np.ndarray, str]:
    """Return which rows have a usable number of fields, and the rule in words."""
    if kpt_shape:
        full = 5 + kpt_shape[0] * kpt_shape[1]
        return (counts == full) | (counts == 5), f"kpt_shape {list(kpt_shape)} needs {full}"
    rule = "a box has 5 and a polygon 7, 9, 11, ...; remove any confidence or track id"
    return (counts >= 5) & (counts % 2 == 1), rule


def _objects(rows: Rows, kpt_shape: tuple[int, int] | None) -> tuple[Objects, np.ndarray]:
    """Return the objects of well-formed rows, and which of them have a coordinate far outside the image."""
    counts, starts, values = rows.fields.counts, rows.fields.offsets[:-1], rows.fields.values
    values = np.clip(values, -(2.0**31), 2.0**31)  # so that float32 holds them
    head = values[starts[:, None] + np.arange(1, 5)]
    boxes = np.concatenate([head[:, :2] - head[:, 2:] / 2, head[:, :2] + head[:, 2:] / 2], axis=1)
    if not kpt_shape and (is_polygon := counts > 5).any():
        sizes = np.where(is_polygon, counts - 1, 0)
        polygons = Ragged(values[ranges(starts + 1, sizes)].reshape(-1, 2), to_offsets(sizes // 2))
        boxes[is_polygon] = head[is_polygon] = extents(polygons)[is_polygon]
    outside = ((head < LOWEST) | (head > HIGHEST)).any(axis=1)
    return Objects(
        values[starts].astype(np.int32), boxes.astype(np.float32), rows.lines.astype(np.int32)
    ), outside


def _explain_outside(row: np.ndarray, _text: bytes) -> str:
    value = next(value for value in row[1:] if not LOWEST <= value <= HIGHEST)
    return f"{value:g} is outside {LOWEST}..{HIGHEST}; coordinates are fractions of the image, not pixels"
