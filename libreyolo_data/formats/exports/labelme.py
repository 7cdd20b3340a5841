"""labelme: one JSON file for each image, beside it or in a folder that mirrors `images`."""

import itertools
import re

from ...config import Config, splits_by_name
from ...errors import DatasetNotFoundError
from ...io.embedded import with_extractor
from ...io.listing import Listing
from ...io.locations import Location, join, parts_of
from ...io.paths import TargetLayout
from ..accounting.label_signs import is_label_folder, is_prediction, parallel_folders
from ..accounting.orphans import orphan_problems, unpaired_images
from ..common.label_files import image_folders
from ..common.named import EMPTY
from ..common.names_files import gather_names
from .labelme_file import EmbeddedImages, read_files
from .labelme_images import Pairing
from .projects import Labelled, Signature, gather
from .records import Records

TASKS = ("detect", "segment", "pose", "obb", "semantic", "classify")

# The embedded image may come before all else.
_KEYS = re.compile(rb'"imageData"\s*:|"shapes"\s*:\s*\[\s*(?:\]|\{.{0,999}?"points")', re.DOTALL)
_SIGNATURE = Signature("labelme", ".json", _KEYS)
_BESIDE = TargetLayout((), "", (".json",), beside=True)
_NO_CLASSES = ("__ignore__", "_background_")  # labelme's `labels.txt` starts with these
_FOLDERS_SEARCHED = 8
_FILES_SEARCHED = 3  # of each folder


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe one labelme file, or a folder with some."""
    if listing.store.is_file(path):
        if not _SIGNATURE.fits(str(path), listing.store):
            return None
        return Config(path, path.parent, {"format": "labelme", "train": path.name}, listing, any_split=True)

    def is_labelled(entry: str) -> bool:
        return any(_has_files(top, listing) for top in _label_trees(path / entry, listing))

    in_images = image_folders(path, listing)
    named = splits_by_name(listing.folders(path))
    if len(named) == 1 and _has_files(str(path), listing, depth=1):
        named = {}
    for splits in (in_images, named, {"train": ["."]}):
        if any(is_labelled(entry) for entries in splits.values() for entry in entries):
            return Config(path, path, {"format": "labelme", **splits}, listing)
    return None


def _has_files(top: str, listing: Listing, depth: int = 2) -> bool:
    """Whether the first JSON files in a folder, or in the first folders in it, are labelme's."""
    listing = listing.forgiving()
    names = sorted(name for name in listing.files(top) if name.lower().endswith(".json"))
    for name in names[:: len(names) // _FILES_SEARCHED + 1]:
        if _SIGNATURE.fits(join(top, name), listing.store):
            return True
    below = [name for name in listing.folders(top) if not is_prediction(name)][:_FOLDERS_SEARCHED]
    return depth > 1 and any(_has_files(join(top, name), listing, depth - 1) for name in below)


def _label_trees(entry: str, listing: Listing) -> list[str]:
    """Return a split's folder, and those that have a name such as `labels` in place of its `images`."""
    parts = parts_of(entry.lower())
    trees = [entry]
    for position in (len(parts) - 1, len(parts) - 2):
        if parts[position] == "images":
            trees += [
                path for name, path in parallel_folders(entry, position, listing) if is_label_folder(name)
            ]
    return trees


def parse(config: Config, split: str) -> Records:
    """Read one split."""
    images, paths = _split_files(config, split)
    files, problems = read_files(paths, config.store)
    if images and not files and config.own_split(split) != "test":
        raise DatasetNotFoundError(
            f"{config.source}: no image of `{split}` has a labelme file, such as {images[0]}."
        )

    pairing = Pairing(config.listing, images, paths)
    labelled = []
    orphans = []
    for file in files:
        if image := pairing.image_of(file):
            labelled.append(Labelled(image, file.path, file.drawing))
        else:
            orphans.append(file.path)
    records = gather(config, labelled)
    records.problems += problems + orphan_problems(orphans)
    if pairing.has_embedded:
        records.store = with_extractor(config.store, "labelme", EmbeddedImages())

    bare = set(images).difference(records.images)
    for image in sorted(bare):
        records.add(image, "", EMPTY)
    if orphans and bare:
        records.problems += unpaired_images(images, bare, orphans, _BESIDE, config.listing)
    records.names = tuple(name for name in gather_names(config, _BESIDE) if name not in _NO_CLASSES)
    return records


def _split_files(config: Config, split: str) -> tuple[list[str], list[str]]:
    """Return the images and the JSON files of a split."""
    images = []
    paths = []
    for entry in map(str, config.entries(split)):
        if config.store.is_file(entry):
            paths.append(entry)
        elif config.store.is_folder(entry):
            images += config.listing.images(entry)
            walks = (config.listing.walk(top) for top in _label_trees(entry, config.listing))
            paths += sorted(path for path in itertools.chain(*walks) if path.lower().endswith(".json"))
        else:
            raise DatasetNotFoundError(f"{config.source}: `{split}` names {entry}, which does not exist.")
    return images, list(dict.fromkeys(paths))
