"""Labels drawn on pictures, with class names where they hide no small object and no other name."""

import base64
import colorsys
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from anyascii import anyascii
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from ..errors import shown
from ..io.images import Size, as_rgb
from ..io.locations import parts_of
from ..io.text import printable
from ..structures.geometry import box_corners
from ..structures.index import Schema

_LONGEST_NAME = 40  # characters
_SMALL_SIDE = 3.5  # lines of text; an object is small if its area is less than that of such a square
_KEY_FONT_SIZE = 14
_NAME_FONT_SIZE = 12
_KEY_GAP = 4  # pixels

Box = tuple[float, float, float, float]  # xyxy in pixels
Colour = tuple[int, int, int]

_GAP = 4  # pixels between the pictures of a contact sheet
_SHEET_WIDTH = 1800  # pixels; a contact sheet is wider only if it would otherwise be taller than wide
_VISIBLE = 2  # of a keypoint; 1 is hidden, and 0 is not labelled
_WHITE = (255, 255, 255)
_HATCH_GAP = 10  # pixels from one line to the next
_MOST_NAMED = 3  # classes in the tag of an unlabelled region
# One sample's, with the keys of a `Batch`, and any (h, w, classes) `unlabelled`. That and `masks` may be at a stride.
Target = Mapping[str, NDArray[Any]]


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
    """Return a class's name on one line, in the ASCII letters that the font has, or its id if it has no name."""
    name = names[label] if 0 <= label < len(names) else ""
    in_ascii = anyascii(name)
    spelled = " ".join(in_ascii.split())[:_LONGEST_NAME]
    if not name.isascii() and sum(anyascii(other) == in_ascii for other in names) > 1:
        return f"{spelled} {label}"  # several names sound alike
    return spelled or str(label)


def with_file_name(picture: Image.Image, file: str) -> Image.Image:
    """Return `picture` above the name of its file: with its folder if that fits, or else cut in the middle."""
    font = ImageFont.load_default(_NAME_FONT_SIZE)
    parts = [anyascii(printable(part)) for part in parts_of(shown(file))]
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


class _Region(NamedTuple):
    """An area to tint."""

    mask: NDArray[Any]  # (h, w), not 0 inside
    label: int
    colour_number: int


def draw_sample(pixels: NDArray[Any], target: Target, schema: Schema) -> Image.Image:
    """Return (H, W, C) uint8 `pixels` with the target drawn on them, or beside them if it is a picture."""
    pixels = as_rgb(pixels)
    if "targets" in target:
        return _side_by_side(pixels, target["targets"].transpose(1, 2, 0))
    if "map" in target:
        return _side_by_side(pixels, _map_picture(target))

    pixels = pixels.copy()
    tags = _tint_regions(pixels, _regions(target, schema), with_tags="boxes" not in target)
    if "unlabelled" in target:
        tags += _hatch(pixels, target["unlabelled"], schema.names)
    picture = Image.fromarray(pixels)
    pen = ImageDraw.Draw(picture)
    line_width = max(1, round(max(picture.size) / 320))
    if "boxes" in target:
        tags += _draw_boxes(pen, target, line_width)
    if "keypoints" in target and schema.skeleton:
        _draw_keypoints(pen, target, schema.skeleton.limbs, line_width)
    if schema.kind.is_whole_image:
        line_height = max(14, max(picture.size) // 32)
        tags += _image_tags(target["labels"], len(schema.names), line_height)
    draw_tags(picture, tags, schema.names)
    return picture


def resize_nearest(values: NDArray[Any], size: Size) -> NDArray[Any]:
    """Return (H, W) or (H, W, C) `values` at `size`, taking each from the nearest pixel."""
    return cv2.resize(values, size, interpolation=cv2.INTER_NEAREST)


def _side_by_side(left: NDArray[np.uint8], right: NDArray[np.uint8]) -> Image.Image:
    """Return two (H, W, 3) pictures as one, both at the size of the `right` one."""
    height, width = right.shape[:2]
    return Image.fromarray(np.hstack([resize_nearest(left, (width, height)), right]))


def _map_picture(target: Target) -> NDArray[Any]:
    """Return (H, W, 3) uint8: vectors as colours, or single values on a colour scale. Invalid pixels are black."""
    values = target["map"]
    valid = target["valid"]
    colours: NDArray[Any]
    if len(values) == 3:
        # Normal maps are usually shown with y up and z towards the viewer.
        vectors = values.transpose(1, 2, 0) * (1, -1, -1)
        colours = ((vectors + 1) * 127.5).astype(np.uint8)
    else:
        black = np.zeros(valid.shape, np.uint8)
        levels = cv2.normalize(values[0], black, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U, valid.astype(np.uint8))
        colours = cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS)[..., ::-1]
    return colours * valid[..., None]


def _regions(target: Target, schema: Schema) -> list[_Region]:
    if "segments" in target:
        return _segment_regions(target)
    if "masks" not in target:
        return []
    masks = target["masks"]
    if "labels" not in target:  # a class map
        labels = [label for label in np.unique(masks).tolist() if label < len(schema.names)]
        return [_Region(masks == label, label, label) for label in labels]
    regions = []
    for row, label in enumerate(target["labels"].tolist()):
        # With `overlap`, one (h, w) map numbers all instances from 1.
        mask = masks[row] if masks.ndim == 3 else masks == row + 1
        regions.append(_Region(mask, label, label))
    return regions


def _segment_regions(target: Target) -> list[_Region]:
    regions = []
    for row, label in enumerate(target["labels"].tolist()):
        # Countable segments of one class get different colours, so that they can be told apart.
        colour_number = label + row + 1 if target["is_thing"][row] else label
        regions.append(_Region(target["segments"] == target["segment_ids"][row], label, colour_number))
    return regions


