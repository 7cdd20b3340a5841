"""What reading a COCO JSON changes and LibreYOLO keeps: category ids, and boxes that reach past their image."""

import itertools
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ....formats.coco.structure import Coco, read_json
from ....structures.index import Index, Schema

_TOLERANCE = 0.01  # pixels


def json_files(index: Index) -> list[str]:
    """Return the COCO files that the labels of `index` were read from."""
    return sorted({path for path in index.label_files if path.lower().endswith(".json")})


def restore_as_recorded(copy: Path, source: Index) -> None:
    """Give `copy`, which was written from `source`, the boxes and category ids of the source's own files."""
    originals = {path: read_json(path, Coco, source.images.store) for path in json_files(source)}
    document = msgspec.json.decode(copy.read_bytes())
    _restore_overhangs(document, source, originals)
    _restore_category_ids(document, _category_ids(source.schema, originals))
    copy.write_bytes(msgspec.json.encode(document))


def _restore_category_ids(document: Any, ids: list[int]) -> None:
    """Give the categories of a COCO document these ids, in their order."""
    new_id_of = {}
    for category, new_id in zip(document["categories"], ids, strict=True):
        new_id_of[category["id"]] = new_id
        category["id"] = new_id
    for annotation in document["annotations"]:
        annotation["category_id"] = new_id_of[annotation["category_id"]]


def _category_ids(schema: Schema, originals: dict[str, Coco]) -> list[int]:
    """Return each class's recorded id, which saved predictions carry, or its class id if those are unusable."""
    class_ids = list(range(len(schema.names)))
    pairs = set()
    for coco in originals.values():
        pairs |= {(str(category.name), category.id) for category in coco.categories}
    recorded = dict(pairs)
    is_one_to_one = len(pairs) == len(recorded) == len(set(recorded.values()))
    if not is_one_to_one or recorded.keys().isdisjoint(schema.names):
        return class_ids
    unused = itertools.count(max(recorded.values()) + 1)
    ids = []
    for name in schema.names:
        # An id is used up, so that two classes of one name do not share it.
        ids.append(recorded.pop(name) if name in recorded else next(unused))
    # The pose validator takes class k for the k-th lowest id, where the others go by name.
    if schema.skeleton and ids != sorted(ids):
        return class_ids
    return ids


def _restore_overhangs(document: Any, source: Index, originals: dict[str, Coco]) -> None:
    """Give each box that reading clipped to its image the extent that was recorded."""
    objects = source.objects.values
    if objects.ids is None:
        return
    recorded = {}
    for path, coco in originals.items():
        for annotation in coco.annotations:
            recorded[path, annotation.id] = annotation.bbox
    samples = source.objects.owners
    is_at_edge = ((objects.boxes <= 0) | (objects.boxes >= 1)).any(axis=1)
    for row in np.flatnonzero(is_at_edge).tolist():
        sample = int(samples[row])
        bbox = recorded.get((source.label_files[sample], int(objects.ids[row])))
        if bbox is None or len(bbox) != 4:
            continue
        image = document["images"][sample]
        limits = (image["width"], image["height"], image["width"], image["height"])
        x, y, width, height = bbox
        clipped = np.clip([x, y, x + width, y + height], 0, limits)
        # Where the two differ, the reader did more than clip, as when it turns a rotated box.
        if np.allclose(clipped, objects.boxes[row] * limits, rtol=0, atol=_TOLERANCE):
            document["annotations"][row]["bbox"] = list(bbox)
