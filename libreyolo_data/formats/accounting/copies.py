"""Images that links bring into a split a second time."""

import os
from collections import defaultdict

import numpy as np

from ...io.paths import Listing
from ...structures.index import Index


def without_copies(index: Index, listing: Listing) -> Index:
    """Return `index` without the samples that only repeat another one through a link.

    A link with a label file or a name of its own is there on purpose, and stays. So does a line that a list repeats.
    """
    images = list(index.images.paths)
    copies = []
    for rows in _same_files(images, listing, with_file_links=not index.label_files.filled.all()):
        rows.sort(key=lambda row: (not index.label_files[row], os.path.realpath(images[row]) != images[row]))
        kept = {_meaning(index, rows[0]): images[rows[0]]}
        for row in rows[1:]:
            is_bare = not index.label_files[row] and not index.schema.kind.is_whole_image
            original = images[rows[0]] if is_bare else kept.setdefault(_meaning(index, row), images[row])
            if images[row] != original and (index.label_files[rows[0]] or _same_name(images[row], original)):
                copies.append(row)
    if not copies:
        return index
    dropped = {images[row] for row in copies}
    problems = tuple(problem for problem in index.problems if problem.image not in dropped)
    return index.take(np.delete(np.arange(len(index)), copies)).replace(problems=problems)


def _same_name(image: str, other: str) -> bool:
    return os.path.basename(image) == os.path.basename(other)


def _meaning(index: Index, row: int) -> tuple[str, str, bytes]:
    """Return what two samples of one image file share if one merely repeats the other."""
    label_file = index.label_files[row]
    name = os.path.basename(index.images.paths[row])
    return name, label_file and os.path.realpath(label_file), index.objects[row].labels.tobytes()


def _same_files(images: list[str], listing: Listing, with_file_links: bool) -> list[list[int]]:
    """Return the groups of rows whose images are one file."""
    real_folders = {folder: os.path.realpath(folder) for folder in {i.rpartition(os.sep)[0] for i in images}}
    has_file_links = with_file_links and any(map(listing.linked_files, real_folders))
    if len(set(real_folders.values())) == len(real_folders) and not has_file_links:
        return []
    groups = defaultdict(list)
    for row, image in enumerate(images):
        folder, _, name = image.rpartition(os.sep)
        real = real_folders[folder] + os.sep + name
        if has_file_links and name in listing.linked_files(folder):
            # One step is enough for a link to a neighbour, and costs a tenth of resolving it in full.
            real = os.path.normpath(os.path.join(real_folders[folder], os.readlink(image)))
        groups[real].append(row)
    return [rows for rows in groups.values() if len(rows) > 1]
