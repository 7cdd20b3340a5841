"""Writing a classification dataset as `<split>/<class>/<image>`."""

from collections.abc import Iterable
from typing import Any

from ..errors import ConfigError
from ..formats.writing import COMMON_IMAGES, ImageRules, Item, Sink
from ..io.file_names import can_name_a_file

CANNOT_HOLD: tuple[str, ...] = ()
IMAGES = ImageRules(COMMON_IMAGES, holds_bands=True)


def write(sink: Sink, split: str, items: Iterable[Item]) -> dict[str, Any]:
    """Write one split, and return its keys for the dataset's YAML."""
    names = sink.schema.names
    for name in names:
        if name.startswith(".") or not can_name_a_file(name):
            raise ConfigError(f"The class name {name!r} cannot be a folder's name. Rename it.")
    for item in items:
        sink.save(f"{split}/{names[item.objects.labels[0]]}/{item.name}", item.data)
    return {split: split}
