"""`libreyolo-data update`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from ..options import (
    AllowScripts,
    Complete,
    Copy,
    Crowds,
    Data,
    Exif,
    Group,
    OnError,
    Overwrite,
    Rename,
    Seed,
    StorageOptions,
    Task,
    source_of,
    storage_of,
)
from .clean import new_names, print_result


def update(
    context: Context,
    data: Data,
    new: Annotated[list[str], Argument(help="New images or corrected labels. A later source wins.")],
    out: Annotated[Path | None, Option(help="A new or empty folder. Without it, nothing is written.")] = None,
    task: Task = None,
    rename: Rename = None,
    complete: Complete = False,
    group: Group = "frames",
    seed: Seed = 0,
    copy: Copy = False,
    overwrite: Overwrite = False,
    on_error: OnError = "raise",
    format: Annotated[str | None, Option(help="The format of NEW. Inferred if only one fits.")] = None,
    crowds: Crowds = False,
    exif: Exif = "upright",
    allow_download_scripts: AllowScripts = False,
    storage_options: StorageOptions = None,
) -> None:
    """Write a dataset's next version, in which every image keeps its split."""
    from ...cleaning.updating.update import update

    result = update(
        source_of(data),
        *map(source_of, new),
        destination=out,
        task=task,
        rename=new_names(rename or []),
        complete=complete,
        group=group,
        seed=seed,
        copy=copy,
        overwrite=overwrite,
        on_error=on_error,
        format=format,
        crowds=crowds,
        exif=exif,
        allow_download_scripts=allow_download_scripts,
        storage_options=storage_of(storage_options),
    )
    print_result(result, context)
