"""The `images` of a COCO file: where each lies, and how large it is."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import DataError, DatasetNotFoundError, Problem
from ...io.file_names import fold
from ...io.listing import Listing
from ...io.locations import Location, join, prefix_of, split_location
from ...io.stores import Span
from ...structures.ahead import ahead, headers_ahead
from ...structures.index import Files
from .structure import ImageRecord

_LEADS_OUTSIDE = re.compile(r"/|\.\./|\w+:/")  # an absolute path, one that leads up, a drive or a URL


class Images(NamedTuple):
    """The N images of a file, in its order."""

    paths: list[str]
    sizes: NDArray[np.int32]  # (N, 2) width and height; 0 where they cannot be found out


def read_images(
    records: Sequence[ImageRecord],
    json_path: Location,
    folder: Location,
    listing: Listing,
    problems: list[Problem],
) -> Images:
    """Find the images that a JSON lists in `folder`, and add what is wrong with them to `problems`."""
    paths, missing = _locate(records, folder, listing)
    if len(missing) == len(paths):
        raise DatasetNotFoundError(
            f"None of the images in {json_path} is in {folder}; looked for {paths[0]}. Put them there, or name "
            f"their folder in a dataset YAML, as in `train: images` with `annotations: {{train: a.json}}`."
        )
    file = str(json_path)
    for path in missing:
        problems.append(Problem(file, None, f"{path} does not exist", "files.missing_image", True, path))
    problems += _duplicates(records, paths, file)

    sizes = np.array([(record.width or 0, record.height or 0) for record in records]).astype(np.int32)
    unmeasured = np.flatnonzero(~sizes.all(axis=1)).tolist()
    files = Files.at([paths[row] for row in unmeasured], listing.store)
    for row, number in zip(unmeasured, headers_ahead(files, range(len(unmeasured)))):
        try:
            sizes[row] = files.header(number).upright
        except DataError as error:
            cause = f"no size is given for {error}"
            problems.append(Problem(file, None, cause, "images.corrupt", True, paths[row]))
    return Images(paths, sizes)


def _locate(
    records: Sequence[ImageRecord], folder: Location, listing: Listing
) -> tuple[list[str], list[str]]:
    """Return the path of every image, and the paths among those that lead to no file."""
    prefix = prefix_of(folder)
    names = [record.file_name.replace("\\", "/") for record in records]
    # Joining and normalising every plain name would take longer than looking the files up.
    paths = [join(prefix, name) if "/" in name else prefix + name for name in names]
    absent = _absent_rows(paths, listing)
    if not absent:
        return paths, []
    for row in absent:
        # Among paths that work, one that does not is a missing image, unless it leads out of the dataset.
        if len(absent) == len(paths) or _LEADS_OUTSIDE.match(names[row]):
            paths[row] = find_moved(names[row], folder, listing) or paths[row]
    _correct_letter_case(paths, absent, listing)
    missing = [paths[row] for row in absent if not listing.exists(paths[row])]
    return paths, missing


def _absent_rows(paths: list[str], listing: Listing) -> list[int]:
    """Return the rows of the paths that lead to no file. A server that lists nothing is asked side by side."""

    def is_listed(path: str) -> bool:
        folder, name = split_location(path)
        return name in listing.files(folder)

    def request(rows: Sequence[int]) -> None:
        listing.store.request(Span(paths[row], 0, 1) for row in rows)

    unlisted = [row for row, path in enumerate(paths) if not is_listed(path)]
    return [row for row in ahead(unlisted, request) if not listing.exists(paths[row])]


def find_moved(name: str, folder: Location, listing: Listing) -> str | None:
    """Return the image in `folder` that a `file_name` ends in. Tools write the folders of their own machine."""
    parts = name.split("/")
    tails = (parts[start:] for start in range(1, len(parts)))
    candidates = [join(folder, *tail) for tail in tails if ".." not in tail]
    if len(parts) == 2:  # LVIS draws one split from both of COCO's folders, which lie side by side.
        candidates.append(join(folder.parent, name))
    return next(filter(listing.exists, candidates), None)


def _correct_letter_case(paths: list[str], rows: list[int], listing: Listing) -> None:
    """Give the missing images among `rows` the one unlisted file whose name differs only in letter case."""
    listed = set(paths)

    @cache
    def unlisted_by_folded_name(folder: str) -> dict[str, list[str]]:
        folder = listing.find_folder(folder)
        unlisted = defaultdict(list)
        for name in listing.files(folder):
            path = join(folder, name)
            if path not in listed:
                unlisted[fold(name)].append(path)
        return unlisted

    for row in rows:
        if listing.exists(paths[row]):
            continue
        folder, name = split_location(paths[row])
        matches = unlisted_by_folded_name(folder).get(fold(name), [])
        if len(matches) == 1:
            paths[row] = matches[0]


def _duplicates(records: Sequence[ImageRecord], paths: list[str], file: str) -> list[Problem]:
    """Return a fatal problem for each image that shares its id, or that has several."""
    problems = []
    path_of_id: dict[int | str, str] = {}
    for record, path in zip(records, paths):
        if record.id not in path_of_id:
            path_of_id[record.id] = path
            continue
        first = path_of_id[record.id]
        cause = f"{first} and {path} have the same id, {record.id!r}"
        for image in dict.fromkeys([first, path]):
            problems.append(Problem(file, None, cause, "coco.duplicate_id", True, image))

    if len(set(paths)) < len(path_of_id):
        seen: set[str] = set()
        for path in path_of_id.values():
            if path in seen:  # Each entry would train on the other's objects as background.
                cause = f"{path} is listed under several ids"
                problems.append(Problem(file, None, cause, "coco.duplicate_id", True, path))
            seen.add(path)
    return problems
