"""No command's output joins a dataset, or replaces a file that it did not write."""

import os
import re
from pathlib import Path

import pytest

import libreyolo_data as lyd

from ..cli.test_cli import run
from ..helpers import flat, needs_symlinks, write, yolo

ROW = "0 .5 .5 .2 .2\n"
LAYOUTS = {
    "flat": lambda stem: {f"{stem}.jpg": flat(), f"{stem}.txt": ROW},
    "images": lambda stem: {f"images/{stem}.jpg": flat(), f"labels/{stem}.txt": ROW},
    "classes": lambda stem: {f"cat/c{stem}.jpg": flat(), f"dog/d{stem}.jpg": flat()},
}


def snapshot(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "command",
    [
        ["show", "--imgsz", 32],
        ["show", "--imgsz", 32, "--out", "look.jpg"],
        ["convert", "out", "--to", "coco"],
        ["convert", "val", "--to", "yolo"],
        ["convert", "records", "--to", "tfrecord"],
        ["split", "--out", "out", "--stratify"],
        ["doctor", "--html", "report.html"],
    ],
    ids=lambda command: "-".join(map(str, command)),
)
def test_a_command_run_inside_a_dataset_leaves_it_as_it_was(tmp_path, monkeypatch, layout, command):
    root = tmp_path / "set"
    for stem in (*range(7), "preview"):
        write(root, LAYOUTS[layout](stem))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    files = snapshot(root)
    before = lyd.load(root)
    for folder in (root, Path(before.files[0]).parent):
        monkeypatch.chdir(folder)
        code = run(command[0], root, *command[1:])
        assert code in (0, 1) or re.search("Choose a|can be converted", code)
        after = lyd.load(root)
        assert (after.files, after.names, after.problems) == (before.files, before.names, before.problems)
        assert snapshot(root).items() >= files.items()


def test_a_picture_replaces_only_an_earlier_picture(shapes_yaml, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for name in ("p.jpg", "p.png", "p.webp") * 2:
        assert run("show", shapes_yaml, "--imgsz", 32, "--out", name) == 0
    files = snapshot(write(tmp_path, {"preview.jpg": flat(), "demo.jpg": flat()}))
    assert "Choose another --out" in run("show", shapes_yaml, "--out", "preview.jpg")
    assert "Choose another --out" in run("demo", shapes_yaml, "--out", "demo.jpg")
    assert run("show", shapes_yaml, "--imgsz", 32) == 0
    assert Path(re.findall("Picture: (.*)", capsys.readouterr().out)[-1]).is_file()
    assert snapshot(tmp_path).items() >= files.items()


def test_output_stays_out_of_another_dataset(shapes_yaml, tmp_path):
    yolo(tmp_path, [ROW])
    assert "would join" in run("show", shapes_yaml, "--out", tmp_path / "images/train/p.jpg")
    assert "would join" in run("convert", shapes_yaml, tmp_path / "images/train/copy", "--to", "coco")


def test_the_doctors_page_replaces_only_an_earlier_page(tmp_path, capsys):
    source = yolo(tmp_path, [ROW, None])
    files = snapshot(write(tmp_path, {"notes.html": "<!doctype html>mine"}))
    for name in ("data.yaml", "notes.html", "labels/train/001.txt"):
        assert run("doctor", source, "--html", tmp_path / name) == 2
        assert "Give --html" in capsys.readouterr().err
    assert snapshot(tmp_path) == files
    for _ in range(2):
        assert run("doctor", source, "--fast", "--only", "labels", "--html", tmp_path / "report.html") == 0


@pytest.mark.parametrize("taken", ["photos", "links", "set/labels", "set/images/train"])
@needs_symlinks
def test_overwrite_spares_the_sources_files_and_the_links_to_them(tmp_path, taken):
    write(tmp_path, {"photos/a.png": flat(), "set/labels/train/a.txt": ROW})
    for link, target in (("links/a.png", "photos/a.png"), ("set/images/train/a.png", "links/a.png")):
        (tmp_path / link).parent.mkdir(parents=True)
        (tmp_path / link).symlink_to(tmp_path / target)
    assert "--overwrite" not in run("convert", tmp_path / "set", tmp_path / taken, "--to", "coco")
    with pytest.raises(lyd.ConfigError, match="source's own files"):
        lyd.convert(tmp_path / "set", tmp_path / taken, "tfrecord", overwrite=True)
    assert lyd.load(tmp_path / "set")[0][0].shape == (3, 48, 64)


def test_an_existing_folder_is_filled_in_place(shapes_yaml, tmp_path, monkeypatch):
    volume = tmp_path / "volume"
    (volume / "lost+found").mkdir(parents=True)
    volume.chmod(0o700)
    before = volume.stat()
    monkeypatch.chdir(volume)
    assert run("convert", shapes_yaml, ".", "--to", "voc") == 0
    assert "--overwrite" in run("convert", shapes_yaml, ".", "--to", "coco")
    assert run("convert", shapes_yaml, ".", "--to", "coco", "--overwrite") == 0
    assert sorted(os.listdir()) == ["annotations", "data.yaml", "images", "lost+found"]
    assert (volume.stat().st_ino, volume.stat().st_mode) == (before.st_ino, before.st_mode)


@needs_symlinks
def test_a_split_written_through_a_link_opens_by_either_path(shapes_yaml, tmp_path):
    (tmp_path / "deep/real").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "deep/real")
    assert run("split", shapes_yaml, "--out", tmp_path / "link") == 0
    assert (tmp_path / "link").is_symlink()
    assert lyd.load(tmp_path / "link").files == lyd.load(tmp_path / "deep/real").files
