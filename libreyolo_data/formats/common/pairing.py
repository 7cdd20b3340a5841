"""Pairing images with target files that lie in a folder which the description names."""

from dataclasses import dataclass, replace

from ...config import Config, usual_split
from ...errors import ConfigError, DatasetNotFoundError, Problem
from ...io.locations import common_folder, folder_of, join
from ...io.paths import TargetLayout, find_targets
from ..accounting.orphans import orphan_problems, orphan_targets
from ..accounting.survey import survey


@dataclass(frozen=True)
class Folder:
    """A key such as `masks_dir`, and the files expected there."""

    key: str
    default: str
    extensions: tuple[str, ...]
    suffixes: tuple[str, ...] = ("",)  # added to an image's stem
    source: str = "images"  # the folder in an image's path that this one stands in for
    image_suffix: str = ""  # taken off an image's stem first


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
) -> tuple[TargetLayout, list[tuple[str, ...]]]:
    """Return the layout that finds targets for the split, and each image's matches."""
    layouts = _possible_layouts(config, split, images, folder)
    for layout in layouts:
        matches = find_targets(images, layout, config.listing)
        if any(matches):
            return layout, matches
    return layouts[0], [()] * len(images)


def _possible_layouts(config: Config, split: str, images: list[str], folder: Folder) -> list[TargetLayout]:
    """Return what the name of `folder` may mean, most likely first.

    It either replaces a folder in the image's path, or is a path from the root that mirrors the split's
    own folder. One per split is always the latter.
    """
    name = per_split(config, folder.key, split) or folder.default
    image_suffix = config.get("image_stem_suffix", str, folder.image_suffix)
    named = TargetLayout((folder.source,), name, folder.extensions, folder.suffixes, image_suffix)
    mirrored = replace(named, sources=_bases(config, split, images), target=str(config.locate(name)))
    if isinstance(config.keys.get(folder.key), dict):
        return [mirrored]
    if images and named.folder(folder_of(images[0])) is None:
        # The images' path has no folder to replace, so the targets may lie beside their folder instead.
        parent = folder_of(folder_of(images[0]))
        return [mirrored, replace(mirrored, target=join(parent, name))]
    return [named, mirrored]


def _bases(config: Config, split: str, images: list[str]) -> tuple[str, ...]:
    """Return the folders that the split's images lie under."""
    entries = [str(entry) for entry in config.entries(split)]
    bases = [folder_of(entry.partition("*")[0]) if "*" in entry else entry for entry in entries]
    if all(map(config.store.is_folder, bases)) or not images:
        return tuple(bases)
    return (common_folder(list(set(map(folder_of, images)))),)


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
    if required and layout.sources == (
        folder.source,
    ):  # a folder given by its path may serve other splits too
        used = {path for paths in found for path in paths}
        problems += orphan_problems(orphan_targets(images, used, layout, config.listing))
    return [paths[0] if paths else "" for paths in found]
