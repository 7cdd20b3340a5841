"""The kinds of per-pixel target: how each is sampled, padded and laid out for a trainer.

While it is read and moved, a map is one (H, W) or (H, W, C) array that also holds its own validity.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

import cv2
import numpy as np

Fields = Mapping[str, np.ndarray]
IGNORE, WIDE_IGNORE = 255, 65535  # in a class map; the second where 255 is itself a class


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

    def layout(self) -> dict[str, tuple[tuple[int, ...], str]]:
        """Return the leading dimensions and dtype of each field that a trainer gets."""
        return {self.field: ((), self.dtype)}

    def store(self, values: np.ndarray, fields: Fields) -> None:
        """Write one map into arrays laid out as `layout` says."""
        fields[self.field][...] = values

    def load(self, fields: Fields) -> np.ndarray:
        """Undo `store`."""
        return fields[self.field].astype(np.int32)

    def to_fields(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return one map as a trainer gets it."""
        fields = {
            name: np.empty((*lead, *values.shape[:2]), dtype) for name, (lead, dtype) in self.layout().items()
        }
        self.store(values, fields)
        return fields


@dataclass(frozen=True)
class CleanImage(MapKind):
    """An RGB image, rendered as the input is."""

    field: str = "targets"
    sampling = "smooth"
    is_image = True

    def to_fields(self, values: np.ndarray) -> dict[str, np.ndarray]:
        planes = np.empty((3, *values.shape[:2]), values.dtype)
        cv2.split(values, list(planes))
        return {self.field: planes}

    def load(self, fields: Fields) -> np.ndarray:
        return np.ascontiguousarray(fields[self.field].transpose(1, 2, 0))


@dataclass(frozen=True)
class Depth(MapKind):
    """Values above 0, and 0 for invalid. Never interpolated, so no surface appears between two others."""

    field: str = "map"

    def layout(self) -> dict[str, tuple[tuple[int, ...], str]]:
        return {"map": ((1,), "float32"), "valid": ((), "bool")}

    def store(self, values: np.ndarray, fields: Fields) -> None:
        np.greater(values, self.fill, out=fields["valid"])
        np.maximum(values, 0, out=fields["map"][0])

    def load(self, fields: Fields) -> np.ndarray:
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

    def layout(self) -> dict[str, tuple[tuple[int, ...], str]]:
        return {"map": ((3,), "float32"), "valid": ((), "bool")}

    def store(self, values: np.ndarray, fields: Fields) -> None:
        cv2.split(values, list(fields["map"]))
        np.any(fields["map"], axis=0, out=fields["valid"])

    def load(self, fields: Fields) -> np.ndarray:
        return np.ascontiguousarray((fields["map"] * fields["valid"]).transpose(1, 2, 0), np.float32)


def squared_lengths(vectors: np.ndarray) -> np.ndarray:
    """Return the (H, W) squared lengths of (H, W, 3) float32 `vectors`."""
    x, y, z = cv2.split(vectors)
    return cv2.accumulateSquare(z, cv2.accumulateSquare(y, x * x))


def to_unit(vectors: np.ndarray, squared: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Return `vectors`, whose squared lengths are given, at length 1 where `valid` and 0 elsewhere."""
    gains = valid / np.sqrt(np.maximum(squared, np.float32(1e-12)))
    return cv2.multiply(vectors, cv2.cvtColor(gains, cv2.COLOR_GRAY2RGB))
