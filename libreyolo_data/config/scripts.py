"""Running the Python script that a dataset's `download` key may hold, with the names that such scripts use."""

import builtins
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import yaml

from ..io.archives.contents import is_archive, unpack
from ..io.storage import digest, move_into
from ..io.text import read_text
from .description import Config
from .fetch import fetch, file_name

# Scripts import it by this name.
ASSETS_URL = "https://github.com/ultralytics/assets/releases/download/v0.0.0"
_HELPER_MODULES = ("ultralytics.utils", "libreyolo.data.utils")


def run_script(config: Config, script: str, scratch: Path) -> None:
    """Run the download script of `config`. What it downloads lies in `scratch` until it is whole."""

    def download(
        urls: str | Iterable[str], dir: str | Path = ".", unzip: bool = True, delete: bool = True, **_: Any
    ) -> None:
        if isinstance(urls, str | Path):
            urls = [urls]
        for url in urls:
            _download_into(Path(dir).absolute(), str(url), scratch / digest(url), unzip, delete)

    helpers = {"download": download, "ASSETS_URL": ASSETS_URL}
    text = read_text(config.source, store=config.store)
    keys = yaml.safe_load(text.expandtabs(4))
    keys["path"] = str(config.root)
    script_globals = {
        "yaml": keys,
        "yaml_file": Path(config.source),
        "path": Path(config.root),
        "Path": Path,
        "os": os,
        "__builtins__": _builtins_that_import(helpers),
        **helpers,
    }
    exec(compile(script, f"{config.source} (download)", "exec"), script_globals)


def _builtins_that_import(helpers: dict[str, Any]) -> dict[str, Any]:
    """Return Python's builtins, except that importing only `helpers` from a trainer's package gives ours."""

    def import_module(
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> Any:
        if name.startswith(_HELPER_MODULES) and fromlist and set(fromlist) <= set(helpers):
            return SimpleNamespace(**helpers)
        return __import__(name, globals, locals, fromlist, level)

    return vars(builtins) | {"__import__": import_module}


def _download_into(folder: Path, url: str, work: Path, unzip: bool, delete_archive: bool) -> None:
    file = work / file_name(url)
    tree = work / "tree"
    fetch(url, file, work)
    shutil.rmtree(tree, ignore_errors=True)
    is_unpacked = unzip and is_archive(file)
    if is_unpacked:
        unpack(file, tree)
        move_into(tree, folder)
    if not (is_unpacked and delete_archive):
        move_into(file, folder / file.name)
    shutil.rmtree(work)
