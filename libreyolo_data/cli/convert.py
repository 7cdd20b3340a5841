"""`libreyolo-data convert` and `libreyolo-data download`."""

import warnings
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..io.text import printable
from .options import Data, OnError


def convert(
    data: Data,
    destination: Annotated[Path, Argument(help="A new or empty folder.")],
    to: Annotated[str, Option(help="yolo, coco, voc, darknet, tfrecord or tfds.")],
    task: Annotated[
        str | None, Option(help="By default the one that carries the most of the labels.")
    ] = None,
    shards: Annotated[int, Option(min=1, help="Files per split, for TFRecords.")] = 1,
    accept_loss: Annotated[
        bool, Option("--accept-loss", help="Go on if the format cannot hold everything.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace all that the folder holds.")] = False,
    on_error: OnError = "raise",
) -> None:
    """Write a dataset in another format."""
    from ..tools.conversion import convert

    result = convert(
        data,
        destination,
        to,
        task=task,
        shards=shards,
        accept_loss=accept_loss,
        overwrite=overwrite,
        on_error=on_error,
    )
    print(
        f"Wrote {result.objects:,} objects on "
        + ", ".join(f"{n:,} {split}" for split, n in result.images.items())
        + " images."
    )
    if result.reencoded:
        print(f"Encoded again, so that other readers see them right: {result.reencoded:,} images.")
    if result.lost:
        print("Lost: " + ", ".join(f"{what} {count:,}" for what, count in result.lost.items()) + ".")
    print(printable(f"Open it with {result.yaml}"))


def download(
    data: Data,
    split: Annotated[str | None, Option(help="Fetch only what this split needs.")] = None,
    allow_download_scripts: Annotated[
        bool, Option("--allow-download-scripts", help="Run the YAML's Python block.")
    ] = False,
) -> None:
    """Fetch a dataset, unless it is on disk."""
    from ..errors import DatasetNotFoundError
    from ..formats import prepare

    if allow_download_scripts:
        warnings.warn("A download script may now run, with all your rights and no sandbox.", stacklevel=1)
    config = prepare(data, split, allow_download_scripts)
    wanted = [name for name in ([split] if split else config.splits) if name != "test" or split]
    found = [
        name for name in wanted if all(path.exists() or "*" in str(path) for path in config.entries(name))
    ]
    if not found and "image_url" not in config.keys:
        raise DatasetNotFoundError(
            f"{config.source}: the dataset is not at {config.root}, and nothing downloaded it."
        )
    print(printable(f"The dataset is at {config.root}"))
