"""Objects in pixels with classes by name, image by image, and the way from them to an index."""

import itertools
import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import DataError, Problem
from ...io.images import Size
from ...io.stores import ByteStore
from ...reading.masks import decode_rle
from ...structures.columns import Ragged, Strings, to_offsets
from ...structures.geometry import MAX_COORDINATE, box_corners, enclosing_boxes
from ...structures.index import Files, Index, Objects, Schema
from ...structures.outlines import Outlines, Rings, with_quads
from ...structures.prefetch import headers_ahead
from ...structures.rectangles import smallest_rectangle
from .boxes import Units, judge_units, to_xyxy
from .views import View, labelled_sizes, reaches_of


class Shape(NamedTuple):
    """One object. Its numbers are finite."""

    name: str
    points: Sequence[float]  # x, y of its box's four corners, or the four numbers of its image's `box_form`
    difficult: bool = False
    line: int = 0
    polygons: Sequence[Sequence[float]] = ()  # x, y, ... of each part of its outline, if that is drawn
    is_turned: bool = False  # its corners are not those of an upright box
    rle: str = ""  # its mask as compressed COCO run lengths, if that is painted
    keypoints: Sequence[float] = ()  # x, y and visibility of the skeleton's first points
    is_crowd: bool = False
    group: Hashable = None  # what a labelling tool joins it with
    area: float = math.nan  # as recorded


class Point(NamedTuple):
    """A named point that was drawn by itself."""

    name: str
    x: float
    y: float
    group: Hashable  # None for none


@dataclass(slots=True, eq=False)
class ImageAnnotation:
    """What the labels say of one image. Every reader but those that parse in bulk gives these."""

    objects: list[Shape] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    size: Size | None = None  # as they record
    # The coordinates refer to `size`, so the image need not be opened. One of another size raises when it is read.
    trusts_size: bool = False
    is_normalized: bool | None = None  # coordinates run from 0 to 1; None leaves that to `judge_units`
    box_form: str = ""  # a key of `FORMS`, if its objects have four numbers and no corners
    tags: list[str] = field(default_factory=list)  # classes of the whole image
    points: Sequence[Point] = ()
    # Unlabelled regions, each after the number of objects that are painted before it.
    voids: Sequence[tuple[int, Shape]] = ()
    # Faults that stop only the tasks which read "objects" or "keypoints".
    faults: list[tuple[str, Problem]] = field(default_factory=list)
    # In a file that lists many images:
    image: str = ""  # as it is written
    line: int | None = None
    title: str = ""  # what to call it in a file without lines
    split: str = ""  # if the file sorts its images into splits itself
    is_unfinished: bool = False  # nobody has labelled it
    is_implied: bool = False  # nothing in the file names it, so it may have been deleted

    def refuse(self, cause: str, line: int | None = None, part: str = "") -> None:
        """Note that a label is malformed. If it is of one `part`, only the tasks that read that part stop."""
        problem = Problem("", line, cause, "labels.syntax", fatal=True)
        if part:
            self.faults.append((part, problem))
        else:
            self.problems.append(problem)

    def pass_over(self, what: str, line: int | None = None) -> None:
        """Note that `what` is a kind of shape that no task has."""
        self.problems.append(
            Problem("", line, f"no task can hold {what}, so it is not read", "labels.unread")
        )


EMPTY = ImageAnnotation()


def upright(x1: float, y1: float, x2: float, y2: float) -> tuple[float, ...]:
    """Return `Shape.points` for an upright box."""
    return x1, y1, x2, y1, x2, y2, x1, y2


def around(polygons: Sequence[Sequence[float]]) -> tuple[float, ...]:
    """Return `Shape.points` for the box around flat `x, y, ...` lists."""
    xs = [x for polygon in polygons for x in polygon[0::2]]
    ys = [y for polygon in polygons for y in polygon[1::2]]
    return upright(min(xs), min(ys), max(xs), max(ys))


