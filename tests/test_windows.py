"""What Windows does differently: separators, drives, code pages, letter case and reserved names."""

import os
import stat
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

import libreyolo_data as lyd
from libreyolo_data.errors import ArchiveError
from libreyolo_data.io.archives.contents import unpack

from .cli.test_cli import run
from .helpers import IGNORES_CASE, flat, windows_only, write, yolo

ROW = "0 0.5 0.5 0.25 0.25\n"


@pytest.fixture
def other_drive(tmp_path):
    """A folder that is not on the drive of `tmp_path` and the cache."""
    here = Path(__file__).parent
    if here.drive == tmp_path.drive:
        pytest.skip("needs a second drive")
    with tempfile.TemporaryDirectory(prefix=".", dir=here) as folder:
        yield Path(folder)


def sizes(source):
    return [len(lyd.load(source, split=split)) for split in ("train", "val")]


def test_output_in_a_code_page_spells_out_the_letters_that_it_lacks(tmp_path):
    source = yolo(tmp_path / "数据", [ROW])
    command = [
        sys.executable,
        "-m",
        "libreyolo_data.cli",
        "convert",
        source,
        tmp_path / "结果",
        "--to",
        "voc",
    ]

    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)

    assert done.returncode == 0 and rb"\u7ed3\u679c" in done.stdout


def test_splits_lists_are_plain_and_have_slashes(tmp_path):
    source = yolo(tmp_path / "set", [ROW] * 4, val=None)

    assert run("split", source, "--out", tmp_path / "lists", "--val", 0.25, "--stratify") == 0

    written = b"".join((tmp_path / "lists" / name).read_bytes() for name in ("train.txt", "val.txt"))
    assert sorted(written.split(b"\n")) == [b"", *(b"./../set/images/train/00%d.png" % n for n in range(4))]


@pytest.mark.parametrize("format", ["yolo", "coco", "tfrecord"])
def test_data_may_be_on_another_drive_than_the_cache_and_the_output(tmp_path, other_drive, format):
    source = lyd.make_dataset(tmp_path / "set", train=6, val=2, size=64)
    far = lyd.convert(source, other_drive / "set", format).yaml

    assert run("split", far, "--out", tmp_path / "lists", "--val", 0.25) == 0
    assert sum(sizes(tmp_path / "lists")) == 8
    assert sum(sizes(lyd.clean(far, tmp_path / "cleaned").yaml)) == 8
    assert len(lyd.merge(lyd.load(source), lyd.load(far))) == 12
    assert not lyd.doctor.diagnose(tmp_path / "lists", progress=False).errors
    assert sum(map(len, lyd.Loader(lyd.load(far), 4, 32, cache="disk", workers=0))) == 6


def test_a_path_may_be_a_file_url_or_lack_its_drive(tmp_path, monkeypatch):
    source = yolo(tmp_path / "set", [ROW])
    monkeypatch.chdir(source.parent)
    image = str(tmp_path / "set/images/train/000.png")

    for written in (source.as_uri(), os.path.splitdrive(source)[1], source.as_posix()):
        assert lyd.load(written).files == [image]


def test_records_take_absolute_and_relative_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"images/a.png": flat(), "images/b.png": flat()}))
    paths = [str(tmp_path / "images/a.png"), "images/b.png"]

    dataset = lyd.from_records(
        [{"image": path, "boxes": [[8, 6, 24, 18]], "labels": ["a"]} for path in paths]
    )

    assert dataset.files == [os.path.abspath(path) for path in paths]


@pytest.mark.parametrize("folder", ["Annotations", "annotations"])
def test_a_label_folder_is_one_folder_however_it_is_spelled(tmp_path, folder):
    lyd.convert(yolo(tmp_path / "set", [ROW], val=None), tmp_path / "voc", "voc")
    (tmp_path / "voc/Annotations").rename(tmp_path / "aside").rename(tmp_path / "voc" / folder)

    dataset = lyd.load(tmp_path / "voc")

    assert not dataset.problems and folder in Path(dataset.index.label_files[0]).parts


def test_no_written_file_is_named_like_a_device(tmp_path):
    image = (yolo(tmp_path / "set", [ROW]).parent / "images/train/000.png").read_bytes()
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for stem in ("aux", "CON.rf.1", "console"):
            archive.writestr(f"images/train/{stem}.png", image)
            archive.writestr(f"labels/train/{stem}.txt", ROW)

    lyd.convert(tmp_path / "set.zip", tmp_path / "out", "yolo")

    assert sorted(os.listdir(tmp_path / "out/images/train")) == ["_CON.rf.1.png", "_aux.png", "console.png"]


@pytest.mark.parametrize(
    "name",
    [
        *(pytest.param(name, marks=windows_only) for name in ("a.txt:hidden", "nul.txt", "b./c.txt")),
        pytest.param(
            "A.txt", marks=pytest.mark.skipif(not IGNORES_CASE, reason="needs a disk that ignores case")
        ),
    ],
)
def test_unpacking_refuses_a_member_that_would_be_lost(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.txt", "first")
        archive.writestr(name, "second")

    with pytest.raises(ArchiveError, match="without unpacking"):
        unpack(tmp_path / "a.zip", tmp_path / "out")


def test_the_copy_of_read_only_images_can_be_replaced(tmp_path):
    source = yolo(tmp_path / "set", [ROW], val=None)
    (tmp_path / "set/images/train/000.png").chmod(stat.S_IREAD)

    for _ in range(3):
        lyd.clean(source, tmp_path / "out", overwrite=True)

    assert not list((tmp_path / "out").glob(".*"))
