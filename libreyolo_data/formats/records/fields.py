"""The fields of a record: what they may be called, and which task reads which."""

import json
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple, TypeVar

from ...io.option_names import nearest_name
from ..accounting.unread import names_a_box_form, names_a_shape, names_a_turn

T = TypeVar("T")
Fields = dict[str, Any]  # the values of one record, by field

_SPELLINGS = {
    "image": ("img", "file_name", "filename", "image_path", "path", "url"),
    "width": ("image_width",),
    "height": ("image_height",),
    "id": ("image_id",),
    "boxes": ("bboxes", "bbox", "box"),
    "labels": (
        "label",
        "classes",
        "class",
        "class_ids",
        "class_id",
        "class_labels",
        "categories",
        "category",
    ),
    "crowds": ("iscrowd", "is_crowd"),
    "polygons": (),
    "masks": ("mask",),
    "keypoints": (),
    "visibility": (),
    "xywhr": (),
    "segments": (),
    "segment_ids": (),
    "is_thing": (),
    "target": ("targets",),
    "map": (),
    "depth": (),
    "normals": (),
    "edges": (),
    "valid": (),
}
_FIELD_OF = {spelling: field for field, others in _SPELLINGS.items() for spelling in (field, *others)}
_OBJECT = ("boxes", "labels", "crowds")
_LABEL_FIELDS = {
    "detect": _OBJECT,
    "segment": (*_OBJECT, "polygons", "masks"),
    "pose": (*_OBJECT, "keypoints", "visibility"),
    "obb": (*_OBJECT, "xywhr"),
    "semantic": ("masks",),
    "painted": ("polygons", "labels"),  # semantic, from outlines
    "panoptic": ("segments", "segment_ids", "labels", "is_thing", "crowds"),
    "classify": ("labels",),
    "restore": ("target", "masks"),
    "depth": ("depth", "valid"),
    "normals": ("normals", "valid"),
    "edges": ("edges", "valid"),
}
_COMMON = ("image", "width", "height", "id")
# Other tools keep labels under these, in layouts or numberings of their own.
_FOREIGN = {"annotations", "annotation", "anns", "objects", "instances", "shapes", "detections", "regions"}

_PLAIN = frozenset((int, float, bool, bytes, type(None)))
_DEEPEST = 6
_BOX_NUMBERS = 4
_MOST_IN_A_ROW = 10  # four corners, a class and a score; a longer flat list is an embedding or the like
_SHAPE_KEYS = {"box", "bbox", "boxes", "bboxes", "polygons", "mask", "masks", "keypoints", "xywhr", "points"}

_FOREIGN |= {"segments_info", "category_id", "category_ids", "cls", "class_name", "class_names", "difficult"}


class BadField(Exception):
    """What is wrong with one field of a record."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(f"`{field}` {cause}")
        self.field = field
        self.cause = cause


class RecordKeys(NamedTuple):
    """What the keys of a record are."""

    keys: dict[str, Any]  # of each field that the task reads
    unread: list[Hashable]  # of labels that the task cannot hold
    unknown: list[Hashable]  # whose names say nothing


def parsed(fields: Fields, field: str, parse: Callable[..., T], *arguments: Any) -> T:
    """Return what `parse` makes of a field that must be there."""
    value = fields.get(field)
    if value is None:
        raise BadField(field, "is missing")
    try:
        return parse(value, *arguments)
    except (ValueError, TypeError, OverflowError, OSError) as error:
        cause = str(error).rstrip(".")
        is_ours = cause.startswith(("has ", "holds ", "is ", "must "))
        raise BadField(field, cause if is_ours else f"cannot be read ({cause})") from None


def as_list(value: Any) -> list[Any]:
    """Return one value for each object."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if type(value) is list:
        return value
    return list(value) if isinstance(value, list | tuple | range) else [value]


def check_count(field: str, found: int, count: int) -> None:
    """Raise unless a field has an entry for each of `count` objects."""
    if found != count:
        raise BadField(field, f"has {found} entries, but `labels` has {count}")


def field_of(key: Any) -> str | None:
    """Return the field that `key` spells, in any letter case."""
    return _FIELD_OF.get(str(key).lower())


