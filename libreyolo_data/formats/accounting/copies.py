"""Images that links bring into a split a second time."""

import os
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ...io.listing import Listing
from ...io.locations import folder_of, join, name_of, prefix_of, split_location
from ...io.stores import ByteStore
from ...structures.index import Index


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
