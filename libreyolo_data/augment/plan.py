"""The plan of a batch: one matrix per tile, which moves both its pixels and its labels."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..io.images import Size
from ..structures import geometry
from ..structures.columns import Ragged
from ..structures.geometry import Polygons
from ..structures.index import Objects
from .picks import BASE, PASTED
from .randaugment import Operation

_BOXES_AT_ONCE = 64  # so that memory does not grow with the square of a crowd


class Viewport(NamedTuple):
    """An image that T tiles are drawn into. What falls outside a tile's box there is cut off."""

    matrices: NDArray[np.float64]  # (T, 3, 3) from source pixels to the pixels of that image
    boxes: NDArray[np.float64]  # (T, 4) xyxy in those pixels


@dataclass(frozen=True, eq=False)
class Plan:
    """Where each of T source images goes, in B samples made of C canvases (see `Picks`).

    A source point is shown if it lies in its tile's crop, and inside every viewport. The first viewport is
    the rendered sample, each later warp adds one, and the last is the output.
    """

    size: Size  # of the output
    batch_size: int
    samples: NDArray[np.int64]  # (C,) the sample of each canvas
    roles: NDArray[np.int64]  # (C,) ascending
    weights: NDArray[np.float64]  # (C,) the canvas's share of its sample
    canvases: NDArray[np.int64]  # (T,) the canvas of each tile, ascending
    sizes: NDArray[np.float64]  # (T, 2) width and height of each source
    crops: NDArray[np.float64]  # (T, 4) xyxy in source pixels
    viewports: tuple[Viewport, ...]
    operations: dict[int, list[Operation]] = field(default_factory=dict)  # RandAugment's, by canvas
    # A coin for each trainable object of the tiles, in order: one on a pasted canvas is pasted if its coin
    # is true. None if no canvas is pasted.
    paste_coins: NDArray[np.bool_] | None = None

    @property
    def matrices(self) -> NDArray[np.float64]:
        """(T, 3, 3) from source pixels to output pixels."""
        return self.viewports[-1].matrices

    @cached_property
    def inverses(self) -> NDArray[np.float64]:
        """(T, 3, 3) from output pixels to source pixels."""
        return np.asarray(np.linalg.inv(self.matrices), np.float64)

    @cached_property
    def tile_samples(self) -> NDArray[np.int64]:
        """(T,) the sample of each tile."""
        return self.samples[self.canvases]

    @cached_property
    def first_tiles(self) -> NDArray[np.int64]:
        """(C + 1,) where each canvas's tiles start, and then T."""
        return np.searchsorted(self.canvases, np.arange(len(self.samples) + 1))

    @property
    def main_tiles(self) -> NDArray[np.int64]:
        """(B,) the tile that shows each sample's main image."""
        return self.first_tiles[: self.batch_size]

    @property
    def is_pasted(self) -> NDArray[np.bool_]:
        """(T,) whether each tile gives instances to copy-paste."""
        return self.roles[self.canvases] == PASTED

    @property
    def frames(self) -> NDArray[np.int64]:
        """(C, 4) xyxy whole pixels: the part of its sample that each canvas may fill."""
        return self.viewports[0].boxes[self.first_tiles[:-1]].astype(np.int64)

    @property
    def has_perspective(self) -> bool:
        """Whether some tile's matrix is not affine."""
        return bool(self.matrices[:, 2, :2].any())

    @cached_property
    def upright(self) -> bool:
        """Whether every tile stays a rectangle with sides along the axes, which needs no polygon clipping."""
        matrices = np.concatenate([viewport.matrices for viewport in self.viewports])
        if matrices[:, 2, :2].any():
            return False
        # An axis that moves a point both across and down has been rotated or sheared.
        is_slanted = matrices[:, 0, :2] * matrices[:, 1, :2] != 0
        return not is_slanted.any()

    @cached_property
    def visible(self) -> NDArray[np.float64]:
        """(T, 4) the box around what is shown of each source, in source pixels."""
        if not self.upright:
            return geometry.extents(self._shown)
        visible = self.crops
        for matrices, boxes in self.viewports:
            inverses = self.inverses if matrices is self.matrices else np.linalg.inv(matrices)
            visible = geometry.intersect(visible, geometry.move_upright(boxes, inverses))
        return visible

    @cached_property
    def planes(self) -> NDArray[np.float64]:
        """(T, M, 3) half-planes in source pixels that together bound what is shown."""
        identities = np.broadcast_to(np.eye(3), self.matrices.shape)
        if self.upright:
            return geometry.half_planes(identities, self.visible)
        planes = [geometry.half_planes(identities, self.crops)]
        for matrices, boxes in self.viewports:
            planes.append(geometry.half_planes(matrices, boxes))
        return np.concatenate(planes, axis=1)

    @cached_property
    def _shown(self) -> Polygons:
        """What is shown of each source, in source pixels, for a plan that is not upright."""
        crops = geometry.quads_as_polygons(geometry.box_corners(self.crops))
        viewport_planes = self.planes[:, 4:]  # the first four are the crop's own
        return geometry.clip_polygons(crops, viewport_planes)

    @cached_property
    def bounds(self) -> NDArray[np.float64]:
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
    def shown_areas(self) -> NDArray[np.float64]:
        """(T,) the area of what is shown of each source, in source pixels."""
        if self.upright:
            return geometry.box_areas(self.visible)
        return geometry.polygon_areas(self._shown)

    @property
    def is_warped_again(self) -> bool:
        """Whether finished samples go through more warps, as those of the user's modules."""
        return len(self.viewports) > 1

    def then(self, matrices: NDArray[np.float64], size: Size) -> "Plan":
        """Return the plan of warping each finished sample by `matrices` (B, 3, 3) into an image of `size`."""
        viewport = Viewport(
            matrices=matrices[self.tile_samples] @ self.matrices,
            boxes=_whole_boxes(size, len(self.canvases)),
        )
        return replace(self, size=size, viewports=(*self.viewports, viewport))

    def as_rendered(self) -> "Plan":
        """Return the plan without the warps that `then` has added."""
        width, height = self.frames[0, 2:].tolist()  # a base canvas fills its sample
        return replace(self, size=(width, height), viewports=self.viewports[:1])

    def later_warps(self) -> "Plan":
        """Return only the warps that `then` has added. Each canvas is one tile, whose source is its sample."""
        rendered = self.as_rendered()
        tiles = self.first_tiles[:-1]
        viewports = []
        for matrices, boxes in self.viewports[1:]:
            from_rendered = matrices[tiles] @ rendered.inverses[tiles]
            viewports.append(Viewport(from_rendered, boxes[tiles]))
        return replace(
            self,
            canvases=np.arange(len(tiles)),
            sizes=np.full((len(tiles), 2), rendered.size, np.float64),
            crops=self.frames.astype(np.float64),
            viewports=tuple(viewports),
        )


