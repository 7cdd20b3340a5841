"""One row of a Hugging Face dataset: its objects or its class, under the column names that are in use there."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ....config import Config, numbered_names
from ....config.description import MAX_CLASSES
from ....errors import ConfigError, DataError, Problem
from ....io.images import Size
from ....structures.index import Files
from ....structures.prefetch import headers_ahead
from ...accounting.unread import ignored_keys, names_a_shape, names_a_turn, shape_cause, turn_cause
from ...finding.label_files import of_other_splits
from ...labels.annotations import ImageAnnotation, Shape
from ...labels.boxes import LARGEST_NORMALIZED, WrittenBoxes, proven_form, to_xyxy
from ..listed import LabelFile
from ..reader import SplitAnnotations
from .card import NamesByColumn

OBJECT_COLUMNS = ("objects", "annotations")
BOX_COLUMNS = ("bbox", "bboxes", "boxes", "box")
# Names come before numbers, and a fine class before a coarse one.
CLASS_COLUMNS = (
    *("category_name", "class_name", "label_name", "category", "categories", "fine_label", "label", "labels"),
    *("class", "classes", "category_id", "category_ids", "class_id", "label_id"),
)
_CROWD_COLUMNS = ("iscrowd", "is_crowd")
_LIKE_A_CLASS = re.compile("class|categ|label|cls|type|species")
_LARGEST_SIDE = 1 << 30


class RowReader:
    """Reads the rows of one file, and notes its classes and the shapes that it passes over."""

    def __init__(self, config: Config, names: NamesByColumn, unread: Iterable[str] = ()) -> None:
        self._names: tuple[str, ...] = ()  # those of the column that was read
        self._numbered = 0  # how many classes have only a number
        self._unread = set(unread) - ignored_keys(config)
        self._splits: set[str] = set()  # the values of a `split` column
        self._names_by_column = names
        self._given_names = config.listed_names or ()
        self._ignored = ignored_keys(config)

    def fill(self, row: ImageAnnotation, columns: dict[str, Any]) -> ImageAnnotation:
        """Return `row` with what its `columns` say. Their names are in lower case."""
        width, height = columns.get("width"), columns.get("height")
        if _are_numbers([width, height]) and all(1 <= side < _LARGEST_SIDE for side in (width, height)):  # type: ignore[operator]
            row.size = int(width), int(height)  # type: ignore[arg-type]
        if "split" in columns and "split" not in self._ignored:
            self._splits.add(str(columns["split"]))
        try:
            if key := _first(OBJECT_COLUMNS, columns):
                row.objects = [self._object(each, f"{key}.", row) for each in _each_object(columns[key], key)]
                self._note_unread(columns, read=(key,))
            elif key := _first(BOX_COLUMNS, columns):
                row.objects = [self._object(each, "", row) for each in _objects_in_row(columns, key)]
                return row
            else:
                self._note_unread(columns, read=())
            if key := _first(CLASS_COLUMNS, columns):
                values = columns[key] if isinstance(columns[key], list) else [columns[key]]
                row.tags = [
                    self._class(value, key, not row.objects)
                    for value in values
                    if value not in (None, "", -1)
                ]
        except ValueError as error:
            row.refuse(str(error), row.line)
        return row

    def finish(self, file: LabelFile) -> LabelFile:
        """Return `file`, all of whose rows are filled, with its classes and what was passed over."""
        unread = sorted(self._unread)
        if unread and not any(row.objects or row.tags or row.problems for row in file.annotations):
            raise ConfigError(
                f"{file.path}: {shape_cause(unread[0])}. To train on them, pass the rows to `lyd.from_records`."
            )
        for key in unread:
            file.pass_over(shape_cause(key))
        file.names = self._names or numbered_names(self._numbered)
        file.split_values["split"] = self._splits
        return file

    def _object(self, columns: dict[str, Any], prefix: str, row: ImageAnnotation) -> Shape:
        box_key = _first(BOX_COLUMNS, columns) or "bbox"
        box: Any = columns.get(box_key)
        if not _are_numbers(box) or len(box) != 4:
            raise ValueError(f"`{prefix}{box_key}` is {str(box)[:80]}, but must be four finite numbers")
        class_key = _first(CLASS_COLUMNS, columns) or ("name" if "name" in columns else None)
        name = self._class(columns[class_key], prefix + class_key) if class_key else self._sole_class(columns)
        polygons = _polygons(columns.get("segmentation"))
        for key in columns:
            if names_a_turn(key) and columns[key] and key not in self._ignored:
                raise ValueError(turn_cause(key))
        self._note_unread(columns, read=(box_key, "segmentation" if polygons else ""))
        area: Any = columns.get("area")
        is_crowd = any(columns.get(key) in (1, "1") for key in _CROWD_COLUMNS)
        area = area if _are_numbers([area]) else math.nan
        return Shape(name, box, line=row.line or 0, polygons=polygons, is_crowd=is_crowd, area=area)

    def _sole_class(self, columns: dict[str, Any]) -> str:
        """Return the name of an object with no class, unless a column that is not read may give one."""
        for key in columns:
            if _LIKE_A_CLASS.search(key) and key not in self._ignored:
                raise ValueError(
                    f"`{key}` may be the class, but only `category`, `label` and `class` are read. Rename it, "
                    f"or add `ignore_keys: [{key}]` to the dataset's YAML to give all objects one class"
                )
        return "object"

    def _class(self, value: Any, column: str, lists_names: bool = True) -> str:
        """Return the name of a class that is given by name or by number.

        Args:
            lists_names: Whether the column's classes are the dataset's. Those of objects come before an image's.
        """
        own = self._names_by_column.get(column, ())
        if own and lists_names and ("." in column or not self._names):
            self._names = own
        if isinstance(value, str) and value.strip():
            return value.strip()
        if not _are_numbers([value]) or value != int(value) or not 0 <= value < MAX_CLASSES:
            raise ValueError(
                f"`{column}` is {str(value)[:80]!r}, but must be a class's name or its number from 0"
            )
        number = int(value)
        names = own or self._given_names
        if not names:
            self._numbered = max(self._numbered, number + 1) if lists_names else self._numbered
            return f"class_{number}"
        if number >= len(names):
            raise ValueError(f"`{column}` is {number}, but the classes are numbered 0 to {len(names) - 1}")
        return names[number]

    def _note_unread(self, columns: dict[str, Any], read: tuple[str, ...]) -> None:
        for key, value in columns.items():
            if key in read or not value or key in self._ignored:
                continue
            holds_boxes = isinstance(value, dict) and any(map(names_a_shape, value))
            if holds_boxes or names_a_shape(key):
                self._unread.add(key)


def lowered(columns: dict[str, Any]) -> dict[str, Any]:
    """Return `columns` with their names spelled as `file_name` is."""
    return {key.strip().lower().replace(" ", "_"): value for key, value in columns.items()}


def _first(keys: tuple[str, ...], columns: dict[str, Any]) -> str | None:
    for key in keys:
        if key in columns:
            return key
    return None


def _are_numbers(values: Any) -> bool:
    # The comparison is false for NaN, and refuses integers that no float holds.
    return isinstance(values, list) and all(
        type(each) in (int, float) and abs(each) < 1e30 for each in values
    )


def _each_object(objects: Any, key: str) -> list[dict[str, Any]]:
    """Return the columns of each object, from a list of dicts or a dict of lists."""
    if objects in (None, ""):
        return []
    if isinstance(objects, list) and all(isinstance(each, dict) for each in objects):
        return [lowered(each) for each in objects]
    if not isinstance(objects, dict):
        raise ValueError(f"`{key}` is {str(objects)[:80]!r}, but must be a dict of lists or a list of dicts")
    lists = {name: values for name, values in lowered(objects).items() if values is not None}
    counts = {name: len(values) if isinstance(values, list) else "no list" for name, values in lists.items()}
    if len(set(counts.values())) > 1 or "no list" in counts.values():
        needed = [name for name in lists if lists[name] or name in BOX_COLUMNS + CLASS_COLUMNS]
        if len({counts[name] for name in needed}) > 1 or "no list" in counts.values():
            raise ValueError(f"the lists in `{key}` must be equally long, but their lengths are {counts}")
        lists = {name: lists[name] for name in needed}  # a column that is not used is left empty
    return [dict(zip(lists, values)) for values in zip(*lists.values())]


def _objects_in_row(columns: dict[str, Any], box_key: str) -> list[dict[str, Any]]:
    """Return the objects of a row whose boxes are a column of its own: one box, or a list of them."""
    boxes = columns[box_key]
    if not boxes:
        return []
    if not isinstance(boxes, list) or not isinstance(boxes[0], list):
        return [columns]
    known = (box_key, *CLASS_COLUMNS, *_CROWD_COLUMNS, "area")
    own = {
        key: value
        for key, value in columns.items()
        if key in known or _LIKE_A_CLASS.search(key) or names_a_shape(key) or names_a_turn(key)
    }
    spread = {key: value if isinstance(value, list) else [value] * len(boxes) for key, value in own.items()}
    return _each_object(spread, box_key)


def _polygons(segmentation: Any) -> list[list[float]]:
    """Return COCO's polygons, or none if `segmentation` is anything else."""
    rings = [segmentation] if _are_numbers(segmentation) else segmentation
    if not isinstance(rings, list):
        return []
    are_rings = all(_are_numbers(ring) and len(ring) >= 6 and len(ring) % 2 == 0 for ring in rings)
    return rings if are_rings else []


