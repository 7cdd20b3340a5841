"""CVAT's own XML, "for images" and "for video", of a job, a task or a project."""

import re
from dataclasses import replace

from ....config import Config, splits_by_name
from ....config.description import SPLITS
from ....errors import DataError, LabelError
from ....io.file_names import stem_of
from ....io.listing import Listing
from ....io.locations import Location, folder_of, join, relative
from ...finding.label_sources import LabelSource, has_extension, starts_with
from ...labels.cycle_collector import collector_paused
from ..drawings import with_groups_joined
from ..listed import LabelFile, ListingFormat
from ..reader import SplitAnnotations
from .file import CvatFile, read_file

TASKS = ("detect", "segment", "pose", "obb", "semantic", "classify")

_ROOT = re.compile(rb"(?i)<annotations[^<]{0,999}<(?:version|meta|image|track|!--)")


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe a CVAT XML, or a folder with some in itself or in its split folders."""

    def splits_in(file: str) -> list[str]:
        try:
            splits = _splits_of_subsets(_read(file, listing)).values()
        except DataError:
            return []  # raised when its own split is opened
        return [split for split in dict.fromkeys(splits) if split in SPLITS]

    return _FORMAT.source.recognise(path, listing, splits_in)


def parse(config: Config, split: str) -> SplitAnnotations:
    """Read one split."""
    return with_groups_joined(config, _FORMAT.parse(config, split))


def _read(path: str, listing: Listing, keypoints: tuple[str, ...] = ()) -> CvatFile:
    """A project's one file names its splits, so it is read before there is a description."""
    with collector_paused():
        return listing.parsed((path, keypoints), lambda: read_file(path, listing.store, keypoints))


def _parse_file(config: Config, path: str) -> LabelFile:
    content = _read(path, config.listing, config.get("keypoints", tuple[str, ...], ()))
    split_of = _splits_of_subsets(content)
    images = join(folder_of(path), "images")
    subset_folders = config.listing.folders(images)
    # Subsets often name their images alike, so each name gets its subset's folder.
    names = [
        f"{each.split}/{each.image}" if each.split in subset_folders else each.image
        for each in content.frames
    ]
    if content.numbers_images:
        names = _images_in_order(config, path, names)
    frames = [
        replace(frame, image=name, split=split_of.get(frame.split, ""))
        for frame, name in zip(content.frames, names)
    ]
    return LabelFile(path, frames, content.problems, tuple(content.labels.classes), content.labels.skeleton())


def _images_in_order(config: Config, path: str, frames: list[str]) -> list[str]:
    """Return the image of each frame of a task that was made of image files. CVAT sorts them by name."""
    folder = folder_of(path)
    images = config.listing.images(join(folder, "images")) or config.listing.images(folder)
    if any(stem_of(image) == "frame_000000" for image in images):
        return frames  # they are named after their frames
    if len(images) != len(frames) or any("/" in frame for frame in frames):
        raise LabelError(
            f"{path} has tracks on {len(frames):,} image files, which it numbers and does not name, but "
            f'{len(images):,} lie beside it. Export it as "CVAT for images", which names them.',
            "labels.syntax",
        )
    return [relative(image, folder) for image in images]


def _splits_of_subsets(content: CvatFile) -> dict[str, str]:
    """Return the split of each subset, if a file has several and their names say so. Any other keeps its name."""
    subsets = list(dict.fromkeys(frame.split for frame in content.frames))
    named = {subset: split for split, names in splits_by_name(subsets).items() for subset in names}
    if len(subsets) < 2 or not named:
        return {}
    # CVAT calls the subset of a task that was given none `default`.
    return {subset: named.get(subset, "train" if subset in ("", "default") else subset) for subset in subsets}


_FORMAT = ListingFormat(
    LabelSource("cvat", has_extension(".xml"), starts_with(_ROOT)), _parse_file, has_rows=False
)
