"""Running a model of either trainer, or any function of a batch, over a dataset and into an `Evaluator`."""

import contextlib
import os
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from PIL import Image

from ..augment import Augment
from ..batch import Batch
from ..config import numbered_names
from ..converting.read_back import quietly
from ..datasets import Dataset, load
from ..datasets.records import from_records
from ..errors import ConfigError, DataError, first_few
from ..evaluation import Evaluator
from ..formats import Source, describe, open_index
from ..formats.finding.label_files import has_other_labels
from ..index_ops.classes import classes_outside, matching_ids
from ..index_ops.tiling import TileSize, whole_images
from ..io.listing import Listing
from ..io.locations import Location, name_of
from ..io.option_names import checks_options
from ..io.progress import progress_bar
from ..loader.inputs import unwrap
from ..loader.loader import Loader
from ..structures.index import Files, Index
from ..structures.object_kinds import KIND_OF_TASK
from .common.runs import keeping_noise
from .common.validation_copy import TRAINED_ON

Predict = Callable[[Batch], Sequence[Mapping[str, Any]]]
_LEAST_CONFIDENCE = 0.001  # as both trainers validate
_MOST_DETECTIONS = 300

_COCO_KEYPOINTS = 17
_SHAPES_OF_TASK = {"segment": ["polygons"], "pose": ["keypoints"]}


@dataclass
class Model:
    """What predicts, and what is known of it."""

    predict: Predict
    names: tuple[str, ...] | None = None
    task: str | None = None
    keypoints: int | None = None  # of each object
    data: str | None = None  # what it was trained on
    loading: dict[str, Any] = field(default_factory=dict)  # the options of the `Loader` that suit it
    keeps_noise: bool = False  # its trainer's own way to shrink an image does


def as_model(given: Any, imgsz: int | Sequence[int] | None, device: Any) -> Model:
    """Return a checkpoint, a trainer's model or a function as a `Model`."""
    if isinstance(given, str | os.PathLike):
        given = _loaded(os.path.expanduser(given), device)
    packages = {kind.__module__.partition(".")[0] for kind in type(given).__mro__}
    if "ultralytics" in packages and hasattr(given, "overrides"):
        return _of_ultralytics(given, imgsz, device)
    if "libreyolo" in packages and hasattr(given, "names"):
        return _of_libreyolo(given, imgsz, device)
    if not callable(given) or isinstance(given, torch.nn.Module):
        raise TypeError(
            "Pass a checkpoint, a model of Ultralytics or LibreYOLO, or a function that takes a batch and returns "
            f"its predictions, and not a {type(given).__name__}."
        )
    return Model(given, loading={"imgsz": imgsz or 640, "device": device or "cpu"})


def _loaded(path: str, device: Any) -> Any:
    if not os.path.isfile(path):  # both trainers would download a model of that name
        raise FileNotFoundError(f"There is no checkpoint at {path}.")
    if not zipfile.is_zipfile(path):
        raise ConfigError(f"{path} is no PyTorch checkpoint. Load it with its trainer, and pass the model.")
    with zipfile.ZipFile(path) as archive:
        pickles = [archive.read(name) for name in archive.namelist() if name.endswith("data.pkl")]
    if any(b"ultralytics.nn" in each for each in pickles):
        from ultralytics import YOLO

        return YOLO(path)
    from libreyolo import LibreYOLO

    return LibreYOLO(path, device=str(device or "auto"))


def _names(model: Any) -> tuple[str, ...]:
    names = model.names
    return tuple(str(names[label]) for label in range(len(names)))


def _of_ultralytics(model: Any, imgsz: int | Sequence[int] | None, device: Any) -> Model:
    """The loader letterboxes as Ultralytics does, and the model's predictor takes the batch as it is."""
    from ultralytics.utils.checks import check_imgsz

    settings = {"conf": _LEAST_CONFIDENCE, "max_det": _MOST_DETECTIONS, "verbose": False, "save": False}
    settings |= {} if device is None else {"device": device}
    size = check_imgsz(imgsz or model.overrides.get("imgsz") or 640, stride=32, min_dim=2)
    channels = getattr(model.model, "yaml", {}).get("channels", 3)
    fit = "stretch" if type(model).__name__ == "RTDETR" else "letterbox"

    def predict(batch: Batch) -> list[dict[str, Any]]:
        images = batch.images
        if images.shape[1] != channels and images.shape[1] != 1:
            raise ConfigError(f"The model takes {channels} channels, and the dataset has {images.shape[1]}.")
        results = model.predict(images.expand(-1, channels, -1, -1), **settings)
        return [_as_prediction(result) for result in results]

    shape = getattr(model.model, "kpt_shape", None)
    data = model.overrides.get("data")
    loading = {"imgsz": size, "fit": fit}
    return Model(predict, _names(model), model.task, shape and shape[0], data, loading, keeps_noise=True)


def _of_libreyolo(model: Any, imgsz: int | Sequence[int] | None, device: Any) -> Model:
    """Each family fits an image in its own way, so the model gets every image at its own size."""
    from libreyolo.validation import ValidationConfig

    settings = {"conf": _LEAST_CONFIDENCE, "iou": ValidationConfig.iou_thres, "max_det": _MOST_DETECTIONS}
    trained = model._checkpoint_train_config()
    imgsz = imgsz or trained.get("imgsz")
    settings |= {key: value for key, value in {"imgsz": imgsz, "device": device}.items() if value is not None}

    def predict(batch: Batch) -> list[dict[str, Any]]:
        pixels = batch.images[0].permute(1, 2, 0).squeeze(2).numpy()
        return [_as_prediction(model(Image.fromarray(pixels), **settings))]

    loading = {"imgsz": None, "batch_size": 1, "dtype": torch.uint8}
    keypoints = getattr(model, "num_keypoints", None)
    return Model(predict, _names(model), model.task, keypoints, trained.get("data"), loading)


def _as_prediction(result: Any) -> dict[str, Any]:
    """Return one image's `Results`, which both trainers shape alike, as `Evaluator.add` takes it."""
    found = result.boxes if result.obb is None else result.obb
    if found is None or not len(found):
        return {}
    prediction = {
        "boxes": found.xyxy if result.obb is None else found.xywhr,
        "scores": found.conf,
        "labels": found.cls,
    }
    for key in ("masks", "keypoints"):
        if getattr(result, key) is not None:
            prediction[key] = getattr(result, key).data
    return prediction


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
    if model.keeps_noise:
        whole = keeping_noise(whole, Augment.none(fit=model.loading["fit"]), model.loading["imgsz"])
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
            "If they are the same under other names, rename the dataset's with `remap` or `clean --rename`."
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
