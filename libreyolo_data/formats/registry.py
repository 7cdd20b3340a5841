"""The formats that can be read. A format's code is imported when it is first needed."""

import importlib
from dataclasses import dataclass
from typing import Protocol, cast

from ..config import Config
from ..config.description import resolved_once
from ..errors import ConfigError
from ..io.listing import Listing
from ..io.locations import Location
from ..structures.index import Index
from .finding.label_sources import is_record_file


class Reader(Protocol):
    """What a format's module provides, besides `recognise`."""

    @property
    def TASKS(self) -> tuple[str, ...]:
        """The tasks that it can carry."""

    def tasks(self, config: Config, split: str) -> list[str]:
        """Return the tasks that the split's labels fit."""

    def read(self, config: Config, split: str, task: str) -> Index:
        """Read the labels as written. What cannot be read is a fatal problem of the index."""


@dataclass(frozen=True)
class Format:
    """Where a format's code lies, and what shared code must know of its labels."""

    module: str  # below this package
    layouts: str | None = None  # the module with `recognise`, if that can be had without the reader
    lists_images: bool = False  # its label files name the images, so no folder is searched for them
    has_several_shapes: bool = False  # one object can have a box, a mask and keypoints side by side
    has_text_rows: bool = False  # only its length says what a row is
    is_export: bool = False  # its module has `parse`, and `exports.reader` does the rest

    @property
    def reader(self) -> Reader:
        """The module that reads it."""
        module = importlib.import_module(f".{self.module}", __package__)
        if not self.is_export:
            return cast(Reader, module)
        from .exports.reader import Export, ExportReader

        return ExportReader(cast(Export, module))

    def recognise(self, path: Location, listing: Listing) -> Config | None:
        """Describe a file or folder, if it is in this format."""
        module = importlib.import_module(f".{self.layouts or self.module}", __package__)
        config: Config | None = module.recognise(path, listing)
        return config


def _export(module: str) -> Format:
    return Format(f"exports.{module}", lists_images=True, has_several_shapes=True, is_export=True)


FORMATS = {
    "yolo": Format("yolo.reader", has_text_rows=True),
    "maps": Format("map_files"),
    "coco": Format("coco.reader", layouts="coco.layouts", lists_images=True, has_several_shapes=True),
    "voc": Format("voc.reader", layouts="voc.layouts"),
    "ndjson": Format("yolo.ndjson", lists_images=True),
    "darknet": Format("darknet", has_text_rows=True),
    "dota": Format("dota"),
    "tfrecord": Format("tfrecord.reader", lists_images=True, has_several_shapes=True),
    "instance_masks": Format("instance_masks"),
    "cvat": _export("cvat.reader"),
    "labelme": _export("labelme"),
    "label_studio": _export("label_studio"),
    "roboflow_csv": _export("roboflow.boxes"),
    "roboflow_classes": _export("roboflow.classes"),
    "retinanet": _export("retinanet"),
    "open_images": _export("open_images"),
    "createml": _export("createml"),
    "kitti": _export("kitti"),
    "metadata": _export("hub.metadata"),
    "parquet": Format(
        "exports.hub.parquet_reader",
        layouts="exports.hub.parquet_files",
        lists_images=True,
        has_several_shapes=True,
    ),
    "roboflow_masks": Format("exports.roboflow.masks", lists_images=True),
    "folders": Format("class_folders"),
}
_NATIVE = ("yolo", "maps", "folders")  # what a YAML without `format` may mean, depending on the task


@resolved_once
def format_name(config: Config) -> str:
    """Return the format that the description names or implies."""
    written = config.get("format", str) or _implied_format(config)
    name = written.lower().replace("tfds", "tfrecord")
    if name not in FORMATS:
        raise ConfigError(f"{config.source}: `format` is {name!r}. Choose from {', '.join(FORMATS)}.")
    return name


def format_of(config: Config) -> Format:
    """Return the entry of `FORMATS` for a description."""
    return FORMATS[format_name(config)]


def candidate_formats(config: Config) -> list[Format]:
    """Return the formats that a description may be read in. The task decides among them."""
    name = format_name(config)
    if name == "yolo":
        return [FORMATS[native] for native in _NATIVE]
    return [FORMATS[name]]


def _implied_format(config: Config) -> str:
    if "annotations" in config.keys:
        return "coco"
    for entries in config.splits.values():
        if any(is_record_file(entry.rstrip("*-")) for entry in entries):
            return "tfrecord"
        if any(entry.lower().endswith(".parquet") for entry in entries):
            return "parquet"
    from . import dota

    return "dota" if dota.is_implied(config) else "yolo"
