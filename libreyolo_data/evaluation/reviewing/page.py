"""The page on which a person accepts or rejects each suspect's fix."""

import hashlib
import os
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...cleaning.fixes import VERSION, Box, Fix, ReviewedShape, labels_at
from ...errors import ConfigError, shown
from ...index_ops.repeats import file_digest
from ...io.images import as_rgb
from ...reading.masks import decode_rle
from ...reading.reading import Sample
from ...reading.scanning import Allowance, in_threads, use_sample
from ...structures.geometry import enclosing_boxes, polygon_areas
from ...structures.index import Index
from ...viz.draw import data_url
from ...viz.pages import objection_to_page, render
from ..detections import Detections, Truth, to_xyxy

_CROP_SIDE = 560  # pixels; a larger crop is shrunk
_WHOLE_SIDE = 800
_CONTEXT = 2.2  # a crop's side, over that of what it is about
_LEAST_CROP = 64  # pixels of the image
_SEEN_KEYPOINT = 0.5  # the confidence from which a proposed keypoint counts as labelled
_MOST_OTHERS = 300  # labels that are drawn on a whole image


class Case(NamedTuple):
    """A suspect, with its shapes as tables of one row."""

    kind: str
    score: float
    image: int  # its sample
    label: Truth | None
    proposal: Detections | None


def refuse_destination(path: Path) -> None:
    """Raise if the page would replace anything but another such page."""
    if objection := objection_to_page(path, __package__, "review.html", "a review page"):
        raise ConfigError(objection)


def write_page(
    path: str | os.PathLike[str], cases: list[Case], index: Index, sizes: NDArray[np.int64], notes: list[str]
) -> None:
    """Write the page for `cases`, whose samples in `index` have these (n, 2) sizes."""
    path = Path(path).expanduser()
    refuse_destination(path)
    numbers_of: defaultdict[int, list[int]] = defaultdict(list)
    for number, case in enumerate(cases):
        numbers_of[case.image].append(number)
    suspects: list[dict[str, Any]] = [{} for _ in cases]
    allowance = Allowance()

    def add_image(row: int) -> dict[str, Any]:
        size = (int(sizes[row, 0]), int(sizes[row, 1]))
        sha1 = file_digest(index, row).hex()
        fixes = {number: _fix(cases[number], index, size, sha1) for number in numbers_of[row]}

        def pictures(sample: Sample) -> str:
            for number, fix in fixes.items():
                crop = _crop_of(fix)
                suspects[number] = {
                    "fix": msgspec.to_builtins(fix),
                    "score": round(cases[number].score, 3),
                    "image": row,
                    "crop": crop,
                    "url": _picture(sample, crop, _CROP_SIDE),
                }
            return _picture(sample, (0, 0, *size), _WHOLE_SIDE)

        labels = list(labels_at(index, row, size, (0, 0, *size)).values())[:_MOST_OTHERS]
        url = use_sample(index, row, lambda *_: 1, pictures, allowance)
        return {"url": url, "labels": [{"name": label.name, "box": label.box} for label in labels]}

    images = dict(zip(numbers_of, in_threads(add_image, list(numbers_of))))
    data = {
        "version": VERSION,
        "task": index.schema.task,
        "names": index.schema.names,
        "suspects": suspects,
        "images": images,
    }
    for suspect in suspects:  # the same suspect keeps its decision on a page that is written again
        suspect["key"] = hashlib.sha1(msgspec.json.encode(suspect["fix"] | {"file": ""})).hexdigest()[:20]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(render(__package__, "review.html", data=data, notes=notes), encoding="utf-8")


def _fix(case: Case, index: Index, size: tuple[int, int], sha1: str) -> Fix:
    names = index.schema.names
    label = proposal = None
    neighbours = []
    if case.label is not None:
        drawn = _shape(case.label, names, size)
        near = labels_at(index, case.image, size, drawn.box).values()
        label = min(
            near, key=lambda each: (each.name != drawn.name, np.abs(np.subtract(each.box, drawn.box)).max())
        )
        label.points = drawn.points
    if case.proposal is not None:
        proposal = _shape(case.proposal, names, size)
        if case.label is None:
            neighbours = list(labels_at(index, case.image, size, proposal.box).values())
    if case.kind == "wrong_class" and label is not None and proposal is not None:
        proposal = ReviewedShape(proposal.name, label.box, label.points)  # only the class changes
    return Fix(case.kind, shown(index.images.name(case.image)), sha1, size, label, proposal, neighbours)  # type: ignore[arg-type]


def box_of(one: Truth | Detections, size: tuple[int, int]) -> Box:
    """Return the box of a table's one object, within its image."""
    return tuple(to_xyxy(one.boxes)[0].clip(0, (*size, *size)).round(3).tolist())


def _shape(one: Truth | Detections, names: tuple[str, ...], size: tuple[int, int]) -> ReviewedShape:
    """Return a table's one object. A mask becomes the outline of its largest part."""
    shape = ReviewedShape(names[one.labels[0]], box_of(one, size))
    if one.corners is not None:
        shape.points = one.corners[0].round(3).tolist()
    elif one.masks is not None:
        rings = decode_rle(one.masks[0]["counts"].decode(), size[1]).traced().points
        left, top, right, bottom = shape.box
        shape.points = [(left, top), (right, top), (right, bottom), (left, bottom)]
        if len(rings):
            shape.points = rings[int(polygon_areas(rings).argmax())].astype(float).round(2).tolist()
    if isinstance(one, Detections) and one.keypoints is not None:
        points = one.keypoints[0].astype(float)
        is_seen = (points[:, 2] >= _SEEN_KEYPOINT) & ((points[:, :2] >= 0) & (points[:, :2] <= size)).all(
            axis=1
        )
        points[:, 2] = 2
        shape.keypoints = (points * is_seen[:, None]).round(2).tolist()
    return shape


def _crop_of(fix: Fix) -> tuple[int, int, int, int]:
    """Return the part of the image around a fix's shapes."""
    corners = np.array([shape.box for shape in (fix.label, fix.proposal) if shape]).reshape(1, -1, 2)
    low, high = enclosing_boxes(corners).reshape(2, 2)
    sides = np.minimum(max((high - low).max() * _CONTEXT, _LEAST_CROP), fix.size).astype(int)
    start = ((low + high - sides) / 2).clip(0, fix.size - sides).astype(int)
    return (*start.tolist(), *(start + sides).tolist())


def _picture(sample: Sample, region: tuple[int, ...], longest: int) -> str:
    left, top, right, bottom = region
    pixels = as_rgb(sample.pixels[top:bottom, left:right])
    scale = min(1, longest / max(pixels.shape[:2]))
    size = (max(1, round((right - left) * scale)), max(1, round((bottom - top) * scale)))
    return data_url(Image.fromarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)))
