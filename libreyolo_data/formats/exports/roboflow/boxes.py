"""A CSV with a header and a box in each row, as Roboflow exports it for TensorFlow."""

import operator
from dataclasses import replace
from typing import NamedTuple

from ....config import Config
from ....errors import ConfigError
from ....io.images import Size
from ....io.listing import Listing
from ....io.locations import Location, name_of
from ....io.stores import ByteStore
from ...accounting.unread import ignored_keys
from ...finding.label_sources import LabelSource, has_extension
from ...labels.annotations import Shape
from ...labels.boxes import ask_for_form
from ..listed import LabelFile, ListingFormat
from ..reader import SplitAnnotations
from ..tables import CsvTable, Numbers, OtherFields, peek_table, read_table

TASKS = ("detect", "segment", "obb")
_IMAGE = ("filename", "imagepath", "filepath", "path", "imagename", "image", "file", "imageid")
_CLASS = ("class", "classname", "label", "labelname", "category")
_SIZES = (("imagewidth", "imageheight"), ("width", "height"))
_SPLITS = ("split", "subset", "set")
_CORNER_AND_SIZE = ("xmin", "ymin", "width", "height")
# The columns of a box, and what their names say of it. `x` and `y` may be its corner or its centre.
_BOXES = {
    ("xmin", "ymin", "xmax", "ymax"): "xyxy",
    ("x1", "y1", "x2", "y2"): "xyxy",
    ("xmin", "ymin", "w", "h"): "xywh",
    _CORNER_AND_SIZE: "xywh",
    ("x", "y", "w", "h"): "",
    ("x", "y", "width", "height"): "",
    ("bboxx", "bboxy", "bboxwidth", "bboxheight"): "",
}
_MAX_SIDE = 1 << 30


class _Columns(NamedTuple):
    """The positions of a table's columns."""

    image: int
    name: int
    box: list[int]
    size: list[int]  # the image's width and height, or nothing
    box_format: str


def _columns(keys: list[str]) -> _Columns | None:
    image = next((key for key in _IMAGE if key in keys), None)
    name = next((key for key in _CLASS if key in keys), None)
    box = next((names for names in _BOXES if set(names) <= set(keys)), None)
    is_open_images = (image, name) == ("imageid", "labelname")
    is_quadrilateral = "x3" in keys
    if image is None or name is None or box is None or is_open_images or is_quadrilateral:
        return None
    if box == _CORNER_AND_SIZE and tuple(keys[keys.index("xmin") :][:4]) != box:
        return None  # a width and height that stand elsewhere may be the image's
    size = next((names for names in _SIZES if set(names) <= set(keys) - set(box)), ())
    box_columns = [keys.index(key) for key in box]
    size_columns = [keys.index(key) for key in size]
    return _Columns(keys.index(image), keys.index(name), box_columns, size_columns, _BOXES[box])


def _fits(path: str, store: ByteStore) -> bool:
    """Whether a table has boxes in columns, and is not Hugging Face's."""
    return name_of(path).lower() != "metadata.csv" and _columns(peek_table(path, store).keys) is not None


def _lacking_column(keys: list[str]) -> str | None:
    """Return the one column without which a table of boxes cannot be read, if it lacks just one."""
    if _columns(keys) is not None:
        return None
    wanted = [_IMAGE[0], _CLASS[0], *(column for box in _BOXES for column in box)]
    return next((column for column in wanted if _columns([*keys, column]) is not None), None)


def explain_lacking_column(path: Location, listing: Listing) -> str | None:
    """Return the error for a table, or a folder with one, that would be read but for one column."""
    source = replace(
        _FORMAT.source, fits=lambda file, store: bool(_lacking_column(peek_table(file, store).keys))
    )
    files = source.below(path, listing) if listing.store.is_folder(path) else [path]
    for file in filter(source.is_named, files):
        if source.fits(file, listing.store):
            return _explain_header(file, peek_table(file, listing.store))
    return None


def _explain_header(path: str, table: CsvTable) -> str:
    if column := _lacking_column(table.keys):
        return f"{path} has no column `{column}`. Its header is {', '.join(table.header)}. Add or rename that column."
    return f"{path}: expected a header with filename, class, xmin, ymin, xmax and ymax."


def _parse_file(config: Config, path: str) -> LabelFile:
    file = LabelFile(path)
    table = read_table(path, config.store)
    columns = _columns(table.keys)
    if columns is None:
        raise ConfigError(_explain_header(path, table))
    if not columns.box_format and "box_format" not in config.keys:
        raise ask_for_form(config, f"{path} does not say whether x and y are a box's corner or its centre")
    box_cells = operator.itemgetter(*columns.box)
    numbers = Numbers(path)
    others = OtherFields(config, file)
    shapes = [
        (at, key) for at, key in enumerate(table.header) if at not in columns.box and others.matters(key)
    ]
    width = len(table.header)
    split_column = _split_column(config, table.keys)
    splits: set[str] = set()
    known_sizes: dict[tuple[str, str], Size | None] = {}  # by their cells, which most rows repeat

    for line, cells in table.rows:
        cells += [""] * (width - len(cells))
        if cells == table.header:  # as tables have it that were joined
            continue
        if split_column is not None:
            splits.add(cells[split_column].lower())
        annotation = file.annotation(cells[columns.image], line)
        name = cells[columns.name]
        if not name and not any(box_cells(cells)):
            continue  # an image without objects
        box = numbers.read(box_cells(cells), line)
        if box is None or not name or any(cells[width:]):
            annotation.refuse(
                f"expected {width} cells, with a class and a box, but found {cells!r:.200}", line
            )
            continue
        is_first = not annotation.objects
        annotation.box_form = columns.box_format
        annotation.objects.append(Shape(name, box, False, line))
        for at, key in shapes:
            others.account(key, cells[at], annotation, line)
        if columns.size:
            written = cells[columns.size[0]], cells[columns.size[1]]
            if written not in known_sizes:
                known_sizes[written] = _size(numbers.read(written, line))
            size = known_sizes[written]
            if is_first:
                annotation.size = size
                annotation.trusts_size = size is not None
            elif annotation.size != size:
                annotation.refuse("an earlier row gives this image another width or height", line)
    numbers.confirm()
    if split_column is not None:
        file.split_values[table.keys[split_column]] = splits
    return file


def _split_column(config: Config, keys: list[str]) -> int | None:
    """Return the column that may sort the rows into splits."""
    return next((keys.index(key) for key in _SPLITS if key in keys and key not in ignored_keys(config)), None)


def _size(sides: list[float] | None) -> Size | None:
    """Return a recorded size. Some tools write 0 where they do not know it."""
    if sides is None or min(sides) < 2 or max(sides) > _MAX_SIDE:
        return None
    return round(sides[0]), round(sides[1])


_FORMAT = ListingFormat(LabelSource("roboflow_csv", has_extension(".csv", ".tsv"), _fits), _parse_file)
recognise = _FORMAT.source.recognise


def parse(config: Config, split: str) -> SplitAnnotations:
    """Read one split."""
    return _FORMAT.parse(config, split).with_form(config)
