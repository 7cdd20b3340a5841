"""What reading a COCO JSON changes and LibreYOLO keeps: category ids, and boxes that reach past their image."""

import itertools
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ....structures.index import Index


def restore_as_recorded(copy: Path, source: Index) -> None:
    """Give `copy`, which was written from `source`, the boxes and category ids of the source's own files."""
    document = msgspec.json.decode(copy.read_bytes())
    _restore_overhangs(document, source)
    _restore_category_ids(document, _category_ids(source))
    copy.write_bytes(msgspec.json.encode(document))


def _restore_category_ids(document: Any, ids: list[int]) -> None:
    """Give the categories of a COCO document these ids, in their order."""
    new_id_of = {}
    for category, new_id in zip(document["categories"], ids, strict=True):
        new_id_of[category["id"]] = new_id
        category["id"] = new_id
    for annotation in document["annotations"]:
        annotation["category_id"] = new_id_of[annotation["category_id"]]


def _category_ids(source: Index) -> list[int]:
    """Return each class's recorded id, which saved predictions carry, or its class id if those are unusable."""
    schema = source.schema
    class_ids = list(range(len(schema.names)))
    pairs = set()
    for file in source.coco_files():
        pairs |= {(category.name, category.id) for category in file.categories}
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


def _restore_overhangs(document: Any, source: Index) -> None:
    """Give each box that reading clipped to its image the extent that was recorded."""
    objects = source.objects.values
    if objects.recorded is None:
        return
    sizes = np.array([(image["width"], image["height"]) for image in document["images"]])
    is_at_edge = ((objects.boxes <= 0) | (objects.boxes >= 1)).any(axis=1)
    is_as_recorded = objects.is_as_recorded(sizes[source.objects.owners])
    for row in np.flatnonzero(is_at_edge & is_as_recorded).tolist():
        document["annotations"][row]["bbox"] = objects.recorded.boxes[row].tolist()
