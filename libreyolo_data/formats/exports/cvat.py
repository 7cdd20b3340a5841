"""CVAT's own XML, "for images" and "for video", of a job, a task or a project."""

import re
import weakref
from collections.abc import Iterator

from ...config import Config, splits_by_name
from ...errors import LabelError, Problem
from ...io.listing import Listing
from ...io.locations import Location, folder_of, join, parts_of
from ..common.cycle_collector import collector_paused
from .cvat_file import CvatFile, Frame, read_file
from .images import ImageFinder
from .projects import (
    Labelled,
    ProjectFile,
    Signature,
    describe_project,
    gather,
    is_taken,
    project_files,
    unlisted_images,
)
from .records import Records

TASKS = ("detect", "segment", "pose", "obb", "semantic", "classify")

_ROOT = re.compile(rb"(?i)<annotations[^<]{0,999}<(?:version|meta|image|track|!--)")
_SIGNATURE = Signature("cvat", ".xml", _ROOT)
# A project's one file serves all splits, and names them.
_FILES: "weakref.WeakKeyDictionary[Listing, dict[object, CvatFile]]" = weakref.WeakKeyDictionary()


def recognise(path: Location, listing: Listing) -> Config | None:
    """Describe a CVAT XML, or a folder with some in itself or in its split folders."""

    def splits_in(file: str) -> list[str]:
        return list(dict.fromkeys(filter(None, _splits_of_subsets(_read(file, listing)).values())))

    return describe_project(path, listing, _SIGNATURE, splits_in)


def parse(config: Config, split: str) -> Records:
    """Read one split."""
    labelled: list[Labelled] = []
    problems: list[Problem] = []
    names: dict[str, None] = {}
    skeletons = set()
    for file in project_files(config, split, _SIGNATURE):
        content = _read(file.path, config.listing, config.get("keypoints", tuple[str, ...], ()))
        labelled += _labelled(config, config.own_split(split), file, content)
        problems += content.problems
        problems += _subsets_left_out(file, content)
        names |= dict.fromkeys(content.labels.classes)
        skeletons.add(content.labels.skeleton())
    skeletons.discard(None)
    if len(skeletons) > 1:
        raise LabelError(
            f"{config.source}: the files of `{split}` have different skeletons. Export them as one project."
        )

    records = gather(config, labelled)
    records.problems += [*problems, *unlisted_images(config, split, labelled)]
    records.names = tuple(names)
    records.skeleton = next(iter(skeletons), None)
    return records


def _read(path: str, listing: Listing, keypoints: tuple[str, ...] = ()) -> CvatFile:
    files = _FILES.setdefault(listing, {})
    if (path, keypoints) not in files:
        with collector_paused():
            files[path, keypoints] = read_file(path, listing.store, keypoints)
    return files[path, keypoints]


def _splits_of_subsets(content: CvatFile) -> dict[str, str | None]:
    """Return the split of each subset, if a file has several and their names say so."""
    subsets = list(dict.fromkeys(frame.subset for frame in content.frames))
    named = {subset: split for split, names in splits_by_name(subsets).items() for subset in names}
    if len(subsets) < 2 or not named:
        return {}
    # CVAT calls the subset of a task that was given none `default`.
    return {subset: named.get(subset, "train" if subset in ("", "default") else None) for subset in subsets}


def _subsets_left_out(file: ProjectFile, content: CvatFile) -> Iterator[Problem]:
    for subset, split in _splits_of_subsets(content).items():
        if split is None and file.only_below is None:
            cause = (
                f"the subset {subset!r} is in no split. To use it, name every split's image folders in a YAML"
            )
            yield Problem(file.path, None, cause, "files.unused_images")


def _labelled(config: Config, split: str, file: ProjectFile, content: CvatFile) -> Iterator[Labelled]:
    """Yield the images of one file that are in `split`."""
    split_of = _splits_of_subsets(content) if file.only_below is None else {}
    finder = ImageFinder(config, file.path)
    subset_folders = set(config.listing.folders(join(folder_of(file.path), "images")))
    for frame in content.frames:
        if split_of and split_of[frame.subset] != split:
            continue
        if frame.subset in subset_folders:
            image = _image_in_subset(frame, finder, file.path)
        else:
            image = finder.find(frame.name, frame.line)
        is_absent = frame.is_implied and isinstance(image, Problem)
        if is_taken(file, image) and not is_absent:
            yield Labelled(image, file.path, frame.drawing, frame.line)


def _image_in_subset(frame: Frame, finder: ImageFinder, label_file: str) -> str | Problem:
    """Subsets often name their images alike, so one from another subset's folder will not do."""
    written = f"{frame.subset}/{frame.name}"
    image = finder.find(written, frame.line)
    if isinstance(image, Problem) or frame.subset in parts_of(image):
        return image
    cause = f"the image {frame.name!r} is not in the folder of its subset, {frame.subset}"
    return Problem(label_file, frame.line, cause, "files.missing_image", True, written)
