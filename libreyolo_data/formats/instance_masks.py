"""A folder of images beside one of masks. What the masks hold says what they mean.

In a mask that numbers its objects, each value above 0 is one. A two-valued mask shows a background and one class,
and its objects are its connected regions.
"""

import itertools
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ..config import Config, split_images, splits_by_name
from ..config.description import resolved_once
from ..errors import ConfigError, DataError, LabelError, Problem
from ..io.file_names import stem_of
from ..io.images import Size, read_header
from ..io.images.colours import distinct
from ..io.listing import Listing
from ..io.locations import Location, parts_of
from ..io.paths import YOLO, TargetLayout
from ..reading.map_codecs import ClassCodec, decode_mask, one_channel
from ..reading.masks import connected_regions, value_boxes
from ..reading.scanning import Allowance, in_threads
from ..structures.columns import Ragged, Strings, concat, to_offsets
from ..structures.index import Files, Index, Objects, Schema
from ..structures.outlines import no_outlines
from . import map_files
from .accounting.label_signs import is_label_folder
from .finding.label_files import has_other_labels, has_target_folder, image_folders, of_other_splits
from .finding.pairing import Pairing, TargetFolder, pair_targets
from .masks import (
    FOREGROUNDS,
    MASKS_SAMPLED,
    MaskSample,
    class_codec,
    declares_values,
    numbered_classes,
    read_legend,
    semantic_index,
)
from .yolo import reader as yolo_reader

TASKS = ("segment", "detect", "semantic")
_IMAGE_FOLDERS = ("images", "image", "imgs", "img")
_TWO_CLASSES = ("background", "object")
_IF_NOT_TWO_VALUED = (
    "The masks that were sampled on opening have two values. List the classes as `names` in a YAML."
)


@dataclass(frozen=True, eq=False)
class _Instances:
    """The objects in one mask."""

    values: NDArray[np.int64]  # (N,) each object's value in the mask
    boxes: NDArray[np.float64]  # (N, 4) xyxy, as fractions of the mask's size
    size: Size
    rles: list[str] = field(default_factory=list)  # each object's run lengths, if it is a region


