"""Pairing images with their targets, where each has a file of its own."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...config import Config, usual_split
from ...config.description import resolved_once
from ...errors import ConfigError, DatasetNotFoundError, Problem
from ...io.locations import common_folder, folder_of, join
from ...io.paths import TargetLayout, find_targets
from ..accounting.foreign import survey
from ..accounting.orphans import orphan_problems, orphan_targets


class Pairing(NamedTuple):
    """What one layout finds for some images."""

    layout: TargetLayout
    images: Sequence[str]
    matches: list[tuple[str, ...]]  # the files that fit each image, best first
    key: str = ""  # the one in a YAML that would name another folder
    has_own_folder: bool = False  # a file there that fits none of the images is no other split's

    def targets(self) -> list[str]:
        """Return each image's target, or ""."""
        return [paths[0] if paths else "" for paths in self.matches]

    def found(self) -> list[str]:
        """Return the targets of those images that have one."""
        return [paths[0] for paths in self.matches if paths]

    def used(self) -> set[str]:
        """Return every file that fits an image."""
        return set(itertools.chain.from_iterable(self.matches))

    def count_paired(self) -> int:
        """Return how many images have a target."""
        return sum(map(bool, self.matches))


@dataclass(frozen=True)
class TargetFolder:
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


def find(config: Config, images: Sequence[str], layout: TargetLayout) -> Pairing:
    """Return what `layout` finds. Choosing the task and reading the split share one search."""
    return _find(config, tuple(images), layout)


@resolved_once
def _find(config: Config, images: tuple[str, ...], layout: TargetLayout) -> Pairing:
    return Pairing(layout, images, find_targets(images, layout, config.listing))


def find_most(config: Config, images: Sequence[str], layouts: Sequence[TargetLayout]) -> Pairing:
    """Return what that layout finds which finds the most. One serves a whole split."""
    return max((find(config, images, layout) for layout in layouts), key=Pairing.count_paired)


def search(config: Config, split: str, images: list[str], folder: TargetFolder) -> Pairing:
    """Return the targets in the first place that `folder` may mean and that has any."""
    layouts = _possible_layouts(config, split, images, folder)
    layout = next((each for each in layouts if any(find(config, images, each).matches)), layouts[0])
    has_own_folder = layout.sources == (folder.source,)  # one given by its path may serve other splits too
    return find(config, images, layout)._replace(key=folder.key, has_own_folder=has_own_folder)


def _possible_layouts(
    config: Config, split: str, images: list[str], folder: TargetFolder
) -> list[TargetLayout]:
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


def ambiguous_targets(pairing: Pairing) -> list[Problem]:
    """Refuse the images that several files fit."""
    problems = []
    for image, paths in zip(pairing.images, pairing.matches):
        if len(paths) > 1:
            cause = f"has several possible targets: {', '.join(paths)}"
            problems.append(Problem(image, None, cause, "targets.ambiguous", True, image))
    return problems


def pair_targets(
    config: Config, split: str, pairing: Pairing, problems: list[Problem], all_need_one: bool = True
) -> list[str]:
    """Return each image's per-pixel target, or "". Adds to `problems` what is missing, ambiguous or spare."""
    layout = pairing.layout
    if pairing.images and not any(pairing.matches):
        advice = f"Check `{pairing.key}` and the stem suffixes. " if pairing.key else ""
        raise nothing_paired_error(config, split, pairing.images[0], [layout], "target", advice)
    problems += ambiguous_targets(pairing)
    for image, paths in zip(pairing.images, pairing.matches):
        if not paths:
            outcome = "" if all_need_one else ", and is left out"
            cause = f"has no target{outcome}; looked for {layout.expected(image)}"
            problems.append(Problem(image, None, cause, "targets.missing", all_need_one, image))
    if pairing.has_own_folder:
        spare = orphan_targets(list(pairing.images), pairing.used(), layout, config.listing)
        problems += orphan_problems(spare)
    return pairing.targets()


def nothing_paired_error(
    config: Config, split: str, image: str, layouts: Sequence[TargetLayout], what: str, advice: str = ""
) -> DatasetNotFoundError:
    """Return the error for a split in which no image, such as `image`, has `what` it needs."""
    places = [layout.expected(image) or f"a folder {layout.target} beside its own" for layout in layouts]
    expected = " or ".join(dict.fromkeys(places))
    return DatasetNotFoundError(
        f"{config.source}: no image of `{split}` has a {what}. For {image}, looked for {expected}. {advice}"
        + survey(config.root, config.listing)
    )
