"""Objects as COCO JSON: written to disk, or as pycocotools' own object."""

import contextlib
import io
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ...errors import ConfigError
from ...reading.masks import encode_rle, has_stored_masks, instance_masks, pixel_polygons
from ...reading.sizes import image_sizes
from ...structures.geometry import polygon_areas, quads_as_polygons
from ...structures.index import Index, Schema
from ..records.measuring import measured
from ..writing import COMMON_IMAGES, ImageRules, Item, Sink, to_pixels

CANNOT_HOLD = ("names",)
IMAGES = ImageRules(COMMON_IMAGES, holds_bands=True)


class _Segmentation(NamedTuple):
    """One object's `segmentation`, and the pixels that it covers."""

    content: list[list[float]] | dict[str, Any]  # polygons, or run lengths
    area: float


def write(sink: Sink, split: str, items: Iterable[Item]) -> dict[str, Any]:
    """Write one split. Category ids count from 1."""

    def saving_images() -> Iterator[Item]:
        for item in items:
            sink.save(f"images/{split}/{item.name}", item.data)
            yield item

    document = _document(saving_images(), sink.schema, first_category=1)
    prefix = "person_keypoints" if sink.schema.skeleton else "instances"
    path = f"annotations/{prefix}_{split}.json"
    sink.save(path, msgspec.json.encode(document))
    return {split: f"images/{split}", "annotations": {split: path}}


def to_pycocotools(index: Index) -> Any:
    """Return a `pycocotools.coco.COCO` whose image ids are positions, and whose category ids are class ids."""
    from pycocotools.coco import COCO

    if not index.schema.kind.has_boxes:
        raise ConfigError(f"COCO objects hold instances, and a {index.schema.task} dataset has none.")
    index = measured(index)
    objects = index.objects.holding(index.objects.values.replace(ids=None))
    sizes = image_sizes(index).tolist()
    items = (
        Item(os.path.basename(name), row, b"", "", (width, height), objects[row])
        for row, (name, (width, height)) in enumerate(zip(index.images.names, sizes))
    )
    coco = COCO()
    coco.dataset = _document(items, index.schema, first_category=0)
    with contextlib.redirect_stdout(io.StringIO()):
        coco.createIndex()
    return coco


def _document(items: Iterable[Item], schema: Schema, first_category: int) -> Any:
    images = []
    annotations: list[dict[str, Any]] = []
    for item in items:
        width, height = item.size
        images.append({"id": item.id, "file_name": item.name, "width": width, "height": height})
        for annotation in _annotations(item, first_category):
            # Ids count from 1, since COCOeval takes 0 for "no match". An object's own id overrules this one.
            annotations.append({"id": len(annotations) + 1} | annotation)
    return {
        "info": {},
        "licenses": [],
        "images": images,
        "annotations": annotations,
        "categories": _categories(schema, first_category),
    }


def _categories(schema: Schema, first_category: int) -> list[dict[str, Any]]:
    skeleton = schema.skeleton
    categories = []
    for category_id, name in enumerate(schema.names, first_category):
        category: dict[str, Any] = {"id": category_id, "name": name}
        if skeleton:
            category["keypoints"] = list(skeleton.names or map(str, range(skeleton.count)))
            category["skeleton"] = skeleton.limbs
        categories.append(category)
    return categories


def _annotations(item: Item, first_category: int) -> Iterator[dict[str, Any]]:
    objects = item.objects
    boxes = item.pixel_boxes().tolist()
    for row, segmentation in enumerate(_segmentations(item)):
        x1, y1, x2, y2 = boxes[row]
        annotation: dict[str, Any] = {
            "image_id": item.id,
            "category_id": int(objects.labels[row]) + first_category,
            "bbox": [x1, y1, round(x2 - x1, 3), round(y2 - y1, 3)],
            "iscrowd": int(objects.crowds is not None and objects.crowds[row]),
        }
        area = (x2 - x1) * (y2 - y1)
        if segmentation is not None:
            annotation["segmentation"] = segmentation.content
            area = segmentation.area
        if objects.corners is not None:
            corners = to_pixels(objects.corners[[row]], item.size)
            annotation["obb"] = corners.ravel().tolist()
            if segmentation is None:
                annotation["segmentation"] = [annotation["obb"]]
                area = polygon_areas(quads_as_polygons(corners))[0]
        annotation |= _keypoint_fields(item, row)
        if objects.difficult is not None and objects.difficult[row]:
            annotation["difficult"] = 1
        if objects.ids is not None:
            annotation["id"] = int(objects.ids[row])
        if objects.attributes is not None and objects.attributes[row]:
            annotation["attributes"] = _attributes(objects.attributes[row], "segmentation" in annotation)
        recorded_area = 0 if objects.areas is None else objects.areas[row]
        annotation["area"] = float(recorded_area or round(area, 3))
        yield annotation


def _segmentations(item: Item) -> Iterator[_Segmentation | None]:
    """Yield each object's polygons, or else its mask as run lengths, or else None."""
    objects = item.objects
    width, height = item.size
    masks = instance_masks(objects, item.size) if has_stored_masks(objects) else None
    for polygons in _polygons(item):
        mask = None if masks is None else next(masks)
        if polygons is not None:
            yield polygons
        elif mask is not None:
            rle = {"size": [height, width], "counts": encode_rle(mask)}
            yield _Segmentation(rle, int(np.count_nonzero(mask)))
        else:
            yield None


def _polygons(item: Item) -> list[_Segmentation | None]:
    """Return each object's polygons in pixels, or None if it has none."""
    outlines = item.objects.outlines
    if outlines is None:
        return [None] * len(item.objects)
    width, height = item.size
    polygons = pixel_polygons(outlines.values, item.size)
    offsets = outlines.offsets.tolist()
    shares_of_image = np.bincount(outlines.owners, polygon_areas(outlines.values.points), len(outlines))
    areas = (shares_of_image * width * height).tolist()
    found = []
    for row, area in enumerate(areas):
        own = polygons[offsets[row] : offsets[row + 1]]
        found.append(_Segmentation(own, area) if own else None)
    return found


def _keypoint_fields(item: Item, row: int) -> dict[str, Any]:
    keypoints = item.objects.keypoints
    if keypoints is None:
        return {}
    points = to_pixels(keypoints[row, :, :2], item.size).tolist()
    visibilities = keypoints[row, :, 2].astype(int).tolist()
    values = []
    for (x, y), visibility in zip(points, visibilities):
        values += [x, y, visibility]
    return {"keypoints": values, "num_keypoints": sum(visibility != 0 for visibility in visibilities)}


def _attributes(text: str, has_segmentation: bool) -> Any:
    attributes = json.loads(text)
    if not has_segmentation and isinstance(attributes, dict) and attributes.get("rotation"):
        attributes["rotation"] = 0  # It described a polygon that is left out, and would now turn the box.
    return attributes