_NO_INSTANCES = _Instances(np.zeros(0, np.int64), np.zeros((0, 4)), (1, 1))


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe a folder with `images` and `masks`, or with folders of such meaning, and no other targets."""
    config = Config(path, path, {"format": "instance_masks", **image_folders(path, listing)}, listing)
    if has_target_folder(config, TargetLayout(("images",), "masks", ())):
        return None if has_target_folder(config, YOLO) or map_files.recognise(path, listing) else config

    guesses = _guesses(path, listing)
    if not guesses or has_other_labels(path, listing):
        return None
    if yolo_reader.recognise(path, listing) or map_files.recognise(path, listing):
        return None
    guesses = list(filter(_holds_masks, guesses))
    return guesses[0] if len(guesses) == 1 else None


def _guesses(path: Location, listing: Listing) -> list[Config]:
    """Return a description for each pair of folders such as `image` and `label`, in `path` or in its splits."""
    splits = splits_by_name(listing.folders(path))
    parents = [path, *(path / name for names in splits.values() for name in names)]
    folders = [parent / name for parent in parents for name in listing.forgiving().folders(parent)]
    image_names = {folder.name for folder in folders if folder.name.lower() in _IMAGE_FOLDERS}
    if not image_names:
        return []
    label_folders = [folder for folder in folders if is_label_folder(folder.name)]
    mask_names = {folder.name for folder in label_folders if _starts_with_images(folder, listing.forgiving())}
    guesses = []
    for images, masks in itertools.product(image_names, mask_names):
        keys = {"format": "instance_masks", **image_folders(path, listing, images), "masks_dir": masks}
        guesses.append(Config(path, path, keys, listing))
    return guesses


def _starts_with_images(folder: str, listing: Listing) -> bool:
    """Whether there are images in the first folder that has files, of `folder` and those below it."""
    return bool(listing.image_names(next(filter(listing.files, listing.tree(folder)), folder)))


def _holds_masks(guess: Config) -> bool:
    """Whether most images of the first split have a file in the guessed folder, and those files look like masks."""
    split = next(iter(guess.splits), "train")
    try:
        pairing = _pairing(guess, split)
    except DataError:
        return False
    if 2 * pairing.count_paired() <= len(pairing.images):
        return False
    sample = _sample(guess, split)
    return any(sample.seen) and ((sample.is_two_valued and 0 in sample.seen) or _are_ids(sample.seen))


def tasks(config: Config, split: str) -> list[str]:
    """Return the tasks that the masks fit. Where they have several values, those may be objects or classes."""
    if config.names:
        return ["segment"] if len(config.names) == 1 else ["semantic"]
    sample = _sample(config, split)
    if any(sample.seen) and sample.is_two_valued:
        return ["semantic"]
    images, _ = split_images(config, split)
    if config.source != config.root or all(stem_of(image).endswith("_image") for image in images):
        return ["segment"]
    if not any(sample.seen):
        return ["semantic"]  # they are in colour, or reading them says what is wrong
    if not read_legend(config).names and not _are_ids(sample.seen):
        raise _unknown_values_error(config, sample.seen)
    return ["segment", "semantic"]


def read(config: Config, split: str, task: str) -> Index:
    """Read one split."""
    images, problems = split_images(config, split)
    masks = Files.at(pair_targets(config, split, _pairing(config, split), problems), config.store)
    if task != "semantic":
        return _read_objects(config, split, task, images, masks, problems)
    names, codec = _classes(config, split, masks)
    return semantic_index(Files.at(images, config.store), masks, names, codec, problems)


@resolved_once
def _pairing(config: Config, split: str) -> Pairing:
    entries = config.splits.get(config.own_split(split), [])
    parts = [part for entry in entries for part in parts_of(entry)]
    source = next((part for name in _IMAGE_FOLDERS for part in parts if part.lower() == name), "images")
    folder = TargetFolder("masks_dir", "masks", map_files.LOSSLESS, ("_mask", "", "_image"), source, "_image")
    images, _ = split_images(config, split)
    return map_files.search_masks(config, split, images, folder)


def _masks_of(config: Config, split: str) -> Files:
    return Files.at(_pairing(config, split).found(), config.store)


def _all_masks(config: Config, split: str) -> list[Files]:
    """Return the masks of each split that can be read, since a value means the same in all."""
    return [_masks_of(config, split), *of_other_splits(config, split, partial(_masks_of, config))]


@resolved_once
def _sample(config: Config, split: str) -> MaskSample:
    """Return the values of a spread of each split's masks, or of all masks if those are blank."""
    splits = _all_masks(config, split)
    sample = MaskSample(ClassCodec(()))
    sample.add(splits, MASKS_SAMPLED)
    if sample.seen == {0}:
        sample.add(splits)
    return sample


def _are_ids(values: set[int]) -> bool:
    """Whether mask values count up from 0, as ids do. Shades of grey lie far apart, or run up into white."""
    if not all(isinstance(value, int) and value >= 0 for value in values):
        return False
    has_soft_edges = max(values) == 255 and 254 in values
    return max(values - set(FOREGROUNDS), default=0) < 2 * len(values) and not has_soft_edges


def _unknown_values_error(config: Config, values: set[int]) -> ConfigError:
    listed = sorted(values)[:10]
    mapping = {value: number for number, value in enumerate(listed)}
    with_mapping = replace(config, keys={**config.keys, "label_mapping": mapping})
    advice = with_mapping.how_to_add("names", [f"class_{number}" for number in mapping.values()])
    return ConfigError(
        f"{config.source}: the masks hold values such as {listed}, and nothing says what those mean. If each is "
        f'one object, pass task="segment". If they are classes, name them, and say which value is which, as in '
        f"`label_mapping: {mapping}`. {advice}"
    )


def _classes(config: Config, split: str, masks: Files) -> tuple[tuple[str, ...], ClassCodec]:
    """Return the names of the classes, and what the values of the split's masks mean."""
    names = config.names or read_legend(config).names
    if not names:
        sample = _sample(config, split)
        if not any(sample.seen) and sample.first_error:
            raise sample.first_error
        if sample.is_two_valued and any(sample.seen) and not declares_values(config):
            foregrounds = [(value, 1) for value in sorted(sample.seen - {0})]
            return _TWO_CLASSES, ClassCodec(((0, 0), *foregrounds), advice=_IF_NOT_TWO_VALUED)
        if not sample.is_two_valued and not _are_ids(sample.seen):
            raise _unknown_values_error(config, sample.seen)
        names = _TWO_CLASSES if sample.is_two_valued else numbered_classes(_all_masks(config, split))
    return names, class_codec(config, split, names, masks, partial(_masks_of, config))


