"""Leaving unlabelled regions out of the class loss of LibreYOLO's YOLO9."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ...batch import Batch
from ...structures.index import Index
from ..common.masked_loss import labelled_cells, mask_loss, warn_of_background

_MASKED_FAMILIES = ("yolo9", "yolo9_e2e", "yolo9_p2")


def masking_of(trainer: Any, train: Index) -> Callable[[Iterable[Batch]], Iterator[Batch]]:
    """Return what the batches of each pass go through. Warn if there are regions that the model cannot heed."""
    if not train.has_unlabelled:
        return iter
    family = trainer.get_model_family()
    if family in _MASKED_FAMILIES:
        return functools.partial(_with_masked_losses, trainer)
    if trainer.rank == 0:
        warn_of_background(family)
    return iter


def _with_masked_losses(trainer: Any, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yield `batches`, with the model's losses masked for each until the next is asked for."""
    losses = _losses(trainer)
    try:
        for batch in batches:
            height, width = batch.images.shape[2:]
            grids = [(height // int(stride), width // int(stride)) for stride in losses[0].strides]
            labelled = labelled_cells(batch, grids)
            for loss in losses:
                mask_loss(loss.cls_loss, "bce", labelled)
            yield batch
    finally:
        for loss in losses:
            mask_loss(loss.cls_loss, "bce", None)


def _losses(trainer: Any) -> list[Any]:
    """Return the loss of the head and of any auxiliary head. An end-to-end head has two."""
    from libreyolo.models.yolo9.nn import DDetect

    losses = []
    for head in trainer.model.modules():
        if isinstance(head, DDetect):
            loss = head._get_loss_fn(trainer.device)
            losses += [loss] if hasattr(loss, "cls_loss") else [loss.dense_loss, loss.exclusive_loss]
    return losses
