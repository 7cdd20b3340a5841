"""Writing a Darknet dataset."""

from collections.abc import Iterable
from typing import Any

from .export import Item, Sink
from .yolo_export import format_rows

CANNOT_HOLD = ("crowds", "masks", "keypoints", "corners", "difficult")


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