def lone_plan(matrix: NDArray[np.floating], before: Size, after: Size) -> Plan:
    """Return the plan of warping one image of size `before` by a (3, 3) `matrix` into one of size `after`."""
    return Plan(
        size=after,
        batch_size=1,
        samples=np.zeros(1, np.int64),
        roles=np.full(1, BASE),
        weights=np.ones(1),
        canvases=np.zeros(1, np.int64),
        sizes=np.array([before], np.float64),
        crops=_whole_boxes(before, 1),
        viewports=(Viewport(matrix[None].astype(np.float64), _whole_boxes(after, 1)),),
    )


def _whole_boxes(size: Size, count: int) -> NDArray[np.float64]:
    """Return (count, 4) xyxy boxes that each cover an image of `size`."""
    width, height = size
    return np.full((count, 4), (0, 0, width, height), np.float64)


def source_boxes(objects: Ragged[Objects], sizes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the (N, 4) xyxy boxes of `objects` in pixels, given the (T, 2) `sizes` of their images."""
    return objects.values.boxes * np.tile(sizes, 2)[objects.owners]


def shown_boxes(objects: Ragged[Objects], plan: Plan) -> NDArray[np.float64]:
    """Return (N, 4) xyxy boxes in the output that hold all that shows of the `objects` of each tile."""
    tiles = objects.owners
    if objects.values.corners is None:
        corners = geometry.box_corners(source_boxes(objects, plan.sizes))
    else:
        corners = objects.values.corners * plan.sizes[tiles, None]
    shown = geometry.clip_polygons(geometry.quads_as_polygons(corners), plan.planes[tiles])
    return geometry.extents(geometry.move_polygons(shown, plan.matrices[tiles]))


def most_covered(upper: NDArray[np.float64], lower: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return (U,) the largest share of a `lower` box that each `upper` box covers. The lower have an area."""
    areas = geometry.box_areas(lower)
    shares = np.zeros(len(upper))
    for start in range(0, len(upper), _BOXES_AT_ONCE):
        rows = slice(start, start + _BOXES_AT_ONCE)
        overlaps = geometry.box_areas(geometry.intersect(upper[rows, None], lower))
        shares[rows] = (overlaps / areas).max(axis=1, initial=0)
    return shares
