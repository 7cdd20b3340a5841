"""What COCO annotations hold beyond the standard: CVAT's `attributes`, and keys of other tools."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import Problem
from ...structures.columns import Strings
from ..accounting import unread
from ..common.number_rows import number_or_nan
from .shapes import Refuse, has_segmentation, is_run_lengths
from .structure import ABSENT, Annotation


@dataclass(frozen=True)
class Attributes:
    """What the `attributes` of N annotations say."""

    rotations: NDArray[np.float64]  # (N,) degrees clockwise that the bbox is turned about its centre
    is_brushed: NDArray[np.bool_]  # (N,) a mask painted in CVAT, which marks every such mask as a crowd
    texts: Strings | None  # as JSON, without a rotation that is applied


class _Parsed(NamedTuple):
    text: str
    text_without_rotation: str
    rotation: float
    is_one_cvat_object: bool


def _parse(raw: bytes) -> _Parsed:
    fields = json.loads(raw.decode(errors="replace"))
    text = json.dumps(fields) if fields else ""
    if not isinstance(fields, dict):
        return _Parsed(text, text, 0, False)
    rotation = _angle(fields.pop("rotation", 0)) % 360
    is_crowd = str(fields.get("is_crowd", fields.get("iscrowd"))).lower() in ("true", "1")
    # CVAT gives every shape the attribute `occluded`.
    return _Parsed(
        text, json.dumps(fields) if fields else "", rotation, "occluded" in fields and not is_crowd
    )


def _angle(value: Any) -> float:
    """Return a number that may be written as text, or 0 for anything else."""
    number = number_or_nan(str(value))
    return number if np.isfinite(number) else 0


def _is_only_a_box(annotation: Annotation) -> bool:
    return not annotation.obb and not has_segmentation(annotation)


def _repeats_its_box(annotation: Annotation) -> bool:
    """Whether its segmentation is just the corners of its unturned bbox, as converters add to a box."""
    try:
        x, y, width, height = annotation.bbox or ()
        points = np.array(json.loads(bytes(annotation.segmentation)), np.float64).reshape(-1, 2)
    except (TypeError, ValueError):
        return False
    offsets = np.abs(points - (x + width / 2, y + height / 2))
    return len(points) in (4, 5) and np.allclose(offsets, (width / 2, height / 2), atol=0.02)


def read_attributes(annotations: Sequence[Annotation]) -> Attributes:
    """Read every annotation's `attributes`.

    A segmentation is drawn as it lies, so a rotation beside it is not used. One that only repeats the
    unturned bbox is removed from its annotation.
    """
    rotations = np.zeros(len(annotations))
    is_brushed = np.zeros(len(annotations), bool)
    texts: dict[int, str] = {}
    parse = cache(_parse)  # most annotations of a file have the same few
    for row in [row for row, each in enumerate(annotations) if each.attributes is not ABSENT]:
        annotation = annotations[row]
        parsed = parse(bytes(annotation.attributes))
        texts[row] = parsed.text
        if parsed.rotation % 90 and _repeats_its_box(annotation):
            annotation.segmentation = ABSENT
        if parsed.rotation and _is_only_a_box(annotation):
            rotations[row] = parsed.rotation
            texts[row] = parsed.text_without_rotation
        if annotation.iscrowd and parsed.is_one_cvat_object:
            is_brushed[row] = is_run_lengths(annotation)
    if not any(texts.values()):
        return Attributes(rotations, is_brushed, None)
    return Attributes(rotations, is_brushed, Strings(texts.get(row, "") for row in range(len(annotations))))


def account_for_keys(
    others: Mapping[str, Mapping[int, Any]], annotations: Sequence[Annotation], file: str, refuse: Refuse
) -> list[Problem]:
    """Refuse boxes that a key which is not read turns, and report the shapes under such keys."""
    problems = []
    for key, values in others.items():
        if unread.names_a_turn(key):
            for row, value in values.items():
                if _angle(value) and _is_only_a_box(annotations[row]):
                    refuse(row, unread.turn_cause(key))
        elif unread.names_a_box_form(key):
            for row, value in values.items():
                if unread.is_another_box_form(value):
                    refuse(row, unread.box_form_cause(key, value))
        elif any(value and isinstance(value, list | dict) for value in values.values()):
            problems.append(Problem(file, None, unread.shape_cause(key), "labels.unread"))
    return problems
