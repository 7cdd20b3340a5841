"""Darknet's truth array."""

from typing import NamedTuple

import torch

from ..batch import Batch
from ..batch.adapters import places_in_sample
from ..io.option_names import checks_options

_SMALLEST_SIDE = 0.001  # as a fraction of the image


class DarknetTruth(NamedTuple):
    """The array, and the objects that did not make it, as positions in `batch.boxes`."""

    truth: torch.Tensor  # (B, num_boxes, 5) float32 rows of x, y, w, h, class; unused rows are zeros
    over_cap: torch.Tensor  # int64
    too_small: torch.Tensor  # int64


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
    boxes = batch.boxes.cpu() / torch.tensor([width, height, width, height])
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    sides = boxes[:, 2:] - boxes[:, :2]
    rows = torch.column_stack([centres, sides, batch.labels.cpu()])

    # A stable sort by sample leaves the objects of each sample shuffled.
    samples = batch.batch_index.cpu()
    shuffled = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))
    order = shuffled[samples[shuffled].argsort(stable=True)]
    fits = places_in_sample(samples[order]) < num_boxes
    is_large = sides[order].amin(dim=1) >= _SMALLEST_SIDE
    kept = order[fits & is_large]

    truth = torch.zeros(len(batch), num_boxes, 5)
    truth[samples[kept], places_in_sample(samples[kept])] = rows[kept]
    return DarknetTruth(
        truth=truth.to(batch.boxes.device),
        over_cap=order[~fits],
        too_small=order[fits & ~is_large],
    )
