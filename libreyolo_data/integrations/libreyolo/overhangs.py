"""Boxes of a COCO JSON that reach past their image. We clip them on reading, and LibreYOLO scores them whole."""

from pathlib import Path

import msgspec
import numpy as np

from ...formats.coco.structure import Coco, read_json
from ...structures.index import Index

_TOLERANCE = 0.01  # pixels


def json_files(index: Index) -> list[str]:
    """Return the COCO files that the labels of `index` were read from."""
    return sorted({path for path in index.label_files if path.lower().endswith(".json")})


def restore_overhangs(copy: Path, source: Index) -> None:
    """Give each annotation in `copy`, which was written from `source`, its box from before clipping."""
    objects = source.objects.values
    if objects.ids is None:
        return
    recorded = {
        (path, annotation.id): annotation.bbox
        for path in json_files(source)
        for annotation in read_json(Path(path), Coco).annotations
    }
    document = msgspec.json.decode(copy.read_bytes())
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
    copy.write_bytes(msgspec.json.encode(document))
