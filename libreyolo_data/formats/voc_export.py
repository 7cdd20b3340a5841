"""Writing Pascal VOC. Coordinates count from 1, and include both ends."""

import re
from collections.abc import Iterable
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from ..errors import ConfigError
from ..index import Schema
from .export import Item, Sink
from .voc_xml import SIDES

CANNOT_HOLD = ("crowds", "masks", "keypoints", "corners")


def write(sink: Sink, split: str, items: Iterable[Item]) -> dict[str, Any]:
    """Write one split."""
    ids = []
    for item in items:
        ids.append(f"{item.stem}\n")
        sink.save(f"JPEGImages/{item.name}", item.data)
        sink.save(f"Annotations/{item.stem}.xml", format_xml(item, sink.schema))
    sink.save(f"ImageSets/Main/{split}.txt", "".join(ids))
    sink.save_names("classes.txt")
    return {"format": "voc", split: f"ImageSets/Main/{split}.txt"}


def format_xml(item: Item, schema: Schema) -> bytes:
    """Return the annotation file of `item`."""

    def add(parent: Element, tag: str, **children: object) -> Element:
        element = SubElement(parent, tag) if tag else parent
        for name, value in children.items():
            if re.search(r"[\x00-\x1f\ud800-\udfff]", str(value)):
                raise ConfigError(f"XML cannot hold the control characters in {value!r}.")
            SubElement(element, name).text = str(value)
        return element

    root, objects = add(Element("annotation"), "", folder="JPEGImages", filename=item.name), item.objects
    add(root, "size", width=item.size[0], height=item.size[1], depth=3)
    for row, box in enumerate(item.pixel_boxes() + np.array([1, 1, 0, 0])):
        difficult = int(objects.difficult is not None and objects.difficult[row])
        element = add(
            root,
            "object",
            name=schema.names[objects.labels[row]],
            pose="Unspecified",
            truncated=0,
            difficult=difficult,
        )
        add(
            element,
            "bndbox",
            **{side: f"{value:.3f}".rstrip("0").rstrip(".") for side, value in zip(SIDES, box)},
        )
    indent(root)
    return tostring(root, encoding="unicode").encode() + b"\n"
