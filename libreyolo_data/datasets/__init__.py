"""One map-style dataset per task."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..errors import ConfigError
from ..formats import Source, choose_task, confirm_task, prepare
from ..formats.labels.cycle_collector import collector_paused
from ..io.option_names import checks_options
from .base import DESCRIPTION_KEYS, Dataset, merge
from .tasks import (
    DENSE_TASKS,
    ClassifyDataset,
    DenseDataset,
    DetectDataset,
    OBBDataset,
    PanopticDataset,
    PoseDataset,
    RestoreDataset,
    SegmentDataset,
    SemanticDataset,
)

_CLASSES = (
    DetectDataset,
    SegmentDataset,
    PoseDataset,
    OBBDataset,
    SemanticDataset,
    PanopticDataset,
    ClassifyDataset,
    RestoreDataset,
)
DATASETS: dict[str, Callable[..., Dataset]] = {cls.task: cls for cls in _CLASSES}
DATASETS |= {task: partial(DenseDataset, task=task) for task in DENSE_TASKS}


@checks_options(passes_to=Dataset, elsewhere=DESCRIPTION_KEYS)
def load(source: Source, task: str | None = None, split: str | None = None, **options: Any) -> Dataset:
    """Open one split with the dataset class of `task`, which is inferred if only one fits.

    `options` are those of `Dataset`.
    """
    allow_scripts = options.get("allow_download_scripts", False)
    # The dataset is given the description, so that the source is found, read and downloaded only here.
    config = prepare(
        source, split or "train", allow_scripts, options.get("format"), options.get("storage_options")
    )
    with collector_paused():
        chosen = task or choose_task(config, [config.own_split(split)])
        if chosen not in DATASETS:
            raise ConfigError(f"There is no task {chosen!r}. Choose from {', '.join(DATASETS)}.")
        dataset = DATASETS[chosen](config, split, **options)
        if not task:
            confirm_task(config, dataset.index)
        del config  # which frees the parsed labels before the collector can search them
    return dataset
