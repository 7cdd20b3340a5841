"""Instance masks: one single-channel image in which each value above 0 is one object."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ..config import Config, split_images
from ..errors import ConfigError, DataError, Problem
from ..io.images import decode_values
from ..io.paths import YOLO, Layout, Listing, stem_of
from ..samples.map_codecs import one_channel
from ..samples.masks import value_boxes
from ..structures.columns import Ragged, Strings, concat, to_offsets
from ..structures.index import Files, Index, Objects, Schema
from ..structures.outlines import no_outlines
from .common.label_files import has_target_folder, image_folders
from .common.pairing import Folder, pair
from .map_files import LOSSLESS
from .map_files import recognise as recognise_maps

TASKS = ("segment", "detect")
_FOLDER = Folder("masks_dir", "masks", LOSSLESS, ("_mask", "", "_image"), image_suffix="_image")


def recognise(path: Path) -> Config | None:
    """Describe a folder with `images` and `masks`, and no other targets."""
    listing = Listing()
    config = Config(path, path, {"format": "instance_masks", **image_folders(path, listing)}, listing)
    has_masks = has_target_folder(config, Layout(("images",), "masks", ()))
    return config if has_masks and not has_target_folder(config, YOLO) and not recognise_maps(path) else None


def tasks(config: Config, split: str) -> list[str]:
    """A bare folder's masks may as well hold classes, unless its files are named `..._image`."""
    is_clear = config.source != config.root or all(
        stem_of(image).endswith("_image") for image in split_images(config, split)[0]
    )
    return ["segment"] if is_clear else ["segment", "semantic"]


def read(config: Config, split: str, task: str) -> Index:
    """Read one split. Every mask is decoded once, for its boxes."""
    names = config.names or ("object",)
    if len(names) > 1:
        raise ConfigError(f"{config.source}: instance masks store no class, so `names` may have only one.")
    images, problems = split_images(config, split)
    files = Files.at(pair(config, split, images, _FOLDER, problems))

    def scan(row: int) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]] | DataError:
        try:
            values = (
                decode_values(files.read(row), files.name(row))
                if files.name(row)
                else np.zeros((1, 1), np.uint8)
            )
            values = one_channel(values, files.name(row), "an instance mask")
        except DataError as error:
            return error
        return *value_boxes(values), values.shape[::-1]

    scans: list[tuple[np.ndarray, np.ndarray, tuple[int, ...]]] = [
        (np.zeros(0, np.int64), np.zeros((0, 4)), (1, 1))
    ] * len(images)
    with ThreadPoolExecutor() as pool:
        for row, result in enumerate(pool.map(scan, range(len(images)))):
            if isinstance(result, DataError):
                problems.append(Problem(images[row], None, str(result), "targets.invalid", True, images[row]))
            else:
                scans[row] = result
    values = concat([np.zeros(0, np.int64), *(scan[0] for scan in scans)])
    boxes = concat([np.zeros((0, 4)), *(scan[1] / (scan[2] * 2) for scan in scans)])
    objects = Ragged(
        Objects(np.zeros(len(values), np.int32), boxes.astype(np.float32)),
        to_offsets([len(scan[0]) for scan in scans]),
    )
    if task == "segment":
        stored = {
            "outlines": no_outlines(len(values)),
            "mask_files": files.take(objects.owners),
            "mask_values": values,
        }
        objects = objects.holding(objects.values.replace(**stored))
    sizes = np.array([scan[2] for scan in scans], np.int32).reshape(-1, 2)
    return Index(
        Files.at(images), objects, Strings(files.paths), Schema(task, names), tuple(problems), sizes=sizes
    )