def _are_two_valued(config: Config, split: str) -> bool:
    """Whether the masks number no objects."""
    splits = _all_masks(config, split)
    sample = MaskSample(ClassCodec(()))
    if not all(sample.is_two_valued for _ in sample.read(splits, MASKS_SAMPLED)):
        return False
    if max(sample.seen, default=0) > 1:
        return True
    # A 1 may be the first object of images that seldom have a second, which only all the masks can show.
    large = [files for files in splits if len(files) >= MASKS_SAMPLED]
    return all(sample.is_two_valued for _ in sample.read(large))


def _read_objects(
    config: Config, split: str, task: str, images: list[str], masks: Files, problems: list[Problem]
) -> Index:
    """Return the objects in the masks. Every mask is decoded, for its boxes."""
    are_regions = _are_two_valued(config, split)
    names = config.names or _TWO_CLASSES[1:]
    if are_regions and len(names) == 2:
        names = names[1:]  # the first is the background
    if len(names) > 1:
        raise ConfigError(f"{config.source}: instance masks store no class, so `names` may have only one.")
    per_image = _find_all_instances(masks, are_regions, images, problems)

    # The empty arrays give the columns their shape and type if there is no image.
    values = concat([_NO_INSTANCES.values] + [instances.values for instances in per_image])
    boxes = concat([_NO_INSTANCES.boxes] + [instances.boxes for instances in per_image])
    offsets = to_offsets([len(instances.values) for instances in per_image])
    columns = Objects(np.zeros(len(values), np.int32), boxes.astype(np.float32))
    objects = Ragged(columns, offsets)
    if task == "segment":
        if are_regions:
            columns = columns.replace(rles=Strings(rle for instances in per_image for rle in instances.rles))
        else:
            columns = columns.replace(mask_files=masks.take(objects.owners), mask_values=values)
        objects = objects.holding(columns.replace(outlines=no_outlines(len(values))))

    sizes = np.array([instances.size for instances in per_image], np.int32).reshape(-1, 2)
    files = Files.at(images, config.store)
    return Index(files, objects, masks.paths, Schema(task, names), tuple(problems), sizes=sizes)


def _find_all_instances(
    masks: Files, are_regions: bool, images: list[str], problems: list[Problem]
) -> list[_Instances]:
    """Return the objects of each image. A mask that cannot be decoded has none, and adds to `problems`."""

    allowance = Allowance()

    def find_instances(row: int) -> _Instances | DataError:
        if not masks.name(row):
            return _NO_INSTANCES
        try:
            data = masks.read(row)
            with allowance.for_image(read_header(data, masks.name(row))):
                return _instances(data, masks.name(row), are_regions)
        except DataError as error:
            return error

    per_image = []
    for image, result in zip(images, in_threads(find_instances, range(len(images)))):
        if isinstance(result, DataError):
            problems.append(Problem(image, None, str(result), "targets.invalid", True, image))
            per_image.append(_NO_INSTANCES)
        else:
            per_image.append(result)
    return per_image


def _instances(data: bytes, name: str, are_regions: bool) -> _Instances:
    mask = one_channel(decode_mask(data, name), name, "an instance mask")
    height, width = mask.shape
    scale = (width, height, width, height)
    if not are_regions:
        if name.lower().endswith(map_files.JPEG):
            raise LabelError(
                f"{name}: the other masks number their objects, which JPEG cannot. Export it as PNG."
            )
        values, boxes = value_boxes(mask)
        return _Instances(values, boxes / scale, (width, height))
    found = distinct(mask)
    if np.count_nonzero(found) > 1:
        raise LabelError(f"{name}: has the values {found[:10].tolist()}, but the other masks have only two.")
    boxes, rles = connected_regions(mask > 0)
    return _Instances(np.ones(len(rles), np.int64), boxes / scale, (width, height), rles)
