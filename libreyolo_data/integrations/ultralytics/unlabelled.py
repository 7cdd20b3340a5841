"""Leaving unlabelled regions out of Ultralytics' class losses, and out of its scores."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ...batch import Batch
from ...evaluation.unlabelled import is_excused
from ...structures.columns import Ragged, concat, to_offsets
from ..common.masked_loss import labelled_cells, mask_loss
from .tile_predictions import in_tile

if TYPE_CHECKING:
    from ultralytics.models.yolo.detect import DetectionValidator as StockValidator
else:
    StockValidator = object  # the trainer adds the task's own


def class_losses(model: Any) -> list[Any]:
    """Return the parts of a model's criterion that have a class loss for each cell. YOLO26 has two, RT-DETR none."""
    if getattr(model, "criterion", None) is None:  # as the model does at its first batch
        model.criterion = model.init_criterion()
    parts = [model.criterion, *(getattr(model.criterion, name, None) for name in ("one2many", "one2one"))]
    return [part for part in parts if hasattr(part, "bce")]


def mask_class_losses(model: Any, batch: Batch | None, size: tuple[int, int], strides: list[int]) -> None:
    """Get the criterion ready for `batch`, which the model sees at this height and width. None has no region."""
    height, width = size
    grids = [(height // stride, width // stride) for stride in strides]
    labelled = labelled_cells(batch, grids)
    of_pixels = None
    if labelled is not None:  # YOLO26's segmenters also classify each cell of their finest grid
        rows, columns = grids[0]
        of_pixels = labelled[:, : rows * columns].transpose(1, 2).unflatten(2, (rows, columns))
    for loss in class_losses(model):
        mask_loss(loss, "bce", labelled)
        if hasattr(loss, "bcedice_loss"):
            mask_loss(loss, "bcedice_loss", of_pixels)


class ExcusesUnlabelled(StockValidator):
    """Scores whole images without the predictions that lie where their class is unlabelled."""

    dataloader: Any

    def update_metrics(self, preds: Any, batch: dict[str, Any]) -> None:
        found = []
        for sample, pred in enumerate(preds):
            pred = self._prepare_pred(pred)
            numbers = {key: pred[key].nan_to_num(0, 0, 0) for key in ("bboxes", "conf", "cls")}
            found.append(in_tile(numbers, batch, sample))
        by_sample = Ragged(concat(found), to_offsets([len(each) for each in found]))
        sizes = np.array(batch["ori_shape"])[:, ::-1]
        index = self.dataloader.dataset.with_regions
        is_kept = by_sample.holding(~is_excused(index, np.array(batch["row"]), sizes, by_sample, crowds=True))

        kept = []
        for sample, pred in enumerate(preds):
            rows = torch.from_numpy(np.flatnonzero(is_kept[sample])).to(pred["cls"].device)
            kept.append({key: values[rows] for key, values in pred.items()})
        super().update_metrics(kept, batch)
