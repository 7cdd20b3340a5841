"""Classification: `<split>/<class>/<image>`."""

import os
from pathlib import Path

import numpy as np

from ..config import Config, split_images, splits_by_name
from ..errors import ConfigError, Problem
from ..io.paths import Listing, is_image
from ..structures.columns import Ragged, Strings
from ..structures.index import Files, Index, Objects, Schema
from .accounting.class_signs import why_not_classes
from .accounting.label_signs import RUN_FOLDERS

TASKS = ("classify",)


def recognise(path: Path, is_certain: bool = False) -> Config | None:
    """Describe a folder of split folders, or one of class folders. `is_certain` if the user named the format."""
    listing = Listing()
    splits = _splits(path, listing)
    if any(
        _has_classes(str(path / name), listing, is_certain) for names in splits.values() for name in names
    ):
        return Config(path, path, {"format": "folders", **splits}, listing)
    if not _has_classes(str(path), listing, is_certain):
        return None
    # One split on its own. Its ids still come from the train folders, if those lie beside it.
    siblings = splits_by_name([path.name, *listing.folders(str(path.parent))])
    own = next((split for split, names in siblings.items() if path.name in names), "train")
    train = (
        {"train": str(path.parent / siblings["train"][0])} if own != "train" and "train" in siblings else {}
    )
    names = _class_names(Config(path, path, {own: ".", **train}, listing), own)
    return Config(path, path, {"format": "folders", own: ".", "names": list(names)}, listing)


def _splits(path: Path, listing: Listing) -> dict[str, list[str]]:
    """Return the split folders. A `train` among several other folders of folders, and no other split, is a class."""
    names = listing.folders(str(path))
    splits = splits_by_name(names)
    others = [name for name in names if not splits_by_name([name]) and name not in RUN_FOLDERS]
    if len(splits) == 1 and sum(_could_be_classes(str(path / name), listing) for name in others[:20]) > 1:
        return {}
    return splits


def _could_be_classes(folder: str, listing: Listing) -> bool:
    names = listing.folders(folder)
    if len(names) < 2 or len(splits_by_name(names)) > 1:
        return False
    return any(is_image(file) for name in names[:20] for file in listing.walk(os.path.join(folder, name)))


def _has_classes(folder: str, listing: Listing, is_certain: bool = False) -> bool:
    return _could_be_classes(folder, listing) and (is_certain or why_not_classes(folder, listing) is None)


def doubt(path: Path, listing: Listing) -> str | None:
    """Say why the folders in `path` or in its splits were not taken for classes, if they could have been."""
    folders = [str(path / name) for names in _splits(path, listing).values() for name in names] + [str(path)]
    return next(
        (why_not_classes(each, listing) for each in folders if _could_be_classes(each, listing)), None
    )


def tasks(config: Config, split: str) -> list[str]:
    """Return `classify` if the description says so, or if it has no classes but folders that could be."""
    is_bare = not {"names", "nc"} & set(config.keys) and all(
        _has_classes(str(entry), config.listing) and "images" not in entry.parts[-2:]
        for entry in config.entries(split)
    )
    return ["classify"] if is_bare or config.keys.get("format") == "folders" else []


def _class_names(config: Config, split: str) -> tuple[str, ...]:
    if config.listed_names:
        return config.names or ()
    entries = config.entries("train" if "train" in config.splits else split)
    names = sorted({name for entry in entries for name in config.listing.folders(str(entry))})
    if not names:
        raise ConfigError(
            f"{config.source}: no class folders in {entries[0]}. For a list of images, give `names`."
        )
    return tuple(names)


def read(config: Config, split: str, task: str) -> Index:
    """Read one split. Each image has one object, as large as itself."""
    names = _class_names(config, split)
    ids = {name: number for number, name in enumerate(names)}
    roots = [os.path.join(entry, "") for entry in config.entries(split) if entry.is_dir()]
    found, problems = split_images(config, split)
    images, labels = [], []
    for image in found:
        root = next((root for root in roots if image.startswith(root)), None)
        parts = image[len(root) :].split(os.sep) if root else image.split(os.sep)[-2:]
        if len(parts) > 1 and parts[0] in ids:
            images.append(image)
            labels.append(ids[parts[0]])
        else:
            cause = (
                f"{parts[0]!r} is not a class of the train split"
                if len(parts) > 1
                else "is in no class folder"
            )
            problems.append(Problem(image, None, cause, "classes.unknown_folder", True, image))
    objects = Objects(
        np.array(labels, np.int32), np.tile(np.array([0, 0, 1, 1], np.float32), (len(labels), 1))
    )
    whole = Ragged(objects, np.arange(len(images) + 1))
    return Index(Files.at(images), whole, Strings([""] * len(images)), Schema(task, names), tuple(problems))
