"""The kinds of per-pixel target: how each is sampled, padded and laid out for a trainer.

While it is read and moved, a map is one (H, W) or (H, W, C) array that also holds its own validity.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

Fields = Mapping[str, NDArray[Any]]
IGNORE = 255  # in a class map
WIDE_IGNORE = 65535  # in a class map where 255 is itself a class


class FieldLayout(NamedTuple):
    """How a trainer gets one field of a map."""

    channels: tuple[int, ...]  # the dimensions before height and width
    dtype: str


@dataclass(frozen=True)
class MapKind:
    """Whole numbers, sampled at the nearest pixel: classes, segment ids or a mask."""

    field: str = "masks"
    fill: float = 0  # where there is no image
    scale: int = 1  # map pixels per image pixel, along each axis
    dtype: str = "int64"
    sampling: ClassVar[Literal["nearest", "smooth", "peak"]] = "nearest"
    is_vectors: ClassVar[bool] = False
    is_image: ClassVar[bool] = False

    def layout(self) -> dict[str, FieldLayout]:
        """Return the leading dimensions and dtype of each field that a trainer gets."""
        return {self.field: FieldLayout((), self.dtype)}

    def store(self, values: NDArray[Any], fields: Fields) -> None:
        """Write one map into arrays laid out as `layout` says."""
        fields[self.field][...] = values

    def load(self, fields: Fields) -> NDArray[Any]:
        """Undo `store`."""
        return fields[self.field].astype(np.int32)

    def to_fields(self, values: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Return one map as a trainer gets it."""
        height, width = values.shape[:2]
        fields = {}
        for name, layout in self.layout().items():
            fields[name] = np.empty((*layout.channels, height, width), layout.dtype)
        self.store(values, fields)
        return fields


@dataclass(frozen=True)
class CleanImage(MapKind):
    """An RGB image, rendered as the input is."""

    field: str = "targets"
    sampling = "smooth"
    is_image = True

    def to_fields(self, values: NDArray[Any]) -> dict[str, NDArray[Any]]:
        planes = np.empty((3, *values.shape[:2]), values.dtype)
        cv2.split(values, list(planes))
        return {self.field: planes}

    def load(self, fields: Fields) -> NDArray[Any]:
        return np.ascontiguousarray(fields[self.field].transpose(1, 2, 0))


@dataclass(frozen=True)
class Depth(MapKind):
    """Values above 0, and 0 for invalid. Never interpolated, so no surface appears between two others."""

    field: str = "map"

    def layout(self) -> dict[str, FieldLayout]:
        return {"map": FieldLayout((1,), "float32"), "valid": FieldLayout((), "bool")}

    def store(self, values: NDArray[Any], fields: Fields) -> None:
        np.greater(values, self.fill, out=fields["valid"])
        np.maximum(values, 0, out=fields["map"][0])

    def load(self, fields: Fields) -> NDArray[Any]:
        return np.where(fields["valid"], fields["map"][0], self.fill).astype(np.float32)


@dataclass(frozen=True)
class Edges(Depth):
    """Values in 0..1, and -1 for invalid. A pixel keeps the strongest edge that shrinks into it."""

    fill: float = -1
    sampling = "peak"


@dataclass(frozen=True)
class Normals(MapKind):
    """Unit vectors with x right, y down and z into the scene, and zeros for invalid."""

    field: str = "map"
    sampling = "smooth"
    is_vectors = True

    def layout(self) -> dict[str, FieldLayout]:
        return {"map": FieldLayout((3,), "float32"), "valid": FieldLayout((), "bool")}

    def store(self, values: NDArray[Any], fields: Fields) -> None:
        cv2.split(values, list(fields["map"]))
        np.any(fields["map"], axis=0, out=fields["valid"])

    def load(self, fields: Fields) -> NDArray[Any]:
        planes = fields["map"] * fields["valid"]
        return np.ascontiguousarray(planes.transpose(1, 2, 0), np.float32)


def squared_lengths(vectors: NDArray[Any]) -> NDArray[Any]:
    """Return the (H, W) squared lengths of (H, W, 3) float32 `vectors`."""
    x, y, z = cv2.split(vectors)
    total = cv2.accumulateSquare(y, x * x)
    return cv2.accumulateSquare(z, total)


def to_unit(vectors: NDArray[Any], squared: NDArray[np.float32], valid: NDArray[np.bool_]) -> NDArray[Any]:
    """Return `vectors`, whose squared lengths are given, at length 1 where `valid` and 0 elsewhere."""
    gains = valid / np.sqrt(np.maximum(squared, np.float32(1e-12)))
    gains_by_channel = cv2.cvtColor(gains, cv2.COLOR_GRAY2RGB)
    return cv2.multiply(vectors, gains_by_channel)
