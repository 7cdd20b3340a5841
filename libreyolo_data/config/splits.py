"""From a split's entries (folders, lists, patterns and single files) to its images."""

import glob
import os
import re
from pathlib import Path

from ..errors import DatasetNotFoundError, EmptySplitError, Problem
from ..io.paths import Listing, is_image
from ..io.text import read_lines
from .description import Config, usual_split


def split_images(config: Config, split: str) -> tuple[list[str], list[Problem]]:
    """Return the images of `split` in order, and the list lines that name no image."""
    images: list[str] = []
    problems: list[Problem] = []
    for entry in config.entries(split):
        before = len(images) + len(problems)
        if entry.is_dir():
            images += config.listing.images(str(entry))
        elif entry.is_file() and entry.suffix.lower() == ".txt":
            listed, unusable = read_image_list(entry, _list_bases(config, entry), config.listing)
            images += listed
            problems += unusable
        elif entry.is_file() and is_image(entry.name):
            images.append(str(entry))
        elif "*" in str(entry):
            pattern = "*".join(map(glob.escape, str(entry).split("*")))
            images += sorted(filter(is_image, glob.glob(pattern, recursive=True)))
        elif not entry.exists():
            raise DatasetNotFoundError(
                f"{config.source}: `{split}` names {entry}, which does not exist.{_moved_hint(config, entry)}"
            )
        if len(images) + len(problems) == before:
            raise EmptySplitError(f"{config.source}: `{split}` names {entry}, which holds no images.")
    first, last = config.get("slice", dict[str, tuple[int, int]], {}).get(split, (None, None))
    return images[first:last], problems


def _moved_hint(config: Config, entry: Path) -> str:
    """Name the path in the root that `entry` ends in, as one does that was written on another machine."""
    if entry.is_relative_to(config.root):
        return ""
    tails = (Path(*entry.parts[start:]) for start in range(1, len(entry.parts)))
    found = next((tail for tail in tails if os.path.exists(config.root / tail)), None)
    return f" If it means {config.root / found}, write `{found.as_posix()}`." if found else ""


def _list_bases(config: Config, path: Path) -> list[Path]:
    if str(config.keys.get("format")).lower() != "darknet":
        # A list's `../` may start where a link to its folder leads.
        return list(dict.fromkeys([path.parent, path.parent.resolve()]))
    # Darknet's paths start wherever it was run.
    return list(dict.fromkeys([path.parent, config.root, config.root.parent, Path.cwd()]))


def read_image_list(path: Path, bases: list[Path], listing: Listing) -> tuple[list[str], list[Problem]]:
    """Read one image path per line. Relative ones start at whichever of `bases` finds the most."""
    lines = [(number, line.strip('"').replace("\\", "/")) for number, line in read_lines(path)]

    def resolve(base: Path, spare: str = "") -> list[str]:
        prefix = os.path.join(base, "")
        return [
            os.path.normpath(line if os.path.isabs(line) else prefix + line.removeprefix(spare))
            for _, line in lines
        ]

    paths = resolve(bases[0])
    if not all(map(listing.exists, paths[:: len(paths) // 100 + 1])):
        # CVAT starts every line with a `data` folder that its export lacks.
        options = (paths, *map(resolve, bases[1:]), resolve(bases[0], "data/"))
        paths = max(options, key=lambda found: sum(map(listing.exists, found)))
    tried = f" (relative paths were tried from {', '.join(map(str, bases))})" if len(bases) > 1 else ""
    images, problems = [], []
    for (number, line), image in zip(lines, paths):
        if not is_image(image):
            cause = f"{line[:200]!r} does not have an image extension"
            problems.append(Problem(str(path), number, cause, "files.unsupported_ext", True, image))
        elif not listing.exists(image):
            cause = f"{image} does not exist{tried}"
            problems.append(Problem(str(path), number, cause, "files.missing_image", True, image))
        else:
            images.append(image)
    return images, problems


def splits_by_name(names: list[str]) -> dict[str, list[str]]:
    """Sort folder or file names such as `train2017`, `valid` or `instances_val` into splits."""
    splits: dict[str, list[str]] = {}
    for name in sorted(names):
        words = {usual_split(word) for word in re.findall("[a-z]+", name.lower())}
        if len(found := words & {"train", "val", "test", "trainval"}) == 1:
            splits.setdefault(found.pop(), []).append(name)
    return splits
