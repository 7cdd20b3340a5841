import os
import re

import pytest

import libreyolo_data as lyd

from ..helpers import flat, path_pattern, write, yolo

ROW = "0 0.5 0.5 0.5 0.5\n"


def images(root, *names):
    labels = {name.replace("images", "labels").rsplit(".", 1)[0] + ".txt": ROW for name in names}
    return write(root, dict.fromkeys(names, flat()) | labels)


def stems(dataset):
    return [os.path.basename(name) for name in dataset.files]


@pytest.mark.parametrize("name", ["data.yaml", "data", "."])
def test_a_name_is_looked_up_in_the_working_directory(tmp_path, monkeypatch, name):
    yolo(tmp_path, [ROW])
    monkeypatch.chdir(tmp_path)
    assert len(lyd.load(name)) == 1


def test_a_missing_name_says_where_it_looked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match=f"{re.escape(str(tmp_path))} and .*bundled.*Bundled configs"):
        lyd.load("nothing")


def test_a_relative_root_starts_at_the_datasets_folder(tmp_path, monkeypatch):
    images(tmp_path / "store/set", "images/a.png")
    write(tmp_path, {"data.yaml": {"path": "set", "train": "images", "nc": 1}})
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("LIBREYOLO_DATASETS_DIR", "~/store")
    assert lyd.load(tmp_path / "data.yaml").files == [str(tmp_path / "store/set/images/a.png")]

    images(tmp_path / "set", "images/b.png")
    with pytest.warns(lyd.DataWarning, match="both"):
        assert stems(lyd.load(tmp_path / "data.yaml")) == ["a.png"]


def test_a_root_without_the_splits_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.setenv("LIBREYOLO_DATASETS_DIR", str(tmp_path))
    assert len(lyd.load(yolo(tmp_path / "mine", [ROW], path="."))) == 1


def test_a_split_may_mix_folders_lists_patterns_and_files(tmp_path):
    images(
        tmp_path, "images/x/b.png", "images/x/deep/a.Png", "images/c.png", "images/d.png", "images/[e]1.png"
    )
    entries = ["lists/l.txt", "images/x", "images/d.png", "images/[e]*.png"]
    write(
        tmp_path,
        {"lists/l.txt": "\ufeff# note\r\n\r\n..\\images\\c.png \r\n", "d.yaml": {"train": entries, "nc": 1}},
    )
    assert stems(lyd.load(tmp_path / "d.yaml")) == ["c.png", "b.png", "a.Png", "d.png", "[e]1.png"]


def test_a_missing_entry_or_split_raises(tmp_path):
    source = yolo(tmp_path, [ROW], train=["images/train", "images/typo"])
    with pytest.raises(FileNotFoundError, match=path_pattern("images/typo")):
        lyd.load(source)
    with pytest.raises(FileNotFoundError, match="no `test` split. Its splits: train, val"):
        lyd.load(source, split="test")


def test_a_listed_image_that_is_missing_raises_with_its_line(tmp_path):
    source = yolo(tmp_path, [ROW], train="l.txt")
    write(tmp_path, {"l.txt": "images/train/000.png\n\nimages/train/gone.png\nnotes.doc\n"})
    with pytest.raises(lyd.LabelError, match=r"l.txt:3: .*gone.png does not exist\n.*l.txt:4"):
        lyd.load(source)
    assert len(lyd.load(source, on_error="skip")) == 1


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("names: [no, 007, 1.50, null, on]", ["no", "007", "1.50", "null", "on"]),
        ("names:\r\n\t1: b\r\n\t0: a\r\n", ["a", "b"]),
        ("Names: {'0': é}\nNC: 1", ["é"]),
        ("nc: 2", ["class_0", "class_1"]),
        ("", ["class_0"]),
    ],
)
def test_names_stay_as_written(tmp_path, text, names):
    yolo(tmp_path, [ROW])
    write(tmp_path, {"data.yaml": f"\ufefftrain: images\\train\n{text}"})
    assert lyd.load(tmp_path).names == names


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1}, ' * 9}]\n" for i in range(1, 12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("names: [a, b]\nnc: 3", "`nc` is 3, but `names` has 2"),
        ("names: {0: a, 2: b}", "no class 1"),
        ("names:\n  0: a\n  0: b", "data.yaml:4: `0` is given twice"),
        ("names: [a\nnc: 1", r"data.yaml:3: not valid YAML"),
        ("nc: many", "`nc`"),
        ("nc: 99999999999", "`nc`"),
        ("names: [[a]]", "`names`"),
        pytest.param(BOMB, "aliases expand", id="alias-bomb"),
        pytest.param("x: " + "[" * 5000 + "]" * 5000, "nested", id="deep"),
        ("x: &x [*x]", "nested"),
        (b"names: [caf\xe9]", "data.yaml:2: not UTF-8"),
    ],
)
def test_a_bad_yaml_names_its_fault(tmp_path, text, message):
    yolo(tmp_path, [ROW])
    write(
        tmp_path,
        {"data.yaml": b"train: images/train\n" + (text if isinstance(text, bytes) else text.encode())},
    )
    with pytest.raises(lyd.ConfigError, match=message):
        lyd.load(tmp_path)


def test_a_folder_without_names_agrees_across_splits(tmp_path):
    images(tmp_path, "train/images/a.png", "valid/images/b.png")
    write(tmp_path, {"valid/labels/b.txt": "2 0.5 0.5 0.5 0.5"})
    assert (
        lyd.load(tmp_path).names == lyd.load(tmp_path, split="val").names == ["class_0", "class_1", "class_2"]
    )
    write(tmp_path, {"classes.txt": "x\ny\nz\n\n"})
    assert lyd.load(tmp_path).names == ["x", "y", "z"]


def test_a_yaml_pasted_from_a_web_page(tmp_path):
    from libreyolo_data.config.yaml_file import read_yaml

    write(
        tmp_path,
        {
            "a.yaml": "train:_x_\nnames:\n__-_a_b\n _- c\nflip_idx: [1,_0]".replace("_", "\xa0").replace(
                "p\xa0i", "p_i"
            )
        },
    )
    assert read_yaml(tmp_path / "a.yaml") == {"train": "x", "names": ["a\xa0b", "c"], "flip_idx": ["1", "0"]}
