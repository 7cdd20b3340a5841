"""Where the files leave a meaning open, the user is asked or told."""

import io
import sys

import numpy as np
import pytest

import libreyolo_data as lyd
from libreyolo_data.cli import main

from ..helpers import flat, write

ROW = "0 0.5 0.5 0.5 0.5"
MILLIMETRES = np.full((8, 8), 2000, np.uint16)


def test_whole_depths_in_ultralytics_folder_need_their_scale(tmp_path):
    write(tmp_path, {"images/a.png": flat(0, 8, 8), "depth/a.png": MILLIMETRES})
    keys = {"path": str(tmp_path), "train": "images", "depths_dir": "depth"}
    with pytest.raises(lyd.ConfigError, match="`depth_scale: 1000`"):
        lyd.load(keys, "depth")
    assert lyd.load(keys | {"depth_scale": 1000}, "depth")[0][1]["map"].unique().tolist() == [2]


def test_whole_depths_in_records_need_their_scale():
    records = [{"image": np.zeros((8, 8, 3), np.uint8), "depth": MILLIMETRES}]
    with pytest.raises(lyd.LabelError, match="depth_scale"):
        lyd.from_records(records, task="depth")[0]
    assert lyd.from_records(records, task="depth", depth_scale=1000)[0][1]["map"].unique().tolist() == [2]


@pytest.mark.parametrize(
    ("name", "extra", "is_reported"),
    [("night", {}, True), ("Backgrounds", {}, False), ("night", {"night/labels/b.txt": ""}, False)],
)
def test_a_folder_whose_labels_are_absent_is_reported(tmp_path, name, extra, is_reported):
    files = {"day/images/a.png": flat(0, 8, 8), "day/labels/a.txt": ROW}
    files |= {f"{name}/images/{stem}.png": flat(0, 8, 8) for stem in "bc"}
    write(tmp_path / "set", files | extra)
    dataset = lyd.load({"path": str(tmp_path / "set"), "train": ["day/images", f"{name}/images"], "nc": 1})
    assert len(dataset) == 3
    expected = [str(tmp_path / "set" / name / "images")] if is_reported else []
    assert [problem.file for problem in dataset.problems] == expected


def test_the_hint_for_a_cube_names_both_of_its_ends(tmp_path):
    cube = io.BytesIO()
    np.save(cube, np.zeros((16, 20, 200), np.uint8))
    write(tmp_path, {"images/a.npy": cube.getvalue(), "labels/a.txt": ROW})
    with pytest.raises(
        lyd.DatasetNotFoundError, match="16 if its bands come first, and 200 if they come last"
    ):
        lyd.load({"path": str(tmp_path), "train": "images", "nc": 1})


def test_a_split_that_is_a_pattern_helps_to_decide_the_classes(tmp_path):
    files = {f"images/{split}/a.png": flat(0, 8, 8) for split in ("train", "val")}
    write(tmp_path, files | {"labels/train/a.txt": ROW, "labels/val/a.txt": "2 0.5 0.5 0.5 0.5"})
    keys = {"path": str(tmp_path), "train": "images/train", "val": "images/val/*.png"}
    assert [len(lyd.load(keys, split=split).names) for split in ("train", "val")] == [3, 3]


@pytest.mark.parametrize("command", ["doctor", "show"])
def test_a_command_names_a_missing_extra_without_a_traceback(tmp_path, monkeypatch, capsys, command):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    write(tmp_path, {"train-00000-of-00001.parquet": b"only its name counts"})
    with pytest.raises(SystemExit) as ending:
        main([command, str(tmp_path)])
    assert 'pip install "libreyolo-data[parquet]"' in f"{ending.value} {capsys.readouterr().err}"
