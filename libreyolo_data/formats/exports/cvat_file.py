"""One CVAT XML file: its frames, with what is drawn on each."""

import re
from collections import defaultdict
from typing import NamedTuple
from xml.etree.ElementTree import Element

from ...errors import LabelError, Problem
from ...io.images import Size
from ...io.stores import ByteStore
from ...io.text import read_text
from .cvat_shapes import Labels, draw
from .cvat_tracks import MAX_FRAMES, frame_range, shapes_by_frame
from .cvat_xml import line_of, top_elements
from .drawings import SHAPE_ERRORS, Drawing
from .drawn_shapes import image_size
from .projects import MAX_PROJECT_BYTES

_MAX_IMPLIED_SHAPES = 5_000_000


class Frame(NamedTuple):
    """One image, or one frame of a video."""

    name: str
    subset: str
    line: int | None
    drawing: Drawing
    is_implied: bool = False  # nothing in the file names it, so it may have been deleted


class CvatFile(NamedTuple):
    """What a file holds."""

    labels: Labels
    frames: list[Frame]
    problems: list[Problem]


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
    for element in top_elements(path, read_text(path, MAX_PROJECT_BYTES, store)):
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
    return CvatFile(labels, frames, problems)


def _image(element: Element, labels: Labels) -> Frame:
    drawing = Drawing(image_size(element.get("width"), element.get("height")))
    draw(list(element), drawing, labels)
    return Frame(element.get("name", ""), element.get("subset", ""), line_of(element), drawing)


def _video_frames(path: str, root: Element, labels: Labels) -> list[Frame]:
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
        drawing = Drawing(sizes.get(key, default.size))
        draw(shapes[key], drawing, labels)
        line = line_of(shapes[key][0]) if shapes[key] else None
        frames.append(Frame(f"frame_{number:06d}", subset, line, drawing, is_implied=key not in written))
    return frames


def _video(task: Element, numbers_frames: bool) -> _Video:
    """A project numbers the frames of all its tasks in one run, so a task's own range does not apply there."""
    size = image_size(task.findtext("original_size/width"), task.findtext("original_size/height"))
    written_step = re.search(r"step\s*=\s*([1-9]\d{0,8})", task.findtext("frame_filter", ""))
    step = int(written_step[1]) if written_step else 1
    frames = frame_range(task, step) if numbers_frames else range(0)
    return _Video(size, step, frames if len(frames) <= MAX_FRAMES else range(0))
