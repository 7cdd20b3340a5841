"""One CVAT XML file: its frames, with what is drawn on each."""

import re
from collections import defaultdict
from typing import NamedTuple
from xml.etree.ElementTree import Element

from ....errors import LabelError, Problem
from ....io.images import Size
from ....io.stores import ByteStore
from ....io.text import read_text
from ...labels.annotations import ImageAnnotation
from ..drawings import SHAPE_ERRORS, new_drawing
from ..drawn_shapes import image_size
from .elements import line_of, top_elements
from .shapes import Labels, draw
from .tracks import MAX_FRAMES, frame_range, shapes_by_frame

MAX_FILE_BYTES = 1 << 30
_MAX_IMPLIED_SHAPES = 5_000_000


class CvatFile(NamedTuple):
    """What a file holds."""

    labels: Labels
    frames: list[ImageAnnotation]  # each one's `split` is its subset
    problems: list[Problem]
    numbers_images: bool  # its tracks lie on image files, and not on a video's frames


class _Video(NamedTuple):
    size: Size | None
    step: int  # between the numbers of its frames
    frames: range  # empty if unknown


def read_file(path: str, store: ByteStore, keypoints: tuple[str, ...]) -> CvatFile:
    """Read a file. One that is no CVAT XML raises, and a malformed shape is a problem of its frame."""
    labels = Labels(keypoints)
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


def _image(element: Element, labels: Labels) -> ImageAnnotation:
    drawing = new_drawing(image_size(element.get("width"), element.get("height")))
    draw(list(element), drawing, labels)
    drawing.image = element.get("name", "")
    drawing.split = element.get("subset", "")
    drawing.line = line_of(element)
    return drawing


def _video_frames(path: str, root: Element, labels: Labels) -> list[ImageAnnotation]:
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
