"""The same dataset from a folder, a zip and a tar."""

import tarfile
import time
import zipfile
from functools import partial
from pathlib import Path

import pytest

import libreyolo_data as lyd
from libreyolo_data.io.archives import store
from tests.helpers import encode, flat, write

from . import contenders
from .race import race

TAR_FORMATS = {"tar": tarfile.GNU_FORMAT, "pax": tarfile.PAX_FORMAT}
METHODS = {"stored": zipfile.ZIP_STORED, "deflated": zipfile.ZIP_DEFLATED}


def _packed(source, kind, folder):
    """Pack the dataset of a YAML, with each link as the file that it leads to."""
    root = Path(source).parent
    files = sorted(path for path in root.rglob("*") if path.is_file())
    if kind in TAR_FORMATS:
        with tarfile.open(folder / "set.tar", "w", format=TAR_FORMATS[kind], dereference=True) as tar:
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


@pytest.mark.parametrize("kind", ["stored", "deflated", "tar", "pax"])
def test_opening_an_archive(benchmark, tmp_path, kind):
    root = tmp_path / "set"
    picture = encode(flat(), "JPEG")
    files = {"data.yaml": "train: images/train\nnames: [a]\n"}
    for number in range(10_000):
        files[f"images/train/{number}.jpg"] = picture
        files[f"labels/train/{number}.txt"] = "0 0.512345 0.512345 0.212345 0.212345\n" * 7
    archive = _packed(write(root, files) / "data.yaml", kind, tmp_path)

    def seconds(source):
        store._members.cache_clear()
        start = time.process_time()
        lyd.load(source)
        return time.process_time() - start

    rounds = benchmark.pedantic(lambda: [(seconds(archive), seconds(root)) for _ in range(5)], rounds=1)
    from_archive, from_folder = map(min, zip(*rounds))
    benchmark.extra_info["ours"] = {"s": round(from_archive, 2), "s from a folder": round(from_folder, 2)}
    assert from_archive <= 3 * from_folder
