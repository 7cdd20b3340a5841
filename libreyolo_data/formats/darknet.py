"""Darknet: a `.data` file, a `.names` file, image lists, and YOLO rows. CVAT's YOLO export is this too."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..config import Config, splits_by_name, usual_split
from ..config.description import SPLITS
from ..config.nearby import near_tails, written_parts
from ..errors import ConfigError
from ..io.listing import Listing
from ..io.locations import Location, absolute
from ..io.paths import BESIDE, TargetLayout
from ..io.text import read_lines
from ..structures.index import Index
from .accounting.label_signs import has_labels
from .finding.label_files import (
    folders_with_labels_beside,
    has_other_labels,
    has_pair_below,
    has_target_folder,
    with_names_file,
)
from .finding.names_files import names_above, names_file_in, read_names
from .writing import ImageRules, Item, Sink
from .yolo import reader as yolo_reader
from .yolo.writer import format_rows

TASKS = yolo_reader.TASKS
_LABELS_FOLDER = TargetLayout(("images", "JPEGImages", "raw"), "labels", (".txt",), beside=True)
_LAYOUTS = (_LABELS_FOLDER, BESIDE)

CANNOT_HOLD = ("crowds", "masks", "second_shape", "keypoints", "corners", "difficult", "attributes")


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe a `.data` file, a folder that holds one, or a folder with labels beside the images."""
    data_files = _find_data_files(path, listing)
    if len(data_files) > 1:
        names = ", ".join(file.name for file in data_files)
        raise ConfigError(f"{path} holds {names}. Pass the one you mean.")
    if data_files:
        return _read_data_file(data_files[0], listing)

    splits = folders_with_labels_beside(path, listing, ".txt") or _splits_beside_names(path, listing)
    config = Config(path, path, {"format": "darknet", **splits}, listing)
    if not config.splits:
        return None
    if has_target_folder(config, _LABELS_FOLDER):
        return None  # it is a YOLO dataset with stray files among its images
    config = with_names_file(config, BESIDE)
    if "names" not in config.keys and (listed := names_above(path, listing)):
        return replace(config, keys={**config.keys, "names": listed})
    return config


def _splits_beside_names(path: Location, listing: Listing) -> dict[str, list[str]]:
    """Return the splits of a folder with a names file, whose folders of images all have their labels among them."""
    if names_file_in(path, listing) is None:
        return {}
    listing = listing.forgiving()
    folders = []
    for name in listing.folders(path):
        if has_pair_below(path / name, listing, ".txt"):
            folders.append(name)
        elif listing.images(path / name):
            return {}
    if not folders or has_other_labels(path, listing, (".txt",)):
        return {}
    if not any(has_labels(below, listing) for name in folders for below in listing.tree(path / name)):
        return {}  # the files are captions
    lists = splits_by_name([name for name in listing.files(path) if name.lower().endswith(".txt")])
    return lists or {"train": folders}


def _find_data_files(path: Location, listing: Listing) -> list[Location]:
    """Return `path` if it is a `.data` file, or else those in it and in its `data` folder."""
    if listing.store.is_file(path):
        files = [path]
    else:
        files = []
        for folder in (path, path / "data"):
            files += [folder / name for name in sorted(listing.files(folder))]
    return [file for file in files if file.suffix.lower() == ".data"]


def _read_data_file(path: Location, listing: Listing) -> Config:
    keys: dict[str, Any] = {"format": "darknet"}
    for number, line in read_lines(path, store=listing.store):
        if "=" not in line and not line.startswith(";"):
            raise ConfigError(f"{path}:{number}: expected `key = value`.")
        key, _, value = line.partition("=")
        key = usual_split(key.strip())
        value = value.strip()
        if key == "classes":
            keys["nc"] = value
        elif key in (*SPLITS, "names") and value:
            file = _named_file(path, number, value.strip("\"'"), listing)
            keys[key] = read_names(file, listing.store) if key == "names" else str(file)
    return Config(path, path.parent, keys, listing)


def _named_file(data_file: Location, line: int, written: str, listing: Listing) -> Location:
    """Return the file that a line of a `.data` file names. Its path starts wherever Darknet ran."""
    folder = data_file.parent
    as_written = [absolute(written, start) for start in (folder, folder.parent, os.getcwd())]
    beside = [
        folder / name for name in written_parts(written)[-1:]
    ]  # CVAT names a `data` folder that it lacks
    for file in as_written + beside:
        if listing.store.is_file(file):
            return file
    nearby = near_tails(written, folder, listing.forgiving())
    if len(nearby) > 1:
        raise ConfigError(
            f"{data_file}:{line}: {written} could be {' or '.join(nearby)}. Write the one you mean."
        )
    return nearby[0] if nearby else as_written[0]


def tasks(config: Config, split: str) -> list[str]:
    """Return the tasks that the split's labels fit."""
    return yolo_reader.tasks(config, split, _LAYOUTS)


def read(config: Config, split: str, task: str) -> Index:
    """Read one split."""
    return yolo_reader.read(config, split, task, _LAYOUTS)


def _safe_stem(stem: str) -> str:
    """Respell what Darknet replaces, anywhere in an image's path, to find its label file."""
    stem = re.sub("images|JPEGImages|raw", lambda found: found[0].upper(), stem)
    return re.sub(r"\.(?=jpe?g|png|bmp|ppm|tif)", "_", stem, flags=re.IGNORECASE)


IMAGES = ImageRules({"JPEG": (".jpg",), "PNG": (".png",)}, _safe_stem)


def write(sink: Sink, split: str, items: Iterable[Item]) -> dict[str, Any]:
    """Write one split, with labels beside the images, where every fork of Darknet looks."""
    image_lines = []
    for item in items:
        image_path = f"obj/{split}/{item.name}"
        image_lines.append(f"{image_path}\n")
        sink.save(image_path, item.data)
        sink.save(f"obj/{split}/{item.stem}.txt", format_rows(item.objects))
    sink.save(f"{split}.txt", "".join(image_lines))
    sink.save_names("obj.names")
    sink.save("obj.data", _data_file_text(sink))
    return {"format": "darknet", split: f"{split}.txt"}


def _data_file_text(sink: Sink) -> str:
    lines = [f"classes = {len(sink.schema.names)}"]
    for split in sink.splits:
        key = "valid" if split == "val" else split
        lines.append(f"{key} = {split}.txt")
    lines.append("names = obj.names")
    lines.append("backup = backup/")
    return "\n".join(lines) + "\n"
