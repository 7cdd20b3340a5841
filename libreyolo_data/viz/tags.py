"""Class names written on pictures, where they hide no small object and no other name."""

import colorsys
import math
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..errors import shown
from ..io.locations import parts_of

_LONGEST_NAME = 40  # characters
_SMALL_SIDE = 3.5  # lines of text; an object is small if its area is less than that of such a square
_KEY_FONT_SIZE = 14
_NAME_FONT_SIZE = 12
_KEY_GAP = 4  # pixels

Box = tuple[float, float, float, float]  # xyxy in pixels
Colour = tuple[int, int, int]


class Tag(NamedTuple):
    """A class name to write above a point."""

    x: float
    y: float
    label: int
    suffix: str = ""
    box: Box | None = None  # around its object, if it has one
    caption: tuple[str, Colour] | None = None  # in place of the class's name and colour


def class_colour(label: int) -> Colour:
    """Return a bright colour; steps of the golden ratio keep neighbouring ids apart."""
    red, green, blue = colorsys.hsv_to_rgb(label * 0.618034 % 1, 0.75, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_tags(picture: Image.Image, tags: Sequence[Tag], names: Sequence[str]) -> None:
    """Write the tags that have room. Of the small objects of a class, only one is named; all have its colour."""
    pen = ImageDraw.Draw(picture)
    font_size = max(10, max(picture.size) // 40)
    font = ImageFont.load_default(font_size)
    small_area = (_SMALL_SIDE * font_size) ** 2
    is_taken = np.zeros((picture.height, picture.width), bool)
    for tag in tags:
        if tag.box is not None and _area(tag) < small_area:
            is_taken[_pixels_of(tag.box)] = True

    named_small_classes = set()
    for tag in sorted(tags, key=_area, reverse=True):
        is_small = _area(tag) < small_area
        if is_small and tag.label in named_small_classes:
            continue
        text, colour = tag.caption or (short_name(tag.label, names) + tag.suffix, class_colour(tag.label))
        _, _, text_width, text_height = pen.textbbox((0, 0), text, font)
        places = _places(tag, text_width + 2, text_height, picture.size)
        free = [place for place in places if tag.box is None or not is_taken[_pixels_of(place)].any()]
        if not free:
            continue
        _write(pen, free[0], text, colour, font)
        is_taken[_pixels_of(free[0])] = True
        if is_small:
            named_small_classes.add(tag.label)


def _area(tag: Tag) -> float:
    if tag.box is None:
        return math.inf
    left, top, right, bottom = tag.box
    return (right - left) * (bottom - top)


def _pixels_of(box: Box) -> tuple[slice, slice]:
    """Return the rows and columns that a box is drawn on, which include its last edges."""
    left, top, right, bottom = (max(0, int(edge)) for edge in box)
    return slice(top, bottom + 1), slice(left, right + 1)


def _places(tag: Tag, width: float, height: float, size: tuple[int, int]) -> list[Box]:
    """Return where a tag may go in a picture of this `size`, best first: above, inside, below or beside."""
    corners = [(tag.x, tag.y - height - 1)]
    if tag.box is not None:
        left, top, right, bottom = tag.box
        corners += [(tag.x, top), (left, bottom + 1), (right + 1, top), (left - width - 1, top)]
    places = []
    for x, y in corners:
        x = max(0, min(x, size[0] - width))
        y = max(0, min(y, size[1] - height))
        places.append((x, y, x + width, y + height))
    return places


def _write(
    pen: ImageDraw.ImageDraw,
    place: Box,
    text: str,
    colour: Colour,
    font: ImageFont.FreeTypeFont | ImageFont.ImageFont,
) -> None:
    pen.rectangle(place, colour)
    pen.text((place[0] + 1, place[1]), text, "black", font)


def short_name(label: int, names: Sequence[str]) -> str:
    """Return a class's name on one line, or its id if it has no name."""
    if not 0 <= label < len(names):
        return str(label)
    return " ".join(names[label].split())[:_LONGEST_NAME]


def with_file_name(picture: Image.Image, file: str) -> Image.Image:
    """Return `picture` above the name of its file: with its folder if that fits, or else cut in the middle."""
    font = ImageFont.load_default(_NAME_FONT_SIZE)
    # That font has only ASCII, so accents are dropped and other letters are spelled as their numbers.
    letters = [each for each in unicodedata.normalize("NFKD", shown(file)) if not unicodedata.combining(each)]
    parts = [ascii(part)[1:-1] for part in parts_of("".join(letters))]
    halves = range(len(parts[-1]) // 2, 0, -1)
    spellings = [
        "/".join(parts[-2:]),
        parts[-1],
        *(f"{parts[-1][:half]}...{parts[-1][-half:]}" for half in halves),
    ]
    name = next((each for each in spellings if font.getlength(each) <= picture.width), "")
    sheet = Image.new("RGB", (picture.width, picture.height + _NAME_FONT_SIZE + _KEY_GAP), "white")
    sheet.paste(picture)
    ImageDraw.Draw(sheet).text((0, picture.height), name, "black", font)
    return sheet


def with_key(picture: Image.Image, labels: Sequence[int], names: Sequence[str]) -> Image.Image:
    """Return `picture` above a key to the colours of these classes, which names the objects without a tag."""
    font = ImageFont.load_default(_KEY_FONT_SIZE)
    line_height = _KEY_FONT_SIZE + _KEY_GAP
    places: list[Box] = []
    left = _KEY_GAP
    top = picture.height
    for label in labels:
        width = math.ceil(font.getlength(short_name(label, names))) + 2
        if places and left + width > picture.width:
            left = _KEY_GAP
            top += line_height + _KEY_GAP
        places.append((left, top, left + width, top + line_height))
        left += width + _KEY_GAP

    sheet = Image.new("RGB", (picture.width, top + line_height + _KEY_GAP), "white")
    sheet.paste(picture)
    pen = ImageDraw.Draw(sheet)
    for label, place in zip(labels, places):
        _write(pen, place, short_name(label, names), class_colour(label), font)
    return sheet