def _tint_regions(pixels: NDArray[np.uint8], regions: Sequence[_Region], with_tags: bool) -> list[Tag]:
    """Tint (H, W, 3) `pixels` in place. If asked, return a tag at the innermost point of each region."""
    height, width = pixels.shape[:2]
    tags = []
    for region in regions:
        mask = resize_nearest(region.mask.astype(np.uint8), (width, height))
        inside = mask > 0
        pixels[inside] = pixels[inside] // 2 + np.array(class_colour(region.colour_number)) // 2
        if with_tags and inside.any():
            tags.append(Tag(*_innermost(mask), region.label))
    return tags


def _innermost(mask: NDArray[np.uint8]) -> tuple[int, int]:
    distances = cv2.distanceTransform(np.pad(mask, 1), cv2.DIST_L1, 3)
    _, _, _, (x, y) = cv2.minMaxLoc(distances)
    return x, y


def _hatch(pixels: NDArray[np.uint8], unlabelled: NDArray[np.bool_], names: Sequence[str]) -> list[Tag]:
    """Hatch the unlabelled regions of (H, W, 3) `pixels` in place, and return a tag for each set of classes."""
    height, width = pixels.shape[:2]
    is_on_line = np.add.outer(np.arange(height), np.arange(width)) % _HATCH_GAP == 0
    bits = np.packbits(unlabelled, axis=2)
    cells = bits.view(f"V{bits.shape[2]}")[..., 0]
    tags = []
    for of_region in np.unique(cells[unlabelled.any(axis=2)]):
        is_own = cells == of_region
        labels = np.flatnonzero(unlabelled[is_own][0]).tolist()
        mask = resize_nearest(is_own.astype(np.uint8), (width, height))
        colour = class_colour(labels[0]) if len(labels) == 1 else _WHITE
        pixels[is_on_line & (mask > 0)] = colour
        listed = ", ".join(short_name(label, names) for label in labels)
        if len(labels) > _MOST_NAMED or len(labels) == len(names) > 1:
            listed = "all classes" if len(labels) == len(names) else f"{len(labels)} classes"
        tags.append(Tag(*_innermost(mask), labels[0], caption=(f"unlabelled: {listed}", colour)))
    return tags


def _draw_boxes(pen: ImageDraw.ImageDraw, target: Target, line_width: int) -> list[Tag]:
    """Draw upright or oriented boxes, and return a tag at the top corner of each."""
    boxes = target["boxes"]
    # Lines are drawn on pixels, and an upright box's last pixel is the one before its right or bottom edge.
    all_corners = boxes.reshape(-1, 4, 2) if boxes.shape[1] == 8 else box_corners(boxes - (0, 0, 1, 1))
    tags = []
    for corners, label in zip(all_corners.tolist(), target["labels"].tolist()):
        points = [(x, y) for x, y in corners]
        pen.line([*points, points[0]], class_colour(label), line_width)
        top, left = min((y, x) for x, y in points)
        xs, ys = zip(*points)
        tags.append(Tag(left, top, label, box=(min(xs), top, max(xs), max(ys))))
    return tags


def _draw_keypoints(
    pen: ImageDraw.ImageDraw, target: Target, limbs: Sequence[tuple[int, int]], line_width: int
) -> None:
    radius = 2 * line_width + 1
    for points, visibilities in zip(target["keypoints"].tolist(), target["visibility"].tolist()):
        # Limbs count their points from 1.
        labelled = {number for number, visibility in enumerate(visibilities, 1) if visibility}
        for start, end in limbs:
            if start in labelled and end in labelled:
                pen.line([*points[start - 1], *points[end - 1]], "white", line_width)
        for number, (point, visibility) in enumerate(zip(points, visibilities)):
            if visibility:
                colour = class_colour(number)
                fill = colour if visibility == _VISIBLE else None  # a hidden point is a ring
                pen.circle(point, radius, fill, colour)


def _image_tags(labels: NDArray[Any], class_count: int, line_height: int) -> list[Tag]:
    """Return a line for each class of a whole image, given its one class id or the (classes,) share of each."""
    shares = labels if labels.ndim else np.arange(class_count) == labels
    tags = []
    for line, label in enumerate(np.flatnonzero(shares).tolist(), 1):
        suffix = "" if shares[label] == 1 else f" {shares[label]:.2f}"
        tags.append(Tag(0, line * line_height, label, suffix))
    return tags


def contact_sheet(pictures: Sequence[Image.Image]) -> Image.Image:
    """Return `pictures` side by side in a grid."""
    count = len(pictures)
    cell_width = max(picture.width for picture in pictures) + _GAP
    cell_height = max(picture.height for picture in pictures) + _GAP
    columns_of_square = math.ceil(math.sqrt(count * cell_height / cell_width))
    most_columns = max(columns_of_square, _SHEET_WIDTH // cell_width)
    rows = math.ceil(count / most_columns)
    columns = math.ceil(count / rows)  # this fills the rows as evenly as can be

    sheet = Image.new("RGB", (columns * cell_width + _GAP, rows * cell_height + _GAP), "white")
    for position, picture in enumerate(pictures):
        row, column = divmod(position, columns)
        sheet.paste(picture, (column * cell_width + _GAP, row * cell_height + _GAP))
    return sheet


def to_jpeg(picture: Image.Image) -> bytes:
    """Return `picture` as a JPEG file."""
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


def data_url(picture: Image.Image) -> str:
    """Return `picture` for the `src` of an image in a page."""
    return f"data:image/jpeg;base64,{base64.b64encode(to_jpeg(picture)).decode()}"
