"""What COCO annotations hold beyond the standard: CVAT's `attributes`, and keys of other tools."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import Problem
from ...structures.columns import Strings
from ..accounting import unread
from ..text import number_or_nan
from .segmentations import Refuse, has_segmentation, is_run_lengths
from .structure import ABSENT, Annotation, OtherKeys


@dataclass(frozen=True)
class Attributes:
    """What the `attributes` of N annotations say."""

    rotations: NDArray[np.float64]  # (N,) degrees clockwise that the bbox is turned about its centre
    is_brushed: NDArray[np.bool_]  # (N,) a mask painted in CVAT, which marks every such mask as a crowd
    texts: Strings | None  # as JSON, without a rotation that is applied
    redundant_segmentations: list[int]  # the rows whose segmentation only repeats their unturned bbox


class _Parsed(NamedTuple):
    """The `attributes` of one annotation."""

    text: str
    text_without_rotation: str
    rotation: float = 0
    is_one_cvat_object: bool = False


def read_attributes(annotations: Sequence[Annotation]) -> Attributes:
    """Read every annotation's `attributes`.

    A segmentation is drawn as it lies, so a rotation beside it is not used, unless the segmentation only
    repeats the unturned bbox.
    """
    rotations = np.zeros(len(annotations))
    is_brushed = np.zeros(len(annotations), bool)
    texts: dict[int, str] = {}
    redundant = []
    parse = cache(_parse)  # Most annotations of a file have the same few.
    rows = [row for row, annotation in enumerate(annotations) if annotation.attributes is not ABSENT]
    for row in rows:
        annotation = annotations[row]
        parsed = parse(bytes(annotation.attributes))
        texts[row] = parsed.text
        is_redundant = parsed.rotation % 90 != 0 and _repeats_its_box(annotation)
        if is_redundant:
            redundant.append(row)
        if parsed.rotation and not annotation.obb and (is_redundant or not has_segmentation(annotation)):
            rotations[row] = parsed.rotation
            texts[row] = parsed.text_without_rotation
        if annotation.iscrowd and parsed.is_one_cvat_object:
            is_brushed[row] = is_run_lengths(annotation)

    column = None
    if any(texts.values()):
        column = Strings(texts.get(row, "") for row in range(len(annotations)))
    return Attributes(rotations, is_brushed, column, redundant)


def _parse(raw: bytes) -> _Parsed:
    fields = _from_json(raw)
    text = _to_json(fields)
    if not isinstance(fields, dict):
        return _Parsed(text, text)
    rotation = _angle(fields.pop("rotation", 0)) % 360
    crowd_flag = fields.get("is_crowd", fields.get("iscrowd"))
    is_crowd = str(crowd_flag).lower() in ("true", "1")
    is_from_cvat = "occluded" in fields  # CVAT gives every shape this attribute.
    return _Parsed(text, _to_json(fields), rotation, is_one_cvat_object=is_from_cvat and not is_crowd)


def _from_json(raw: bytes) -> Any:
    return json.loads(raw.decode(errors="replace"))


def _to_json(fields: Any) -> str:
    return json.dumps(fields) if fields else ""


def _angle(value: Any) -> float:
    """Return a number that may be written as text, or 0 for anything else."""
    number = number_or_nan(str(value))
    return number if np.isfinite(number) else 0


def _repeats_its_box(annotation: Annotation) -> bool:
    """Whether its segmentation is just the corners of its unturned bbox, as converters add to a box."""
    try:
        x, y, width, height = annotation.bbox or ()
        points = np.array(json.loads(bytes(annotation.segmentation)), np.float64).reshape(-1, 2)
    except (TypeError, ValueError):
        return False
    centre = (x + width / 2, y + height / 2)
    is_at_corners = np.allclose(np.abs(points - centre), (width / 2, height / 2), atol=0.02)
    return len(points) in (4, 5) and is_at_corners


def account_for_keys(
    other_keys: OtherKeys, annotations: Sequence[Annotation], file: str, refuse: Refuse
) -> list[Problem]:
    """Refuse boxes whose meaning is changed by a key that is not read, and report the shapes under such keys."""
    problems = []
    for key, texts in other_keys.items():
        values = {row: _from_json(bytes(text)) for row, text in texts.items()}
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


def _is_only_a_box(annotation: Annotation) -> bool:
    return not annotation.obb and not has_segmentation(annotation)
