"""The geometry of a batch: one matrix per tile, which moves both its pixels and its labels."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..io.images import Size
from ..structures import geometry
from ..structures.geometry import Polygons

Window = tuple[np.ndarray, np.ndarray]  # (T, 3, 3) matrices and (T, 4) xyxy boxes


@dataclass(frozen=True, eq=False)
class Plan:
    """Where each of T source images goes, in B samples made of C canvases (see `Picks`).

    A source point is shown if it lies in its tile's crop, and each window's matrix puts it in that
    window's box. The last window's matrix leads to the output.
    """

    size: Size  # of the output
    batch_size: int
    samples: np.ndarray  # (C,) the sample of each canvas
    roles: np.ndarray  # (C,)
    weights: np.ndarray  # (C,) the canvas's share of its sample
    canvases: np.ndarray  # (T,) the canvas of each tile, ascending
    sizes: np.ndarray  # (T, 2) width and height of each source
    crops: np.ndarray  # (T, 4) xyxy in source pixels
    windows: tuple[Window, ...]
    seed: int = 0  # for draws that depend on the labels or the pixels

    @property
    def matrices(self) -> np.ndarray:
        """(T, 3, 3) from source pixels to output pixels."""
        return self.windows[-1][0]

    @cached_property
    def tile_samples(self) -> np.ndarray:
        """(T,) the sample of each tile."""
        return self.samples[self.canvases]

    @cached_property
    def first_tiles(self) -> np.ndarray:
        """(C + 1,) where each canvas's tiles start, and then T."""
        return np.searchsorted(self.canvases, np.arange(len(self.samples) + 1))

    @property
    def main_tiles(self) -> np.ndarray:
        """(B,) the tile that shows each sample's main image."""
        return self.first_tiles[: self.batch_size]

    @property
    def frames(self) -> np.ndarray:
        """(C, 4) xyxy whole pixels: the part of its sample that each canvas may fill."""
        return self.windows[0][1][self.first_tiles[:-1]].astype(np.int64)

    @cached_property
    def inverses(self) -> np.ndarray:
        """(T, 3, 3) from output pixels to source pixels."""
        return np.linalg.inv(self.matrices)

    @cached_property
    def upright(self) -> bool:
        """Whether every tile stays a rectangle with sides along the axes, which needs no polygon clipping."""
        m = np.concatenate([matrices for matrices, _ in self.windows])
        return not (m[:, 2, :2].any() or (m[:, 0, :2] * m[:, 1, :2]).any())

    @cached_property
    def visible(self) -> np.ndarray:
        """(T, 4) the box around what is shown of each source, in source pixels."""
        if not self.upright:
            return geometry.extents(self._shown)
        visible = self.crops
        for matrices, boxes in self.windows:
            inverses = self.inverses if matrices is self.matrices else np.linalg.inv(matrices)
            visible = geometry.intersect(visible, geometry.move_upright(boxes, inverses))
        return visible

    @cached_property
    def planes(self) -> np.ndarray:
        """(T, M, 3) half-planes in source pixels that together bound what is shown."""
        identity = np.broadcast_to(np.eye(3), self.matrices.shape)
        windows = [(identity, self.visible)] if self.upright else [(identity, self.crops), *self.windows]
        return np.concatenate([geometry.half_planes(*window) for window in windows], axis=1)

    @cached_property
    def _shown(self) -> Polygons:
        crops = geometry.quads_as_polygons(geometry.box_corners(self.crops))
        return geometry.clip_polygons(crops, self.planes[:, 4:])

    @cached_property
    def bounds(self) -> np.ndarray:
        """(T, 4) the box around each tile in the output."""
        if self.upright:
            return geometry.move_upright(self.visible, self.matrices)
        return geometry.extents(geometry.move_polygons(self._shown, self.matrices))

    @cached_property
    def shows_all(self) -> bool:
        """Whether every source is upright and uncut, as in evaluation."""
        if not self.upright:
            return False
        hidden = self.visible[:, :2] + self.sizes - self.visible[:, 2:]
        return bool((hidden < 1e-6).all())

    @property
    def shown_areas(self) -> np.ndarray:
        """(T,) the area of what is shown of each source, in source pixels."""
        return geometry.box_areas(self.visible) if self.upright else geometry.polygon_areas(self._shown)

    @property
    def is_warped_again(self) -> bool:
        """Whether finished samples go through more warps, as those of the user's modules."""
        return len(self.windows) > 1

    def as_rendered(self) -> "Plan":
        """Return the plan without the warps that `then` has added."""
        width, height = self.frames[0, 2:].tolist()  # a base canvas fills its sample
        return replace(self, size=(width, height), windows=self.windows[:1])

    def later_warps(self) -> "Plan":
        """Return only the warps that `then` has added. Each canvas is one tile, whose source is its sample."""
        rendered = self.as_rendered()
        tiles = self.first_tiles[:-1]
        windows = [
            (matrices[tiles] @ rendered.inverses[tiles], boxes[tiles]) for matrices, boxes in self.windows[1:]
        ]
        return replace(
            self,
            canvases=np.arange(len(tiles)),
            sizes=np.full((len(tiles), 2), rendered.size, np.float64),
            crops=self.frames.astype(np.float64),
            windows=tuple(windows),
        )

    def then(self, matrices: np.ndarray, size: Size) -> "Plan":
        """Return the plan of warping each finished sample by `matrices` (B, 3, 3) into a frame of `size`."""
        frames = np.tile([0.0, 0.0, *size], (len(self.canvases), 1))
        window = matrices[self.tile_samples] @ self.matrices, frames
        return replace(self, size=size, windows=(*self.windows, window))


def lone_plan(matrix: np.ndarray, before: Size, after: Size) -> Plan:
    """Return the plan of warping one image of size `before` by `matrix` into a frame of size `after`."""
    first, window = np.zeros(1, np.int64), (matrix[None], np.array([[0.0, 0.0, *after]]))
    return Plan(
        after,
        1,
        first,
        first,
        np.ones(1),
        first,
        np.array([before], float),
        np.array([[0.0, 0.0, *before]]),
        (window,),
    )
