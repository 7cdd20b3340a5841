"""The splits to score, written out as we read them, in a layout that LibreYOLO's validators cannot misread.

The copy has no training images, so a run that is resumed without its feed stops, and does not go on with
LibreYOLO's own loader.
"""

import contextlib
import io
import itertools
import os
import pickle
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ...config import Config, numbered_names
from ...datasets import Dataset
from ...errors import ConfigError
from ...formats.coco import writer as coco_export
from ...formats.common.skeleton import skeleton_keys
from ...formats.common.writing import JPEG_AND_PNG, ImageRules, Item, Sink
from ...formats.yolo import writer as yolo_export
from ...io.storage import EXPORTS, cache_dir, digest, fingerprint, locked, staged
from ...samples.reading import read_sample
from ...structures.index import Index, Schema
from ...structures.maps import IGNORE
from ...tools.conversion import with_annotation_ids
from ...tools.items import WrittenImage, export_items
from ...tools.read_back import check_copy, reopen
from .as_recorded import json_files, restore_as_recorded

# Part of each copy's name. Raise it when the same data is written differently; older copies stay readable.
_REVISION = 3
_IMAGES = ImageRules(JPEG_AND_PNG, is_lossless=True)
_NAME_TAIL = 60  # characters, so that a numbered name fits in 255 bytes
# LibreYOLO's error for a run without its feed quotes this missing folder.
_NO_TRAINING_IMAGES = "not-copied--pass-lyd.feed-as-data-again"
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


def export_validation(val: Dataset | None, schema: Schema, test: Dataset | None = None) -> Path:
    """Return the YAML, or for classification the folder, of a copy. One that is up to date is reused."""
    # The test split comes first, so that little is written in vain if it is unusable.
    datasets = {split: data for split, data in (("test", test), ("val", val)) if data is not None}
    if schema.maps and schema.task not in _FOLDERS:
        raise ConfigError(f"lyd.feed does not serve the task {schema.task}. Pass a plain path.")
    if schema.maps and (schema.maps[0].scale > 1 or schema.maps[0].fill > IGNORE or len(schema.maps) > 1):
        raise ConfigError(
            "lyd.feed cannot serve a `scale` above 1, `mask_dir`, or more than 255 classes per pixel."
        )
    contents = {split: _contents(dataset.index) for split, dataset in datasets.items()}
    root = cache_dir(EXPORTS, digest(_REVISION, schema.task, class_keys(schema), contents))
    with locked(cache_dir("locks", f"export-{root.name}")):
        if not (root / "data.yaml").exists():
            with staged(root, overwrite=True) as stage:
                _write_copy(Sink(stage, schema), root, datasets)
    return root if schema.kind.is_whole_image else root / "data.yaml"


def write_empty_copy(sink: Sink, root: Path) -> dict[str, Any]:
    """Write what LibreYOLO needs to open a dataset of no images at `root`, and return its YAML's keys."""
    schema = sink.schema
    keys = {"path": str(root), **class_keys(schema)}
    if schema.kind.is_whole_image:
        for name in schema.names:
            sink.path(f"train/{name}/image")
        return keys
    # Unless `train` or `val` names something that exists, LibreYOLO logs that the dataset was not found.
    sink.save("no-images.txt", "")
    return keys | {"val": "no-images.txt"}


def _contents(index: Index) -> tuple[Any, ...]:
    """Return what differs whenever the export would."""
    columns = (index.images, index.maps, index.masks, index.objects.values.mask_files)
    paths = sorted({path for files in columns if files is not None for path in files.paths if path})
    paths += json_files(index)
    stamps = []
    for path in paths:
        with contextlib.suppress(OSError):  # reading it will say so
            stamps.append(fingerprint(path))
    codecs = None if index.codecs is None else np.array(list(map(repr, index.codecs)))
    labels = pickle.dumps(index.take(np.arange(len(index))).replace(problems=(), schema=None, codecs=codecs))
    return stamps, digest(labels)


def _write_copy(sink: Sink, root: Path, datasets: Mapping[str, Dataset]) -> None:
    """Write the copy that will lie at `root`."""
    keys = write_empty_copy(sink, root)
    sink.save("source", os.fsencode(datasets["val"].source if "val" in datasets else ""))
    annotations: dict[str, str] = {}
    for split, dataset in datasets.items():
        keys |= _write_split(sink, split, dataset.index, keys)
        annotations |= keys.pop("annotations", {})
    keys["train"] = _NO_TRAINING_IMAGES
    sink.save_yaml(keys | ({"annotations": annotations} if annotations else {}))


