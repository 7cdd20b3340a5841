"""`libreyolo-data convert`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...io.text import printable
from ..options import (
    AllowScripts,
    Crowds,
    Data,
    Exif,
    Format,
    OnError,
    StorageOptions,
    Tile,
    source_of,
    storage_of,
)


def convert(
    data: Data,
    destination: Annotated[Path, Argument(help="A new or empty folder.")],
    to: Annotated[str, Option(help="yolo, coco, voc, darknet, tfrecord or tfds.")],
    task: Annotated[
        str | None, Option(help="By default the one that carries the most of the labels.")
    ] = None,
    tile: Tile = None,
    overlap: Annotated[float, Option(help="The share of a tile that its neighbour shows too.")] = 0.2,
    shards: Annotated[int, Option(min=1, help="Files per split, for TFRecords.")] = 1,
    accept_loss: Annotated[
        bool, Option("--accept-loss", help="Go on if the format cannot hold everything.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace all that the folder holds.")] = False,
    on_error: OnError = "raise",
    format: Format = None,
    crowds: Crowds = False,
    exif: Exif = "upright",
    allow_download_scripts: AllowScripts = False,
    storage_options: StorageOptions = None,
) -> None:
    """Write a dataset in another format."""
    from ...converting.convert import convert

    result = convert(
        source_of(data),
        destination,
        to,
        task=task,
        tile=tile,
        overlap=overlap,
        shards=shards,
        accept_loss=accept_loss,
        overwrite=overwrite,
        on_error=on_error,
        format=format,
        crowds=crowds,
        exif=exif,
        allow_download_scripts=allow_download_scripts,
        storage_options=storage_of(storage_options),
    )
    images = ", ".join(f"{count:,} {split}" for split, count in result.images.items())
    print(f"Wrote {result.objects:,} objects on {images} {'tiles' if tile else 'images'}.")
    if result.reencoded:
        print(f"Encoded again, so that other readers see them right: {result.reencoded:,} images.")
    if result.lost:
        lost = ", ".join(f"{what} {count:,}" for what, count in result.lost.items())
        print(f"Lost: {lost}.")
    print(printable(f"Open it with {result.yaml}"))
