"""What one `Example` says, in the Object Detection API's schema or in that of TFDS's COCO."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from ...io.images import Header, read_header
from ...samples.masks import encode_rle
from ..accounting import unread
from .protos import Example, parse_example

Span = tuple[int, int]  # offset and length in the file
OBJECT = "image/object/"
SEMANTIC_MASK = "image/segmentation/class/encoded"
_API_SHAPES = re.compile(OBJECT + r"(bbox/([xy]min|[xy]max)|mask|keypoint/.*)|image/segmentation/class/.*")


@dataclass(slots=True)
class Record:
    """One image, without its bytes. Lists have an entry per object, or none."""

    name: str = ""
    image: Span = (0, 0)
    size: tuple[int, int] = (0, 0)
    as_stored: bool = False
    is_tfds: bool = False
    first_label: int | None = None  # TFDS style: 0 or 1, if its other keys tell
    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4), np.float32))
    labels: Sequence[int] = ()
    texts: Sequence[str] = ()
    crowds: Sequence[int] = ()
    difficult: Sequence[int] = ()
    areas: Sequence[float] = ()
    masks: Sequence[Span] = ()
    rles: Sequence[str] = ()
    keypoints: Sequence[np.ndarray] = ()
    semantic: Span = (0, 0)
    unread_keys: Sequence[str] = ()  # those that seem to hold shapes or angles


def read_example(payload: bytes, offset: int, where: str) -> Record:
    """Read the payload that starts at `offset` in its file. Raises `ValueError` for one that makes no sense."""
    example = parse_example(payload)
    is_tfds = "image" in example and "image/encoded" not in example
    if not is_tfds and "image/encoded" not in example:
        raise ValueError(
            f"it has neither `image/encoded` nor `image`, only {', '.join(sorted(example)[:10])}"
        )

    def values(key: str, kind: type | tuple[type, ...]) -> list[Any]:
        found = list(example.get(key, ()))
        if found and not isinstance(found[0], kind):
            raise ValueError(f"`{key}` holds values of the wrong type")
        return found

    def span(data: bytes) -> Span:
        at = payload.find(data[:64])  # searching for all of it would take longer than the checksum
        while not payload.startswith(data, at):
            at = payload.find(data[:64], at + 1)
        return offset + at, len(data)

    data, name, width, height, semantic = (
        (values(key, type(default)) or [default])[0]
        for key, default in (
            ("image" if is_tfds else "image/encoded", b""),
            ("image/filename", b""),
            ("image/width", 0),
            ("image/height", 0),
            (SEMANTIC_MASK, b""),
        )
    )
    record = Record(
        name.decode(errors="replace"), span(data), (width, height), is_tfds=is_tfds, semantic=span(semantic)
    )
    if data:
        _settle_size(record, read_header(data, where))
    lists = _tfds_lists(record, example, values) if is_tfds else _api_lists(record, example, values, span)
    if unequal := [key for key, found in lists.items() if len(found) not in (0, len(record.boxes))]:
        raise ValueError(
            f"it has {len(record.boxes)} boxes, but {len(lists[unequal[0]])} values for `{unequal[0]}`"
        )
    if len(record.boxes) and not (record.labels or record.texts):
        raise ValueError("its objects have no classes")
    if not (np.abs(record.boxes - 0.5) <= 1).all():
        raise ValueError("a box is outside -0.5..1.5; coordinates are fractions of the image, not pixels")
    record.unread_keys = [key for key in _geometry_keys(frozenset(example), is_tfds) if any(example[key])]
    return record


@lru_cache(maxsize=64)  # the records of a file have the same keys
def _geometry_keys(keys: frozenset[str], is_tfds: bool) -> list[str]:
    """Return the keys that are named like shapes or angles, and are not read."""
    return [
        key
        for key in sorted(keys)
        if (unread.names_a_shape(key) or unread.names_a_turn(key))
        and not (key in ("objects/bbox", SEMANTIC_MASK) if is_tfds else _API_SHAPES.fullmatch(key))
    ]


def _settle_size(record: Record, header: Header) -> None:
    record.as_stored = record.size == header.stored != header.upright
    record.size = header.stored if record.as_stored else header.upright


def _tfds_lists(record: Record, example: Example, values: Any) -> dict[str, Sequence[Any]]:
    flat = values("objects/bbox", float)
    if len(flat) % 4:
        raise ValueError(f"`objects/bbox` has {len(flat)} values, which is no multiple of 4")
    record.boxes = np.array(flat, np.float32).reshape(-1, 4)[:, [1, 0, 3, 2]]
    record.first_label = 0 if "objects/id" in example else 1 if "image/height" in example else None
    record.labels, record.crowds = values("objects/label", int), values("objects/is_crowd", int)
    record.areas = values("objects/area", (int, float))
    record.difficult = values("objects/is_difficult", int)
    return {
        "objects/label": record.labels,
        "objects/is_crowd": record.crowds,
        "objects/area": record.areas,
        "objects/is_difficult": record.difficult,
    }


def _api_lists(record: Record, example: Example, values: Any, span: Any) -> dict[str, Sequence[Any]]:
    sides = [values(f"{OBJECT}bbox/{side}", float) for side in ("xmin", "ymin", "xmax", "ymax")]
    if len(set(map(len, sides))) > 1:
        raise ValueError(
            f"its xmin, ymin, xmax and ymax have {', '.join(str(len(side)) for side in sides)} values"
        )
    record.boxes = np.array(sides, np.float32).T
    record.labels = values(f"{OBJECT}class/label", int)
    record.texts = [text.decode(errors="replace") for text in values(f"{OBJECT}class/text", bytes)]
    # Open Images' records call a crowd a group.
    record.crowds = values(f"{OBJECT}is_crowd", int) or values(f"{OBJECT}group_of", int)
    record.difficult = values(f"{OBJECT}difficult", int)
    record.areas = values(f"{OBJECT}area", (int, float))
    masks = example.get(f"{OBJECT}mask", ())
    if len(masks) and isinstance(masks[0], bytes):
        record.masks = [span(mask) for mask in masks]
    elif len(masks):
        record.rles = [
            encode_rle(mask > 0) for mask in np.array(masks, np.float32).reshape(-1, *record.size[::-1])
        ]
    if xs := values(f"{OBJECT}keypoint/x", float):
        seen = values(f"{OBJECT}keypoint/visibility", int) or [2] * len(xs)
        points = np.column_stack([xs, values(f"{OBJECT}keypoint/y", float), seen]).astype(np.float32)
        points[(points[:, 2] == 0) | ~np.isfinite(points).all(axis=1)] = 0
        # `num` counts an object's stored points, or in some writers only its labelled ones.
        counts = values(f"{OBJECT}keypoint/num", int)
        cuts = np.cumsum(counts)[:-1] if sum(counts) == len(xs) else max(len(record.boxes), 1)
        record.keypoints = np.split(points, cuts)
        if not np.isin(points[:, 2], (0, 1, 2)).all():
            raise ValueError("a keypoint's visibility is not 0, 1 or 2")
    found = {
        "class/label": record.labels,
        "class/text": record.texts,
        "is_crowd": record.crowds,
        "difficult": record.difficult,
    }
    found |= {"area": record.areas, "mask": record.masks or record.rles, "keypoint/num": record.keypoints}
    return {OBJECT + key: value for key, value in found.items()}