def layout(keys: Iterable[Hashable], task: str, ignored: Collection[str], has_box_format: bool) -> RecordKeys:
    """Sort a record's keys by what `task` makes of them."""
    own = _LABEL_FIELDS[task]
    keys = [key for key in keys if str(key).lower() not in ignored]
    has_image = any(str(key).lower() in ("image", "img") for key in keys)
    found: dict[str, Any] = {}
    unread = []
    unknown = []
    for key in keys:
        name = str(key).lower()
        field = _field_in_task(name, task)
        if field == "image" and has_image and name not in ("image", "img"):
            continue  # it only says where the image once came from
        if field is None:
            _refuse_if_like_labels(str(key), own)
            unknown.append(key)
        elif field not in own and field not in _COMMON:
            unread.append(key)
        elif field == "id" and field in found:
            found[field] = key if name == "image_id" else found[field]
        elif field in found:
            raise BadField(str(key), f"says the same as `{found[field]}`. {_ignoring(key)}")
        elif field == "boxes" and name != "boxes" and task != "obb" and not has_box_format:
            raise BadField(str(key), 'means other things in other tools. Pass box_format="xyxy" or "xywh"')
        else:
            found[field] = key
    if "image" not in found:
        raise BadField("image", f"is missing; the record has {keys}")
    if unread and not found.keys() & set(own):
        raise BadField(str(unread[0]), f"is not what this task reads, which is {_listed(own)}")
    return RecordKeys(found, unread, unknown)


def check_unknown(record: Mapping[Any, Any], found: RecordKeys, task: str) -> None:
    """Raise if a field of an unknown name holds labels."""
    is_background = "labels" in _LABEL_FIELDS[task] and "labels" not in found.keys
    for key in found.unknown:
        if holds_labels(record[key], is_background):
            raise _like_labels(str(key), _LABEL_FIELDS[task])


def _field_in_task(name: str, task: str) -> str | None:
    field = field_of(name)
    is_only_target = field in ("map", "target") and task in ("depth", "normals", "edges", "semantic")
    if is_only_target or (field == "target" and task == "classify"):
        return _LABEL_FIELDS[task][0]
    return field


def _refuse_if_like_labels(key: str, own: tuple[str, ...]) -> None:
    is_like_labels = (
        key.lower() in _FOREIGN or names_a_shape(key) or names_a_turn(key) or names_a_box_form(key)
    )
    if is_like_labels or nearest_name(key, own, cutoff=0.8):
        raise _like_labels(key, own)


def _like_labels(key: str, own: tuple[str, ...]) -> BadField:
    return BadField(key, f"looks like labels, but this task reads {_listed(own)}. {_ignoring(key)}")


def _ignoring(key: Hashable) -> str:
    return f"If it is of no concern, pass ignore_keys=[{key!r}]"


def _listed(fields: tuple[str, ...]) -> str:
    return ", ".join(f"`{field}`" for field in fields)


_SHAPE_KEYS |= {"segmentation", "xmin", "x_min", "x1", "left"}


def holds_labels(value: Any, is_background: bool, depth: int = 0) -> bool:
    """Whether `value` holds boxes, points or masks, however it nests them.

    A short flat list of numbers may be many things, so it counts only in a record that has no other labels.
    """
    if type(value) in _PLAIN or depth > _DEEPEST:
        return False
    if isinstance(value, str):
        return value.startswith(("[", "{")) and holds_labels(_from_json(value), is_background, depth + 1)
    if isinstance(value, list | tuple):
        return bool(value) and _list_holds_labels(value, is_background, depth)
    if isinstance(value, Mapping):
        return any(
            (_is_shape_key(key) and each is not None) or holds_labels(each, is_background, depth + 1)
            for key, each in value.items()
        )
    if hasattr(value, "ndim") and hasattr(value, "tolist"):
        if value.ndim > 2:
            return 0 not in value.shape
        return value.ndim > 0 and holds_labels(value[: _MOST_IN_A_ROW + 1].tolist(), is_background, depth)
    # The objects in a list may be dataclasses.
    return depth > 0 and any(map(_is_shape_key, getattr(value, "__dict__", ())))


def _list_holds_labels(values: list[Any] | tuple[Any, ...], is_background: bool, depth: int) -> bool:
    first = values[0]
    if type(first) in (int, float, str) or isinstance(first, Real):
        is_row = is_background and len(values) <= _MOST_IN_A_ROW and _count_numbers(values) >= _BOX_NUMBERS
        return is_row or holds_labels(values[-1], is_background, depth + 1)
    count = _count_numbers(first)
    is_points = len(values) > 1 and (count == 2 or (count == 3 and (is_background or depth > 0)))
    if count >= _BOX_NUMBERS or is_points:
        return True
    return any(holds_labels(each, True, depth + 1) for each in values)


def _count_numbers(row: Any) -> int:
    row = row.tolist() if hasattr(row, "tolist") else row
    if not isinstance(row, list | tuple):
        return 0
    return sum(type(each) is not str and isinstance(each, Real) for each in row[:_MOST_IN_A_ROW])


@lru_cache(maxsize=1024)
def _is_shape_key(key: Hashable) -> bool:
    return str(key).lower() in _SHAPE_KEYS or names_a_shape(str(key))


def _from_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
