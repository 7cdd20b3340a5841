"""Darknet: a `.data` file, a `.names` file, image lists, and YOLO rows. CVAT's YOLO export is this too."""

import os
from pathlib import Path
from typing import Any

from ...config import Config, usual_split
from ...config.description import SPLITS
from ...errors import ConfigError, DatasetNotFoundError
from ...io.paths import BESIDE, Layout, Listing
from ...io.text import read_lines
from ...structures.index import Index
from ..common.label_files import folders_with_labels_beside, has_target_folder, with_names_file
from ..common.names_files import read_names
from ..yolo import reader as yolo

TASKS = yolo.TASKS
_LAYOUTS = (Layout(("images", "JPEGImages", "raw"), "labels", (".txt",), beside=True), BESIDE)


def recognise(path: Path) -> Config | None:
    """Describe a `.data` file, a folder that holds one, or a folder with labels beside the images."""
    listing = Listing()
    files = (
        [path]
        if path.is_file()
        else [f / name for f in (path, path / "data") for name in sorted(listing.files(str(f)))]
    )
    files = [file for file in files if file.suffix.lower() == ".data"]
    if len(files) > 1:
        raise ConfigError(f"{path} holds {', '.join(file.name for file in files)}. Pass the one you mean.")
    if files:
        return _describe(files[0])
    config = Config(
        path, path, {"format": "darknet", **folders_with_labels_beside(path, listing, ".txt")}, listing
    )
    # With a `labels` folder as well, it is a YOLO dataset with strays.
    return (
        with_names_file(config, BESIDE)
        if config.splits and not has_target_folder(config, _LAYOUTS[0])
        else None
    )


def _describe(path: Path) -> Config:
    keys: dict[str, Any] = {"format": "darknet"}
    for number, line in read_lines(path):
        key, equals, value = (part.strip() for part in line.partition("="))
        key = usual_split(key)
        if not equals and not line.startswith(";"):
            raise ConfigError(f"{path}:{number}: expected `key = value`.")
        if key == "classes":
            keys["nc"] = value
        elif key in (*SPLITS, "names") and value:
            # Relative to wherever Darknet ran. CVAT names a `data` folder that its export lacks.
            value = value.strip("\"'").replace("\\", "/")
            bases = (path.parent, path.parent.parent, Path.cwd())
            tried = [*(base / value for base in bases), path.parent / os.path.basename(value)]
            found = next(filter(Path.is_file, tried), None)
            if found is None and key == "names":
                raise DatasetNotFoundError(f"{path}:{number}: no file at {' or '.join(map(str, tried))}.")
            keys[key] = read_names(found) if found and key == "names" else str(found or tried[0])
    return Config(path, path.parent, keys)


def tasks(config: Config, split: str) -> list[str]:
    """Return the tasks that the split's labels fit."""
    return yolo.tasks(config, split, _LAYOUTS)


def read(config: Config, split: str, task: str) -> Index:
    """Read one split."""
    return yolo.read(config, split, task, _LAYOUTS)
