"""One map-style dataset per task."""

from typing import Any

from ..formats import Source, describe, infer_task
from .base import Dataset
from .instances import DetectDataset

DATASETS: dict[str, type[Dataset]] = {"detect": DetectDataset}


def load(source: Source, task: str | None = None, split: str = "train", **options: Any) -> Dataset:
    """Open one split with the dataset class of `task`, which is inferred if only one fits.

    `options` are those of `Dataset`.
    """
    if task is not None and task not in DATASETS:
        raise ValueError(f"There is no task {task!r}. Choose from {', '.join(DATASETS)}.")
    config = describe(source)
    return DATASETS[task or infer_task(config, split)](config, split, **options)
