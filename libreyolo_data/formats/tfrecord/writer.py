"""Writing TFRecords, in the Object Detection API's schema or in the style of TFDS's COCO."""

import hashlib
import itertools
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from ...samples.masks import instance_masks
from ...structures.geometry import box_areas
from ...structures.index import Schema
from ..common.writing import JPEG_AND_PNG, ImageRules, Item, Sink
from .examples import OBJECT
from .framing import frame
from .protos import format_label_map, serialise_example

_BUFFER_BYTES = 1 << 20
_IMAGES = ImageRules(JPEG_AND_PNG)


@dataclass(frozen=True)
class RecordWriter:
    """Writes one of the two schemas. Labels count from 1 in both."""

    CANNOT_HOLD: tuple[str, ...]
    example: Callable[[Item, Schema], bytes]
    keys: dict[str, Any]
    IMAGES: ImageRules = _IMAGES

    def write(self, sink: Sink, split: str, items: Iterable[Item]) -> dict[str, Any]:
        """Write one split, in shards of consecutive images."""
        count, remaining = sink.splits[split], iter(items)
        shards = min(sink.shards, count)
        for shard in range(shards):
            name = f"{split}-{shard:05d}-of-{shards:05d}.tfrecord" if sink.shards > 1 else f"{split}.tfrecord"
            with sink.path(name).open("wb", buffering=_BUFFER_BYTES) as file:
                for item in itertools.islice(
                    remaining, (shard + 1) * count // shards - shard * count // shards
                ):
                    file.write(frame(self.example(item, sink.schema)))
        skeleton = sink.schema.skeleton
        sink.save("label_map.pbtxt", format_label_map(sink.schema.names, (skeleton and skeleton.names) or ()))
        entry = f"{split}-*.tfrecord" if sink.shards > 1 else f"{split}.tfrecord"
        return {"format": "tfrecord", split: entry, "label_map": "label_map.pbtxt", **self.keys}


def _flags(column: np.ndarray | None, count: int) -> list[int]:
    return [0] * count if column is None else column.astype(int).tolist()


def _areas(item: Item) -> np.ndarray:
    recorded = item.objects.areas
    of_boxes = box_areas(item.objects.boxes) * (item.size[0] * item.size[1])
    return of_boxes if recorded is None else np.where(recorded > 0, recorded, of_boxes)


def _api_example(item: Item, schema: Schema) -> bytes:
    objects = item.objects
    blobs = {
        "image/encoded": [item.data],
        "image/format": [item.format.lower().encode()],
        "image/filename": [item.name.encode()],
        "image/source_id": [str(item.id).encode()],
        "image/key/sha256": [hashlib.sha256(item.data).hexdigest().encode()],
        f"{OBJECT}class/text": [schema.names[label].encode() for label in objects.labels],
    }
    floats = {
        f"{OBJECT}bbox/{side}": values
        for side, values in zip(("xmin", "ymin", "xmax", "ymax"), objects.boxes.T.tolist())
    }
    floats[f"{OBJECT}area"] = _areas(item).tolist()
    integers = {
        "image/width": [item.size[0]],
        "image/height": [item.size[1]],
        f"{OBJECT}class/label": (objects.labels + 1).tolist(),
        f"{OBJECT}is_crowd": _flags(objects.crowds, len(objects)),
        f"{OBJECT}difficult": _flags(objects.difficult, len(objects)),
    }
    if objects.outlines is not None:
        blobs[f"{OBJECT}mask"] = [
            cv2.imencode(".png", mask)[1].tobytes() for mask in instance_masks(objects, item.size)
        ]
    if objects.keypoints is not None:
        x, y, seen = objects.keypoints.reshape(-1, 3).T
        floats |= {f"{OBJECT}keypoint/x": x.tolist(), f"{OBJECT}keypoint/y": y.tolist()}
        integers[f"{OBJECT}keypoint/visibility"] = seen.astype(int).tolist()
        integers[f"{OBJECT}keypoint/num"] = [objects.keypoints.shape[1]] * len(objects)
    return serialise_example(bytes_list=blobs, float_list=floats, int64_list=integers)


def _tfds_example(item: Item, _schema: Schema) -> bytes:
    objects = item.objects
    return serialise_example(
        bytes_list={"image": [item.data], "image/filename": [item.name.encode()]},
        float_list={"objects/bbox": objects.boxes[:, [1, 0, 3, 2]].ravel().tolist()},
        int64_list={
            "image/id": [item.id if isinstance(item.id, int) else zlib.crc32(item.id.encode())],
            "image/width": [item.size[0]],
            "image/height": [item.size[1]],
            "objects/label": (objects.labels + 1).tolist(),
            "objects/area": _areas(item).round().astype(int).tolist(),
            "objects/is_crowd": _flags(objects.crowds, len(objects)),
        },
    )


OBJECT_DETECTION_API = RecordWriter(("corners", "attributes", "names"), _api_example, {})
TFDS = RecordWriter(
    ("masks", "second_shape", "keypoints", "corners", "difficult", "attributes", "names"),
    _tfds_example,
    {"label_offset": 1, "swap_rb": False},
)
