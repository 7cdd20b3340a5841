"""From a split's entries (folders, lists, patterns and single files) to its images."""

import glob
import os
import re
from typing import NamedTuple

from ..errors import DatasetNotFoundError, EmptySplitError, ImageError, Problem
from ..io.file_names import is_array
from ..io.images import read_header
from ..io.listing import Listing
from ..io.locations import Location, is_within, join, name_of
from ..io.routing import admit
from ..io.text import read_lines
from .description import Config, resolved_once, usual_split

_LINES_SAMPLED = 100  # of a list, to tell whether its paths start at the first base
_ARRAY_HEADER_BYTES = 4096


class FoundImages(NamedTuple):
    """The images that something names."""

    images: list[str]  # in order
    problems: list[Problem]  # the lines of a list that name no image


def split_images(config: Config, split: str) -> FoundImages:
    """Return the images of `split` in order, and the list lines that name no image. Readers add to the latter."""
    images, problems = _split_images(config, config.own_split(split))
    return FoundImages(images, list(problems))


@resolved_once
def _split_images(config: Config, split: str) -> FoundImages:
    images: list[str] = []
    problems: list[Problem] = []
    for entry in config.entries(split):
        found = _entry_images(config, split, entry)
        if not found.images and not found.problems:
            hint = _arrays_hint(config, entry)
            raise EmptySplitError(f"{config.source}: `{split}` names {entry}, which holds no images.{hint}")
        images += found.images
        problems += found.problems
    slices = config.get("slice", dict[str, tuple[int, int]], {})
    if split in slices:
        start, stop = slices[split]
        images = images[start:stop]
    return FoundImages(images, problems)


def _entry_images(config: Config, split: str, entry: Location) -> FoundImages:
    """Return the images of one folder, list, file or pattern."""
    path = str(entry)
    if config.store.is_folder(path):
        return FoundImages(config.listing.images(path), [])
    if config.store.is_file(path):
        if entry.suffix.lower() == ".txt":
            return read_image_list(entry, _list_bases(config, entry), config.listing)
        if config.listing.images_among([entry.name]):
            return FoundImages([path], [])
    if "*" in path:
        # Only `*` is special, since names may hold `[` or `?`.
        pattern = "*".join(glob.escape(part) for part in path.split("*"))
        matches = config.store.match(pattern)
        return FoundImages(sorted(config.listing.images_among(list(matches))), [])
    if not config.exists(entry):
        raise DatasetNotFoundError(
            f"{config.source}: `{split}` names {entry}, which does not exist.{_moved_hint(config, entry)}"
        )
    return FoundImages([], [])


def _arrays_hint(config: Config, entry: Location) -> str:
    """Say how to open a folder of `.npy` images, if `entry` may be one."""
    path = min(filter(is_array, config.listing.walk(entry)), default=None)
    if path is None:
        return ""
    try:
        with config.store.open(path) as file:
            header = read_header(file.read(_ARRAY_HEADER_BYTES), path)
    except (OSError, ImageError):
        return ""
    hint = " Its .npy files count as images only with `channels`."
    if len(header.array_shape) == 3:
        first, _, last = header.array_shape
        hint += (
            f" {name_of(path)} has the shape {header.array_shape}, so that is {first} if its bands come "
            f"first, and {last} if they come last."
        )
    return f"{hint} {config.how_to_add('channels', header.bands)}"


def _moved_hint(config: Config, entry: Location) -> str:
    """Name the path in the root that `entry` ends in, as one does that was written on another machine."""
    if is_within(entry, config.root):
        return ""
    for start in range(1, len(entry.parts)):
        tail = "/".join(entry.parts[start:])
        moved = str(config.root / tail)
        if config.store.is_folder(moved) or config.store.is_file(moved):
            return f" If it means {moved}, write `{tail}`."
    return ""


def _list_bases(config: Config, path: Location) -> list[Location]:
    """Return the folders at which the relative paths of the list at `path` may start, the likeliest first."""
    if str(config.keys.get("format")).lower() == "darknet":
        # Darknet's paths start wherever it was run.
        bases = [path.parent, config.root, config.root.parent, Location(os.getcwd())]
    else:
        # A list's `../` may start where a link to its folder leads.
        bases = [path.parent, Location(config.store.real_path(path.parent))]
    return list(dict.fromkeys(bases))


def read_image_list(path: Location, bases: list[Location], listing: Listing) -> FoundImages:
    """Read one image path per line. Relative ones start at whichever of `bases` finds the most."""
    lines = read_lines(path, store=listing.store)
    written = [line.strip('"').replace("\\", "/") for _, line in lines]
    written = [admit(path, listing.store) if "://" in path else path for path in written]
    resolved = _resolve_at_best_base(written, bases, listing)

    bases_tried = ""
    if len(bases) > 1:
        bases_tried = f" (relative paths were tried from {', '.join(map(str, bases))})"
    images = []
    problems = []
    for (number, _), text, image in zip(lines, written, resolved):
        if not listing.images_among([image]):
            cause = f"{text[:200]!r} does not have an image extension"
            if is_array(image):
                cause += "; a .npy file counts as an image only if the dataset has `channels`"
            problems.append(Problem(str(path), number, cause, "files.unsupported_ext", True, image))
        elif not listing.exists(image):
            cause = f"{image} does not exist{bases_tried}"
            problems.append(Problem(str(path), number, cause, "files.missing_image", True, image))
        else:
            images.append(image)
    return FoundImages(images, problems)


def _resolve_at_best_base(written: list[str], bases: list[Location], listing: Listing) -> list[str]:
    at_first_base = _resolve(written, bases[0])
    stride = len(written) // _LINES_SAMPLED + 1
    if all(map(listing.exists, at_first_base[::stride])):
        return at_first_base
    options = [at_first_base]
    options += [_resolve(written, base) for base in bases[1:]]
    # CVAT starts every line with a `data` folder that its export lacks.
    options.append(_resolve(written, bases[0], without="data/"))
    return max(options, key=lambda paths: sum(map(listing.exists, paths)))


def _resolve(written: list[str], base: Location, without: str = "") -> list[str]:
    """Return absolute paths. Relative ones lose the prefix `without`, and start at `base`."""
    return [join(base, path.removeprefix(without)) for path in written]


def splits_by_name(names: list[str]) -> dict[str, list[str]]:
    """Sort folder or file names such as `train2017`, `valid` or `instances_val` into splits."""
    splits: dict[str, list[str]] = {}
    for name in sorted(names):
        words = {usual_split(word) for word in re.findall("[a-z]+", name.lower())}
        found = words & {"train", "val", "test", "trainval"}
        if len(found) == 1:
            splits.setdefault(found.pop(), []).append(name)
    return splits
