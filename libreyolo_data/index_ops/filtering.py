"""The labels of one sample, as the function that `Dataset.filter` is given sees them."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from ..io.images import Size
from ..reading.reading import labelled_view
from ..reading.scaling import fitted
from ..structures.index import NOMINAL_SIDE, Index, Objects
from ..structures.object_kinds import Arrays, PixelObjects

_SIDES = ("width", "height")
_IN_PIXELS = ("boxes", "keypoints")


class Labels(Mapping[str, Any]):
    """One sample's target without its masks and maps, and its `file`, `class_names`, `width` and `height`.

    Where the labels do not state an image's size, its header is read, but only once pixels are asked for.
    """

    def __init__(self, index: Index, row: int) -> None:
        self._index = index
        self._row = row

    def __getitem__(self, key: str) -> Any:
        if key in _SIDES:
            return self._size[_SIDES.index(key)]
        if key not in self._without_size:
            raise KeyError(f"There is no {key!r} among these labels, which have {', '.join(self)}.")
        return self._in_pixels[key] if key in _IN_PIXELS else self._without_size[key]

    def __iter__(self) -> Iterator[str]:
        return iter([*self._without_size, *_SIDES])

    def __len__(self) -> int:
        return len(self._without_size) + len(_SIDES)

    def __repr__(self) -> str:
        return repr(dict(self))

    @cached_property
    def _size(self) -> Size:
        sizes = self._index.sizes
        if sizes is None or sizes[self._row, 0] in (0, NOMINAL_SIDE):
            return labelled_view(self._index, self._row).upright
        width, height = sizes[self._row].tolist()
        return width, height

    @cached_property
    def _objects(self) -> Objects:
        objects = self._index.training_objects(self._row)
        return fitted(objects, self._size) if self._index.is_unmeasured(self._row) else objects

    def _arrays(self, size: Size) -> Arrays:
        schema = self._index.schema
        return schema.kind.to_sample_arrays(
            PixelObjects.scaled(self._objects, np.array(size, np.float32)), schema
        )

    @cached_property
    def _in_pixels(self) -> Arrays:
        return self._arrays(self._size)

    @cached_property
    def _without_size(self) -> dict[str, Any]:
        """Every entry but the sides. Those that belong in pixels are still fractions here."""
        entries: dict[str, Any] = {"file": self._index.images.name(self._row), **self._arrays((1, 1))}
        if "labels" in entries:
            names = self._index.schema.names
            entries["class_names"] = [names[label] for label in self._objects.labels.tolist()]
        if self._index.schema.kind.is_whole_image:
            entries["labels"] = int(entries["labels"])
        return entries