def _write_split(sink: Sink, split: str, index: Index, common_keys: dict[str, Any]) -> dict[str, Any]:
    """Write one split, read it back, and return its keys."""
    # Every sample is decoded now: LibreYOLO would only log a failed validation, and train on.
    with ThreadPoolExecutor() as pool:
        for _ in pool.map(lambda row: read_sample(index, row, lambda *_: 1 / 8).row, range(len(index))):
            pass
    source = index
    index = with_annotation_ids(source)
    if index.schema.kind.has_boxes and not _needs_json(index):
        objects = index.objects.values.replace(difficult=None)  # text labels have no flags
        index = index.replace(objects=index.objects.holding(objects))
    images: list[WrittenImage] = []
    rename = _renaming(index)
    items = export_items(index, _IMAGES, set(), images)
    renamed = (replace(item, name=rename(row, item.name)) for row, item in enumerate(items))
    keys = _write(sink, split, index, renamed)
    images = [replace(image, name=rename(row, image.name)) for row, image in enumerate(images)]
    found = _reopen(sink.root, common_keys | keys, split, index)
    check_copy(index, images, found, has_boxes="annotations" in keys)
    if "annotations" in keys:
        restore_as_recorded(sink.root / keys["annotations"][split], source)
    return keys


def _reopen(folder: Path, keys: dict[str, Any], split: str, index: Index) -> Index:
    """Read one split of the copy in `folder` as LibreYOLO will."""
    others = {"val", "test"} - {split}
    keys = {key: value for key, value in keys.items() if key not in others}
    keys.setdefault(split, split)  # it finds class folders without a key
    if index.schema.task != "semantic":
        return reopen(Config(folder / "data.yaml", folder, keys), split, index)
    # It takes a mask's values as they are. With a class for each value, our reader does not judge them either.
    keys |= class_keys(Schema("semantic", numbered_names(IGNORE + 1)))
    return reopen(Config(folder / "data.yaml", folder, keys), split, index).replace(schema=index.schema)


def _needs_json(index: Index) -> bool:
    """Whether the labels come from COCO JSON, or hold what text labels cannot.

    LibreYOLO scores the two differently even without crowds: by recorded areas, by boxes of their own
    beside masks, and by oriented boxes that are not clipped.
    """
    objects = index.objects.values
    columns = (objects.crowds, objects.areas, objects.mask_files, objects.rles)
    is_rich = any(column is not None for column in columns)
    return is_rich or bool(json_files(index))


def _renaming(index: Index) -> Callable[[int, str], str]:
    """Return what gives an image its name in the copy, from its row and its own name.

    LibreYOLO sorts images with text labels by path. That order gives them their ids and decides between equal
    confidences, so where one flat folder would lose it, each name starts with its place.
    """
    if index.schema.maps:
        return _numbered
    if index.schema.kind.is_whole_image or _needs_json(index):
        return lambda _, name: name
    paths = [Path(name) for name in index.images.names]
    order = sorted(range(len(paths)), key=paths.__getitem__)
    is_sorted = all(paths[a].name < paths[b].name for a, b in itertools.pairwise(order))
    if is_sorted and len({path.stem.casefold() for path in paths}) == len(paths):
        return lambda _, name: name
    places = np.argsort(order)
    return lambda row, name: f"{places[row]:07d}-{name[-_NAME_TAIL:]}"


def _numbered(row: int, name: str) -> str:
    """Return a name for the image of a per-pixel task that no rule for pairing files can misread."""
    return f"{row:07d}{os.path.splitext(name)[1]}"


def _write(sink: Sink, split: str, index: Index, items: Iterable[Item]) -> dict[str, Any]:
    schema = index.schema
    objects = index.objects.values
    if schema.kind.is_whole_image:
        if missing := sorted(set(range(len(schema.names))) - set(objects.labels.tolist())):
            raise ConfigError(
                f"LibreYOLO cannot validate without an image of every class, and {schema.names[missing[0]]!r} has none."
            )
        for item in items:
            sink.save(f"{split}/{schema.names[item.objects.labels[0]]}/{item.name}", item.data)
        return {}
    if schema.kind.has_labels:
        return (coco_export if _needs_json(index) else yolo_export).write(sink, split, items)
    images, targets, key = _FOLDERS[schema.task]
    for row, item in enumerate(items):
        values, name = read_sample(index, row, lambda *_: 1 / 8).maps[0], f"{targets}/{split}/{row:07d}"
        sink.save(f"{images}/{split}/{item.name}", item.data)
        if values.dtype == np.float32:
            np.save(buffer := io.BytesIO(), values)
            sink.save(f"{name}.npy", buffer.getvalue())
        else:
            sink.save(
                f"{name}.png",
                cv2.imencode(".png", values[..., ::-1] if values.ndim == 3 else values)[1].tobytes(),
            )
    return {split: f"{images}/{split}", key: targets}
