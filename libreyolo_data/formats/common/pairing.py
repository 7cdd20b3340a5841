"""Pairing images with target files that lie in a folder which the description names."""

import os
import re
from dataclasses import dataclass, replace

from ...config import Config, usual_split
from ...errors import ConfigError, DatasetNotFoundError, Problem
from ...io.paths import Layout, Listing, find_orphans, find_targets, stem_of
from ..accounting.survey import survey


@dataclass(frozen=True)
class Folder:
    """A key such as `masks_dir`, and the files expected there."""

    key: str
    default: str
    extensions: tuple[str, ...]
    suffixes: tuple[str, ...] = ("",)
    source: str = "images"
    image_suffix: str = ""


def per_split(config: Config, key: str, split: str) -> str | None:
    """Return the value of a key that takes one path, or one per split."""
    value = config.get(key, str | dict[str, str])
    if not isinstance(value, dict):
        return value
    by_split = {usual_split(name): path for name, path in value.items() if path not in ("", "~", "null")}
    split = config.own_split(split)
    if split not in by_split:
        raise ConfigError(f"{config.source}: `{key}` has no entry for `{split}`.")
    return by_split[split]


def search(
    config: Config, split: str, images: list[str], folder: Folder
) -> tuple[Layout, list[tuple[str, ...]]]:
    """Return the layout that finds targets for the split, and each image's matches.

    The folder's name either replaces a folder in the image's path, or is a path from the root that mirrors
    the split's own folder. One per split is always the latter.
    """
    name = per_split(config, folder.key, split) or folder.default
    image_suffix = config.get("image_stem_suffix", str, folder.image_suffix)
    named = Layout((folder.source,), name, folder.extensions, folder.suffixes, image_suffix)
    mirrored = replace(named, sources=_bases(config, split, images), target=str(config.locate(name)))
    layouts = [mirrored] if isinstance(config.keys.get(folder.key), dict) else [named, mirrored]
    if len(layouts) > 1 and images and named.folder(os.path.dirname(images[0])) is None:
        parent = os.path.dirname(os.path.dirname(images[0]))
        layouts = [mirrored, replace(mirrored, target=os.path.join(parent, name))]
    for layout in layouts:
        if any(found := find_targets(images, layout, config.listing)):
            return layout, found
    return layouts[0], [()] * len(images)


def _bases(config: Config, split: str, images: list[str]) -> tuple[str, ...]:
    """Return the folders that the split's images lie under."""
    entries = [str(entry) for entry in config.entries(split)]
    bases = [os.path.dirname(entry.partition("*")[0]) if "*" in entry else entry for entry in entries]
    if all(map(os.path.isdir, bases)) or not images:
        return tuple(bases)
    return (os.path.commonpath({os.path.dirname(image) for image in images}),)


def pair(
    config: Config,
    split: str,
    images: list[str],
    folder: Folder,
    problems: list[Problem],
    required: bool = True,
) -> list[str]:
    """Return each image's target, or "". A missing or ambiguous one is added to `problems`."""
    layout, found = search(config, split, images, folder)
    if required and images and not any(found):
        raise DatasetNotFoundError(
            f"{config.source}: no image of `{split}` has a target. For {images[0]}, looked for "
            f"{layout.expected(images[0])}. Check `{folder.key}` and the stem suffixes. "
            + survey(config.root, config.listing)
        )
    for image, paths in zip(images, found):
        if len(paths) > 1:
            cause = f"has several possible targets: {', '.join(paths)}"
            problems.append(Problem(image, None, cause, "targets.ambiguous", True, image))
        elif required and not paths:
            cause = f"has no target; looked for {layout.expected(image)}"
            problems.append(Problem(image, None, cause, "targets.missing", True, image))
    if required and not os.path.isabs(layout.target):  # a folder given by its path may serve other splits too
        problems += _orphans(images, found, layout, config.listing)
    return [paths[0] if paths else "" for paths in found]


def _orphans(
    images: list[str], found: list[tuple[str, ...]], layout: Layout, listing: Listing
) -> list[Problem]:
    """Report the targets that no image has. Further files of an image, such as `a_color.png`, are none."""
    spare = find_orphans(images, {path for paths in found for path in paths}, layout, listing)
    if not spare:
        return []
    folders = {os.path.dirname(image) for image in images}
    names = (name for folder in folders for name in listing.files(folder))
    stems = {stem_of(name).removesuffix(layout.image_suffix) for name in names}

    def has_image(path: str) -> bool:
        name = os.path.basename(path)
        return any(name[: cut.start()] in stems for cut in re.finditer("[_.-]", name))

    orphans = (path for path in spare if not has_image(path))
    return [Problem(path, None, "no image has this name", "files.orphan_label") for path in orphans]
