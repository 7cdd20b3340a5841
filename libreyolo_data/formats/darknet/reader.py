"""Darknet: a `.data` file, a `.names` file, image lists, and YOLO rows. CVAT's YOLO export is this too."""

import os
from dataclasses import replace
from typing import Any

from ...config import Config, splits_by_name, usual_split
from ...config.description import SPLITS
from ...errors import ConfigError, DatasetNotFoundError
from ...io.listing import Listing
from ...io.locations import Location, name_of
from ...io.paths import BESIDE, TargetLayout
from ...io.stores import ByteStore
from ...io.text import read_lines
from ...structures.index import Index
from ..accounting.label_signs import has_labels
from ..common.label_files import (
    folders_with_labels_beside,
    has_other_labels,
    has_pair_below,
    has_target_folder,
    with_names_file,
)
from ..common.names_files import names_above, names_file_in, read_names
from ..yolo import reader as yolo_reader

TASKS = yolo_reader.TASKS
_LABELS_FOLDER = TargetLayout(("images", "JPEGImages", "raw"), "labels", (".txt",), beside=True)
_LAYOUTS = (_LABELS_FOLDER, BESIDE)


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe a `.data` file, a folder that holds one, or a folder with labels beside the images."""
    data_files = _find_data_files(path, listing)
    if len(data_files) > 1:
        names = ", ".join(file.name for file in data_files)
        raise ConfigError(f"{path} holds {names}. Pass the one you mean.")
    if data_files:
        return _read_data_file(data_files[0], listing.store)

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


def _read_data_file(path: Location, store: ByteStore) -> Config:
    keys: dict[str, Any] = {"format": "darknet"}
    for number, line in read_lines(path, store=store):
        if "=" not in line and not line.startswith(";"):
            raise ConfigError(f"{path}:{number}: expected `key = value`.")
        key, _, value = line.partition("=")
        key = usual_split(key.strip())
        value = value.strip()
        if key == "classes":
            keys["nc"] = value
        elif key in (*SPLITS, "names") and value:
            candidates = _candidate_paths(path, value)
            found = next((file for file in candidates if store.is_file(file)), None)
            if key != "names":
                keys[key] = str(found or candidates[0])
            elif found:
                keys[key] = read_names(found, store)
            else:
                tried = " or ".join(map(str, candidates))
                raise DatasetNotFoundError(f"{path}:{number}: no file at {tried}.")
    return Config(path, path.parent, keys, Listing(store))


def _candidate_paths(data_file: Location, value: str) -> list[Location]:
    """Return where a file that a `.data` file names may lie, the likeliest place first."""
    written = value.strip("\"'").replace("\\", "/")
    folder = data_file.parent
    # The path is relative to wherever Darknet ran.
    candidates = [base / written for base in (folder, folder.parent, Location(os.getcwd()))]
    # CVAT names a `data` folder that its export lacks.
    candidates.append(folder / name_of(written))
    return candidates


def tasks(config: Config, split: str) -> list[str]:
    """Return the tasks that the split's labels fit."""
    return yolo_reader.tasks(config, split, _LAYOUTS)


def read(config: Config, split: str, task: str) -> Index:
    """Read one split."""
    return yolo_reader.read(config, split, task, _LAYOUTS)
