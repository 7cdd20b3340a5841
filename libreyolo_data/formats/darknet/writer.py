"""Writing a Darknet dataset."""

import re
from collections.abc import Iterable
from typing import Any

from ..common.writing import ImageRules, Item, Sink
from ..yolo.writer import format_rows

CANNOT_HOLD = ("crowds", "masks", "second_shape", "keypoints", "corners", "difficult", "attributes")


def _safe_stem(stem: str) -> str:
    """Respell what Darknet replaces, anywhere in an image's path, to find its label file."""
    stem = re.sub("images|JPEGImages|raw", lambda found: found[0].upper(), stem)
    return re.sub(r"\.(?=jpe?g|png|bmp|ppm|tif)", "_", stem, flags=re.IGNORECASE)


IMAGES = ImageRules({"JPEG": (".jpg",), "PNG": (".png",)}, _safe_stem)


def write(sink: Sink, split: str, items: Iterable[Item]) -> dict[str, Any]:
    """Write one split, with labels beside the images, where every fork of Darknet looks."""
    listed = []
    for item in items:
        listed.append(f"obj/{split}/{item.name}\n")
        sink.save(f"obj/{split}/{item.name}", item.data)
        sink.save(f"obj/{split}/{item.stem}.txt", format_rows(item.objects))
    sink.save(f"{split}.txt", "".join(listed))
    sink.save_names("obj.names")
    lists = [f"{'valid' if name == 'val' else name} = {name}.txt\n" for name in sink.splits]
    sink.save(
        "obj.data",
        f"classes = {len(sink.schema.names)}\n{''.join(lists)}names = obj.names\nbackup = backup/\n",
    )
    return {"format": "darknet", split: f"{split}.txt"}
