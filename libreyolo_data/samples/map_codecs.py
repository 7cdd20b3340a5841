"""From the values in a target file to a map. Each dataset's conventions are the fields of its codec."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from ..errors import LabelError
from ..io.images.colours import Palette, distinct, has_colours, look_up_colours, packed_colours
from ..structures.index import Objects
from ..structures.maps import squared_lengths, to_unit
from ..structures.outlines import rasterise, with_points

_LEVELS = 1 << 16
_STRIP = 1 << 15  # pixels worked on at once, so that the steps between stay in the processor's cache
_UNKNOWN, _UNMAPPED = 2, 1


class Note(NamedTuple):
    """A remark about a dataset's conventions, from reading one of its targets."""

    kind: str
    cause: str


class Raw(NamedTuple):
    """What a codec is given."""

    values: np.ndarray  # (H, W) or (H, W, C), as in the file
    name: str
    mask: np.ndarray | None  # (H, W) bool, from the sample's second file
    objects: Objects | None  # the sample's, if the codec asks for them
    notes: list[Note]  # for remarks about the whole dataset


class Codec:
    """Reads one kind of target file."""

    is_rgb = False  # decode the file as an image, not as raw values
    needs_objects = False

    def decode(self, raw: Raw) -> tuple[np.ndarray, ...]:
        """Return the sample's maps."""
        raise NotImplementedError

    def relabel(self, ids: np.ndarray, ignore: int) -> "Codec":
        """Return the codec that gives class `ids[c]` for class c, and `ignore` where that is -1."""
        return self


def one_channel(values: np.ndarray, name: str, what: str) -> np.ndarray:
    """Return the (H, W) values, which may have been saved as equal colour channels."""
    if values.ndim == 3 and values.shape[2] > 2 and (values[..., :3] != values[..., :1]).any():
        raise LabelError(f"{name}: {what} has one channel, but this is a colour image.")
    return values if values.ndim == 2 else np.ascontiguousarray(values[..., 0])


@dataclass(frozen=True)
class ClassCodec(Codec):
    """Pixel values to class ids."""

    classes: tuple[tuple[int, int], ...]  # pixel value, and its class or -1 for ignore
    ignore: int = 255
    ignores_others: bool = False  # a value not in `classes` is ignored, and not an error
    palette: Palette = ()  # for masks saved in colour
    advice: str = "Add them to `names`, or set `ignore_index` or `label_mapping`."  # for other values

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        ids = np.full(_LEVELS, self.ignore, np.uint8 if self.ignore == 255 else np.int32)
        status = np.full(_LEVELS, _UNMAPPED if self.ignores_others else _UNKNOWN, np.uint8)
        values, classes = np.array(self.classes, np.int64).reshape(-1, 2).T
        ids[values], status[values] = np.where(classes < 0, self.ignore, classes), 0
        return ids, status

    def mask_values(self, stored: np.ndarray, name: str) -> np.ndarray:
        """Return the (H, W) values that a mask file's pixels stand for."""
        if self.palette and has_colours(stored):
            values = look_up_colours(stored, self.palette)
            if values.min() >= 0:
                return values
            if (stored[..., :3] != stored[..., :1]).any():  # else it holds values, saved as equal channels
                unknown = [
                    tuple(int(-1 - each).to_bytes(3, "little")) for each in np.unique(values[values < 0])[:10]
                ]
                raise LabelError(
                    f"{name}: the colours {unknown} belong to no class. List each class as `name:R,G,B` in "
                    "`labelmap.txt`, in the dataset's folder.",
                    "masks.unknown_values",
                )
        return one_channel(stored, name, "a class mask")

    def decode(self, raw: Raw) -> tuple[np.ndarray, ...]:
        values = self.mask_values(raw.values, raw.name)
        if values.dtype.kind == "f" or (
            values.itemsize > 2 and not 0 <= values.min() <= values.max() < _LEVELS
        ):
            raise LabelError(f"{raw.name}: a class mask holds whole numbers from 0 to {_LEVELS - 1}.")
        ids, status = (
            cv2.LUT(values, table[:256]) if values.dtype == np.uint8 else table[values]
            for table in self._tables
        )
        if worst := status.max():
            odd = np.flatnonzero(np.bincount(values[status > 0])).tolist()
            if worst == _UNKNOWN:
                raise LabelError(
                    f"{raw.name}: the values {odd[:10]} are neither a class nor the ignore value. "
                    + self.advice,
                    "masks.unknown_values",
                )
            raw.notes.extend(
                Note(
                    "masks.unknown_values", f"mask value {value} is not in `label_mapping`, so it is ignored"
                )
                for value in odd
            )
        return (ids,)

    def relabel(self, ids: np.ndarray, ignore: int) -> "ClassCodec":
        classes = tuple((value, -1 if old < 0 else int(ids[old])) for value, old in self.classes)
        return replace(self, classes=classes, ignore=ignore)


@dataclass(frozen=True)
class PaintedCodec(Codec):
    """No file: the sample's polygons, painted in order over a background class."""

    background: int  # -1 for ignore
    ignore: int = 255
    needs_objects = True

    def decode(self, raw: Raw) -> tuple[np.ndarray, ...]:
        objects, size = raw.objects, (raw.values.shape[1], raw.values.shape[0])
        assert objects is not None and objects.outlines is not None
        dtype = np.uint8 if self.ignore == 255 else np.int32
        classes = np.full(size[::-1], self.ignore if self.background < 0 else self.background, dtype)
        points = objects.outlines.values.points
        patches = rasterise(with_points(objects.outlines, points.holding(points.values * size)), size)
        labels = (
            objects.labels
            if objects.ignored is None
            else np.where(objects.ignored, self.ignore, objects.labels)
        )
        for patch, label in zip(patches, labels.tolist()):
            classes[patch.place][patch.pixels] = label
        return (classes,)

    def relabel(self, ids: np.ndarray, ignore: int) -> "PaintedCodec":
        return PaintedCodec(-1 if self.background < 0 else int(ids[self.background]), ignore)


