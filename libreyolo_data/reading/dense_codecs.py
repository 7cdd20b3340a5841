"""The codecs of maps that measure something: depth, normals and edges.

As for every codec, their class names and fields are part of the keys in stored caches.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import LabelError
from ..structures.maps import squared_lengths, to_unit
from .map_codecs import Codec, Maps, Note, RawTarget, is_float, one_channel

_STRIP = 1 << 15  # pixels worked on at once, so that the steps between stay in the processor's cache


@dataclass(frozen=True)
class DepthCodec(Codec):
    """Depth. Whole numbers are divided by `scale`."""

    scale: float | None

    def decode(self, raw: RawTarget) -> Maps:
        values = one_channel(raw.values, raw.name, "a depth map")
        depth = values.astype(np.float32)
        if is_float(values):
            depth[~np.isfinite(depth)] = 0
        else:
            depth /= self.scale or 256
            if self.scale is None:
                cause = "`depth_scale` is not set, so depth is divided by 256; millimetres need 1000"
                raw.notes.append(Note("depth.scale", cause))
        if values.dtype.kind != "u":
            np.maximum(depth, 0, out=depth)
        if raw.mask is not None:
            depth = depth * raw.mask
        return (depth,)


@dataclass(frozen=True)
class FloatDepthCodec(DepthCodec):
    """Depth from a source that has no usual scale, and was given none. Whole numbers are refused."""

    scale: None = None

    def decode(self, raw: RawTarget) -> Maps:
        if not is_float(raw.values):
            raise LabelError(
                f"{raw.name}: the depths are whole numbers of an unknown unit. Pass `depth_scale`, which they are "
                "divided by: 1000 for millimetres, or 256 for KITTI's."
            )
        return super().decode(raw)


@dataclass
class _NormalCounts:
    """How many pixels of a normal map are of each sort."""

    expected: int = 0  # they should hold a normal
    off_unit: int = 0  # of those, their length is not near 1
    valid: int = 0
    facing_away: int = 0  # of the valid ones


@dataclass(frozen=True)
class NormalCodec(Codec):
    """Normals, from R, G, B = x, y, z."""

    frame: str  # opencv: y down, z away. opengl: y up, z towards the viewer
    allows_8bit: bool

    def decode(self, raw: RawTarget) -> Maps:
        values = raw.values
        if values.ndim != 3 or values.shape[2] < 3 or values.dtype not in (np.uint16, np.uint8):
            raise LabelError(f"{raw.name}: a normal map is a 16-bit RGB PNG.")
        if values.dtype == np.uint8 and not self.allows_8bit:
            raise LabelError(
                f"{raw.name}: 8-bit normals are coarse. Set `normals_8bit: true` to use them anyway."
            )
        normals, counts = self._unit_vectors(values, raw.mask)
        if counts.off_unit > 0.01 * counts.expected:
            cause = "some normals are not of unit length; they are scaled, or invalid if off by half"
            raw.notes.append(Note("normals.not_unit", cause))
        if 2 * counts.facing_away > counts.valid:
            other = "opengl" if self.frame == "opencv" else "opencv"
            raise LabelError(
                f"{raw.name}: most normals face away from the camera. Set `normals_frame: {other}`."
            )
        return (normals,)

    def _unit_vectors(
        self, values: NDArray[Any], mask: NDArray[np.bool_] | None
    ) -> tuple[NDArray[np.float32], _NormalCounts]:
        """Return the (H, W, 3) normals in OpenCV's frame, with zeros where invalid, and their counts."""
        signs = np.array([1, 1, 1] if self.frame == "opencv" else [1, -1, -1])
        gains = signs * 2 / np.iinfo(values.dtype).max
        to_vector = np.column_stack([np.diag(gains), -signs])  # (3, 4), from the range of the dtype to -1..1
        height, width = values.shape[:2]
        normals = np.empty((height, width, 3), np.float32)
        counts = _NormalCounts()
        strip_height = max(1, _STRIP // width)
        for top in range(0, height, strip_height):
            rows = slice(top, top + strip_height)
            vectors = cv2.transform(values[rows, :, :3].astype(np.float32), to_vector)
            squared = squared_lengths(vectors)
            # Black, white and mid-grey mean "no normal", and their lengths are far from 1.
            is_normal = (squared >= 0.5**2) & (squared <= 1.5**2)
            is_off_unit = (squared < 0.9**2) | (squared > 1.1**2)
            is_expected = is_normal if mask is None else mask[rows]
            is_valid = is_normal & is_expected
            normals[rows] = to_unit(vectors, squared, is_valid)

            counts.expected += int(np.count_nonzero(is_expected))
            counts.off_unit += int(np.count_nonzero(is_expected & is_off_unit))
            counts.valid += int(np.count_nonzero(is_valid))
            counts.facing_away += int(np.count_nonzero(is_valid & (vectors[..., 2] > 0.01)))
        return normals, counts


@dataclass(frozen=True)
class EdgeCodec(Codec):
    """Edge strength in 0..1."""

    invert: bool

    def decode(self, raw: RawTarget) -> Maps:
        values = one_channel(raw.values, raw.name, "an edge map")
        edges = values.astype(np.float32)
        if not is_float(values):
            if values.max() == 1:
                cause = "some edge maps hold only 0 and 1; in those, 1 is a full edge"
                raw.notes.append(Note("edges.binary", cause))
            else:
                edges /= np.iinfo(values.dtype).max
        if not 0 <= edges.min() <= edges.max() <= 1:
            raise LabelError(f"{raw.name}: edge values must be finite, and from 0 to 1.")
        if self.invert:
            edges = 1 - edges
        if raw.mask is not None:
            edges = np.where(raw.mask, edges, np.float32(-1))
        return (edges,)
