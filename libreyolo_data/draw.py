"""Labels drawn on pictures."""

import colorsys
import math
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_GAP = 4


def class_colour(label: int) -> tuple[int, int, int]:
    """Return a bright colour; steps of the golden ratio keep neighbouring ids apart."""
    red, green, blue = colorsys.hsv_to_rgb(label * 0.618034 % 1, 0.75, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_sample(pixels: np.ndarray, target: Mapping[str, np.ndarray], names: Sequence[str]) -> Image.Image:
    """Return (H, W, 3) uint8 `pixels` with `target` drawn on them. Its keys are those of a `Batch`."""
    picture = Image.fromarray(pixels)
    pen = ImageDraw.Draw(picture)
    width = max(1, round(max(picture.size) / 320))
    font = ImageFont.load_default(max(10, max(picture.size) // 40))
    for box, label in zip(target["boxes"].tolist(), target["labels"].tolist()):
        pen.rectangle(
            [box[0], box[1], max(box[0], box[2] - 1), max(box[1], box[3] - 1)],
            None,
            class_colour(label),
            width,
        )
        name = " ".join(names[label].split())[:40] if 0 <= label < len(names) else str(label)
        _, _, right, bottom = pen.textbbox((0, 0), name, font)
        x, y = max(0, min(box[0], picture.width - right - 2)), max(0, box[1] - bottom)
        pen.rectangle([x, y, x + right + 2, y + bottom], class_colour(label))
        pen.text((x + 1, y), name, "black", font)
    return picture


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
