"""Writing one split of a copy, and reading it back."""

import io
import itertools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ....config import Config, numbered_names
from ....errors import ConfigError
from ....formats.coco.writer import write as write_coco
from ....formats.common.skeleton import skeleton_keys
from ....formats.common.writing import JPEG_AND_PNG, ImageRules, Item, Sink
from ....formats.yolo.writer import write as write_yolo
from ....samples.reading import Sample, read_sample
from ....structures.index import Index, Schema
from ....structures.maps import IGNORE
from ....tools.conversion import with_annotation_ids
from ....tools.items import WrittenImage, export_items
from ....tools.read_back import check_copy, reopen
from .as_recorded import json_files, restore_as_recorded

_IMAGE_RULES = ImageRules(JPEG_AND_PNG, is_lossless=True)
_NAME_TAIL = 60  # characters, so that a numbered name fits in 255 bytes
_LEAST_DETAIL = 1 / 8  # the smallest scale that a JPEG can be decoded at


class MapFolders(NamedTuple):
    """Where the files of a per-pixel task go."""

    images: str
    targets: str
    targets_key: str  # the YAML key that names the targets' folder


MAP_FOLDERS = {
    "semantic": MapFolders("images", "masks", "masks_dir"),
    "depth": MapFolders("images", "depths", "depths_dir"),
    "restore": MapFolders("inputs", "targets", "target_dir"),
}


def class_keys(schema: Schema) -> dict[str, Any]:
    """Return the YAML keys that a trainer sizes a model's head from."""
    keys = {"nc": len(schema.names), "names": dict(enumerate(schema.names))}
    if schema.skeleton:
        keys |= skeleton_keys(schema.skeleton)
    return keys


def write_split(sink: Sink, split: str, source: Index, common_keys: dict[str, Any]) -> dict[str, Any]:
    """Write one split, read it back, and return its YAML keys."""
    _check_decoding(source)
    index = with_annotation_ids(source)
    if index.schema.kind.has_boxes and not _needs_json(index):
        objects = index.objects.values.replace(difficult=None)  # text labels have no flags
        index = index.replace(objects=index.objects.holding(objects))

    rename = _renaming(index)
    images: list[WrittenImage] = []  # it is filled as the items are written
    items = export_items(index, _IMAGE_RULES, set(), images)
    renamed = (replace(item, name=rename(row, item.name)) for row, item in enumerate(items))
    keys = _write_items(sink, split, index, renamed)
    images = [replace(image, name=rename(row, image.name)) for row, image in enumerate(images)]

    is_json = "annotations" in keys
    found = _reopen(sink.root, common_keys | keys, split, index)
    check_copy(index, images, found, has_boxes=is_json)
    if is_json:
        restore_as_recorded(sink.root / keys["annotations"][split], source)
    return keys


def _read_small(index: Index, row: int) -> Sample:
    """Read a sample, spending as little on its image as can be."""
    return read_sample(index, row, lambda *_: _LEAST_DETAIL)


def _check_decoding(index: Index) -> None:
    """Raise now for a sample that cannot be decoded. LibreYOLO would only log it, and train on."""

    def decode(row: int) -> None:
        _read_small(index, row)

    with ThreadPoolExecutor() as pool:
        list(pool.map(decode, range(len(index))))


def _reopen(folder: Path, keys: dict[str, Any], split: str, index: Index) -> Index:
    """Read one split of the copy in `folder` as LibreYOLO will."""
    other_splits = {"val", "test"} - {split}
    keys = {key: value for key, value in keys.items() if key not in other_splits}
    keys.setdefault(split, split)  # LibreYOLO finds class folders without a key
    is_semantic = index.schema.task == "semantic"
    if is_semantic:
        # LibreYOLO takes a mask's values as they are. With a class for each value, so does our reader.
        keys |= class_keys(Schema("semantic", numbered_names(IGNORE + 1)))
    found = reopen(Config(folder / "data.yaml", folder, keys), split, index)
    return found.replace(schema=index.schema) if is_semantic else found


def _needs_json(index: Index) -> bool:
    """Whether the labels come from COCO JSON, or hold what text labels cannot.

    LibreYOLO scores the two differently even without crowds: by recorded areas, by boxes of their own
    beside masks, and by oriented boxes that are not clipped.
    """
    objects = index.objects.values
    beyond_text = (objects.crowds, objects.areas, objects.mask_files, objects.rles)
    if any(column is not None for column in beyond_text):
        return True
    return bool(json_files(index))


def _renaming(index: Index) -> Callable[[int, str], str]:
    """Return what gives an image its name in the copy, from its row and its own name.

    LibreYOLO sorts images with text labels by path. That order gives them their ids and decides between equal
    confidences, so where one flat folder would lose it, each name starts with its place.
    """
    if index.schema.maps:
        return _numbered_name
    if index.schema.kind.is_whole_image or _needs_json(index):
        return _own_name
    paths = [Path(name) for name in index.images.names]
    order = sorted(range(len(paths)), key=lambda row: paths[row])
    names = [paths[row].name for row in order]
    keeps_order = all(first < second for first, second in itertools.pairwise(names))
    stems = {path.stem.casefold() for path in paths}
    if keeps_order and len(stems) == len(paths):
        return _own_name
    places = np.argsort(order)
    return lambda row, name: f"{places[row]:07d}-{name[-_NAME_TAIL:]}"


def _own_name(row: int, name: str) -> str:
    return name


def _numbered_name(row: int, name: str) -> str:
    """Return a name for the image of a per-pixel task that no rule for pairing files can misread."""
    _, suffix = os.path.splitext(name)
    return f"{row:07d}{suffix}"


def _write_items(sink: Sink, split: str, index: Index, items: Iterable[Item]) -> dict[str, Any]:
    """Write a split in the layout of its task, and return its YAML keys."""
    kind = index.schema.kind
    if kind.is_whole_image:
        _write_class_folders(sink, split, index, items)
        return {}
    if not kind.has_labels:
        return _write_maps(sink, split, index, items)
    if _needs_json(index):
        return write_coco(sink, split, items)
    return write_yolo(sink, split, items)


def _write_class_folders(sink: Sink, split: str, index: Index, items: Iterable[Item]) -> None:
    names = index.schema.names
    present = set(index.objects.values.labels.tolist())
    for label, name in enumerate(names):
        if label not in present:
            raise ConfigError(
                f"LibreYOLO cannot validate without an image of every class, and {name!r} has none."
            )
    for item in items:
        class_name = names[item.objects.labels[0]]
        sink.save(f"{split}/{class_name}/{item.name}", item.data)


def _write_maps(sink: Sink, split: str, index: Index, items: Iterable[Item]) -> dict[str, Any]:
    folders = MAP_FOLDERS[index.schema.task]
    for row, item in enumerate(items):
        target = _read_small(index, row).maps[0]
        sink.save(f"{folders.images}/{split}/{item.name}", item.data)
        _save_map(sink, f"{folders.targets}/{split}/{row:07d}", target)
    return {split: f"{folders.images}/{split}", folders.targets_key: folders.targets}


def _save_map(sink: Sink, stem: str, values: NDArray[Any]) -> None:
    """Save (H, W) float32 depths as NPY, and (H, W) class ids or an (H, W, 3) RGB image as PNG."""
    if values.dtype == np.float32:
        buffer = io.BytesIO()
        np.save(buffer, values)
        sink.save(f"{stem}.npy", buffer.getvalue())
        return
    if values.ndim == 3:
        values = values[..., ::-1]  # OpenCV takes BGR
    _, encoded = cv2.imencode(".png", values)
    sink.save(f"{stem}.png", encoded.tobytes())
