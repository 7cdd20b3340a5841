"""Writing a Darknet dataset."""

import re
from collections.abc import Iterable
from typing import Any

from ..writing import ImageRules, Item, Sink
from ..yolo.writer import format_rows

CANNOT_HOLD = ("crowds", "masks", "second_shape", "keypoints", "corners", "difficult", "attributes")


def _safe_stem(stem: str) -> str:
    """Respell what Darknet replaces, anywhere in an image's path, to find its label file."""
    stem = re.sub("images|JPEGImages|raw", lambda found: found[0].upper(), stem)
    return re.sub(r"\.(?=jpe?g|png|bmp|ppm|tif)", "_", stem, flags=re.IGNORECASE)


IMAGES = ImageRules({"JPEG": (".jpg",), "PNG": (".png",)}, _safe_stem)


def write(sink: Sink, split: str, items: Iterable[Item]) -> dict[str, Any]:
    """Write one split, with labels beside the images, where every fork of Darknet looks."""
    image_lines = []
    for item in items:
        image_path = f"obj/{split}/{item.name}"
        image_lines.append(f"{image_path}\n")
        sink.save(image_path, item.data)
        sink.save(f"obj/{split}/{item.stem}.txt", format_rows(item.objects))
    sink.save(f"{split}.txt", "".join(image_lines))
    sink.save_names("obj.names")
    sink.save("obj.data", _data_file_text(sink))
    return {"format": "darknet", split: f"{split}.txt"}


def _data_file_text(sink: Sink) -> str:
    lines = [f"classes = {len(sink.schema.names)}"]
    for split in sink.splits:
        key = "valid" if split == "val" else split
        lines.append(f"{key} = {split}.txt")
    lines.append("names = obj.names")
    lines.append("backup = backup/")
    return "\n".join(lines) + "\n"
