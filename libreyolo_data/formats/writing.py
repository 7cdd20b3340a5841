"""What the writers share: a sample on its way out, and the folder that it goes to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray

from ..errors import ConfigError
from ..io.file_names import stem_of
from ..io.images import Size
from ..reading.masks import has_stored_masks, traced_outlines
from ..structures.index import Objects, Schema

JPEG_AND_PNG = {"JPEG": (".jpg", ".jpeg", ".JPG", ".JPEG"), "PNG": (".png", ".PNG")}
# What torchvision, OpenCV, Ultralytics and LibreYOLO all find and decode alike.
COMMON_IMAGES = JPEG_AND_PNG | {"BMP": (".bmp", ".BMP"), "WEBP": (".webp", ".WEBP")}
# For a writer's `CANNOT_HOLD`. It is not counted as a loss, since a mask's extent gives a box again.
REGIONS_FILE = "unlabelled.json"  # beside the YAML
BOX_BESIDE_MASK = "box_beside_mask"


@dataclass(frozen=True)
class ImageRules:
    """What a format's usual readers need of an image file."""

    extensions: Mapping[str, tuple[str, ...]]  # by Pillow's name for an encoding; the first is the default
    safe_stem: Callable[[str], str] = str  # changes a stem that would mislead them
    is_lossless: bool = False  # a JPEG that must be encoded again becomes a PNG too
    holds_bands: bool = False  # they take other images than grey and RGB ones
    has_one_folder: bool = False  # for all splits, so a stem must not repeat in another split


@dataclass(frozen=True, eq=False)
class Item:
    """One sample."""

    name: str  # a file name whose stem no other image of the dataset has
    id: int | str
    data: bytes
    format: str  # Pillow's name for it
    size: Size
    objects: Objects
    maps: tuple[NDArray[Any], ...] = ()  # its per-pixel targets, as the schema lists them

    @property
    def stem(self) -> str:
        """The name without its extension."""
        return stem_of(self.name)

    def traced(self) -> Objects:
        """Return the objects, with outlines also for those that are given as pixels."""
        if not has_stored_masks(self.objects):
            return self.objects
        return self.objects.replace(outlines=traced_outlines(self.objects, self.size))

    def pixel_boxes(self) -> NDArray[np.float64]:
        """Return the (N, 4) xyxy boxes in pixels."""
        corners = self.objects.boxes.reshape(-1, 2, 2)
        return to_pixels(corners, self.size).reshape(-1, 4)


def channel_keys(schema: Schema) -> dict[str, Any]:
    """Return the YAML key for the number of bands, which RGB images do without."""
    return {} if schema.channels == 3 else {"channels": schema.channels}


def to_pixels(points: NDArray[np.floating], size: Size) -> NDArray[np.float64]:
    """Return (..., 2) fractions as pixels, rounded so that float32's error does not show."""
    return (points.astype(np.float64) * size).round(3)


@dataclass(frozen=True)
class Sink:
    """The folder that is being written."""

    root: Path
    schema: Schema
    splits: dict[str, int] = field(default_factory=dict)  # the number of images in each
    shards: int = 1
    _folders: dict[str, Path] = field(default_factory=dict)  # those that are made

    def path(self, name: str) -> Path:
        """Return the path of a file, whose folder is made."""
        folder, _, file = name.rpartition("/")
        if folder not in self._folders:
            self._folders[folder] = self.root / folder
            self._folders[folder].mkdir(parents=True, exist_ok=True)
        return self._folders[folder] / file

    def save(self, name: str, content: bytes | str) -> None:
        """Write one file."""
        data = content.encode() if isinstance(content, str) else content
        self.path(name).write_bytes(data)

    def save_yaml(self, keys: Mapping[str, Any]) -> None:
        """Write the dataset's YAML."""
        text = yaml.safe_dump(keys, sort_keys=False, allow_unicode=True, default_flow_style=None)
        self.save("data.yaml", text)

    def save_names(self, name: str) -> None:
        """Write the class names, one per line."""
        for text in self.schema.names:
            if len(text.strip().splitlines()) != 1:
                raise ConfigError(f"The class name {text!r} does not fit on one line of {name}. Rename it.")
        self.save(name, "".join(f"{text}\n" for text in self.schema.names))
