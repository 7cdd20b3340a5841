"""A batch's targets: each kind that the schema lists, moved by the plan and laid out for a trainer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..augment.picks import CUT
from ..augment.plan import Plan
from ..augment.recipe import Augment
from ..io.images.colours import distinct
from ..reading.reading import SampleInfo
from ..reading.scaling import training_objects
from ..structures import object_kinds
from ..structures.columns import Ragged, concat
from ..structures.geometry import scale_and_shift
from ..structures.index import Index, Objects
from ..structures.maps import MapKind
from ..structures.object_kinds import Arrays as Arrays
from ..structures.object_kinds import ObjectKind, PixelObjects
from ..structures.rectangles import fit_rectangles
from ..structures.unlabelled import unlabelled_regions
from .instances import Covers, fill_masks, find_pasted, mask_size, occlude, rasterise_covers
from .maps import magnified, move_maps
from .objects import Moved, move_objects
from .pixels import UNIT, compose, write_planes
from .unlabelled import unlabelled_arrays

MAX_MASK_BYTES = 8 << 30
Allocate = Callable[[str, tuple[int, ...], DTypeLike], NDArray[Any]]  # given a name, a shape and a dtype


@dataclass(frozen=True, eq=False)
class _Batch:
    """One batch while its targets are made."""

    plan: Plan
    sources: Sequence[SampleInfo]  # of each tile
    rows: NDArray[np.int64]  # (T,) of the sources, in the index
    arrays: Arrays  # the targets so far
    covers: Covers


@dataclass(frozen=True, eq=False)
class Targets:
    """Makes the targets of batches."""

    index: Index
    recipe: Augment
    allocate: Allocate
    image_dtype: np.dtype
    mask_stride: int = 1
    overlap: bool = False

    def __call__(self, plan: Plan, sources: Sequence[SampleInfo]) -> tuple[Arrays, Covers]:
        """Return the batch's arrays by name, and the pasted pixels of each sample that has any."""
        schema = self.index.schema
        arrays: Arrays = {}
        for number, kind in enumerate(schema.maps):
            maps = [source.maps[number] for source in sources]
            if kind.is_image:
                arrays[kind.field] = self._clean_images(plan, maps, kind)
            else:
                arrays |= self._maps(plan, maps, kind)

        rows = np.array([source.row for source in sources])
        arrays |= self._originals(plan, rows[plan.main_tiles])

        batch = _Batch(plan, sources, rows, arrays, covers={})
        if schema.kind.has_labels:
            add_objects = _ADD_OBJECTS[schema.kind]
            add_objects(self, batch, training_objects(self.index, rows, plan.sizes))
        return batch.arrays, batch.covers

    def _originals(self, plan: Plan, rows: NDArray[np.int64]) -> Arrays:
        """Return the fields that lead back to the main images, which are the (B,) `rows` or hold them as regions."""
        index = self.index
        arrays: Arrays = {"indices": rows}
        sizes: NDArray[Any] = plan.sizes[plan.main_tiles]
        matrices = plan.inverses[plan.main_tiles]
        if index.tiling is not None:
            whole_sizes = index.tiling.whole.sizes
            assert whole_sizes is not None and index.whole_rows is not None and index.regions is not None
            arrays["regions"] = index.regions[rows].astype(np.int64)
            sizes = whole_sizes[index.whole_rows[rows]]
            matrices = scale_and_shift(np.ones((len(rows), 2)), arrays["regions"][:, :2]) @ matrices
        arrays["original_sizes"] = sizes[:, ::-1].astype(np.int64, order="C")
        arrays["matrices"] = matrices.astype(np.float32)
        return arrays

    def _maps(self, plan: Plan, maps: Sequence[NDArray[Any]], kind: MapKind) -> Arrays:
        """Return the fields of one kind of map, given the map of each tile's source."""
        width, height = plan.size
        arrays = {}
        for name, (channels, dtype) in kind.layout().items():
            shape = (plan.batch_size, *channels, height * kind.scale, width * kind.scale)
            arrays[name] = self.allocate(name, shape, dtype)
        for sample, values in enumerate(move_maps(plan, maps, kind)):
            kind.store(values, {name: array[sample] for name, array in arrays.items()})
        return arrays

    def _clean_images(self, plan: Plan, images: Sequence[NDArray[np.uint8]], kind: MapKind) -> NDArray[Any]:
        """Return (B, 3, H, W) target images, given that of each tile's source."""
        magnified_plan, grids = magnified(plan, kind.scale)
        width, height = magnified_plan.size
        out = self.allocate(kind.field, (plan.batch_size, 3, height, width), self.image_dtype)
        canvases = compose(magnified_plan, grids, images, self.recipe, covers={})
        write_planes(canvases, out, colour=None, levels=UNIT)
        if plan.is_warped_again and self.recipe.pad:
            _pad_with_black(out, plan, kind.scale)
        return out

    def _to_arrays(self, objects: PixelObjects) -> Arrays:
        schema = self.index.schema
        return schema.kind.to_arrays(objects, schema)

    def _add_image_labels(self, batch: _Batch, objects: Ragged[Objects]) -> None:
        """Add each sample's class id or, if the recipe mixes images, its share of every class."""
        labels = objects.values.labels
        if not self.recipe.mixes:
            batch.arrays.update(self._to_arrays(PixelObjects(labels)))
            return
        plan = batch.plan
        shares = np.zeros((plan.batch_size, len(self.index.schema.names)), np.float32)
        np.add.at(shares, (plan.samples, labels), _shown_weights(plan))
        batch.arrays["labels"] = shares

    def _add_segments(self, batch: _Batch, objects: Ragged[Objects]) -> None:
        """Add the segments that are still in their sample's map."""
        # Evaluation keeps even a segment that shrinks to nothing.
        if self.recipe.steps or not batch.plan.shows_all:
            objects = objects.filter(_is_in_map(objects, batch.arrays["segments"]))
        segments = PixelObjects(objects.values.labels, ids=objects.values.ids)
        batch.arrays.update(self._to_arrays(segments))
        batch.arrays["batch_index"] = objects.owners

    def _add_boxes(self, batch: _Batch, objects: Ragged[Objects]) -> None:
        """Add the objects that survive: their boxes, any corners, keypoints and masks, and what is unlabelled."""
        plan = batch.plan
        objects = _with_outlines_of_sources(objects, batch.sources)
        moved = move_objects(objects, plan, self.recipe, self.index.schema.skeleton)
        mask_covers = batch.covers
        if plan.is_pasted.any():
            pasted = find_pasted(objects, moved, plan, self.recipe)
            batch.covers.update(rasterise_covers(pasted, plan, 1))
            if self.mask_stride != 1:
                mask_covers = rasterise_covers(pasted, plan, self.mask_stride)
            moved = occlude(moved, pasted, batch.covers, plan, self.recipe)

        shown = PixelObjects(
            labels=objects.values.labels[moved.rows],
            boxes=moved.boxes,
            corners=moved.corners,
            keypoints=moved.keypoints,
        )
        batch.arrays.update(self._to_arrays(shown))
        batch.arrays["batch_index"] = plan.tile_samples[moved.tiles]
        if moved.corners is not None:
            batch.arrays["xywhr"] = fit_rectangles(moved.corners).astype(np.float32)
        if moved.outlines is not None:
            batch.arrays["masks"] = self._masks(moved, mask_covers, plan)
        if self.index.has_unlabelled:
            regions = unlabelled_regions(self.index, batch.rows, plan.sizes)
            batch.arrays.update(unlabelled_arrays(regions, moved, plan))

    def _masks(self, moved: Moved, covers: Covers, plan: Plan) -> NDArray[Any]:
        """Return (N, h, w) uint8 masks, or with `overlap` (B, h, w) int32 maps."""
        count = plan.batch_size if self.overlap else len(moved)
        width, height = mask_size(plan, self.mask_stride)
        if count * height * width > MAX_MASK_BYTES:
            raise ValueError(
                f"The {len(moved)} masks of this batch need more than {MAX_MASK_BYTES >> 30} GiB. "
                "Pass overlap=True or a larger mask_stride."
            )
        dtype = np.int32 if self.overlap else np.uint8
        masks = self.allocate("masks", (count, height, width), dtype)
        fill_masks(moved, covers, plan, self.mask_stride, self.overlap, masks)
        return masks


