"""From a split's entries (folders, lists, patterns and single files) to its images."""

import os
from typing import NamedTuple

from ..errors import DatasetNotFoundError, EmptySplitError, ImageError, Problem
from ..io.file_names import is_array
from ..io.images import read_header
from ..io.listing import Listing
from ..io.locations import Location, absolute, common_folder, name_of
from ..io.text import read_lines
from .description import Config, resolved_once
from .image_finder import ImageFinder
from .moved import moved_hint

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
            return read_image_list(config, entry)
        if config.listing.images_among([entry.name]):
            return FoundImages([path], [])
    if "*" in path:
        return FoundImages(config.listing.images_among(config.matches(path)), [])
    if not config.exists(entry):
        # In double quotes, YAML reads the `\t` of `images\train` as a tab.
        hint = moved_hint(config) if path.isprintable() else " Put a Windows path in single quotes."
        raise DatasetNotFoundError(f"{config.source}: `{split}` names {entry}, which does not exist.{hint}")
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


def read_image_list(config: Config, path: Location) -> FoundImages:
    """Read one image path per line."""
    lines = read_lines(path, store=config.store)
    numbers = [number for number, _ in lines]
    names = _without_cvats_folder([image_in_line(line) for _, line in lines], path.parent, config.listing)
    # Darknet's paths start wherever it was run.
    is_darknet = str(config.keys.get("format")).lower() == "darknet"
    starts = [config.root.parent, os.getcwd()] if is_darknet else []
    finder = ImageFinder(config, path, starts=starts, follows_urls=True)

    images = []
    problems = []
    for number, name, image in zip(numbers, names, finder.find(names, numbers)):
        file = image if isinstance(image, str) else str(image.image)
        if not config.listing.images_among([file]):
            cause = f"{name[:200]!r} does not have an image extension"
            if is_array(file):
                cause += "; a .npy file counts as an image only if the dataset has `channels`"
            problems.append(Problem(str(path), number, cause, "files.unsupported_ext", True, file))
        elif isinstance(image, Problem):
            problems.append(image)
        else:
            images.append(image)
    if finder.moved_to and not config.is_moved:
        cause = f"names paths that do not exist; using the images in {common_folder(sorted(finder.moved_to))}"
        problems.append(Problem(str(path), None, cause, "files.moved"))
    return FoundImages(images, problems)


def image_in_line(line: str) -> str:
    """Return the image that a line of a list names. PaddleDetection writes its XML file after it."""
    return (line.rsplit(maxsplit=1)[0] if line.endswith(".xml") else line).strip('"')


def _without_cvats_folder(names: list[str], folder: Location, listing: Listing) -> list[str]:
    """CVAT starts every line with a `data` folder that its export lacks."""
    if "data" in listing.folders(folder) or not all(name.startswith(("data/", "data\\")) for name in names):
        return names
    shorter = [name[len("data/") :] for name in names]
    return shorter if any(listing.exists(absolute(name, folder)) for name in shorter[:100]) else names
