"""Small pictures of an index's samples, with their labels as written."""

import cv2
import numpy as np

from ..errors import DataError
from ..io.images import decode_rgb, read_header
from ..samples.masks import instance_masks
from ..samples.reading import read_sample
from ..structures.index import Index
from .draw import data_url, draw_sample

_SIDE = 320
_MOST_MASKS = 200  # drawn on one thumbnail


def thumbnail_url(index: Index, row: int) -> str | None:
    """Return the image with its labels as a data URL; without its maps if those are at fault."""
    try:
        try:
            sample = read_sample(index, row, lambda width, height: _SIDE / max(width, height))
            pixels, size, maps = sample.pixels, sample.size, sample.maps
        except DataError:
            header = read_header(data := index.images.read(row), "")
            pixels, size, maps = decode_rgb(data, header, ""), header.upright, ()
        shown = np.maximum(np.array(size) * _SIDE // max(size), 1)
        objects, schema, target = index.objects[row], index.schema, {}
        if maps:
            small = maps[0][
                tuple(np.ix_(*(np.arange(new) * old // new for new, old in zip(shown[::-1], maps[0].shape))))
            ]
            target = schema.maps[0].to_fields(np.ascontiguousarray(small))
        if schema.kind.is_whole_image:
            target["labels"] = objects.labels[0]
        elif schema.kind.is_segment:
            target |= {
                "labels": objects.labels,
                "segment_ids": np.array(objects.ids),
                "is_thing": schema.is_thing(objects.labels),
            }
        elif schema.kind.has_labels:
            points = objects.boxes.reshape(-1, 2, 2) if objects.corners is None else objects.corners
            target |= {
                "labels": objects.labels,
                "boxes": (points.clip(-1, 2) * shown).reshape(-1, 2 * points.shape[1]),
            }
        if objects.keypoints is not None:
            target |= {
                "keypoints": objects.keypoints[..., :2].clip(-1, 2) * shown,
                "visibility": objects.keypoints[..., 2],
            }
        if (
            schema.kind.has_masks
            and maps == ()
            and 0 < len(objects) <= _MOST_MASKS
            and np.abs(objects.boxes).max() < 2
        ):
            target["masks"] = np.array(
                [
                    cv2.resize(mask, shown.tolist(), interpolation=cv2.INTER_NEAREST)
                    for mask in instance_masks(objects, size)
                ]
            )
    except DataError:
        return None
    return data_url(
        draw_sample(cv2.resize(pixels, shown.tolist(), interpolation=cv2.INTER_AREA), target, schema)
    )
