"""Writing the images of a per-pixel task, and their targets as the dataset reads them, in parallel folders."""

import io
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ..formats.writing import COMMON_IMAGES, ImageRules, Item, Sink
from ..index_ops.classes import relabel
from ..structures.index import Index, Schema
from ..structures.maps import IGNORE

_MOST_16_BIT = 65535
_MASKS = "masks"  # the folder for masks of valid pixels, or of those to inpaint


class MapFolders(NamedTuple):
    """Where the files of a per-pixel task go."""

    images: str
    targets: str
    targets_key: str  # the YAML key that names the targets' folder


FOLDERS = {
    "semantic": MapFolders("images", "masks", "masks_dir"),
    "depth": MapFolders("images", "depths", "depths_dir"),
    "restore": MapFolders("inputs", "targets", "target_dir"),
    "normals": MapFolders("images", "normals", "normals_dir"),
    "edges": MapFolders("images", "edges", "edges_dir"),
}


def _safe_stem(stem: str) -> str:
    """Return a stem whose target cannot pass for the depth map or the mask of another image."""
    return f"{stem}_" if stem.lower().endswith(("_depth", "_mask")) else stem


CANNOT_HOLD: tuple[str, ...] = ()
IMAGES = ImageRules(COMMON_IMAGES, is_lossless=True, holds_bands=True)


def rules_for_task(rules: ImageRules, task: str) -> ImageRules:
    """Return `rules` as they apply to a task. Only depth maps are looked for under stems with an ending."""
    return replace(rules, safe_stem=_safe_stem) if task == "depth" else rules


def with_usual_ignore(index: Index) -> Index:
    """Return `index` with 255 for ignored pixels, if so many classes were dropped that it is free again."""
    schema = index.schema
    if schema.task != "semantic" or len(schema.names) > IGNORE or schema.maps[0].fill == IGNORE:
        return index
    narrow = replace(schema, maps=(replace(schema.maps[0], fill=IGNORE),))
    return relabel(index.replace(schema=narrow), np.arange(len(schema.names)), schema.names)


def write(sink: Sink, split: str, items: Iterable[Item]) -> dict[str, Any]:
    """Write one split, and return its keys for the dataset's YAML."""
    return write_in(FOLDERS[sink.schema.task], sink, split, items) | _reading_keys(sink.schema)


def write_in(folders: MapFolders, sink: Sink, split: str, items: Iterable[Item]) -> dict[str, Any]:
    """Write one split into `folders`, and return the YAML keys that name them."""
    for item in items:
        sink.save(f"{folders.images}/{split}/{item.name}", item.data)
        target, mask = _stored(sink.schema.task, item.maps)
        _save_map(sink, f"{folders.targets}/{split}/{item.stem}", target)
        if mask is not None:
            _save_map(sink, f"{_MASKS}/{split}/{item.stem}", mask.astype(np.uint8) * 255)
    return {split: f"{folders.images}/{split}", folders.targets_key: folders.targets}


def _reading_keys(schema: Schema) -> dict[str, Any]:
    """Return the YAML keys that say what the written values mean."""
    target = schema.maps[0]
    keys: dict[str, Any] = {}
    if schema.task == "semantic":
        keys["ignore_index"] = int(target.fill)  # so that white is never guessed to be a class
    if schema.task in ("normals", "edges"):
        keys["masks_dir"] = _MASKS
    if len(schema.maps) > 1:
        keys["mask_dir"] = _MASKS
    if target.scale > 1:
        keys["scale"] = target.scale
    return keys


def _stored(task: str, maps: tuple[NDArray[Any], ...]) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Return the values for a sample's target file, and any (H, W) mask that goes with it."""
    target = maps[0]
    if task == "normals":
        is_valid = np.asarray(target.any(axis=2))
        return _as_16_bit((target + 1) / 2), is_valid
    if task == "edges":
        return _edge_levels(np.maximum(target, 0)), target >= 0
    if target.dtype == np.int32:  # there are more than 255 classes
        return target.astype(np.uint16), None
    return target, maps[1] if len(maps) > 1 else None


def _as_16_bit(fractions: NDArray[np.float32]) -> NDArray[np.uint16]:
    return np.rint(fractions.clip(0, 1) * _MOST_16_BIT).astype(np.uint16)


def _edge_levels(strengths: NDArray[np.float32]) -> NDArray[Any]:
    """Return (H, W) strengths in 8 bits if those hold them, and else in 16."""
    levels = _as_16_bit(strengths)
    coarse, remainders = np.divmod(levels, _MOST_16_BIT // 255)
    # A file whose highest value is 1 is read as having full edges.
    if levels.max() == 1:
        return np.zeros(levels.shape, np.uint8)
    return levels if remainders.any() or coarse.max() == 1 else coarse.astype(np.uint8)


def _save_map(sink: Sink, stem: str, values: NDArray[Any]) -> None:
    """Save (H, W) float32 depths as NPY, and (H, W) or (H, W, 3) RGB whole numbers as PNG."""
    if values.dtype == np.float32:
        buffer = io.BytesIO()
        np.save(buffer, values)
        sink.save(f"{stem}.npy", buffer.getvalue())
        return
    if values.ndim == 3:
        values = values[..., ::-1]  # OpenCV takes BGR
    _, encoded = cv2.imencode(".png", values)
    sink.save(f"{stem}.png", encoded.tobytes())
