"""Labels drawn on pictures."""

import base64
import colorsys
import io
import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..structures.geometry import box_corners
from ..structures.index import Schema

_GAP = 4
Target = Mapping[str, np.ndarray]  # one sample's, with the keys of a `Batch`; `masks` may be at a stride


def class_colour(label: int) -> tuple[int, int, int]:
    """Return a bright colour; steps of the golden ratio keep neighbouring ids apart."""
    red, green, blue = colorsys.hsv_to_rgb(label * 0.618034 % 1, 0.75, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_sample(pixels: np.ndarray, target: Target, schema: Schema) -> Image.Image:
    """Return (H, W, 3) uint8 `pixels` with the target drawn on them, or beside them if it is a picture."""
    if "targets" in target or "map" in target:
        beside = target["targets"].transpose(1, 2, 0) if "targets" in target else _map_picture(target)
        return Image.fromarray(np.hstack([_resize(pixels, beside.shape), beside]))
    pixels, tags = pixels.copy(), []
    for mask, label, colour in _regions(target, schema):
        inside = _resize(mask.astype(np.uint8), pixels.shape)
        pixels[inside > 0] = pixels[inside > 0] // 2 + np.array(class_colour(colour)) // 2
        if "boxes" not in target and inside.any():
            x, y = cv2.minMaxLoc(cv2.distanceTransform(np.pad(inside, 1), cv2.DIST_L1, 3))[3]
            tags.append((x, y, label, ""))
    picture = Image.fromarray(pixels)
    pen, width = ImageDraw.Draw(picture), max(1, round(max(picture.size) / 320))
    if "boxes" in target:
        boxes = target["boxes"]
        corners = boxes.reshape(-1, 4, 2) if boxes.shape[1] == 8 else box_corners(boxes - (0, 0, 1, 1))
        for ring, label in zip(corners.tolist(), target["labels"].tolist()):
            pen.line([tuple(point) for point in (*ring, ring[0])], class_colour(label), width)
            x, y = min(ring, key=lambda point: point[::-1])
            tags.append((x, y, label, ""))
    if "keypoints" in target and schema.skeleton:
        _draw_points(pen, target, schema.skeleton.limbs, width)
    if schema.kind.is_whole_image:
        shares = (
            target["labels"] if target["labels"].ndim else np.arange(len(schema.names)) == target["labels"]
        )
        for line, label in enumerate(np.flatnonzero(shares).tolist(), 1):
            tags.append(
                (
                    0,
                    line * max(14, max(picture.size) // 32),
                    label,
                    "" if shares[label] == 1 else f" {shares[label]:.2f}",
                )
            )
    _draw_tags(picture, tags, schema.names)
    return picture


def _resize(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(pixels, shape[1::-1], interpolation=cv2.INTER_NEAREST)


def _regions(target: Target, schema: Schema) -> list[tuple[np.ndarray, int, int]]:
    """Return the mask, class and colour number of each area to tint."""
    if "segments" in target:
        segments = enumerate(zip(target["segment_ids"], target["labels"].tolist(), target["is_thing"]))
        return [
            (target["segments"] == id, label, label + thing * (at + 1)) for at, (id, label, thing) in segments
        ]
    if "masks" not in target:
        return []
    masks = target["masks"]
    if "labels" not in target:
        return [
            (masks == label, label, label) for label in np.unique(masks).tolist() if label < len(schema.names)
        ]
    labels = target["labels"].tolist()
    return [
        (masks[at] if masks.ndim == 3 else masks == at + 1, label, label) for at, label in enumerate(labels)
    ]


def _map_picture(target: Target) -> np.ndarray:
    """Return vectors as colours, and single values on a colour scale. Invalid pixels are black."""
    values, valid = target["map"], target["valid"]
    if len(values) == 3:
        colours: np.ndarray = ((values.transpose(1, 2, 0) * (1, -1, -1) + 1) * 127.5).astype(np.uint8)
    else:
        levels = cv2.normalize(
            values[0],
            np.zeros(valid.shape, np.uint8),
            0,
            255,
            cv2.NORM_MINMAX,
            cv2.CV_8U,
            valid.astype(np.uint8),
        )
        colours = cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS)[..., ::-1]
    return colours * valid[..., None]


def _draw_points(
    pen: ImageDraw.ImageDraw, target: Target, limbs: Sequence[tuple[int, int]], width: int
) -> None:
    for points, seen in zip(target["keypoints"].tolist(), target["visibility"].tolist()):
        for a, b in limbs:
            if 0 < min(a, b) <= max(a, b) <= len(seen) and seen[a - 1] and seen[b - 1]:
                pen.line([*points[a - 1], *points[b - 1]], "white", width)
        for number, (point, visibility) in enumerate(zip(points, seen)):
            if visibility:  # a hidden point is a ring
                pen.circle(
                    point,
                    2 * width + 1,
                    class_colour(number) if visibility == 2 else None,
                    class_colour(number),
                )


def _draw_tags(
    picture: Image.Image, tags: Sequence[tuple[float, float, int, str]], names: Sequence[str]
) -> None:
    """Write each class's name, and a note, above a point."""
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(max(10, max(picture.size) // 40))
    for x, y, label, note in tags:
        text = (" ".join(names[label].split())[:40] if 0 <= label < len(names) else str(label)) + note
        _, _, right, bottom = pen.textbbox((0, 0), text, font)
        x, y = max(0, min(x, picture.width - right - 2)), max(0, y - bottom)
        pen.rectangle([x, y, x + right + 2, y + bottom], class_colour(label))
        pen.text((x + 1, y), text, "black", font)


def contact_sheet(pictures: Sequence[Image.Image]) -> Image.Image:
    """Return `pictures` side by side in a grid."""
    width, height = (max(picture.size[axis] for picture in pictures) + _GAP for axis in (0, 1))
    columns = min(len(pictures), max(math.ceil(math.sqrt(len(pictures) * height / width)), 1800 // width))
    columns = math.ceil(len(pictures) / math.ceil(len(pictures) / columns))
    sheet = Image.new(
        "RGB", (columns * width + _GAP, math.ceil(len(pictures) / columns) * height + _GAP), "white"
    )
    for at, picture in enumerate(pictures):
        sheet.paste(picture, (at % columns * width + _GAP, at // columns * height + _GAP))
    return sheet


def to_jpeg(picture: Image.Image) -> bytes:
    """Return `picture` as a JPEG file."""
    picture.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return buffer.getvalue()


def data_url(picture: Image.Image) -> str:
    """Return `picture` for the `src` of an image in a page."""
    return f"data:image/jpeg;base64,{base64.b64encode(to_jpeg(picture)).decode()}"
