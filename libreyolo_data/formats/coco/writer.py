"""Objects as COCO JSON: written to disk, or as pycocotools' own object."""

import contextlib
import io
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from ...errors import ConfigError
from ...samples.masks import encode_rle, has_stored_masks, instance_masks, pixel_polygons
from ...samples.reading import labelled_view
from ...structures.geometry import polygon_areas, quads_as_polygons
from ...structures.index import Index, Schema
from ..common.writing import COMMON_IMAGES, ImageRules, Item, Sink, to_pixels

CANNOT_HOLD = ("names",)
IMAGES = ImageRules(COMMON_IMAGES)


def write(sink: Sink, split: str, items: Iterable[Item]) -> dict[str, Any]:
    """Write one split. Category ids count from 1."""

    def saved() -> Iterator[Item]:
        for item in items:
            sink.save(f"images/{split}/{item.name}", item.data)
            yield item

    path = f"annotations/{'person_keypoints' if sink.schema.skeleton else 'instances'}_{split}.json"
    sink.save(path, msgspec.json.encode(_document(saved(), sink.schema, 1)))
    return {split: f"images/{split}", "annotations": {split: path}}


def to_pycocotools(index: Index) -> Any:
    """Return a `pycocotools.coco.COCO` whose image ids are positions, and whose category ids are class ids."""
    from pycocotools.coco import COCO

    if not index.schema.kind.has_boxes:
        raise ConfigError(f"COCO objects hold instances, and a {index.schema.task} dataset has none.")
    index = index.replace(objects=index.objects.holding(index.objects.values.replace(ids=None)))
    items = (
        Item(os.path.basename(name), row, b"", "", labelled_view(index, row).upright, index.objects[row])
        for row, name in enumerate(index.images.names)
    )
    coco = COCO()
    coco.dataset = _document(items, index.schema, 0)
    with contextlib.redirect_stdout(io.StringIO()):
        coco.createIndex()
    return coco


def _document(items: Iterable[Item], schema: Schema, first_category: int) -> Any:
    images, annotations = [], list[dict[str, Any]]()
    for item in items:
        images.append({"id": item.id, "file_name": item.name, "width": item.size[0], "height": item.size[1]})
        for annotation in _annotations(item, first_category):
            annotations.append({"id": len(annotations) + 1, **annotation})  # COCOeval takes 0 for "no match"
    categories: list[dict[str, Any]] = [
        {"id": i, "name": name} for i, name in enumerate(schema.names, first_category)
    ]
    if skeleton := schema.skeleton:
        points = {
            "keypoints": list(skeleton.names or map(str, range(skeleton.count))),
            "skeleton": skeleton.limbs,
        }
        categories = [category | points for category in categories]
    return {
        "info": {},
        "licenses": [],
        "images": images,
        "annotations": annotations,
        "categories": categories,
    }


def _annotations(item: Item, first_category: int) -> Iterator[dict[str, Any]]:
    objects = item.objects
    masks = instance_masks(objects, item.size) if has_stored_masks(objects) else None
    rings, starts, areas = [], [0] * (len(objects) + 1), []
    if (outlines := objects.outlines) is not None:
        rings, starts = pixel_polygons(outlines.values, item.size), outlines.offsets.tolist()
        shares = np.bincount(outlines.owners, polygon_areas(outlines.values.points), len(objects))
        areas = (shares * item.size[0] * item.size[1]).tolist()
    for row, (x1, y1, x2, y2) in enumerate(item.pixel_boxes().tolist()):
        annotation: dict[str, Any] = {
            "image_id": item.id,
            "category_id": int(objects.labels[row]) + first_category,
            "bbox": [x1, y1, round(x2 - x1, 3), round(y2 - y1, 3)],
            "iscrowd": int(objects.crowds is not None and objects.crowds[row]),
        }
        area, mask = (x2 - x1) * (y2 - y1), None if masks is None else next(masks)
        if own := rings[starts[row] : starts[row + 1]]:
            annotation["segmentation"], area = own, areas[row]
        elif mask is not None:
            annotation["segmentation"] = {"size": list(item.size[::-1]), "counts": encode_rle(mask)}
            area = np.count_nonzero(mask)
        if objects.corners is not None:
            corners = to_pixels(objects.corners[[row]], item.size)
            annotation["obb"] = corners.ravel().tolist()
            if "segmentation" not in annotation:
                annotation["segmentation"] = [annotation["obb"]]
                area = polygon_areas(quads_as_polygons(corners))[0]
        if objects.keypoints is not None:
            seen = objects.keypoints[row, :, 2].astype(int).tolist()
            points = zip(to_pixels(objects.keypoints[row, :, :2], item.size).tolist(), seen)
            annotation["keypoints"] = [
                value for point, visibility in points for value in (*point, visibility)
            ]
            annotation["num_keypoints"] = sum(map(bool, seen))
        if objects.difficult is not None and objects.difficult[row]:
            annotation["difficult"] = 1
        if objects.ids is not None:
            annotation["id"] = int(objects.ids[row])
        if objects.attributes is not None and objects.attributes[row]:
            annotation["attributes"] = _attributes(objects.attributes[row], "segmentation" in annotation)
        recorded = 0 if objects.areas is None else objects.areas[row]
        yield annotation | {"area": float(recorded or round(area, 3))}


def _attributes(text: str, has_segmentation: bool) -> Any:
    attributes = json.loads(text)
    if not has_segmentation and isinstance(attributes, dict) and attributes.get("rotation"):
        attributes["rotation"] = 0  # it described a polygon that is left out, and would now turn the box
    return attributes
