"""Keeping a trainer's class loss away from the places where a class is unlabelled."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...batch import Batch
from ...batch.points import cell_centres
from ...errors import DataWarning

_SURELY_ABSENT = -1e4  # a logit whose loss against 0 is 0, also in half precision


class _Masked(torch.nn.Module):
    """A loss of logits that sees no object, and so gives no gradient, where `labelled` is false."""

    def __init__(self, stock: torch.nn.Module, labelled: Tensor) -> None:
        super().__init__()
        self.stock = stock
        self.labelled = labelled

    def forward(self, logits: Tensor, targets: Tensor) -> Any:
        counts = self.labelled
        if targets.shape == logits.shape:  # a tiny object may be given a cell whose centre is outside its box
            counts = counts | (targets > 0)
        return self.stock(logits.masked_fill(~counts, _SURELY_ABSENT), targets)


def mask_loss(owner: Any, name: str, labelled: Tensor | None) -> None:
    """Have the loss `name` of `owner` count only where `labelled`, of its logits' shape. None restores it."""
    loss = getattr(owner, name)
    stock = loss.stock if isinstance(loss, _Masked) else loss
    setattr(owner, name, stock if labelled is None else _Masked(stock, labelled))


def labelled_cells(batch: Batch | None, grids: Sequence[tuple[int, int]]) -> Tensor | None:
    """Return (B, cells, classes) for the rows and columns of a head's `grids`, or None if all is labelled."""
    if batch is None or batch.unlabelled_edges is None:
        return None
    height, width = batch.images.shape[2:]
    centres = [cell_centres((height, width), grid, batch.images.device) for grid in grids]
    return batch.labelled_at(torch.cat(centres))


def warn_of_background(model: str) -> None:
    """Say that a model's loss cannot be masked."""
    warnings.warn(
        f"The training data has crowds or other unlabelled regions, which {model} trains as background. Only "
        "Ultralytics' YOLO models and LibreYOLO's YOLO9 leave them out of their loss.",
        DataWarning,
        stacklevel=2,
    )
