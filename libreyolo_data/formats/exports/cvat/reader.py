"""CVAT's own XML, "for images" and "for video", of a job, a task or a project."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple
from xml.etree.ElementTree import Element

from ....config import Config, splits_by_name
from ....config.description import SPLITS
from ....errors import DataError, LabelError, Problem
from ....io.file_names import stem_of
from ....io.images import Size
from ....io.listing import Listing
from ....io.locations import Location, folder_of, join, relative
from ....io.stores import ByteStore
from ....io.text import read_text
from ...finding.label_sources import LabelSource, has_extension, starts_with
from ...labels.annotations import ImageAnnotation
from ...labels.cycle_collector import collector_paused
from ..drawings import SHAPE_ERRORS, image_size, new_drawing, with_groups_joined
from ..listed import LabelFile, ListingFormat
from ..reader import SplitAnnotations
from .shapes import MAX_FRAMES, DeclaredLabels, draw, frame_range, line_of, shapes_by_frame, top_elements

MAX_FILE_BYTES = 1 << 30
_MAX_IMPLIED_SHAPES = 5_000_000

TASKS = ("detect", "segment", "pose", "obb", "semantic", "classify")

_ROOT = re.compile(rb"(?i)<annotations[^<]{0,999}<(?:version|meta|image|track|!--)")


class CvatFile(NamedTuple):
    """What a file holds."""

    labels: DeclaredLabels
    frames: list[ImageAnnotation]  # each one's `split` is its subset
    problems: list[Problem]
    numbers_images: bool  # its tracks lie on image files, and not on a video's frames


class _Video(NamedTuple):
    size: Size | None
    step: int  # between the numbers of its frames
    frames: range  # empty if unknown


def read_file(path: str, store: ByteStore, keypoints: tuple[str, ...]) -> CvatFile:
    """Read a file. One that is no CVAT XML raises, and a malformed shape is a problem of its frame."""
    labels = DeclaredLabels(keypoints)
    frames = []
    problems = []
    rest = Element("annotations")
    for element in top_elements(path, read_text(path, MAX_FILE_BYTES, store)):
        if element.tag == "image":
            frames.append(_image(element, labels))
        elif element.tag in ("version", "meta", "track"):
            labels.declare(element.findall("*/labels/label"))
            rest.append(element)
        else:
            problems.append(Problem(path, line_of(element), f"<{element.tag}> is not read", "labels.unread"))
    if rest.find("track") is not None:
        if frames:
            raise LabelError(
                f"{path} has both <image> and <track>. Export it from CVAT again.", "labels.syntax"
            )
        frames = _video_frames(path, rest, labels)
    has_image_tasks = any((mode.text or "").strip() == "annotation" for mode in rest.iter("mode"))
    return CvatFile(labels, frames, problems, has_image_tasks and rest.find("track") is not None)


def _image(element: Element, labels: DeclaredLabels) -> ImageAnnotation:
    drawing = new_drawing(image_size(element.get("width"), element.get("height")))
    draw(list(element), drawing, labels)
    drawing.image = element.get("name", "")
    drawing.split = element.get("subset", "")
    drawing.line = line_of(element)
    return drawing


def _video_frames(path: str, root: Element, labels: DeclaredLabels) -> list[ImageAnnotation]:
    """Return the frames of a file of tracks. CVAT saves their images as `frame_000000.PNG` and so on."""
    videos = {
        task.findtext("id", "").strip(): _video(task, False)
        for task in root.findall("meta/project/tasks/task")
    }
    sole = next(iter(root.findall("meta/task") + root.findall("meta/job")), Element("task"))
    sole.extend(root.findall("meta/original_size"))  # a job has it outside itself
    default = _video(sole, True)

    shapes = defaultdict(list)
    sizes = {}
    written = set()
    implied_count = 0
    for track in root.findall("track"):
        video = videos.get(track.get("task_id", ""), default)
        subset = track.get("subset", "") if videos else ""
        try:
            for number, shape, is_written in shapes_by_frame(track, video.step, video.frames):
                shapes[subset, number].append(shape)
                sizes[subset, number] = video.size
                if is_written:
                    written.add((subset, number))
                implied_count += not is_written
            if implied_count > _MAX_IMPLIED_SHAPES:
                raise ValueError(
                    f"over {_MAX_IMPLIED_SHAPES:,} shapes lie between keyframes, which is the limit"
                )
        except SHAPE_ERRORS as error:
            reason = f"a shape lacks {error}" if isinstance(error, KeyError) else error
            raise LabelError(
                f"{path}:{line_of(track)}: the track cannot be read: {reason}.", "labels.syntax"
            ) from None

    frames = []
    for key in sorted({*shapes, *(("", number) for number in default.frames)}):
        subset, number = key
        drawing = new_drawing(sizes.get(key, default.size))
        draw(shapes[key], drawing, labels)
        drawing.image = f"frame_{number:06d}"
        drawing.split = subset
        drawing.line = line_of(shapes[key][0]) if shapes[key] else None
        drawing.is_implied = key not in written
        frames.append(drawing)
    return frames


def _video(task: Element, numbers_frames: bool) -> _Video:
    """A project numbers the frames of all its tasks in one run, so a task's own range does not apply there."""
    size = image_size(task.findtext("original_size/width"), task.findtext("original_size/height"))
    written_step = re.search(r"step\s*=\s*([1-9]\d{0,8})", task.findtext("frame_filter", ""))
    step = int(written_step[1]) if written_step else 1
    frames = frame_range(task, step) if numbers_frames else range(0)
    return _Video(size, step, frames if len(frames) <= MAX_FRAMES else range(0))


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
