"""`libreyolo-data show`."""

import itertools
from pathlib import Path
from typing import Annotated

from typer import Option

from ..io.text import printable
from .options import BatchSize, Data, Imgsz, OnError, Seed, Split, Task, Tile, open_dataset, usual_size
from .outputs import picture_path, save_picture

_LARGEST_SIDE = 448  # of a sample in the picture, unless imgsz is given


def show(
    data: Data,
    task: Task = None,
    split: Split = None,
    out: Annotated[Path | None, Option(help="The picture to write; by default preview.jpg.")] = None,
    batch_size: BatchSize = 8,
    batches: Annotated[int, Option(min=1, help="How many batches to draw.")] = 2,
    imgsz: Imgsz = None,
    tile: Tile = None,
    augment: Annotated[bool | None, Option(help="On by default for train.")] = None,
    seed: Seed = 0,
    on_error: OnError = "raise",
) -> None:
    """Write a picture of augmented batches, with their labels and class names."""
    from ..loader.loader import Loader
    from ..viz.draw import contact_sheet

    dataset = open_dataset(data, task, split, on_error, tile)
    out = picture_path(out, "preview.jpg", data)
    imgsz = imgsz or min(tile or usual_size(dataset), _LARGEST_SIDE)
    pictures = []
    with Loader(dataset, batch_size, imgsz, augment=augment, seed=seed) as loader:
        for batch in itertools.islice(loader, batches):
            pictures += batch.pictures()
    save_picture(contact_sheet(pictures), out)
    print(printable(f"{dataset}\nPicture: {out.resolve()}"))
