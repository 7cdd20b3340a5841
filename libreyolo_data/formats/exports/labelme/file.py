"""One labelme file: its shapes, its flags and the image that it may embed."""

import base64
import errno
import io
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np
from PIL import Image

from ....errors import Problem
from ....io.images import Size
from ....io.stores import ByteStore, Version
from ....io.text import decode_text, explain_too_large
from ...accounting.label_signs import holds_labels
from ...labels.annotations import ImageAnnotation, Point, Shape
from .. import drawn_shapes
from ..drawings import SHAPE_ERRORS, add_shape, new_drawing, unreadable

MAX_FILE_BYTES = 256 << 20  # it may hold a whole image
_NO_IMAGE = msgspec.Raw(b"null")
_TURNED_BOXES = ("oriented_rectangle", "rotation")  # the second is X-AnyLabeling's


class _WrittenShape(msgspec.Struct, gc=False):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None  # the first releases had only polygons
    group_id: int | str | None = None
    mask: str | None = None
    difficult: bool | None = None


class _File(msgspec.Struct, rename="camel", gc=False):
    shapes: list[_WrittenShape] | None = None
    flags: dict[str, Any] | None = None
    image_path: str | None = None
    image_data: msgspec.Raw = _NO_IMAGE
    image_width: float | None = None
    image_height: float | None = None


_DECODER = msgspec.json.Decoder(_File, strict=False)


class LabelmeFile(NamedTuple):
    """What one file says."""

    path: str
    image_path: str
    has_image: bool  # it embeds one
    drawing: ImageAnnotation


@dataclass(frozen=True)
class EmbeddedImages:
    """The `Extractor` of a file's `imageData`."""

    def read(self, store: ByteStore, file: str, key: str) -> bytes:
        """Return the encoded image."""
        try:
            content = _decode(store.read(file, MAX_FILE_BYTES))
            return base64.b64decode(msgspec.json.decode(content.image_data, type=str))
        except (ValueError, msgspec.DecodeError) as error:
            raise OSError(errno.EINVAL, f"its `imageData` cannot be read ({error})") from None

    def version(self, store: ByteStore, file: str, key: str) -> Version:
        """Return what changes whenever the image does."""
        return store.version(file)


def read_files(paths: list[str], store: ByteStore) -> tuple[list[LabelmeFile], list[Problem]]:
    """Return the labelme files among `paths`, broken ones too, and a report of other files with labels."""
    files = []
    problems = []
    for path, data in zip(paths, store.read_many(paths, MAX_FILE_BYTES)):
        if isinstance(data, OSError):
            reason = explain_too_large(MAX_FILE_BYTES) if data.errno == errno.EFBIG else data.strerror
            files.append(_broken(path, ValueError(reason)))
            continue
        try:
            content = _decode(data)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            if not data.lstrip().startswith(b"["):  # a list is some other program's file
                files.append(_broken(path, error))
                continue
            content = _File()
        if content.shapes is not None:
            has_image = len(content.image_data) > len(_NO_IMAGE)
            files.append(LabelmeFile(path, content.image_path or "", has_image, _drawing(content)))
        elif holds_labels(path, store):
            problems.append(
                Problem(path, None, "is no labelme file, so it is not read", "files.second_layout")
            )
    return files, problems


def _decode(data: bytes) -> _File:
    # Only a file that starts with a byte-order mark needs converting.
    return _DECODER.decode(data if data[:1].isascii() else decode_text(data))


def _broken(path: str, error: Exception) -> LabelmeFile:
    drawing = ImageAnnotation()
    drawing.refuse(unreadable("this labelme file", error))
    return LabelmeFile(path, "", False, drawing)


def _drawing(content: _File) -> ImageAnnotation:
    drawing = new_drawing(drawn_shapes.image_size(content.image_width, content.image_height))
    if content.flags:
        drawing.tags += [name for name, is_set in content.flags.items() if is_set and name != "__ignore__"]
    points = []
    voids = []
    for number, shape in enumerate(content.shapes or (), 1):
        name = str(shape.label).strip()
        kind = (shape.shape_type or "polygon").strip().lower()
        try:
            if kind == "point":
                ((x, y),) = shape.points
                drawn_shapes.require_finite([x, y])
                points.append(Point(name, x, y, shape.group_id))
            elif (named := _object(shape, name, kind, drawing.size)) is None:
                drawing.pass_over(f"shape {number}, the {kind} {name!r}")
            elif name == "__ignore__":
                voids.append((len(drawing.objects), named))
            else:
                add_shape(
                    drawing, named._replace(difficult=True) if shape.difficult else named, shape.group_id
                )
        except (*SHAPE_ERRORS, OSError, Image.DecompressionBombError) as error:
            cause = unreadable(f"shape {number}, the {kind} {name!r},", error)
            drawing.refuse(cause, part="keypoints" if kind == "point" else "objects")
    drawing.points = points
    drawing.voids = tuple(voids)
    return drawing


def _object(shape: _WrittenShape, name: str, kind: str, size: Size | None) -> Shape | None:
    """Return the object of a shape, or None if it is of a kind that no task holds."""
    points = shape.points
    if kind == "rectangle" and len(points) == 2:
        return drawn_shapes.box(name, points[0] + points[1])
    flat = [number for point in points for number in point]
    if kind == "polygon":
        return drawn_shapes.polygon(name, flat)
    if kind == "rectangle" or kind in _TURNED_BOXES:
        _require_points(shape, 4)
        drawn_shapes.require_finite(flat)
        is_upright = len(set(flat[0::2])) <= 2 and len(set(flat[1::2])) <= 2
        return Shape(name, flat, is_turned=kind in _TURNED_BOXES or not is_upright)
    if kind == "circle":
        _require_points(shape, 2)
        radius = math.dist(*points)
        return drawn_shapes.ellipse(name, points[0], (radius, radius))
    if kind == "mask":
        _require_points(shape, 2)
        with Image.open(io.BytesIO(base64.b64decode(shape.mask or "")), formats=["PNG"]) as png:
            patch = np.asarray(png.convert("L")) > 0
        return drawn_shapes.painted(name, patch, (round(min(flat[0::2])), round(min(flat[1::2]))), size)
    return None


def _require_points(shape: _WrittenShape, count: int) -> None:
    if len(shape.points) != count:
        raise ValueError(f"it has {len(shape.points)} points. Draw it again")
