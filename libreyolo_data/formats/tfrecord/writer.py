"""Writing TFRecords, in the Object Detection API's schema or in the style of TFDS's COCO."""

import hashlib
import io
import itertools
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...reading.masks import instance_masks
from ...structures.geometry import box_areas
from ...structures.index import Schema
from ..writing import JPEG_AND_PNG, ImageRules, Item, Sink
from .classes import format_label_map
from .examples import BOX_SIDES, OBJECT, SWAP_X_AND_Y
from .framing import frame
from .protos import serialise_example

_BUFFER_BYTES = 1 << 20
_LABEL_MAP = "label_map.pbtxt"
_IMAGES = ImageRules(JPEG_AND_PNG)


@dataclass(frozen=True)
class RecordWriter:
    """Writes one of the two schemas. Labels count from 1 in both."""

    CANNOT_HOLD: tuple[str, ...]
    serialise: Callable[[Item, Schema], bytes]
    yaml_keys: dict[str, Any]  # what the dataset's YAML needs, beside its splits, to read this schema back
    IMAGES: ImageRules = _IMAGES

    def write(self, sink: Sink, split: str, items: Iterable[Item]) -> dict[str, Any]:
        """Write one split, in shards of consecutive images, and return its keys for the dataset's YAML."""
        image_count = sink.splits[split]
        is_sharded = sink.shards > 1
        shard_count = min(sink.shards, image_count)
        remaining = iter(items)
        for shard in range(shard_count):
            start = shard * image_count // shard_count
            end = (shard + 1) * image_count // shard_count
            stem = f"{split}-{shard:05d}-of-{shard_count:05d}" if is_sharded else split
            with sink.path(f"{stem}.tfrecord").open("wb", buffering=_BUFFER_BYTES) as file:
                for item in itertools.islice(remaining, end - start):
                    file.write(frame(self.serialise(item, sink.schema)))

        sink.save(_LABEL_MAP, format_label_map(sink.schema.names, _keypoint_names(sink.schema)))
        entry = f"{split}-*.tfrecord" if is_sharded else f"{split}.tfrecord"
        return {"format": "tfrecord", split: entry, "label_map": _LABEL_MAP, **self.yaml_keys}


def _keypoint_names(schema: Schema) -> tuple[str, ...]:
    if schema.skeleton is None:
        return ()
    return schema.skeleton.names or ()


def _areas(item: Item) -> NDArray[np.floating]:
    """Return the (N,) areas in square pixels: as recorded, or else those of the boxes."""
    width, height = item.size
    of_boxes = box_areas(item.objects.boxes) * (width * height)
    recorded = item.objects.areas
    if recorded is None:
        return of_boxes
    return np.where(recorded > 0, recorded, of_boxes)


def _encode_png(mask: NDArray[np.uint8]) -> bytes:
    """Return a PNG that is quick to read, as every epoch must. One of OpenCV's takes seven times as long."""
    encoded = io.BytesIO()
    Image.fromarray(mask).save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()


def _api_example(item: Item, schema: Schema) -> bytes:
    objects = item.objects
    width, height = item.size
    strings = {
        "image/encoded": [item.data],
        "image/format": [item.format.lower().encode()],
        "image/filename": [item.name.encode()],
        "image/source_id": [str(item.id).encode()],
        "image/key/sha256": [hashlib.sha256(item.data).hexdigest().encode()],
        f"{OBJECT}class/text": [schema.names[label].encode() for label in objects.labels.tolist()],
    }
    floats = {f"{OBJECT}bbox/{side}": values for side, values in zip(BOX_SIDES, objects.boxes.T.tolist())}
    floats[f"{OBJECT}area"] = _areas(item).tolist()
    integers = {
        "image/width": [width],
        "image/height": [height],
        f"{OBJECT}class/label": (objects.labels + 1).tolist(),
        f"{OBJECT}is_crowd": objects.flags("crowds").astype(int).tolist(),
        f"{OBJECT}difficult": objects.flags("difficult").astype(int).tolist(),
    }
    if objects.outlines is not None:
        strings[f"{OBJECT}mask"] = [_encode_png(mask) for mask in instance_masks(objects, item.size)]
    if objects.keypoints is not None:
        xs, ys, visibilities = objects.keypoints.reshape(-1, 3).T
        floats[f"{OBJECT}keypoint/x"] = xs.tolist()
        floats[f"{OBJECT}keypoint/y"] = ys.tolist()
        integers[f"{OBJECT}keypoint/visibility"] = visibilities.astype(int).tolist()
        integers[f"{OBJECT}keypoint/num"] = [objects.keypoints.shape[1]] * len(objects)
    return serialise_example(bytes_list=strings, float_list=floats, int64_list=integers)


def _tfds_example(item: Item, _schema: Schema) -> bytes:
    objects = item.objects
    width, height = item.size
    # This schema's image id is a number, so an id that is text is replaced by its checksum.
    image_id = item.id if isinstance(item.id, int) else zlib.crc32(item.id.encode())
    strings = {"image": [item.data], "image/filename": [item.name.encode()]}
    floats = {"objects/bbox": objects.boxes[:, SWAP_X_AND_Y].ravel().tolist()}
    integers = {
        "image/id": [image_id],
        "image/width": [width],
        "image/height": [height],
        "objects/label": (objects.labels + 1).tolist(),
        "objects/area": _areas(item).round().astype(int).tolist(),
        "objects/is_crowd": objects.flags("crowds").astype(int).tolist(),
    }
    return serialise_example(bytes_list=strings, float_list=floats, int64_list=integers)


OBJECT_DETECTION_API = RecordWriter(
    CANNOT_HOLD=("corners", "attributes", "names"),
    serialise=_api_example,
    yaml_keys={},
)
TFDS = RecordWriter(
    CANNOT_HOLD=("masks", "second_shape", "keypoints", "corners", "difficult", "attributes", "names"),
    serialise=_tfds_example,
    yaml_keys={"label_offset": 1, "swap_rb": False},
)
