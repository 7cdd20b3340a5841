"""Writing a dataset in another format."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import cv2
import numpy as np
import yaml
from PIL import Image

from .config import Config
from .errors import ConfigError, LossError
from .formats import (
    Source,
    coco_export,
    darknet_export,
    open_index,
    prepare,
    richest_task,
    tfrecord_export,
    voc_export,
    yolo_export,
)
from .formats.export import Item, Sink
from .formats.settle import OnError
from .formats.skeleton import skeleton_keys
from .images import read_header
from .index import Index, Objects
from .masks import has_stored_masks, traced_outlines
from .paths import is_image, stem_of
from .samples import labelled_view, read_sample
from .storage import staged

WRITERS: dict[str, Any] = {
    **{"yolo": yolo_export, "coco": coco_export, "voc": voc_export, "darknet": darknet_export},
    **{"tfrecord": tfrecord_export.OBJECT_DETECTION_API, "tfds": tfrecord_export.TFDS},
}
_LOSSES = {
    "crowds": "crowd regions (left out)",
    "masks": "instance masks (reduced to boxes)",
    "holes": "masks with holes (filled)",
    "parts": "masks in several parts (joined by a seam)",
    "keypoints": "objects with keypoints (reduced to boxes)",
    "corners": "oriented boxes (made upright)",
    "difficult": "`difficult` flags (left out)",
}
_DROPPED_COLUMNS = {
    "masks": ("outlines", "rles", "mask_files"),
    "keypoints": ("keypoints",),
    "corners": ("corners",),
}


class Opened(Protocol):
    """A dataset of this package."""

    index: Index
    split: str


@dataclass
class Conversion:
    """What `convert` did."""

    yaml: Path  # opens the result
    images: dict[str, int] = field(default_factory=dict)  # by split
    objects: int = 0
    reencoded: int = 0  # images that the target's readers would have misread
    lost: dict[str, int] = field(default_factory=dict)

    def count_reencoded(self) -> None:
        """Add one to `reencoded`."""
        self.reencoded += 1


def convert(
    source: Source | Opened | Sequence[Opened],
    destination: str | os.PathLike[str],
    to: str,
    *,
    task: str | None = None,
    shards: int = 1,
    accept_loss: bool = False,
    overwrite: bool = False,
    on_error: OnError = "raise",
) -> Conversion:
    """Write every split of `source` into the new folder `destination`, which appears whole or not at all.

    Args:
        source: What `load` takes, or datasets, one per split.
        to: `yolo`, `coco`, `voc`, `darknet`, `tfrecord` or `tfds`.
        task: By default the one that carries the most of the source's labels.
        shards: Files per split, for TFRecords.
        accept_loss: Go on although the target cannot hold all that the labels say.
        overwrite: Replace `destination` and all that it holds.
    """
    if to not in WRITERS:
        raise ValueError(f"There is no format {to!r}. Choose from {', '.join(WRITERS)}.")
    writer, is_records = WRITERS[to], isinstance(WRITERS[to], tfrecord_export.RecordWriter)
    if shards < 1 or (shards > 1 and not is_records):
        raise ValueError("shards must be 1 or more, and applies only to tfrecord and tfds.")
    indexes = open_splits(source, task, on_error)
    schema = next(iter(indexes.values())).schema
    if schema.shape not in ("box", "outline", "corners"):
        raise ConfigError(
            f"Only detect, segment, pose and obb data can be converted, and this is {schema.task}."
        )
    root = Path(destination).expanduser().resolve()
    folders = {
        os.path.dirname(path)
        for index in indexes.values()
        for path in (*index.images.paths, *index.label_files)
        if path
    }
    if overwrite and any(Path(folder).resolve().is_relative_to(root) for folder in folders):
        raise ConfigError(
            f"{root} holds the source's own files, which are never replaced. Choose another folder."
        )

    result = Conversion(root / "data.yaml", {split: len(index) for split, index in indexes.items()})
    result.lost = dict(
        sum((_losses(index, writer.CANNOT_HOLD) for index in indexes.values()), Counter[str]())
    )
    if result.lost and not accept_loss:
        listed = "".join(f"\n  {count:,} {_LOSSES[what]}" for what, count in result.lost.items())
        raise LossError(
            f"The format {to} cannot hold:{listed}\nPass accept_loss=True to convert anyway.", result.lost
        )

    indexes = {split: _reduce(index, writer.CANNOT_HOLD) for split, index in indexes.items()}
    keeps = next(iter(indexes.values())).objects.values
    is_whole = any(column is not None for column in (keeps.outlines, keeps.keypoints, keeps.corners))
    keys: dict[str, Any] = {"task": schema.task if is_whole else "detect"}
    with staged(root, overwrite) as stage:
        sink, stems = Sink(stage, schema, result.images, shards), set[str]()
        for split, index in indexes.items():
            result.objects += len(index.objects.values)
            # Only VOC keeps all splits' images in one folder.
            items = export_items(
                index,
                stems if writer is voc_export else set(),
                is_records,
                on_reencoded=result.count_reencoded,
            )
            for key, value in writer.write(sink, split, items).items():
                keys[key] = keys.get(key, {}) | value if isinstance(value, dict) else value
        keys |= {"nc": len(schema.names), "names": list(schema.names)}
        keys |= skeleton_keys(schema.skeleton) if schema.skeleton and is_whole else {}
        sink.save(
            "data.yaml", yaml.safe_dump(keys, sort_keys=False, allow_unicode=True, default_flow_style=None)
        )
    return result


def open_splits(
    source: Source | Opened | Sequence[Opened], task: str | None, on_error: OnError
) -> dict[str, Index]:
    """Return the index of each split."""
    if not isinstance(source, str | os.PathLike | Config | Mapping):
        datasets: Sequence[Any] = source if isinstance(source, Sequence) else [source]
        indexes = {dataset.split: dataset.index for dataset in datasets}
        if len(indexes) < len(datasets) or len({index.schema for index in indexes.values()}) != 1:
            raise ConfigError("Pass one dataset per split, all with the same task and classes.")
        return indexes
    config = prepare(source, None)
    task = task or richest_task(config)
    return {
        split: open_index(config, task, split, on_error=on_error)
        for split in config.present_splits or ["train"]
    }


def _losses(index: Index, cannot_hold: Sequence[str]) -> Counter[str]:
    objects = index.objects.values
    counted = objects.crowds is None or ~objects.crowds | ("crowds" not in cannot_hold)
    marks: dict[str, Any] = {
        "crowds": objects.crowds,
        "difficult": objects.difficult,
        "masks": objects.outlines is not None and counted,
        "corners": objects.corners is not None and counted,
        "keypoints": objects.keypoints is not None and objects.keypoints[..., 2].any(axis=1),
    }
    if objects.outlines is not None and "holes" in cannot_hold:
        holes, parts = _holes_and_parts(index)
        marks |= {"holes": (holes > 0) & counted, "parts": (parts > 1) & counted}
    return +Counter(
        {
            what: int(np.broadcast_to(marks[what], len(objects)).sum())
            for what in cannot_hold
            if marks.get(what) is not None
        }
    )


def _holes_and_parts(index: Index) -> tuple[np.ndarray, np.ndarray]:
    assert index.objects.values.outlines is not None
    holes, rings = np.zeros(len(index.objects.values), np.int64), index.objects.values.outlines.counts
    for row in np.unique(index.objects.owners[rings == 0]).tolist():
        if has_stored_masks(objects := index.objects[row]):
            traced, rows = (
                traced_outlines(objects, labelled_view(index, row).upright),
                slice(*index.objects.offsets[row : row + 2]),
            )
            holes[rows], rings[rows] = (
                np.bincount(traced.owners, traced.values.holes, len(traced)),
                traced.counts,
            )
    return holes, rings - holes


def _reduce(index: Index, cannot_hold: Sequence[str]) -> Index:
    objects = index.objects
    if "crowds" in cannot_hold and objects.values.crowds is not None:
        objects = objects.filter(~objects.values.crowds)
    dropped = {column: None for what in cannot_hold for column in _DROPPED_COLUMNS.get(what, ())}
    reduced: Objects = objects.values.replace(**dropped)
    return index.replace(objects=objects.holding(reduced))


def export_items(
    index: Index,
    stems: set[str],
    plain: bool,
    lossless: bool = False,
    on_reencoded: Callable[[], None] = lambda: None,
) -> Iterator[Item]:
    """Yield the samples under names whose stems are not yet in `stems`, with their own bytes where possible.

    With `plain`, every image is an untagged JPEG or PNG, since many readers ignore EXIF or know no other
    format. With `lossless`, what must be encoded again becomes an 8-bit PNG, as do 16-bit PNGs.
    """
    has_ids = index.ids is not None and len(np.unique(index.ids)) == len(index)
    for row, title in enumerate(index.images.names):
        data = index.images.read(row)
        header = read_header(data, title)
        view, format = labelled_view(index, row, header), header.format
        is_misread = view.orientation != header.orientation or (
            index.swapped is not None and index.swapped[row]
        )
        is_odd = (
            header.orientation != 1
            or format not in ("JPEG", "PNG")
            or (lossless and format == "PNG" and data[24] == 16)
        )
        if is_misread or (plain and is_odd):
            format = "JPEG" if format == "JPEG" and not lossless else "PNG"
            options = [cv2.IMWRITE_JPEG_QUALITY, 95] if format == "JPEG" else []
            data = cv2.imencode(f".{format.lower()}", read_sample(index, row).pixels[..., ::-1], options)[
                1
            ].tobytes()
            on_reencoded()
        number = int(index.ids[row]) if index.ids is not None and has_ids else row + 1
        yield Item(_free_name(title, format, stems), number, data, format, view.upright, index.objects[row])


def _free_name(title: str, format: str, stems: set[str]) -> str:
    """Return a plain file name with the right extension, whose stem is not yet in `stems`."""
    name = re.sub(r'[\x00-\x1f\ud800-\udfff\\:*?"<>|#]', "_", os.path.basename(title)).lstrip(". ")
    stem, extension = (stem_of(name), name[name.rindex(".") :]) if is_image(name) else (name or "image", "")
    if Image.registered_extensions().get(extension.lower()) != format:
        extension = ".jpg" if format == "JPEG" else f".{format.lower().replace('jpeg2000', 'jp2')}"
    stem = stem.encode()[:200].decode(errors="ignore").strip()
    while stem.lower() in stems or stem.lower() in ("classes", "labels"):
        stem = f"{stem}-{len(stems)}"
    stems.add(stem.lower())
    return stem + extension