# How each kind of object is added to a batch, given the objects of each tile's source.
_ADD_OBJECTS: dict[ObjectKind, Callable[[Targets, _Batch, Ragged[Objects]], None]] = {
    object_kinds.IMAGE_LABEL: Targets._add_image_labels,
    object_kinds.SEGMENTS: Targets._add_segments,
    object_kinds.BOXES: Targets._add_boxes,
    object_kinds.INSTANCES: Targets._add_boxes,
    object_kinds.ORIENTED_BOXES: Targets._add_boxes,
}


def _with_outlines_of_sources(objects: Ragged[Objects], sources: Sequence[SampleInfo]) -> Ragged[Objects]:
    """Return `objects`, with the outlines that were read with their sample in place of the index's."""
    if all(source.outlines is None for source in sources):
        return objects
    outlines = [source.outlines or objects[tile].outlines for tile, source in enumerate(sources)]
    return objects.holding(objects.values.replace(outlines=concat(outlines)))


def _is_in_map(segments: Ragged[Objects], maps: NDArray[Any]) -> NDArray[np.bool_]:
    """Return (N,) which `segments` have a pixel in their sample's map, of (B, H, W) `maps`."""
    assert segments.values.ids is not None
    ids = segments.holding(segments.values.ids)
    found = [np.isin(ids[sample], distinct(id_map)) for sample, id_map in enumerate(maps)]
    return np.concatenate(found)


def _shown_weights(plan: Plan) -> NDArray[np.float64]:
    """Return (C,) each canvas's share of its sample. A later warp may show more or less of a cut-out."""
    is_cut = plan.roles == CUT
    if not (plan.is_warped_again and is_cut.any()):
        return plan.weights
    areas = plan.later_warps().shown_areas
    bases = plan.samples[is_cut]
    # Where nothing of a sample shows, its cut-out keeps the share that it was drawn with.
    shares = np.divide(areas[is_cut], areas[bases], out=plan.weights[is_cut], where=areas[bases] > 0)
    weights = plan.weights.copy()
    weights[is_cut] = shares.clip(0, 1)
    weights[bases] = 1 - weights[is_cut]
    return weights


def _pad_with_black(images: NDArray[Any], plan: Plan, scale: int) -> None:
    """Clear (B, 3, H, W) clean `images` where later warps pad the input, which they do with 0 and not `pad`."""
    warps = plan.later_warps()
    width, height = plan.as_rendered().size
    ones = np.ones((height * scale, width * scale), np.uint8)
    sources = [ones for _ in warps.canvases]
    for image, shows in zip(images, move_maps(warps, sources, MapKind(scale=scale))):
        image *= shows
