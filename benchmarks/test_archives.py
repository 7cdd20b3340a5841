"""The same dataset from a folder, a zip and a tar."""

import tarfile
import zipfile
from functools import partial
from pathlib import Path

import pytest

from . import contenders
from .race import race

METHODS = {"stored": zipfile.ZIP_STORED, "deflated": zipfile.ZIP_DEFLATED}


def _packed(source, kind, folder):
    """Pack the dataset of a YAML, with each link as the file that it leads to."""
    root = Path(source).parent
    files = sorted(path for path in root.rglob("*") if path.is_file())
    if kind == "tar":
        with tarfile.open(folder / "set.tar", "w", dereference=True) as tar:
            for file in files:
                tar.add(file, file.relative_to(root))
        return str(folder / "set.tar")
    with zipfile.ZipFile(folder / "set.zip", "w", METHODS[kind]) as archive:
        for file in files:
            archive.write(file, file.relative_to(root))
    return str(folder / "set.zip")


@pytest.mark.parametrize("kind", ["stored", "deflated", "tar"])
def test_training_from_an_archive(benchmark, data, tmp_path, kind):
    source = data("coco128")
    archive = _packed(source, kind, tmp_path)
    field = race(benchmark, partial(contenders.ours, archive), folder=partial(contenders.ours, source))
    assert field["ours"].rate >= 0.9 * field["folder"].rate
