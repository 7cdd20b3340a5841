"""The formats that a dataset can be written in."""

import pkgutil
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

from ..formats.writing import ImageRules, Item, Sink

# Where each writer lies within `formats`: `module:` for a module, or `module:name` for an object in one.
_LOCATIONS = {
    "yolo": "yolo.writer:",
    "coco": "coco.writer:",
    "voc": "voc.writer:",
    "darknet": "darknet.writer:",
    "tfrecord": "tfrecord.writer:OBJECT_DETECTION_API",
    "tfds": "tfrecord.writer:TFDS",
}
SHARDED_FORMATS = ("tfrecord", "tfds")  # these can spread a split over several files


class Writer(Protocol):
    """What a format's writer provides."""

    @property
    def CANNOT_HOLD(self) -> tuple[str, ...]:
        """The kinds of label that it loses, as `losses.DESCRIPTIONS` names them."""

    @property
    def IMAGES(self) -> ImageRules:
        """What its readers need of an image file."""

    def write(self, sink: Sink, split: str, items: Iterable[Item]) -> dict[str, Any]:
        """Write one split, and return its keys for the dataset's YAML."""


class _LazyWriters(Mapping[str, Writer]):
    """The writers by format. Each is imported when it is first looked up."""

    def __getitem__(self, format: str) -> Writer:
        return pkgutil.resolve_name(f"libreyolo_data.formats.{_LOCATIONS[format]}")

    def __iter__(self) -> Iterator[str]:
        return iter(_LOCATIONS)

    def __len__(self) -> int:
        return len(_LOCATIONS)


WRITERS: Mapping[str, Writer] = _LazyWriters()
