"""Instance masks: one single-channel image in which each value above 0 is one object."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..config import Config, split_images
from ..errors import ConfigError, DataError, Problem
from ..io.file_names import stem_of
from ..io.images import Size, decode_values
from ..io.listing import Listing
from ..io.locations import Location
from ..io.paths import YOLO, TargetLayout
from ..samples.map_codecs import one_channel
from ..structures.columns import Ragged, Strings, concat, to_offsets
from ..structures.index import Files, Index, Objects, Schema
from ..structures.outlines import no_outlines
from . import map_files
from .common.label_files import has_target_folder, image_folders
from .common.pairing import Folder, pair

TASKS = ("segment", "detect")
_FOLDER = Folder("masks_dir", "masks", map_files.LOSSLESS, ("_mask", "", "_image"), image_suffix="_image")


@dataclass(frozen=True, eq=False)
class _Instances:
    """The objects in one mask."""

    values: NDArray[np.int64]  # (N,) each object's value in the mask
    boxes: NDArray[np.float64]  # (N, 4) xyxy, as fractions of the mask's size
    size: Size


_NO_INSTANCES = _Instances(np.zeros(0, np.int64), np.zeros((0, 4)), (1, 1))


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe a folder with `images` and `masks`, and no other targets."""
    config = Config(path, path, {"format": "instance_masks", **image_folders(path, listing)}, listing)
    if not has_target_folder(config, TargetLayout(("images",), "masks", ())):
        return None
    if has_target_folder(config, YOLO) or map_files.recognise(path, listing):
        return None
    return config


def tasks(config: Config, split: str) -> list[str]:
    """A bare folder's masks may as well hold classes, unless its files are named `..._image`."""
    is_bare_folder = config.source == config.root
    if not is_bare_folder:
        return ["segment"]
    images, _ = split_images(config, split)
    if all(stem_of(image).endswith("_image") for image in images):
        return ["segment"]
    return ["segment", "semantic"]


def read(config: Config, split: str, task: str) -> Index:
    """Read one split. Every mask is decoded once, for its boxes."""
    names = config.names or ("object",)
    if len(names) > 1:
        raise ConfigError(f"{config.source}: instance masks store no class, so `names` may have only one.")
    images, problems = split_images(config, split)
    masks = Files.at(pair(config, split, images, _FOLDER, problems), config.store)
    per_image = _find_all_instances(masks, images, problems)

    # The empty arrays give the columns their shape and type if there is no image.
    values = concat([_NO_INSTANCES.values] + [instances.values for instances in per_image])
    boxes = concat([_NO_INSTANCES.boxes] + [instances.boxes for instances in per_image])
    offsets = to_offsets([len(instances.values) for instances in per_image])
    columns = Objects(np.zeros(len(values), np.int32), boxes.astype(np.float32))
    objects = Ragged(columns, offsets)
    if task == "segment":
        mask_files = masks.take(objects.owners)
        columns = columns.replace(
            outlines=no_outlines(len(values)), mask_files=mask_files, mask_values=values
        )
        objects = objects.holding(columns)

    sizes = np.array([instances.size for instances in per_image], np.int32).reshape(-1, 2)
    files = Files.at(images, config.store)
    return Index(files, objects, Strings(masks.paths), Schema(task, names), tuple(problems), sizes=sizes)


def _find_all_instances(masks: Files, images: list[str], problems: list[Problem]) -> list[_Instances]:
    """Return the objects of each image. A mask that cannot be decoded has none, and adds to `problems`."""
    # Imported here, since it imports pycocotools, which recognising this format does not need.
    from ..samples.masks import value_boxes

    def find_instances(row: int) -> _Instances | DataError:
        name = masks.name(row)
        if not name:
            return _NO_INSTANCES
        try:
            mask = one_channel(decode_values(masks.read(row), name), name, "an instance mask")
        except DataError as error:
            return error
        height, width = mask.shape
        values, pixel_boxes = value_boxes(mask)
        return _Instances(values, pixel_boxes / (width, height, width, height), (width, height))

    per_image = []
    with ThreadPoolExecutor() as pool:
        for image, result in zip(images, pool.map(find_instances, range(len(images)))):
            if isinstance(result, DataError):
                problems.append(Problem(image, None, str(result), "targets.invalid", True, image))
                per_image.append(_NO_INSTANCES)
            else:
                per_image.append(result)
    return per_image
