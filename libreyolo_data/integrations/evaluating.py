"""Running a model over a dataset, into an `Evaluator`."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..config import numbered_names
from ..converting.read_back import quietly
from ..datasets import Dataset, load
from ..datasets.records import from_records
from ..errors import ConfigError, DataError, first_few
from ..evaluation import Evaluator
from ..formats import Source, describe, open_index
from ..formats.finding.label_files import has_other_labels
from ..index_ops.class_names import classes_outside, matching_ids
from ..index_ops.tiled_images import whole_images
from ..index_ops.tiling import TileSize
from ..io.listing import Listing
from ..io.locations import Location, name_of
from ..io.option_names import checks_options
from ..io.progress import progress_bar
from ..loader.inputs import unwrap
from ..loader.loader import Loader
from ..structures.index import Files, Index
from ..structures.object_kinds import KIND_OF_TASK
from .common.validation_copy import TRAINED_ON
from .models import Model, as_model

_COCO_KEYPOINTS = 17
_SHAPES_OF_TASK = {"segment": ["polygons"], "pose": ["keypoints"]}


@checks_options(passes_to=Dataset.__init__)
def evaluate(
    model: Any,
    dataset: Source | torch.utils.data.Dataset,
    *,
    split: str | None = None,
    task: str | None = None,
    names: Sequence[str] | None = None,
    tile: TileSize | None = None,
    imgsz: int | Sequence[int] | None = None,
    batch_size: int = 16,
    device: torch.device | str | int | None = None,
    evaluator: Evaluator | None = None,
    progress: bool = True,
    **options: Any,
) -> Evaluator:
    """Run a model over a dataset, and return the `Evaluator` that holds its predictions.

    Args:
        model: A checkpoint or a model of Ultralytics or LibreYOLO, or a function that takes a `Batch` and returns
            what `Evaluator.add` takes.
        dataset: A dataset, any source that `load` takes, or a folder of images that have no labels.
        split, task, options: As for `load`, for a source. By default `val` if there is one, and the model's task.
        names: The classes of a function's labels. They are matched with the dataset's by name.
        tile: Cut the images into tiles of this size, as `dataset.tiled` does.
        imgsz: By default the model's own, or 640 for a function.
        device: Where a checkpoint runs, and where a function gets its batches.
        evaluator: One to add the predictions to, whose dataset holds this one, as with the folds of a dataset.
    """
    model = as_model(model, imgsz, device)
    model.names = model.names if names is None else tuple(names)
    if model.task is not None and not (model.task in KIND_OF_TASK and KIND_OF_TASK[model.task].has_boxes):
        raise ConfigError(
            f"Only detect, segment, pose and obb models can be evaluated, and this is for {model.task}."
        )
    if not isinstance(dataset, torch.utils.data.Dataset):
        dataset = _opened(dataset, model, task or model.task, split, options)
    elif split or task or options:
        raise ConfigError("This dataset is open already. Pass `split`, `task` and the like to `load`.")
    _, whole = unwrap(dataset, for_loader=False)
    whole = whole.with_index(whole.index)
    whole.split = "val"  # so that its tiles lie on the grid, and no image is exchanged for another
    whole.transforms = None
    whole = whole if tile is None else whole.tiled(tile)
    if model.task is not None and whole.task not in (model.task, "detect" if model.task != "obb" else "obb"):
        raise ConfigError(
            f'The model is for {model.task}, and the dataset for {whole.task}. Open it with task="{model.task}".'
        )

    ids = _dataset_ids(model, whole.index.schema.names)
    evaluator = evaluator or Evaluator(whole, distributed=False)
    loading = {"batch_size": batch_size} | model.loading
    with (
        Loader(whole, augment=False, shuffle=False, cache=None, distributed=False, **loading) as loader,
        progress_bar("Predicting", len(whole), progress) as advance,
        torch.no_grad(),
    ):
        for batch in loader:
            predictions = model.predict(batch)
            evaluator.add(
                batch, predictions if ids is None else [_relabelled(each, ids) for each in predictions]
            )
            advance(len(batch))
    evaluator.trained_on += _count_trained_on(model, whole_images(whole.index))
    return evaluator


def scored_split(source: Source, options: Mapping[str, Any]) -> str | None:
    """Return `val`, or None for the source's main split if it has no such."""
    config = describe(source, options.get("format"), options.get("storage_options"))
    return "val" if "val" in config.splits else None


