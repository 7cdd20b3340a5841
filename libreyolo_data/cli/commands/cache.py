"""`libreyolo-data cache`."""

from typing import Annotated

from typer import Argument, Option

from ...io.text import printable


def cache(
    match: Annotated[str, Argument(help="Only the entries whose line has this text.")] = "",
    clear: Annotated[
        bool,
        Option("--clear", help="Delete them. Validation sets go only if the text starts with `validation`."),
    ] = False,
) -> None:
    """List or clear what is cached: decoded images, verdicts on JPEGs, unpacked copies and validation sets."""
    from ...io.cache import cached, remove
    from ...io.storage import cache_dir

    total = 0
    for folder, size, source in cached():
        line = f"{folder.parent.name}/{folder.name}  {source}"
        if match not in line:
            continue
        if clear and line.startswith("validation") and not match.startswith("validation"):
            _print_size(size, f"{line}  (kept: checkpoints name it; `cache validation --clear` deletes it)")
        elif clear and not remove(folder):
            _print_size(size, f"{line}  (kept: it is in use, or cannot be deleted)")
        else:
            total += size
            _print_size(size, line)
    where = "cleared from" if clear else "in"
    _print_size(total, f"{where} {cache_dir()}")


def _print_size(size: int, what: str) -> None:
    print(printable(f"{size / 2**20:12,.1f} MiB  {what}"))
