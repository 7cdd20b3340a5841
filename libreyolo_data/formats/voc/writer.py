"""Writing Pascal VOC. Coordinates count from 1, and include both ends."""

import re
from collections.abc import Iterable
from typing import Any
from xml.sax.saxutils import escape

import numpy as np

from ...errors import ConfigError
from ...structures.index import Schema
from ..writing import ImageRules, Item, Sink

CANNOT_HOLD = ("crowds", "masks", "second_shape", "keypoints", "corners", "attributes", "names")
# Readers open `<id>.jpg` and decode it by its content, so a PNG keeps its exact pixels under that name.
IMAGES = ImageRules({"JPEG": (".jpg",), "PNG": (".jpg",)}, has_one_folder=True)
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\ud800-\udfff]")
_ANNOTATION = """\
<annotation>
  <folder>JPEGImages</folder>
  <filename>{name}</filename>
  <size>
    <width>{width}</width>
    <height>{height}</height>
    <depth>{depth}</depth>
  </size>
{objects}</annotation>
"""
# `pose` and `truncated` are not known. They are written all the same, since the `voc_eval` that most
# detectors copy fails on an object without them.
_OBJECT = """\
  <object>
    <name>{name}</name>
    <pose>Unspecified</pose>
    <truncated>0</truncated>
    <difficult>{difficult}</difficult>
    <bndbox>
      <xmin>{xmin}</xmin>
      <ymin>{ymin}</ymin>
      <xmax>{xmax}</xmax>
      <ymax>{ymax}</ymax>
    </bndbox>
  </object>
"""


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


def format_xml(item: Item, schema: Schema) -> str:
    """Return the annotation file of `item`."""
    objects = item.objects
    boxes = item.pixel_boxes() + np.array([1, 1, 0, 0])  # from edges to the numbers of the outermost pixels
    elements = []
    for row, box in enumerate(boxes.tolist()):
        xmin, ymin, xmax, ymax = [f"{value:.3f}".rstrip("0").rstrip(".") for value in box]
        name = _as_text(schema.names[objects.labels[row]])
        difficult = int(objects.difficult is not None and objects.difficult[row])
        element = _OBJECT.format(name=name, difficult=difficult, xmin=xmin, ymin=ymin, xmax=xmax, ymax=ymax)
        elements.append(element)
    width, height = item.size
    return _ANNOTATION.format(
        name=_as_text(item.name), width=width, height=height, depth=schema.channels, objects="".join(elements)
    )


def _as_text(value: str) -> str:
    if _CONTROL_CHARACTERS.search(value):
        raise ConfigError(f"XML cannot hold the control characters in {value!r}.")
    return escape(value)