def _opened(
    source: Source, model: Model, task: str | None, split: str | None, options: dict[str, Any]
) -> Dataset:
    if not _is_unlabelled_folder(source):
        return load(source, task, split or scored_split(source, options), **options)
    if model.names is None:
        raise ConfigError(f"{source} has no labels, so pass the function's classes as `names`.")
    images = Listing().images(os.path.abspath(os.path.expanduser(str(source))))
    if not images:
        raise ConfigError(f"{source} holds no images.")
    task = task or "detect"
    nothing: dict[str, Any] = {"labels": [], "boxes": []} | {key: [] for key in _SHAPES_OF_TASK.get(task, ())}
    shape: dict[str, Any] = (
        {"keypoint_names": list(map(str, range(model.keypoints or _COCO_KEYPOINTS)))}
        if task == "pose"
        else {}
    )
    records = [{"image": image} | nothing for image in images]
    return from_records(records, task=task, names=model.names, split="test", **shape, **options)


def _is_unlabelled_folder(source: Source) -> bool:
    if not isinstance(source, str | os.PathLike) or not os.path.isdir(os.path.expanduser(source)):
        return False
    folder = Location(os.path.abspath(os.path.expanduser(source)))
    listing = Listing()
    has_yaml = any(name.lower().endswith((".yaml", ".yml")) for name in listing.files(folder))
    has_masks = any("mask" in name.lower() for name in listing.folders(folder))
    return not has_yaml and not has_masks and not has_other_labels(folder, listing)


def _dataset_ids(model: Model, names: tuple[str, ...]) -> torch.Tensor | None:
    """Return the dataset's id for each class of the model, or None if they are the same."""
    own = model.names
    if own is None or own == names or (len(own) == len(names) and numbered_names(len(own)) in (own, names)):
        return None
    differences = [
        f"only the {side} has {first_few(list(map(repr, only)))}"
        for side, only in (("model", classes_outside(own, names)), ("dataset", classes_outside(names, own)))
        if only
    ]
    if differences:
        raise ConfigError(
            f"The model has other classes than the dataset: {', and '.join(differences)}. "
            "If they are the same under other names, rename the dataset's with `remap`."
        )
    return torch.tensor(matching_ids(own, names))


def _relabelled(prediction: Mapping[str, Any], ids: torch.Tensor) -> Mapping[str, Any]:
    if prediction.get("labels") is None:
        return prediction
    labels = torch.as_tensor(prediction["labels"]).cpu().long()
    if ((labels < 0) | (labels >= len(ids))).any():
        raise ValueError(
            f"The model gave the labels {labels.unique().tolist()}, and has only {len(ids)} names."
        )
    return {**prediction, "labels": ids[labels]}


def _count_trained_on(model: Model, images: Index) -> int:
    """Return how many images have the name and length of one in the training split that the checkpoint names."""
    if not isinstance(model.data, str) or not os.path.exists(model.data):
        return 0
    with (
        contextlib.suppress(DataError, OSError),
        quietly(),
    ):  # the data may be gone, or a copy with no train split
        config = describe(model.data)
        source = config.keys.get(TRAINED_ON)
        config = describe(source) if source and os.path.exists(source) else config
        trained = open_index(config, "detect", "train", on_error="skip").images
        shared = set(map(name_of, trained.names)) & set(map(name_of, images.images.names))
        known = set(_names_and_lengths(trained, shared))
        return sum(each in known for each in _names_and_lengths(images.images, shared))
    return 0


def _names_and_lengths(files: Files, wanted: set[str]) -> list[tuple[str, int]]:
    names = map(name_of, files.names)
    return [(name, files.version(row).size) for row, name in enumerate(names) if name in wanted]
