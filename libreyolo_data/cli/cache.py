"""`libreyolo-data cache`."""

from typing import Annotated

from typer import Argument, Option

from ..io.text import printable


def cache(
    match: Annotated[str, Argument(help="Only the entries whose line has this text.")] = "",
    clear: Annotated[
        bool, Option("--clear", help="Delete them. Wait for runs that use records or validation sets to end.")
    ] = False,
) -> None:
    """List or clear what is cached: decoded images, verdicts on JPEGs, unpacked copies and validation sets."""
    import shutil

    from ..io.storage import cache_dir, cached

    total = 0
    for folder, size, source in cached():
        line = f"{folder.parent.name}/{folder.name}  {source}"
        if match in line:
            total += size
            _print_size(size, line)
            if clear:
                shutil.rmtree(folder, ignore_errors=True)
    where = "cleared from" if clear else "in"
    _print_size(total, f"{where} {cache_dir()}")


def _print_size(size: int, what: str) -> None:
    print(printable(f"{size / 2**20:12,.1f} MiB  {what}"))
