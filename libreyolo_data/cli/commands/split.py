"""`libreyolo-data split`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from ...io.text import printable
from ..messages import in_command_terms
from ..options import (
    AllowScripts,
    Complete,
    Crowds,
    Exif,
    Format,
    Group,
    OnError,
    Seed,
    StorageOptions,
    Task,
    source_of,
    storage_of,
)

_WIDE_MISS = 0.05  # between the share of the images that a split asked for and the one it got


def split(
    context: Context,
    data: Annotated[list[str], Argument(help="One dataset, or several to merge by class name.")],
    out: Annotated[Path, Option(help="A new or empty folder for the lists and the YAML.")],
    val: Annotated[float, Option(help="The share of the images.")] = 0.2,
    test: Annotated[float, Option(help="With 0, an existing test split stays as it is.")] = 0.0,
    group: Group = "frames",
    stratify: Annotated[
        bool, Option("--stratify", help="Balance the classes. Adding images may then move others.")
    ] = False,
    complete: Complete = False,
    seed: Seed = 0,
    task: Task = None,
    on_error: OnError = "raise",
    format: Format = None,
    crowds: Crowds = False,
    exif: Exif = "upright",
    allow_download_scripts: AllowScripts = False,
    storage_options: StorageOptions = None,
) -> None:
    """Split a dataset anew, as lists and a YAML. No image is copied."""
    from ...converting.splitting import write_splits

    result = write_splits(
        [source_of(each) for each in data],
        out,
        val=val,
        test=test,
        seed=seed,
        group=group,
        stratify=stratify,
        complete=complete,
        task=task,
        on_error=on_error,
        format=format,
        crowds=crowds,
        exif=exif,
        allow_download_scripts=allow_download_scripts,
        storage_options=storage_of(storage_options),
    )
    total = sum(result.sizes[name] for name in result.asked)
    shares = {name: result.sizes[name] / total for name in result.asked}
    for name, size in result.sizes.items():
        if name in result.asked:
            print(f"{name}: {size:,} images, {shares[name]:.0%} (asked for {result.asked[name]:.0%})")
        else:
            print(f"{name}: {size:,} images, kept from the source")
    if result.twins:
        print(f"{result.twins:,} of the test images came from other splits, since their twins are in test.")
    if any(abs(shares[name] - asked) > _WIDE_MISS for name, asked in result.asked.items()):
        print("The shares are far from those asked for: groups are placed whole, and there are few of them.")
    print(printable(f"Open it with {out.resolve() / 'data.yaml'}"))
    for note in result.notes:
        print(printable(in_command_terms(note, context)))