def with_proven_form(
    config: Config, split: str, read_rows: Callable[[Config, str], SplitAnnotations]
) -> SplitAnnotations:
    """Return the rows that `read_rows` finds for a split, once the form of their boxes is given or proven."""

    def boxes_of_other_splits() -> Iterator[WrittenBoxes]:
        return of_other_splits(
            config, split, lambda other: _measured(config, read_rows(config, other)).boxes()
        )

    annotated = _measured(config, read_rows(config, split))
    boxes = annotated.boxes()
    if not len(boxes.numbers):
        return annotated
    form = proven_form(config, boxes, boxes_of_other_splits)
    are_normalized = boxes.are_normalized
    start, end = np.hsplit(to_xyxy(boxes.numbers, form), 2)
    is_inverted = iter((end < start).any(axis=1).tolist())
    for row in annotated.annotations:
        row.box_form = form
        for each in row.objects:
            if next(is_inverted):
                row.refuse(f"the box {each.points} has a negative width or height as {form}", each.line)
        if are_normalized:
            row.objects = [_with_normalized_polygons(each, row.size) for each in row.objects]
    return annotated


def _with_normalized_polygons(shape: Shape, size: Size | None) -> Shape:
    """Beside a box in fractions of its image, a polygon may be written either way."""
    if not shape.polygons or size is None or max(map(max, shape.polygons)) <= LARGEST_NORMALIZED:
        return shape
    polygons = [(np.reshape(ring, (-1, 2)) / size).ravel().tolist() for ring in shape.polygons]
    return shape._replace(polygons=polygons)


def _measured(config: Config, annotated: SplitAnnotations) -> SplitAnnotations:
    """Give each row that has boxes the size of its image, by which their form is told."""
    files = Files.at(annotated.images, annotated.store or config.store)
    unmeasured = [
        number for number, row in enumerate(annotated.annotations) if row.objects and row.size is None
    ]
    for number in headers_ahead(files, unmeasured):
        row = annotated.annotations[number]
        try:
            row.size = files.header(number).upright
        except DataError as error:
            row.problems.append(Problem("", row.line, str(error), "images.corrupt", fatal=True))
            row.objects = []
    for row in annotated.annotations:
        row.trusts_size = bool(row.objects)
    return annotated
