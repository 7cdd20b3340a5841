"""Opening one split of a described dataset: reading it, accounting for its labels and validating them."""

import os
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from ..config import Config, usual_split
from ..errors import ConfigError, LabelError
from ..io.listing import Listing
from ..io.locations import folder_of, join, name_of, prefix_of, split_location
from ..io.stores import ByteStore
from ..structures.index import Index
from .accounting.leftovers import account, lack_of_objects
from .accounting.unread import boxes_as_masks
from .labels.validation import OnError, validate_labels
from .pixel_ranges import with_pixel_ranges
from .registry import FORMATS, candidate_formats, format_name, format_of
from .unlabelled import with_described_regions

_KEYS_OF_TASK = {"panoptic": "`annotations` and `panoptic_dir`", "semantic": "`names` and `masks_dir`"}


def open_index(
    config: Config,
    task: str,
    split: str,
    *,
    on_error: OnError = "raise",
    crowds: bool = False,
    exif: Literal["upright", "ignore"] = "upright",
) -> Index:
    """Read one split and make it ready for use. `config` comes from `describe` or `prepare`."""
    if on_error not in ("raise", "skip") or exif not in ("upright", "ignore"):
        raise ValueError('on_error must be "raise" or "skip", and exif "upright" or "ignore".')
    split = usual_split(split)
    if exif == "ignore":
        config = replace(config, ignores_exif=True)
    where = f"`{split}` of {config.source}"
    index = validate_labels(read_index(config, split, task), on_error, where)
    if not config.may_lack_objects and (lack := lack_of_objects(index, config.own_split(split), crowds)):
        raise LabelError(f"{where} cannot be used: {lack}.", "labels.no_objects")
    objects = index.objects.values
    if objects.crowds is not None and not crowds:
        objects = objects.replace(ignored=objects.crowds)
        index = index.replace(objects=index.objects.holding(objects))
    if exif == "ignore":
        index = index.replace(as_stored=np.ones(len(index), bool))
    return index


def read_index(config: Config, split: str, task: str) -> Index:
    """Read one split as it is written, and account for what is not read. Nothing is clipped or refused yet."""
    if "sources" in config.keys:  # these were accounted for when they were split
        from . import selection

        read = partial(selection.read, config, read_split=partial(_read_with_regions, task=task))
        return with_described_regions(config, split, read(split), read)
    index = _read(config, split, task)
    if not format_of(config).lists_images:
        index = without_copies(index, config.listing)
    if index.schema.task == "segment":
        index = _with_note_of_boxes(config, index)
    index = account(config, split, index)
    index = with_pixel_ranges(index, config)
    return with_described_regions(config, split, index, partial(_read, config, task=task))


def _read_with_regions(config: Config, split: str, task: str) -> Index:
    read = partial(_read, config, task=task)
    return with_described_regions(config, split, read(split), read)


def _read(config: Config, split: str, task: str) -> Index:
    if task in ("segment", "detect") and _has_only_masks(config, split):
        return FORMATS["instance_masks"].reader.read(config, split, task)
    carried: list[str] = []
    for candidate in candidate_formats(config):
        if task in candidate.reader.TASKS:
            return candidate.reader.read(config, split, task)
        carried += candidate.reader.TASKS
    message = f"{config.source} cannot be read for the task {task!r}, only for {', '.join(carried)}."
    if task in _KEYS_OF_TASK:
        message += f" That task needs a YAML with {_KEYS_OF_TASK[task]}."
    raise ConfigError(message)


def _has_only_masks(config: Config, split: str) -> bool:
    """Whether a YAML that names no format has a folder of masks, and no text labels to take objects from."""
    if "masks_dir" not in config.keys or format_name(config) != "yolo":
        return False
    return not FORMATS["yolo"].reader.tasks(config, split)


def _with_note_of_boxes(config: Config, index: Index) -> Index:
    """Return `index` with a problem if rows of boxes stand in for some of its masks."""
    from_polygon = index.objects.values.from_polygon
    if from_polygon is None:
        return index  # the other formats' readers know which of their objects have no mask
    found = boxes_as_masks(str(config.source), int(np.count_nonzero(~from_polygon)), len(from_polygon))
    return index.replace(problems=(*index.problems, *found))


class _Meaning(NamedTuple):
    """What two samples of one image file share if one merely repeats the other."""

    name: str
    label_file: str  # with its links followed
    classes: bytes


def without_copies(index: Index, listing: Listing) -> Index:
    """Return `index` without the samples that only repeat another one through a link.

    A link with a label file or a name of its own is there on purpose, and stays. So does a line that a list repeats.
    """
    images = list(index.images.paths)
    has_bare_images = not index.label_files.filled.all()
    copies = []
    for rows in _same_files(images, listing, with_file_links=has_bare_images):
        copies += _copies_among(rows, images, index, listing.store)
    if not copies:
        return index
    dropped = {images[row] for row in copies}
    problems = tuple(problem for problem in index.problems if problem.image not in dropped)
    kept = np.delete(np.arange(len(index)), copies)
    return index.take(kept).replace(problems=problems)


def _copies_among(rows: list[int], images: list[str], index: Index, store: ByteStore) -> list[int]:
    """Return those of the `rows` of one image file that add nothing to the others."""

    def preference(row: int) -> tuple[bool, bool]:
        is_bare = not index.label_files[row]
        is_link = store.real_path(images[row]) != images[row]
        return is_bare, is_link

    best, *others = sorted(rows, key=preference)
    image_with = {_meaning(index, best, store): images[best]}
    copies = []
    for row in others:
        if index.label_files[row] or index.schema.kind.is_whole_image:
            original = image_with.setdefault(_meaning(index, row, store), images[row])
        else:
            original = images[best]
        if images[row] == original:
            continue
        if index.label_files[best] or name_of(images[row]) == name_of(original):
            copies.append(row)
    return copies


def _meaning(index: Index, row: int, store: ByteStore) -> _Meaning:
    label_file = index.label_files[row]
    return _Meaning(
        name=name_of(index.images.paths[row]),
        label_file=store.real_path(label_file) if label_file else "",
        classes=index.objects[row].labels.tobytes(),
    )


def _same_files(images: list[str], listing: Listing, with_file_links: bool) -> list[list[int]]:
    """Return the groups of rows whose images are one file."""
    folders = {folder_of(image) for image in images}
    real_folders = {folder: listing.store.real_path(folder) for folder in folders}
    has_folder_links = len(set(real_folders.values())) < len(folders)
    has_file_links = with_file_links and any(map(listing.linked_files, folders))
    if not has_folder_links and not has_file_links:
        return []
    groups = defaultdict(list)
    for row, image in enumerate(images):
        folder, name = split_location(image)
        real = prefix_of(real_folders[folder]) + name
        if has_file_links and name in listing.linked_files(folder):
            # One step is enough for a link to a neighbour, and costs a tenth of resolving it in full.
            real = join(real_folders[folder], os.readlink(image))
        groups[real].append(row)
    return [rows for rows in groups.values() if len(rows) > 1]
