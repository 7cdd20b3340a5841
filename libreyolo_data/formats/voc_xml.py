"""One Pascal VOC annotation file. Coordinates count from 1, and include both ends."""

import math
import re
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from ..errors import Problem
from .named import EMPTY, Document, Named
from .rows import number_or_nan, read_bytes

SIDES = ("xmin", "ymin", "xmax", "ymax")


def parse(path: str, origin: int) -> Document:
    """Read the file at `path`, whose first pixel is numbered `origin`."""
    if not path:
        return EMPTY
    document = Document([], [])

    def report(cause: str, line: int | None = None, kind: str = "labels.syntax") -> Document:
        document.problems.append(Problem(path, line, cause, kind, kind == "labels.syntax"))
        return document

    try:
        data = read_bytes(path)
        body = data.lstrip()
        if not body:  # it may stand for a background image, or be what a failed export left
            return report("is empty, so its image is taken to have no objects", kind="labels.empty_xml")
        root = fromstring(body)
    except ParseError as error:
        return report(f"not valid XML ({error})", error.position[0] + data[: -len(body)].count(b"\n"))
    except DefusedXmlException:
        return report(
            "declares XML entities, which are refused",
            data[: max(data.find(b"<!ENTITY"), 0)].count(b"\n") + 1,
        )
    except (OSError, ValueError, LookupError) as error:
        return report(f"cannot be read ({error})")
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        return report(f"its root is <{root.tag}>, not VOC's <annotation>")

    objects, starts = (
        root.findall("object"),
        [found.start() for found in re.finditer(rb"(?i)<object[\s>]", data)],
    )
    lines = np.cumsum([data.count(b"\n", a, b) for a, b in zip([0, *starts], starts)]) + 1
    for element, line in zip(objects, lines.tolist() if len(lines) == len(objects) else [0] * len(objects)):
        name = element.findtext("name", "").strip()
        bndbox, *others = element.findall("bndbox") or [Element("bndbox")]
        x1, y1, x2, y2 = box = [number_or_nan(bndbox.findtext(side, "")) for side in SIDES]
        if not name or not all(map(math.isfinite, box)) or others:
            report(
                "an object needs a name, and one bndbox with the numbers xmin, ymin, xmax and ymax",
                line or None,
            )
        elif x2 + 1 < x1 or y2 + 1 < y1:
            report("the box has a negative width or height", line or None)
        else:
            if origin and 0 in (x1, y1):
                report(
                    "a coordinate is 0, but VOC counts from 1; set `voc_origin: 0` if these files do not",
                    line or None,
                    "labels.zero_based",
                )
            x1, y1, x2, y2 = (
                max(x1 - origin, min(x1, 0)),
                max(y1 - origin, min(y1, 0)),
                x2 + 1 - origin,
                y2 + 1 - origin,
            )
            difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
            document.objects.append(Named(name, (x1, y1, x2, y1, x2, y2, x1, y2), difficult, line))
    width, height = (number_or_nan(root.findtext(f"size/{side}", "")) for side in ("width", "height"))
    return document._replace(size=(int(width), int(height)) if 0 < width < 1e9 and 0 < height < 1e9 else None)