@dataclass(frozen=True)
class SegmentCodec(Codec):
    """Colours to segment ids: R + 256 G + 65536 B. Segments that are not trained on become void."""

    is_rgb = True
    needs_objects = True

    def decode(self, raw: Raw) -> tuple[np.ndarray, ...]:
        assert raw.objects is not None and raw.objects.ids is not None
        ids = packed_colours(raw.values)
        present, listed = set(distinct(ids).tolist()) - {0}, set(raw.objects.ids.tolist())
        if present != listed:
            where = "the PNG but not the JSON" if present - listed else "the JSON but not the PNG"
            raise LabelError(
                f"{raw.name}: the segment ids {sorted(present - listed or listed - present)[:10]} are in {where}."
            )
        if raw.objects.ignored is not None:
            for segment in raw.objects.ids[raw.objects.ignored]:
                ids[ids == segment] = 0
        return (ids,)


@dataclass(frozen=True)
class CleanCodec(Codec):
    """A clean image, and any inpainting mask."""

    is_rgb = True

    def decode(self, raw: Raw) -> tuple[np.ndarray, ...]:
        return (raw.values,) if raw.mask is None else (raw.values, raw.mask.view(np.uint8))


@dataclass(frozen=True)
class DepthCodec(Codec):
    """Depth. Whole numbers are divided by `scale`."""

    scale: float | None

    def decode(self, raw: Raw) -> tuple[np.ndarray, ...]:
        values = one_channel(raw.values, raw.name, "a depth map")
        depth = values.astype(np.float32)
        if values.dtype.kind == "f":
            depth[~np.isfinite(depth)] = 0
        else:
            depth /= self.scale or 256
            if self.scale is None:
                raw.notes.append(
                    Note(
                        "depth.scale",
                        "`depth_scale` is not set, so depth is divided by 256; millimetres need 1000",
                    )
                )
        if values.dtype.kind != "u":
            np.maximum(depth, 0, out=depth)
        return (depth if raw.mask is None else depth * raw.mask,)


@dataclass(frozen=True)
class NormalCodec(Codec):
    """Normals, from R, G, B = x, y, z."""

    frame: str  # opencv: y down, z away. opengl: y up, z towards the viewer
    allows_8bit: bool

    def decode(self, raw: Raw) -> tuple[np.ndarray, ...]:
        values = raw.values
        if values.ndim != 3 or values.shape[2] < 3 or values.dtype not in (np.uint16, np.uint8):
            raise LabelError(f"{raw.name}: a normal map is a 16-bit RGB PNG.")
        if values.dtype == np.uint8 and not self.allows_8bit:
            raise LabelError(
                f"{raw.name}: 8-bit normals are coarse. Set `normals_8bit: true` to use them anyway."
            )
        signs = np.array([1, 1, 1] if self.frame == "opencv" else [1, -1, -1])
        to_vector = np.column_stack([np.diag(signs * 2 / np.iinfo(values.dtype).max), -signs])
        normals = np.empty((*values.shape[:2], 3), np.float32)
        meant = off_unit = usable = away = 0
        step = max(1, _STRIP // values.shape[1])
        for rows in (slice(top, top + step) for top in range(0, len(values), step)):
            vectors = cv2.transform(values[rows, :, :3].astype(np.float32), to_vector)
            squared = squared_lengths(vectors)
            valid = (squared >= 0.5**2) & (squared <= 1.5**2)  # black, white and mid-grey mean "no normal"
            mask = valid if raw.mask is None else raw.mask[rows]
            meant += int(np.count_nonzero(mask))
            off_unit += int(np.count_nonzero(mask & ((squared < 0.9**2) | (squared > 1.1**2))))
            valid = valid & mask
            usable += int(np.count_nonzero(valid))
            away += int(np.count_nonzero(valid & (vectors[..., 2] > 0.01)))
            normals[rows] = to_unit(vectors, squared, valid)
        if off_unit > 0.01 * meant:
            cause = "some normals are not of unit length; they are scaled, or invalid if off by half"
            raw.notes.append(Note("normals.not_unit", cause))
        if 2 * away > usable:
            other = "opengl" if self.frame == "opencv" else "opencv"
            raise LabelError(
                f"{raw.name}: most normals face away from the camera. Set `normals_frame: {other}`."
            )
        return (normals,)


@dataclass(frozen=True)
class EdgeCodec(Codec):
    """Edge strength in 0..1."""

    invert: bool

    def decode(self, raw: Raw) -> tuple[np.ndarray, ...]:
        values = one_channel(raw.values, raw.name, "an edge map")
        edges = values.astype(np.float32)
        if values.dtype.kind != "f" and values.max() == 1:
            raw.notes.append(
                Note("edges.binary", "some edge maps hold only 0 and 1; in those, 1 is a full edge")
            )
        elif values.dtype.kind != "f":
            edges /= np.iinfo(values.dtype).max
        if not 0 <= edges.min() <= edges.max() <= 1:
            raise LabelError(f"{raw.name}: edge values must be finite, and from 0 to 1.")
        edges = 1 - edges if self.invert else edges
        return (edges if raw.mask is None else np.where(raw.mask, edges, np.float32(-1)),)
