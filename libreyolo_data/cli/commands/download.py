"""`libreyolo-data download`."""

import warnings
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ...errors import DatasetNotFoundError, shown
from ...io.text import printable
from ..options import AllowScripts, Data, Format, StorageOptions, find_dataset

if TYPE_CHECKING:
    from ...config import Config


def download(
    data: Data,
    split: Annotated[str | None, Option(help="Fetch only what this split needs.")] = None,
    format: Format = None,
    allow_download_scripts: AllowScripts = False,
    storage_options: StorageOptions = None,
) -> None:
    """Fetch a dataset, unless it is on disk."""
    if allow_download_scripts:
        warnings.warn("A download script may now run, with all your rights and no sandbox.", stacklevel=1)
    config = find_dataset(data, split, format, allow_download_scripts, storage_options)
    wanted = [split] if split else [name for name in config.splits if name != "test"]
    found = [name for name in wanted if _is_on_disk(config, name)]
    if not found and "image_url" not in config.keys:
        raise DatasetNotFoundError(
            f"{config.source}: the dataset is not at {config.root}, and nothing downloaded it."
        )
    print(printable(shown(f"The dataset is at {config.root}")))


def _is_on_disk(config: "Config", split: str) -> bool:
    """Whether every file and folder that the split names exists. Patterns are not checked."""
    paths = [str(entry) for entry in config.entries(split) if "*" not in str(entry)]
    return all(config.store.is_file(path) or config.store.is_folder(path) for path in paths)
