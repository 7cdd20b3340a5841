"""Telling from its value whether a field of an unknown name holds labels."""

import json
from collections.abc import Hashable, Mapping
from functools import lru_cache
from numbers import Real
from typing import Any

from ..accounting.unread import names_a_shape

_PLAIN = frozenset((int, float, bool, bytes, type(None)))
_DEEPEST = 6
_BOX_NUMBERS = 4
_MOST_IN_A_ROW = 10  # four corners, a class and a score; a longer flat list is an embedding or the like
_SHAPE_KEYS = {"box", "bbox", "boxes", "bboxes", "polygons", "mask", "masks", "keypoints", "xywhr", "points"}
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
