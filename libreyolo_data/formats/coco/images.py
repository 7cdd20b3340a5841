"""The `images` of a COCO file: where each lies, and how large it is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...config import Config
from ...config.image_finder import ImageFinder
from ...errors import DataError, DatasetNotFoundError, Problem
from ...io.locations import Location
from ...structures.index import Files
from ...structures.prefetch import headers_ahead
from .structure import ImageRecord


class Images(NamedTuple):
    """The N images of a file, in its order."""

    paths: list[str]
    sizes: NDArray[np.int32]  # (N, 2) width and height; 0 where they cannot be found out


def image_finder(config: Config, json_path: Location, folder: Location) -> ImageFinder:
    """Return what finds a file's images in `folder`. LVIS names those of the folder beside it too."""
    return ImageFinder(config, json_path, [folder], is_confined=True, starts=[folder.parent])


def read_images(
    config: Config,
    records: Sequence[ImageRecord],
    json_path: Location,
    folder: Location,
    problems: list[Problem],
) -> Images:
    """Find the images that a JSON lists in `folder`, and add what is wrong with them to `problems`."""
    found = image_finder(config, json_path, folder).find([record.file_name for record in records])
    paths = [image if isinstance(image, str) else str(image.image) for image in found]
    missing = [image for image in found if isinstance(image, Problem)]
    if len(missing) == len(paths):
        raise DatasetNotFoundError(
            f"None of the images in {json_path} is in {folder}; looked for {paths[0]}. Put them there, or name "
            f"their folder in a dataset YAML, as in `train: images` with `annotations: {{train: a.json}}`."
        )
    file = str(json_path)
    problems += missing
    problems += _duplicates(records, paths, file)

    sizes = np.array([(record.width or 0, record.height or 0) for record in records]).astype(np.int32)
    unmeasured = np.flatnonzero(~sizes.all(axis=1)).tolist()
    files = Files.at([paths[row] for row in unmeasured], config.store)
    for row, number in zip(unmeasured, headers_ahead(files, range(len(unmeasured)))):
        try:
            sizes[row] = files.header(number).upright
        except DataError as error:
            cause = f"no size is given for {error}"
            problems.append(Problem(file, None, cause, "images.corrupt", True, paths[row]))
    return Images(paths, sizes)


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