def class_names(annotations: Iterable[ImageAnnotation], known: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Return the first `known` list that has all the classes, or else the classes in sorted order."""
    found = {each.name for annotation in annotations for each in annotation.objects}
    for names in known:
        if found <= set(names):
            return tuple(names)
    return tuple(sorted(found))


def to_index(
    images: list[str],
    label_files: list[str],
    annotations: list[ImageAnnotation],
    schema: Schema,
    problems: list[Problem],
    store: ByteStore,
    view: View | None = None,
) -> Index:
    """Return the index of parsed `annotations`. A labelled image whose size is not trusted has its header read.

    `view` is the one that the labels are known to be drawn on, if any.
    """
    ids: dict[str, int] = {}
    for number, name in enumerate(schema.names):
        ids.setdefault(name, number)
    for image, path, annotation in zip(images, label_files, annotations):
        if (
            annotation.problems
            or annotation.faults
            or any(each.name not in ids for each in annotation.objects)
        ):
            problems += _label_problems(annotation, ids, schema, path, image)

    shapes = [each for annotation in annotations for each in annotation.objects]
    offsets = to_offsets([len(annotation.objects) for annotation in annotations])
    corners = Ragged(_corners(shapes, annotations), offsets)
    boxes = corners.holding(enclosing_boxes(corners.values))
    is_normalized, is_odd = _units(boxes, annotations)
    for row, sample in zip(np.flatnonzero(is_odd).tolist(), boxes.owners[is_odd].tolist()):
        cause = f"{Units(bool(is_normalized[sample]), is_odd).odd_cause} (a {shapes[row].name!r})"
        problems.append(
            Problem(
                label_files[sample], shapes[row].line or None, cause, "labels.syntax", True, images[sample]
            )
        )

    files = Files.at(images, store)
    is_trusted = np.array([annotation.trusts_size for annotation in annotations], bool) & ~is_normalized
    trusted = [
        annotation.size if is_used else (0, 0)
        for annotation, is_used in zip(annotations, is_trusted.tolist())
    ]
    sizes = np.array(trusted, np.int32).reshape(-1, 2)
    as_stored = np.zeros(len(images), bool)
    if schema.kind.has_boxes:
        unmeasured = np.flatnonzero((boxes.counts > 0) & ~is_trusted & ~is_normalized).tolist()
        for row in headers_ahead(files, unmeasured):
            sizes[row], as_stored[row] = _measure(
                files, row, label_files[row], annotations[row].size, problems
            )
        assumed = sizes
        sizes = labelled_sizes(files, assumed, reaches_of(boxes), view)
        as_stored ^= (sizes != assumed).any(axis=1) & ~is_trusted  # a trusted size shows the view by itself

    if schema.kind.has_corners:
        # A right angle is one only in pixels, so a polygon in fractions needs the size of its image.
        aspects = np.ones((len(images), 2), np.float32)
        with_polygons = [
            row for row in np.flatnonzero(is_normalized).tolist() if _has_polygons(annotations[row])
        ]
        for row in headers_ahead(files, with_polygons):
            aspects[row], _ = _measure(files, row, label_files[row], None, problems)
        for row, sample in enumerate(boxes.owners.tolist()):
            if shapes[row].polygons or shapes[row].rle:
                corners.values[row] = _least_rectangle(shapes[row], int(sizes[sample, 1]), aspects[sample])

    scales = np.repeat(np.maximum(sizes, 1).astype(np.float32), boxes.counts, axis=0)
    return Index(
        images=files,
        objects=corners.holding(_to_objects(shapes, corners.values, scales, ids, schema)),
        label_files=Strings(label_files),
        schema=schema,
        problems=tuple(problems),
        as_stored=as_stored,
        sizes=sizes * is_trusted[:, None] if is_trusted.any() else None,
    )


def _corners(shapes: list[Shape], annotations: list[ImageAnnotation]) -> NDArray[np.float64]:
    """Return the (N, 4, 2) corners of the objects of `annotations`, in the unit that they are written in."""
    numbers = _numbers([each.points for each in shapes])
    if len(numbers) == 8 * len(shapes):
        return numbers.reshape(-1, 4, 2)
    boxes = numbers.reshape(-1, 4)
    counts = [len(annotation.objects) for annotation in annotations]
    for form in {annotation.box_form for annotation in annotations if annotation.objects}:
        rows = np.repeat([annotation.box_form == form for annotation in annotations], counts)
        boxes[rows] = to_xyxy(boxes[rows], form)
    return box_corners(boxes)


def _units(
    boxes: Ragged[NDArray[np.float64]], annotations: list[ImageAnnotation]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which of the n annotations are normalized, and which of the N `boxes` are in another unit than most."""
    is_open = np.array([annotation.is_normalized is None for annotation in annotations], bool)
    is_normalized = np.array([bool(annotation.is_normalized) for annotation in annotations], bool)
    is_judged = np.repeat(is_open, boxes.counts)
    units = judge_units(boxes.values[is_judged])
    is_normalized[is_open] = units.are_normalized
    is_odd = np.zeros(len(is_judged), bool)
    is_odd[is_judged] = units.is_odd
    return is_normalized, is_odd


def _measure(
    files: Files, row: int, label_file: str, recorded: Size | None, problems: list[Problem]
) -> tuple[Size, bool]:
    """Return the size that an image's labels refer to, and whether that is the image as it is stored."""
    image = files.name(row)
    try:
        header = files.header(row)
    except DataError as error:
        cause = str(error).removeprefix(f"{image}: ")
        problems.append(Problem(image, None, cause, "images.corrupt", True, image))
        return (1, 1), False
    # A recorded size that fits a turned image only as it is stored shows where the labels were drawn.
    if recorded == header.stored and header.stored != header.upright:
        return header.stored, True
    if recorded not in (None, header.upright):
        cause = f"records the size {recorded}, but the image is {header.upright}, which is used"
        problems.append(Problem(label_file, None, cause, "labels.size_mismatch", False, image))
    return header.upright, False


def _label_problems(
    annotation: ImageAnnotation, ids: dict[str, int], schema: Schema, path: str, image: str
) -> list[Problem]:
    """Return a label file's own problems, now tied to its image, and one for each object of an unknown class."""
    found = [Problem(path, own.line, own.cause, own.kind, own.fatal, image) for own in annotation.problems]
    is_read = {"objects": schema.kind.has_boxes, "keypoints": schema.skeleton is not None}
    for part, own in annotation.faults:
        kind = own.kind if is_read[part] else "labels.unread"
        found.append(Problem(path, own.line, own.cause, kind, is_read[part], image))
    for each in annotation.objects:
        if each.name not in ids:
            cause = f"the class {each.name!r} is not in `names`"
            found.append(Problem(path, each.line or None, cause, "labels.class_out_of_range", True, image))
    return found


def _to_objects(
    shapes: list[Shape],
    pixels: NDArray[np.float64],
    sizes: NDArray[np.float32],
    ids: dict[str, int],
    schema: Schema,
) -> Objects:
    """Return the columns of N objects. `sizes` (N, 2) divides each one's (4, 2) corners in `pixels`."""
    kind = schema.kind
    corners = (pixels / sizes[:, None]).astype(np.float32)
    crowds = np.array([each.is_crowd for each in shapes], bool)
    has_rles = kind.has_masks and any(each.rle for each in shapes)
    return Objects(
        labels=np.array([ids.get(each.name, 0) for each in shapes], np.int32),
        boxes=enclosing_boxes(corners),
        lines=np.array([each.line for each in shapes], np.int32),
        crowds=crowds if crowds.any() else None,
        difficult=np.array([each.difficult for each in shapes], bool),
        keypoints=_keypoints(shapes, sizes, schema.skeleton.count) if schema.skeleton else None,
        corners=corners if kind.has_corners else None,
        outlines=_outlines(shapes, corners, sizes) if kind.has_masks else None,
        rles=Strings(each.rle for each in shapes) if has_rles else None,
    )


def _numbers(lists: Iterable[Sequence[float]]) -> NDArray[np.float64]:
    """Return the coordinates in all `lists`, end to end."""
    numbers = np.fromiter(itertools.chain.from_iterable(lists), np.float64)
    return numbers.clip(-MAX_COORDINATE, MAX_COORDINATE)


def _has_polygons(annotation: ImageAnnotation) -> bool:
    return any(shape.polygons for shape in annotation.objects)


def _least_rectangle(shape: Shape, height: int, to_pixels: NDArray[np.float32]) -> NDArray[np.floating]:
    """Return the (4, 2) corners of the smallest turned box around an object's outline or mask, in its own unit."""
    if shape.rle:
        return smallest_rectangle(decode_rle(shape.rle, height).traced().points.values)
    return smallest_rectangle(_numbers(shape.polygons).reshape(-1, 2) * to_pixels) / to_pixels


def _keypoints(shapes: list[Shape], sizes: NDArray[np.float32], count: int) -> NDArray[np.float32]:
    """Return (N, count, 3) x, y and visibility. Points that an object lacks are not labelled."""
    values = np.zeros((len(shapes), 3 * count), np.float32)
    for row, each in enumerate(shapes):
        values[row, : len(each.keypoints)] = each.keypoints
    keypoints = values.reshape(-1, count, 3)
    keypoints[..., :2] /= sizes[:, None]
    keypoints[keypoints[..., 2] == 0] = 0
    return keypoints


def _outlines(shapes: list[Shape], corners: NDArray[np.float32], sizes: NDArray[np.float32]) -> Outlines:
    """Return each object's polygons as fractions of its (N, 2) image size, or else its (N, 4, 2) `corners`."""
    rings = [ring for each in shapes for ring in each.polygons]
    ring_counts = [len(each.polygons) for each in shapes]
    point_counts = [len(ring) // 2 for ring in rings]
    point_sizes = np.repeat(np.repeat(sizes, ring_counts, axis=0), point_counts, axis=0)
    points = (_numbers(rings).reshape(-1, 2) / point_sizes).astype(np.float32)
    polygons = Ragged(points, to_offsets(point_counts))
    outlines = Ragged(Rings(polygons, holes=np.zeros(len(rings), bool)), to_offsets(ring_counts))
    is_bare = np.array([not (each.polygons or each.rle) for each in shapes], bool)
    return with_quads(outlines, corners[is_bare], is_bare)
