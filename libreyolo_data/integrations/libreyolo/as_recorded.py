"""What reading a COCO JSON changes and LibreYOLO keeps: category ids, and boxes that reach past their image."""

import itertools
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ...formats.coco.structure import Coco, read_json
from ...structures.index import Index, Schema

_TOLERANCE = 0.01  # pixels


def json_files(index: Index) -> list[str]:
    """Return the COCO files that the labels of `index` were read from."""
    return sorted({path for path in index.label_files if path.lower().endswith(".json")})


def restore_as_recorded(copy: Path, source: Index) -> None:
    """Give `copy`, which was written from `source`, the boxes and category ids of the source's own files."""
    originals = {path: read_json(Path(path), Coco) for path in json_files(source)}
    document = msgspec.json.decode(copy.read_bytes())
    _restore_overhangs(document, source, originals)
    ids = _category_ids(source.schema, originals)
    renumbered = {
        category["id"]: number for category, number in zip(document["categories"], ids, strict=True)
    }
    for category in document["categories"]:
        category["id"] = renumbered[category["id"]]
    for annotation in document["annotations"]:
        annotation["category_id"] = renumbered[annotation["category_id"]]
    copy.write_bytes(msgspec.json.encode(document))


def _category_ids(schema: Schema, originals: dict[str, Coco]) -> list[int]:
    """Return each class's recorded id, which saved predictions carry, or its class id if those are unusable."""
    class_ids = list(range(len(schema.names)))
    pairs = {(str(each.name), each.id) for coco in originals.values() for each in coco.categories}
    recorded = dict(pairs)
    is_one_to_one = len(pairs) == len(recorded) == len(set(recorded.values()))
    if not is_one_to_one or recorded.keys().isdisjoint(schema.names):
        return class_ids
    unused = itertools.count(max(recorded.values()) + 1)
    ids = [recorded.pop(name) if name in recorded else next(unused) for name in schema.names]
    # The pose validator takes class k for the k-th lowest id, where the others go by name.
    return class_ids if schema.skeleton and ids != sorted(ids) else ids


def _restore_overhangs(document: Any, source: Index, originals: dict[str, Coco]) -> None:
    objects = source.objects.values
    if objects.ids is None:
        return
    recorded = {
        (path, annotation.id): annotation.bbox
        for path, coco in originals.items()
        for annotation in coco.annotations
    }
    is_at_edge = ((objects.boxes <= 0) | (objects.boxes >= 1)).any(axis=1)
    for row in np.flatnonzero(is_at_edge).tolist():
        sample = int(source.objects.owners[row])
        bbox = recorded.get((source.label_files[sample], int(objects.ids[row])))
        if bbox is None or len(bbox) != 4:
            continue
        image = document["images"][sample]
        size = (image["width"], image["height"]) * 2
        x, y, width, height = bbox
        clipped = np.clip([x, y, x + width, y + height], 0, size)
        # Otherwise the reader did more than clip, as when it turns a rotated box.
        if np.allclose(clipped, objects.boxes[row] * size, rtol=0, atol=_TOLERANCE):
            document["annotations"][row]["bbox"] = list(bbox)
