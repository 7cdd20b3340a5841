"""Arguments that several commands take."""

import re
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from ..io.text import printable

if TYPE_CHECKING:
    from ..datasets import Dataset

Data = Annotated[str, Argument(help="A dataset YAML, a bundled name, or a dataset's file or folder.")]
Task = Annotated[str | None, Option(help="Inferred if only one fits.")]
Split = Annotated[str | None, Option(help="train, the default, is augmented; val and test are not.")]
BatchSize = Annotated[int, Option(min=1, help="Samples per batch.")]
Imgsz = Annotated[
    int | None, Option(min=1, help="The side of the images, in pixels. The default suits the task.")
]
Seed = Annotated[int, Option(help="Another seed gives other draws.")]
OnError = Annotated[Literal["raise", "skip"], Option(help="skip leaves out images with malformed labels.")]
Device = Annotated[str, Option(help="cpu, cuda, or auto for cuda if there is one.")]


def pick_device(device: str) -> str:
    """Resolve `auto`."""
    import torch

    return device if device != "auto" else "cuda" if torch.cuda.is_available() else "cpu"


def usual_size(dataset: "Dataset", largest: int) -> int:
    """Return the side that the dataset's task is usually trained at, or `largest` if that is less."""
    return min({"classify": 224, "restore": 96}.get(dataset.task, 640), largest)


def in_command_terms(message: object) -> str:
    """Return a message with the Python arguments that it names spelled as options."""
    text = str(message).replace('on_error="skip"', "--on-error skip").replace("task=", "--task")
    text = text.replace("Pass format= to choose one", "Choose one with `format` in a dataset YAML")
    flags = r"\b(accept_loss|overwrite|allow_download_scripts)=True"
    return printable(re.sub(flags, lambda found: f"--{found[1].replace('_', '-')}", text))
