"""Walking the records once. What each holds is copied at once, since a generator may reuse it."""

from collections import Counter
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

from ...errors import LabelError, Problem
from ...io.images import MAX_SIDE, Size
from ...io.stores import ByteStore
from ...structures.index import Files
from . import pictures
from .fields import (
    BadField,
    Fields,
    RecordKeys,
    as_list,
    check_count,
    check_unknown,
    field_of,
    layout,
    parsed,
)
from .options import Options
from .shapes import SHAPES_OF_TASK, Shapes, whole_image_shapes
from .sources import Pictures

# The field that holds each task's map, and how an array of that is encoded.
_MAPS = {
    "semantic": ("masks", pictures.encode_levels),
    "panoptic": ("segments", pictures.encode_segments),
    "restore": ("target", pictures.encode_image),
    "depth": ("depth", pictures.encode_values),
    "normals": ("normals", pictures.encode_normals),
    "edges": ("edges", pictures.encode_levels),
}
_PLAIN_LABELS = frozenset((int, str))
_FLAGS = ("crowds", "is_thing")


class Placed:
    """The paths and titles of one field, for each sample."""

    def __init__(self, field: str, source: Pictures) -> None:
        self.field = field
        self.source = source
        self.paths: list[str] = []
        self.titles: list[str] = []

    def files(self) -> Files:
        """Return them as a column."""
        return self.source.files(self.paths, self.titles)


class Collected:
    """The records so far, with their `Shapes` end to end. A dict by sample or by object holds what only some have."""

    def __init__(self, options: Options, first: Any, store: ByteStore) -> None:
        self.options = options
        self.task = options.task
        if self.task == "semantic" and _has_only_outlines(first):
            self.task = "painted"

        def placed(field: str, role: str, encode: pictures.Encode) -> Placed:
            if options.exif == "upright":
                encode = partial(pictures.encode_upright, encode)
            function = options.read if role == "image" else options.read_target
            return Placed(field, Pictures(role, encode, function, store))

        encode_bands = partial(pictures.encode_bands, options.channels)
        self.images = placed(
            "image", "image", pictures.encode_image if options.channels == 3 else encode_bands
        )
        self.maps: list[Placed] = []  # the target, and where that is valid or is to be inpainted
        if self.task in _MAPS:
            field, encode = _MAPS[self.task]
            second = "masks" if self.task == "restore" else "valid"
            self.maps = [placed(field, "target", encode), placed(second, "mask", pictures.encode_values)]
        self.positions: list[int] = []
        self.counts: list[int] = []
        self.sizes: dict[int, Size] = {}
        self.sized_by: dict[int, str] = {}  # the key that gave the size, if not `width` and `height`
        self.keys: dict[str, Any] = {}  # what records call each field
        self.ids: list[int | None] = []
        self.labels: list[int | str] = []
        self.boxes = bytearray()
        self.points = bytearray()
        self.ring_counts: list[int] = []
        self.point_counts: list[int] = []
        self.rles: list[str] = []
        self.mask_boxes = bytearray()
        self.columns: dict[str, dict[int, list[int]]] = {}  # by field, and then by a sample's first object
        self.keypoint_count = 0
        self.problems: list[Problem] = []
        self.unread: Counter[Hashable] = Counter()  # records, by a key that the task cannot hold
        self._read_shapes = SHAPES_OF_TASK.get(self.task, whole_image_shapes)
        self._layouts: dict[tuple[Hashable, ...], RecordKeys] = {}
        self._ignored = {key.lower() for key in options.ignore_keys}

    def add(self, record: Any, position: int) -> None:
        """Take in one record. If it is bad, raise or note that, as `on_error` says."""
        keys: dict[str, Any] = {}
        try:
            if type(record) is not dict:
                record = _as_mapping(record)
            found = self._layouts.get(tuple(record)) or self._layout(record)
            keys, unread, unknown = found
            if unknown:
                check_unknown(record, found, self.task)
            self._add({field: record[key] for field, key in keys.items()}, position)
        except BadField as error:
            place = f"record {position}"
            cause = f"`{keys.get(error.field, error.field)}` {error.cause}"
            if self.options.on_error == "raise":
                raise LabelError(f"{place}: {cause}.", "labels.syntax") from None
            self.problems.append(Problem(place, None, cause, "labels.syntax", True, place))
            return
        if unread:
            self.unread.update(key for key in unread if record[key] is not None)

    def _layout(self, record: Mapping[Any, Any]) -> RecordKeys:
        found = layout(record, self.task, self._ignored, self.options.box_format is not None)
        self._layouts[tuple(record)] = found
        self.keys |= found.keys
        return found

    def _add(self, fields: Fields, position: int) -> None:
        """Read all fields before any is kept, so that a bad record leaves nothing behind."""
        labels = fields.get("labels")
        if type(labels) is not list or not _PLAIN_LABELS.issuperset(map(type, labels)):
            labels = [] if labels is None else parsed(fields, "labels", _labels)
        count = len(labels)
        if count != 1 and self.task == "classify":
            raise BadField("labels", f"has {count} classes, and classify needs one")
        shapes = self._read_shapes(fields, count, self.options)
        sized_by = "masks" if shapes.size else None
        for field in ("boxes", "keypoints"):
            if hasattr(fields.get(field), "canvas_size"):
                shapes.size = _canvas_size(fields, field, shapes.size)
                sized_by = sized_by or field
        size = _size(fields, shapes, sized_by) if "width" in fields or "height" in fields else shapes.size
        has_columns = self.task == "panoptic" or "crowds" in fields
        columns = self._columns(fields, count) if has_columns else None
        if shapes.keypoint_count:
            self._check_keypoint_count(shapes.keypoint_count)
        path, title = parsed(fields, "image", self.images.source.place, position)
        if self.maps:
            self._add_maps(fields, position)

        if size:
            self.sizes[len(self.counts)] = size
        if sized_by:
            self.sized_by[position] = self.keys[sized_by]
        if columns:
            for field, values in columns.items():
                self.columns.setdefault(field, {})[len(self.labels)] = values
        if "id" in fields:
            self.ids.append(_image_id(fields["id"]))
        if shapes.ring_counts:
            self.ring_counts += shapes.ring_counts
            self.point_counts += shapes.point_counts
            self.rles += shapes.rles
            self.mask_boxes += shapes.mask_boxes
        self.images.paths.append(path)
        self.images.titles.append(title)
        self.positions.append(position)
        self.counts.append(count)
        self.labels += labels
        self.boxes += shapes.boxes
        self.points += shapes.points

    def _add_maps(self, fields: Fields, position: int) -> None:
        target, second = self.maps
        places = [parsed(fields, target.field, target.source.place, position), ("", "")]
        has_second = fields.get(second.field) is not None
        if has_second:
            places[1] = parsed(fields, second.field, second.source.place, position)
        if self.task == "restore" and second.paths and has_second != bool(second.paths[0]):
            raise BadField(second.field, "must be in all records or in none")
        for placed, (path, title) in zip(self.maps, places):
            if title and self.options.read_target is None:
                title = f"the `{self.keys[placed.field]}` of record {position}"
            placed.paths.append(path)
            placed.titles.append(title)

    def _columns(self, fields: Fields, count: int) -> dict[str, list[int]]:
        """Return the whole numbers that a record has for each object, by field."""
        wanted = [field for field in (*_FLAGS, "segment_ids") if fields.get(field) is not None]
        if self.task == "panoptic" and count:
            wanted += ["segment_ids"] if self.options.things is not None else ["segment_ids", "is_thing"]
        columns = {field: parsed(fields, field, _whole_numbers) for field in wanted}
        for field, values in columns.items():
            check_count(field, len(values), count)
            if field in _FLAGS and not set(values) <= {0, 1}:
                raise BadField(field, "must hold True or False for each object")
        ids = columns.get("segment_ids", [])
        if len(set(ids)) < len(ids) or not all(0 < each < 1 << 24 for each in ids):
            raise BadField("segment_ids", f"must differ from each other, and lie from 1 to {(1 << 24) - 1}")
        return columns

    def _check_keypoint_count(self, count: int) -> None:
        self.keypoint_count = self.keypoint_count or count
        if count != self.keypoint_count:
            raise BadField(
                "keypoints", f"has {count} points, where earlier records have {self.keypoint_count}"
            )


