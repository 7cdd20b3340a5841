"""A batch's targets: each kind that the schema lists, moved by the plan and laid out for a trainer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..augment.picks import CUT, PASTED
from ..augment.plan import Plan
from ..augment.recipe import Augment
from ..samples.map_codecs import distinct
from ..samples.reading import SampleInfo
from ..structures.columns import Ragged, concat
from ..structures.index import Index, Objects, trainable
from ..structures.maps import MapKind
from ..structures.rectangles import fit_rectangles
from .instances import Covers, rasterise_covers, fill_masks, find_pasted, mask_size, occlude
from .maps import magnified, move_maps
from .objects import move_objects
from .pixels import UNIT, compose, write_planes

MAX_MASK_BYTES = 8 << 30
Allocate = Callable[[str, tuple[int, ...], DTypeLike], np.ndarray]
Arrays = dict[str, np.ndarray]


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
        rows, main = np.array([source.row for source in sources]), plan.main_tiles
        arrays = self._maps(plan, sources) | {
            "indices": rows[main],
            "original_sizes": plan.sizes[main][:, [1, 0]].astype(np.int64, order="C"),
            "matrices": plan.inverses[main].astype(np.float32),
        }
        object_kind = self.index.schema.kind
        if not object_kind.has_labels:
            return arrays, {}
        objects = trainable(self.index.objects.take(rows))
        if object_kind.is_whole_image:
            return arrays | {"labels": self._classes(objects.values.labels, plan)}, {}
        if object_kind.is_segment:
            return arrays | self._segments(objects, arrays["segments"], plan), {}
        if any(source.outlines is not None for source in sources):
            outlines = [source.outlines or objects[tile].outlines for tile, source in enumerate(sources)]
            objects = objects.holding(objects.values.replace(outlines=concat(outlines)))
        placed, covers = self._objects(objects, plan)
        return arrays | placed, covers

    def _maps(self, plan: Plan, sources: Sequence[SampleInfo]) -> Arrays:
        arrays = {}
        for number, kind in enumerate(self.index.schema.maps):
            maps, size = (
                [source.maps[number] for source in sources],
                [side * kind.scale for side in plan.size[::-1]],
            )
            if kind.is_image:
                arrays[kind.field] = self.allocate(kind.field, (plan.batch_size, 3, *size), self.image_dtype)
                write_planes(
                    compose(*magnified(plan, kind.scale), maps, self.recipe, {}),
                    arrays[kind.field],
                    None,
                    UNIT,
                )
                if plan.is_warped_again and self.recipe.pad:
                    _pad_with_black(arrays[kind.field], plan, kind.scale)
                continue
            layout = kind.layout().items()
            fields = {
                name: self.allocate(name, (plan.batch_size, *lead, *size), dtype)
                for name, (lead, dtype) in layout
            }
            for sample, values in enumerate(move_maps(plan, maps, kind)):
                kind.store(values, {name: array[sample] for name, array in fields.items()})
            arrays |= fields
        return arrays

    def _classes(self, labels: np.ndarray, plan: Plan) -> np.ndarray:
        if not self.recipe.mixes:
            return labels.astype(np.int64)
        shares = np.zeros((plan.batch_size, len(self.index.schema.names)), np.float32)
        np.add.at(shares, (plan.samples, labels), _shown_weights(plan))
        return shares

    def _segments(self, objects: Ragged[Objects], maps: np.ndarray, plan: Plan) -> Arrays:
        assert objects.values.ids is not None
        # Evaluation keeps even a segment that shrinks to nothing.
        if self.recipe.steps or not plan.shows_all:
            ids = objects.holding(objects.values.ids)
            objects = objects.filter(
                np.concatenate([np.isin(ids[at], distinct(each)) for at, each in enumerate(maps)])
            )
        labels = objects.values.labels.astype(np.int64)
        is_thing = self.index.schema.is_thing(labels)
        return {
            "segment_ids": np.array(objects.values.ids),
            "labels": labels,
            "is_thing": is_thing,
            "batch_index": objects.owners,
        }

    def _objects(self, objects: Ragged[Objects], plan: Plan) -> tuple[Arrays, Covers]:
        moved = move_objects(objects, plan, self.recipe, self.index.schema.skeleton)
        covers: Covers = {}
        mask_covers: Covers = {}
        if plan.roles[-1] == PASTED:
            pasted = find_pasted(objects, moved, plan, self.recipe)
            covers = rasterise_covers(pasted, plan, 1)
            mask_covers = (
                covers if self.mask_stride == 1 else rasterise_covers(pasted, plan, self.mask_stride)
            )
            moved = occlude(moved, pasted, covers, plan, self.recipe)
        arrays = {
            "boxes": moved.boxes.astype(np.float32),
            "labels": objects.values.labels[moved.rows].astype(np.int64),
            "batch_index": plan.tile_samples[moved.tiles],
        }
        if moved.corners is not None:
            arrays["boxes"] = moved.corners.reshape(-1, 8).astype(np.float32)
            arrays["xywhr"] = fit_rectangles(moved.corners).astype(np.float32)
        if moved.keypoints is not None:
            arrays["keypoints"] = moved.keypoints[..., :2].astype(np.float32)
            arrays["visibility"] = moved.keypoints[..., 2].astype(np.int64)
        if moved.outlines is not None:
            shape = (
                plan.batch_size if self.overlap else len(moved),
                *mask_size(plan, self.mask_stride)[::-1],
            )
            if np.prod(shape) > MAX_MASK_BYTES:
                raise ValueError(
                    f"The {len(moved)} masks of this batch need more than {MAX_MASK_BYTES >> 30} GiB. "
                    "Pass overlap=True or a larger mask_stride."
                )
            arrays["masks"] = self.allocate("masks", shape, np.int32 if self.overlap else np.uint8)
            fill_masks(moved, mask_covers, plan, self.mask_stride, self.overlap, arrays["masks"])
        return arrays, covers


def _shown_weights(plan: Plan) -> NDArray[np.float64]:
    """Return (C,) each canvas's share of its sample. A later warp may show more or less of a cut-out."""
    is_cut = plan.roles == CUT
    if not (plan.is_warped_again and is_cut.any()):
        return plan.weights
    areas = plan.later_warps().shown_areas
    bases = plan.samples[is_cut]
    weights = plan.weights.copy()
    weights[is_cut] = np.divide(
        areas[is_cut], areas[bases], out=weights[is_cut], where=areas[bases] > 0
    ).clip(0, 1)
    weights[bases] = 1 - weights[is_cut]
    return weights


def _pad_with_black(images: np.ndarray, plan: Plan, scale: int) -> None:
    """Clear (B, 3, H, W) clean `images` where later warps pad the input, which they do with 0 and not `pad`."""
    warps = plan.later_warps()
    width, height = plan.as_rendered().size
    whole = np.ones((height * scale, width * scale), np.uint8)
    for image, shows in zip(images, move_maps(warps, [whole] * len(warps.canvases), MapKind(scale=scale))):
        image *= shows
