"""Darknet's truth array."""

from typing import NamedTuple

import torch

from ..batch import Batch
from ..io.option_names import checks_options

_SMALLEST_SIDE = 0.001


class DarknetTruth(NamedTuple):
    """The array, and the objects that did not make it, as positions in `batch.boxes`."""

    truth: torch.Tensor  # (B, num_boxes, 5) float32 rows of x, y, w, h, class; unused rows are zeros
    over_cap: torch.Tensor
    too_small: torch.Tensor


@checks_options()
def darknet_truth(batch: Batch, num_boxes: int = 90, seed: int = 0) -> DarknetTruth:
    """Lay a batch's boxes out as Darknet's loss reads them, as fractions of the image.

    As in Darknet, an image's boxes are shuffled, the first `num_boxes` kept, and then those with a side under
    0.001 dropped.
    """
    if batch.boxes is None or batch.boxes.shape[1] != 4 or batch.labels is None or batch.batch_index is None:
        raise ValueError(
            f"Darknet's truth array holds upright boxes, and a {batch.schema.task} batch has none."
        )
    height, width = batch.images.shape[2:]
    boxes, samples = batch.boxes.cpu() / torch.tensor([width, height] * 2), batch.batch_index.cpu()
    rows = torch.column_stack(
        [(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2], batch.labels.cpu()]
    )
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))
    order = order[samples[order].argsort(stable=True)]

    def places(chosen: torch.Tensor) -> torch.Tensor:
        return torch.arange(len(chosen)) - torch.searchsorted(samples[chosen], samples[chosen])

    fits = places(order) < num_boxes
    is_large = rows[order, 2:4].amin(1) >= _SMALLEST_SIDE
    kept, truth = order[fits & is_large], torch.zeros(len(batch), num_boxes, 5)
    truth[samples[kept], places(kept)] = rows[kept]
    return DarknetTruth(truth.to(batch.boxes.device), order[~fits], order[fits & ~is_large])
