"""From the rows of a Hugging Face dataset to records, whichever kind of file they were in."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ...config import Config, numbered_names
from ...errors import ConfigError, DataError, Problem
from ...io.stores import ByteStore
from ...structures.ahead import headers_ahead
from ...structures.index import Files
from ..accounting.unread import shape_cause
from ..common.named import Document, Named, upright
from .box_forms import LARGEST_SHARE, Boxes, box_form
from .hub_rows import Row, RowReader
from .records import Records


@dataclass
class Rows:
    """The rows of one split."""

    store: ByteStore
    rows: list[Row] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    names: tuple[str, ...] = ()

    def add(self, file: str, rows: list[Row], reader: RowReader) -> None:
        """Add the rows of one file, and what their `reader` noted."""
        unread = sorted(reader.unread)
        if unread and not any(row.objects or row.tags or row.problems for row in rows):
            raise ConfigError(
                f"{file}: {shape_cause(unread[0])}. To train on them, pass the rows to `lyd.from_records`."
            )
        if len(reader.splits) > 1:
            raise ConfigError(
                f"{file}: its `split` column has the values {sorted(reader.splits)[:5]}, but splits are told only by "
                "folders and file names. Save one file for each, or add `ignore_keys: [split]` to use all rows."
            )
        self.rows += rows
        self.problems += [Problem(file, None, shape_cause(key), "labels.unread") for key in unread]
        self.names = tuple(dict.fromkeys((*self.names, *(reader.names or numbered_names(reader.numbered)))))


def to_records(config: Config, split: str, read_rows: Callable[[Config, str], Rows]) -> Records:
    """Return the records of the rows that `read_rows` finds for a split."""

    def other_boxes() -> Iterator[Boxes]:
        for other in config.splits:
            if other != config.own_split(split):
                with contextlib.suppress(DataError):  # reported when that split is opened
                    yield _boxes(read_rows(config, other))

    found = read_rows(config, split)
    boxes = _boxes(found)
    form = box_form(config, boxes, other_boxes) if len(boxes.numbers) else "xyxy"
    corners = iter(boxes.corners(form).tolist())
    are_shares = boxes.are_shares
    records = Records(problems=found.problems, names=found.names, store=found.store)
    for row in found.rows:
        objects = []
        for each in row.objects:
            left, top, right, bottom = next(corners)
            if right < left or bottom < top:
                row.refuse(f"the box {each.box} has a negative width or height as {form}")
            elif not are_shares and max(each.box) <= LARGEST_SHARE and any(value % 1 for value in each.box):
                row.refuse(f"the box {each.box} is in shares of the image, but most are in pixels")
            polygons = [_in_pixels(ring, row) for ring in each.polygons] if are_shares else each.polygons
            box = upright(left, top, right, bottom)
            objects.append(Named(each.name, box, line=row.line, polygons=polygons, is_crowd=each.is_crowd))
        size = row.size if objects else None
        records.add(row.image, row.file, Document(objects, row.problems, size, size is not None, row.tags))
    return records


def _in_pixels(ring: list[float], row: Row) -> list[float]:
    """Return a polygon in pixels. Beside boxes in shares, it may be written either way."""
    if max(ring) > LARGEST_SHARE or row.size is None:
        return ring
    return [value * row.size[position % 2] for position, value in enumerate(ring)]


def _boxes(found: Rows) -> Boxes:
    """Return the boxes of all rows, after measuring the images whose size is not written."""
    _measure([row for row in found.rows if row.objects and row.size is None], found.store)
    numbers = [each.box for row in found.rows for each in row.objects]
    sizes = [row.size for row in found.rows for _ in row.objects]
    areas = [each.area for row in found.rows for each in row.objects]
    return Boxes(
        np.array(numbers, float).reshape(-1, 4), np.array(sizes, float).reshape(-1, 2), np.array(areas, float)
    )


def _measure(rows: list[Row], store: ByteStore) -> None:
    files = Files.at([row.image for row in rows], store)
    for number in headers_ahead(files, range(len(rows))):
        row = rows[number]
        try:
            row.size = files.header(number).upright
        except DataError as error:
            row.problems.append(Problem(row.file, row.line, str(error), "images.corrupt", fatal=True))
            row.objects = []
