"""The validation split, written out as we read it, in a layout that LibreYOLO's validators cannot misread.

The copy has no training images, so a run that is resumed without its feed stops, and does not go on with
LibreYOLO's own loader.
"""

import contextlib
import io
import os
import pickle
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ...config import numbered_names
from ...datasets import Dataset
from ...errors import ConfigError
from ...formats import coco_export, yolo_export
from ...formats.export import JPEG_AND_PNG, ImageRules, Item, Sink
from ...formats.skeleton import skeleton_keys
from ...index import Index, Schema
from ...maps import IGNORE
from ...samples import read_sample
from ...storage import EXPORTS, cache_dir, digest, fingerprint, locked, staged
from ...tools.conversion import with_annotation_ids
from ...tools.items import WrittenImage, export_items
from ...tools.read_back import check_copy, config_in, reopen

_IMAGES = ImageRules(JPEG_AND_PNG, is_lossless=True)
# For each per-pixel task: the images' folder, the targets' folder, and the key that names it.
_FOLDERS = {
    "semantic": ("images", "masks", "masks_dir"),
    "depth": ("images", "depths", "depths_dir"),
    "restore": ("inputs", "targets", "target_dir"),
}


def class_keys(schema: Schema) -> dict[str, Any]:
    """Return the YAML keys that LibreYOLO sizes a model's head from."""
    keys = {"nc": len(schema.names), "names": dict(enumerate(schema.names))}
    return keys | (skeleton_keys(schema.skeleton) if schema.skeleton else {})


def export_validation(val: Dataset | None, schema: Schema) -> Path:
    """Return the YAML, or for classification the folder, of the export. One that is up to date is reused."""
    if schema.maps and (schema.maps[0].scale > 1 or schema.maps[0].fill > IGNORE or len(schema.maps) > 1):
        raise ConfigError(
            "LibreYOLO cannot train on a `scale` above 1, on `mask_dir`, or on more than 255 classes per pixel."
        )
    root = cache_dir(EXPORTS, digest(schema.task, class_keys(schema), val and _contents(val.index)))
    with locked(cache_dir("locks", f"export-{root.name}")):
        if not (root / "data.yaml").exists():
            with staged(root, overwrite=True) as stage:
                _write_copy(Sink(stage, schema), root, val)
    return root if schema.shape == "whole" else root / "data.yaml"


def _contents(index: Index) -> tuple[Any, ...]:
    """Return what differs whenever the export would."""
    columns = (index.images, index.maps, index.masks, index.objects.values.mask_files)
    paths = sorted({path for files in columns if files is not None for path in files.paths if path})
    stamps = []
    for path in paths:
        with contextlib.suppress(OSError):  # reading it will say so
            stamps.append(fingerprint(path))
    codecs = None if index.codecs is None else np.array(list(map(repr, index.codecs)))
    labels = pickle.dumps(index.take(np.arange(len(index))).replace(problems=(), schema=None, codecs=codecs))
    return stamps, digest(labels)


def _write_copy(sink: Sink, root: Path, val: Dataset | None) -> None:
    """Write the copy that will lie at `root`, and read it back."""
    schema = sink.schema
    for name in schema.names if schema.shape == "whole" else ():
        sink.path(f"train/{name}/image")
    keys = {"path": str(root), **class_keys(schema)}
    sink.save("source", os.fsencode(val.source if val else ""))
    if val is None:
        sink.save_yaml(keys)
        return
    # Every sample is decoded now: LibreYOLO would only log a failed validation, and train on.
    index = with_annotation_ids(val.index)
    with ThreadPoolExecutor() as pool:
        for _ in pool.map(lambda row: read_sample(index, row, lambda *_: 1 / 8).row, range(len(index))):
            pass
    if schema.shape in ("box", "outline", "corners") and not _needs_json(index):
        objects = index.objects.values.replace(crowds=None, difficult=None)  # text labels have no flags
        index = index.replace(objects=index.objects.holding(objects))
    images: list[WrittenImage] = []
    keys |= _write(sink, index, export_items(index, _IMAGES, set(), images))
    sink.save_yaml(keys)
    if schema.maps:
        images = [replace(image, name=_numbered(row, image.name)) for row, image in enumerate(images)]
    check_copy(index, images, _reopen(sink.root, index), has_boxes="annotations" in keys)


def _reopen(folder: Path, index: Index) -> Index:
    """Read the copy in `folder` as LibreYOLO will."""
    config = config_in(folder)
    keys = {"val": "val", **config.keys}  # it finds class folders without a key
    if index.schema.task != "semantic":
        return reopen(replace(config, keys=keys), "val", index)
    # It takes a mask's values as they are. With a class for each value, our reader does not judge them either.
    keys |= class_keys(Schema("semantic", numbered_names(IGNORE + 1)))
    return reopen(replace(config, keys=keys), "val", index).replace(schema=index.schema)


def _needs_json(index: Index) -> bool:
    """Whether there are crowds, areas or exact masks. LibreYOLO scores other datasets from text labels."""
    objects = index.objects.values
    is_rich = objects.crowds is not None or objects.mask_files is not None or objects.rles is not None
    return is_rich and index.schema.shape != "corners"


def _numbered(row: int, name: str) -> str:
    """Return a name for the image of a per-pixel task that no rule for pairing files can misread."""
    return f"{row:07d}{os.path.splitext(name)[1]}"


def _write(sink: Sink, index: Index, items: Iterable[Item]) -> dict[str, Any]:
    schema = index.schema
    objects = index.objects.values
    if schema.shape == "whole":
        if missing := sorted(set(range(len(schema.names))) - set(objects.labels.tolist())):
            raise ConfigError(
                f"LibreYOLO cannot validate without an image of every class, and {schema.names[missing[0]]!r} has none."
            )
        for item in items:
            sink.save(f"val/{schema.names[item.objects.labels[0]]}/{item.name}", item.data)
        return {}
    if schema.shape is not None:
        return (coco_export if _needs_json(index) else yolo_export).write(sink, "val", items)
    images, targets, key = _FOLDERS[schema.task]
    for row, item in enumerate(items):
        values, name = read_sample(index, row, lambda *_: 1 / 8).maps[0], f"{targets}/val/{row:07d}"
        sink.save(f"{images}/val/{_numbered(row, item.name)}", item.data)
        if values.dtype == np.float32:
            np.save(buffer := io.BytesIO(), values)
            sink.save(f"{name}.npy", buffer.getvalue())
        else:
            sink.save(
                f"{name}.png",
                cv2.imencode(".png", values[..., ::-1] if values.ndim == 3 else values)[1].tobytes(),
            )
    return {"val": f"{images}/val", key: targets}