def _as_mapping(record: Any) -> Mapping[Any, Any]:
    """Return a record's fields. The rows of pandas and sqlite3 have `keys` too."""
    if hasattr(record, "_asdict"):
        return record._asdict()
    if not hasattr(record, "keys"):
        raise BadField("image", f"is missing, since the record is a {type(record).__name__} and no dict")
    return dict(record)


def _has_only_outlines(record: Any) -> bool:
    """Whether a semantic record has no class mask."""
    return isinstance(record, Mapping) and not {"masks", "map", "target"} & set(map(field_of, record))


def _whole_number(value: Any) -> int:
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, int):
        raise ValueError(f"holds {str(value)[:60]!r}, which is no whole number")
    return int(value)


def _whole_numbers(value: Any) -> list[int]:
    return [_whole_number(each) for each in as_list(value)]


def _labels(value: Any) -> list[int | str]:
    return [str(each) if isinstance(each, str) else _whole_number(each) for each in as_list(value)]


def _canvas_size(fields: Fields, field: str, known: Size | None) -> Size:
    """Return the size of the image that torchvision's boxes or keypoints refer to."""
    height, width = map(int, fields[field].canvas_size)
    if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE) or known not in (None, (width, height)):
        raise BadField(field, f"has the canvas_size {(height, width)}, which is not the image's (H, W)")
    return width, height


def _size(fields: Fields, shapes: Shapes, sized_by: str | None) -> Size | None:
    """Return the size of a record's image, if it gives that."""
    width = fields.get("width")
    height = fields.get("height")
    if width is None and height is None:
        return shapes.size
    if type(width) is not int or type(height) is not int:
        width = parsed(fields, "width", _whole_number)
        height = parsed(fields, "height", _whole_number)
    if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE):
        raise BadField("width", f"and `height` are {width}x{height}, and must be from 1 to {MAX_SIDE:,}")
    if sized_by and shapes.size and shapes.size != (width, height):
        found = f"{shapes.size[0]}x{shapes.size[1]}"
        raise BadField(sized_by, f"is for an image of {found}, but `width` and `height` are {width}x{height}")
    return width, height


def _image_id(value: Any) -> int | None:
    """Return an id that a COCO file can hold as a number. Any other is only the user's own."""
    values = [value] if type(value) is int else as_list(value)
    is_number = len(values) == 1 and type(values[0]) is int and abs(values[0]) < 1 << 63
    return values[0] if is_number else None
