"""`libreyolo-data clean`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from ..messages import in_command_terms
from ..options import (
    AllowScripts,
    Copy,
    Crowds,
    Data,
    Exif,
    Format,
    OnError,
    Overwrite,
    Rename,
    StorageOptions,
    source_of,
    storage_of,
)

if TYPE_CHECKING:
    from ...cleaning.change_log import Cleaning


def clean(
    context: Context,
    data: Data,
    out: Annotated[Path, Option(help="A new or empty folder.")],
    task: Annotated[
        str | None, Option(help="By default the one that carries the most of the labels.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(metavar="CLASS", help="Keep only this class, by name or id. Repeat for more."),
    ] = None,
    drop: Annotated[
        list[str] | None, Option(metavar="CLASS", help="Drop this class, by name or id. Repeat for more.")
    ] = None,
    rename: Rename = None,
    fixes: Annotated[Path | None, Option(help="The file that a review page saved.")] = None,
    copy: Copy = False,
    overwrite: Overwrite = False,
    on_error: OnError = "skip",
    format: Format = None,
    crowds: Crowds = False,
    exif: Exif = "upright",
    allow_download_scripts: AllowScripts = False,
    storage_options: StorageOptions = None,
) -> None:
    """Write a corrected copy of a dataset, and list every change."""
    from ...cleaning.clean import clean

    result = clean(
        source_of(data),
        out,
        task=task,
        keep=keep or None,
        drop=drop or (),
        rename=new_names(rename or []),
        fixes=fixes,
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


def print_result(result: "Cleaning", context: Context) -> None:
    """Print what `clean` or `update` did."""
    print(in_command_terms(result.summary(), context))


def new_names(pairs: list[str]) -> dict[str, str]:
    """Return the values of --rename as the library takes them."""
    names: dict[str, str] = {}
    for pair in pairs:
        old, _, new = pair.partition("=")
        if not old or not new or "=" in new:
            raise ValueError(f"--rename takes one OLD=NEW, as in --rename lorry=truck, and got {pair!r}.")
        if names.setdefault(old, new) != new:
            raise ValueError(f"--rename gives {old!r} two names, {names[old]!r} and {new!r}. Choose one.")
    return names
