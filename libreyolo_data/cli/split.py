"""`libreyolo-data split`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..text import printable
from .options import OnError, Seed, Task


def split(
    data: Annotated[list[str], Argument(help="One dataset, or several to merge by class name.")],
    out: Annotated[Path, Option(help="A new folder for the lists and the YAML.")],
    val: Annotated[float, Option(help="The share of the images.")] = 0.2,
    test: Annotated[float, Option(help="With 0, an existing test split stays as it is.")] = 0.0,
    group: Annotated[
        str, Option(help="What stays together: variants, folder, near, none, or a pattern.")
    ] = "variants",
    stratify: Annotated[
        bool, Option("--stratify", help="Balance the classes. Adding images may then move others.")
    ] = False,
    seed: Seed = 0,
    task: Task = None,
    on_error: OnError = "raise",
) -> None:
    """Split a dataset anew, as lists and a YAML. No image is copied."""
    from ..splitting import write_splits

    sizes = write_splits(
        data, out, val=val, test=test, seed=seed, group=group, stratify=stratify, task=task, on_error=on_error
    )
    print(", ".join(f"{name}: {size:,} images" for name, size in sizes.items()))
    print(printable(f"Open it with {out.resolve() / 'data.yaml'}"))
