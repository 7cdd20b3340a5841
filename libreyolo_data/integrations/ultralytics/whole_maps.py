"""Mixins for the validators of class maps and depth, with which each pixel of a tiled image counts once."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate
from ultralytics.utils import RANK

from ...evaluation.collecting import Collection
from ...evaluation.tiles.grid import Grid
from .tile_predictions import unpadded

if TYPE_CHECKING:
    from ultralytics.models.yolo.detect import DetectionValidator as StockValidator
else:
    StockValidator = object  # `score_whole_images` adds the task's own


class WholeClassMaps(StockValidator):
    """Counts each tile's own pixels. The scores are of sums over all pixels, so no image is put together."""

    metrics: Any
    dataloader: Any

    def init_metrics(self, model: Any) -> None:
        super().init_metrics(model)
        self._grid = Grid(self.dataloader.dataset.index)
        self._classes_of_tiles: Collection[NDArray[np.bool_]] = Collection(distributed=True)

    def update_metrics(self, preds: Any, batch: dict[str, Any]) -> None:
        for sample, tile in enumerate(batch["row"]):
            found = self._grid.own_values(tile, unpadded(preds[sample], batch, sample))
            truth = self._grid.own_values(tile, unpadded(batch["semantic_mask"][sample], batch, sample))
            counts_before = self.metrics.nt_per_image.copy()
            self.metrics.update_stats(found[None, None], truth[None, None])
            self._classes_of_tiles.put(tile, self.metrics.nt_per_image > counts_before)

    def gather_stats(self) -> None:
        super().gather_stats()
        self.seen = len(self._grid.whole)
        has_class = np.zeros((self.seen, len(self.metrics.nt_per_image)), bool)
        for tile, classes in self._classes_of_tiles.gather().items():
            has_class[self._grid.images[tile]] |= classes
        self.metrics.nt_per_image = has_class.sum(axis=0)


class WholeDepthMaps(StockValidator):
    """Keeps the pixels of an image until its last tile, since depth is aligned and scored image by image."""

    metrics: Any
    dataloader: Any

    def init_metrics(self, model: Any) -> None:
        super().init_metrics(model)
        self._grid = Grid(self.dataloader.dataset.index)
        self._waiting: Collection[Tensor] = Collection(distributed=True)  # (2, n) predicted and true depths

    def update_metrics(self, preds: Any, batch: dict[str, Any]) -> None:
        size = batch["depth"].shape[-2:]
        true_maps = batch["depth"].reshape(-1, *size)
        found_maps = preds.reshape(-1, 1, *preds.shape[-2:]).float()
        found_maps = interpolate(found_maps, size, mode="bilinear", align_corners=True)[:, 0]
        # A tile is stretched to the batch's size, so there is no padding.
        for tile, found, truth in zip(batch["row"], found_maps, true_maps):
            depths = [self._grid.own_values(tile, found), self._grid.own_values(tile, truth)]
            self._waiting.put(tile, torch.stack(depths).cpu())
            tiles = self._grid.tiles_of_same_image(tile)
            if all(each in self._waiting for each in tiles):
                self._score_image([self._waiting.pop(each) for each in tiles])

    def gather_stats(self) -> None:
        # The images that still wait have tiles on several ranks.
        parts_of_image = defaultdict(list)
        for tile, depths in self._waiting.gather().items():
            parts_of_image[self._grid.images[tile]].append(depths)
        self._waiting.clear()
        if RANK in (-1, 0):
            for parts in parts_of_image.values():
                self._score_image(parts)
        super().gather_stats()

    def _score_image(self, parts: Sequence[Tensor]) -> None:
        found, truth = torch.cat(list(parts), dim=1)
        self.metrics.update_stats(found[None, None], truth[None, None])
