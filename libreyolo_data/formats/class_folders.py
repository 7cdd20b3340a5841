"""Classification: `<split>/<class>/<image>`."""

import numpy as np

from ..config import Config, split_images, splits_by_name
from ..errors import ConfigError, Problem
from ..io.listing import Listing
from ..io.locations import Location, join, parts_of, prefix_of, separator_of
from ..structures.columns import Ragged, Strings
from ..structures.index import Files, Index, Objects, Schema
from .accounting.class_signs import why_not_classes
from .accounting.label_signs import RUN_FOLDERS

TASKS = ("classify",)
_FOLDERS_TO_CHECK = 20


def recognise(path: Location, listing: Listing, is_certain: bool = False) -> Config | None:
    """Describe a folder of split folders, or one of class folders. `is_certain` if the user named the format."""
    splits = _splits(path, listing)
    if any(_has_classes(folder, listing, is_certain) for folder in _split_folders(path, splits)):
        return Config(path, path, {"format": "folders", **splits}, listing)
    if _has_classes(str(path), listing, is_certain):
        return _describe_single_split(path, listing)
    return None


def _describe_single_split(path: Location, listing: Listing) -> Config:
    """Describe a folder of class folders. Its ids still come from the train folders, if those lie beside it."""
    siblings = splits_by_name([path.name, *listing.folders(path.parent)])
    own_split = next((split for split, names in siblings.items() if path.name in names), "train")
    splits = {own_split: "."}
    if own_split != "train" and "train" in siblings:
        splits["train"] = str(path.parent / siblings["train"][0])
    names = _class_names(Config(path, path, splits, listing), own_split)
    return Config(path, path, {"format": "folders", own_split: ".", "names": list(names)}, listing)


def _splits(path: Location, listing: Listing) -> dict[str, list[str]]:
    """Return the names of each split's folders."""
    names = listing.folders(path)
    splits = splits_by_name(names)
    if len(splits) != 1:
        return splits
    # A lone `train` among several other folders of folders is a class, and no split.
    others = [name for name in names if not splits_by_name([name]) and name not in RUN_FOLDERS]
    nested = [name for name in others[:_FOLDERS_TO_CHECK] if _could_be_classes(str(path / name), listing)]
    return {} if len(nested) > 1 else splits


def _split_folders(path: Location, splits: dict[str, list[str]]) -> list[str]:
    return [str(path / name) for names in splits.values() for name in names]


def _could_be_classes(folder: str, listing: Listing) -> bool:
    """Whether a folder holds several folders that are not splits, with an image somewhere in them."""
    names = listing.folders(folder)
    if len(names) < 2 or len(splits_by_name(names)) > 1:
        return False
    for name in names[:_FOLDERS_TO_CHECK]:
        files = listing.walk(join(folder, name))
        if any(listing.images_among([file]) for file in files):
            return True
    return False


def _has_classes(folder: str, listing: Listing, is_certain: bool = False) -> bool:
    if not _could_be_classes(folder, listing):
        return False
    return is_certain or why_not_classes(folder, listing) is None


def doubt(path: Location, listing: Listing) -> str | None:
    """Say why the folders in `path` or in its splits were not taken for classes, if they could have been."""
    folders = _split_folders(path, _splits(path, listing))
    folders.append(str(path))
    for folder in folders:
        if _could_be_classes(folder, listing):
            return why_not_classes(folder, listing)
    return None


def tasks(config: Config, split: str) -> list[str]:
    """Return `classify` if the description says so, or if it has no classes but folders that could be."""
    if _is_bare_class_folders(config, split) or config.keys.get("format") == "folders":
        return ["classify"]
    return []


def _is_bare_class_folders(config: Config, split: str) -> bool:
    """Whether the description gives no classes, and each entry of the split is a folder of class folders."""
    if "names" in config.keys or "nc" in config.keys:
        return False
    for entry in config.entries(split):
        if not _has_classes(str(entry), config.listing) or "images" in entry.parts[-2:]:
            return False
    return True


def _class_names(config: Config, split: str) -> tuple[str, ...]:
    """Return the listed names, or else the sorted class folders of the train split, or else those of `split`."""
    if config.listed_names:
        return config.names or ()
    entries = config.entries("train" if "train" in config.splits else split)
    names = sorted({name for entry in entries for name in config.listing.folders(entry)})
    if not names:
        raise ConfigError(
            f"{config.source}: no class folders in {entries[0]}. For a list of images, give `names`."
        )
    return tuple(names)


def read(config: Config, split: str, task: str) -> Index:
    """Read one split. Each image has one object, as large as itself."""
    names = _class_names(config, split)
    id_of_name = {name: class_id for class_id, name in enumerate(names)}
    roots = [prefix_of(entry) for entry in config.entries(split) if config.store.is_folder(entry)]
    all_images, problems = split_images(config, split)

    images = []
    labels = []
    for image in all_images:
        folder = _class_folder(image, roots)
        if folder in id_of_name:
            images.append(image)
            labels.append(id_of_name[folder])
            continue
        cause = "is in no class folder" if folder is None else f"{folder!r} is not a class of the train split"
        problems.append(Problem(image, None, cause, "classes.unknown_folder", True, image))

    whole_image = np.array([0, 0, 1, 1], np.float32)
    objects = Objects(np.array(labels, np.int32), np.tile(whole_image, (len(labels), 1)))
    one_per_image = Ragged(objects, np.arange(len(images) + 1))
    no_label_files = Strings([""] * len(images))
    files = Files.at(images, config.store)
    return Index(files, one_per_image, no_label_files, Schema(task, names), tuple(problems))


def _class_folder(image: str, roots: list[str]) -> str | None:
    """Return the name of the folder that tells an image's class, or None if it lies in none.

    That is the first folder below one of `roots`, which end with a separator. For an image from a list, it is
    the image's own folder.
    """
    for root in roots:
        if image.startswith(root):
            parts = image[len(root) :].split(separator_of(image))
            break
    else:
        parts = parts_of(image)[-2:]
    return parts[0] if len(parts) > 1 else None
