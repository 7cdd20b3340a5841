"""Arguments that several commands take."""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

if TYPE_CHECKING:
    from ..datasets import Dataset

_USUAL_SIZE = 640
_USUAL_SIZE_OF_TASK = {"classify": 224, "restore": 96}

Data = Annotated[
    str, Argument(help="A dataset YAML, a bundled name, or a dataset's file, folder, archive or URL.")
]
Task = Annotated[str | None, Option(help="Inferred if only one fits.")]
Split = Annotated[str | None, Option(help="train, the default, is augmented; val and test are not.")]
BatchSize = Annotated[int, Option(min=1, help="Samples per batch.")]
Imgsz = Annotated[
    int | None, Option(min=1, help="The side of the images, in pixels. The default suits the task.")
]
Tile = Annotated[int | None, Option(min=1, help="Cut the images into tiles with this side, in pixels.")]
Seed = Annotated[int, Option(help="Another seed gives other draws.")]
OnError = Annotated[Literal["raise", "skip"], Option(help="skip leaves out images with malformed labels.")]
Device = Annotated[str, Option(help="cpu, cuda, or auto for cuda if there is one.")]


def pick_device(device: str) -> str:
    """Resolve `auto`."""
    import torch

    if device != "auto":
        return device
    return "cuda" if torch.cuda.is_available() else "cpu"


def open_dataset(
    data: str, task: str | None, split: str | None, on_error: Literal["raise", "skip"], tile: int | None
) -> "Dataset":
    """Return one split, tiled if `tile` is given."""
    from ..datasets import load

    dataset = load(data, task, split, on_error=on_error)
    return dataset if tile is None else dataset.tiled(tile)


def usual_size(dataset: "Dataset", largest: int = _USUAL_SIZE) -> int:
    """Return the side that the dataset's task is usually trained at, or `largest` if that is less."""
    return min(_USUAL_SIZE_OF_TASK.get(dataset.task, _USUAL_SIZE), largest)
