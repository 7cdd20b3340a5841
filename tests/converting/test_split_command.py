"""`libreyolo-data split` keeps every image and label, and what earlier releases wrote still opens."""

import json
import os
from collections import Counter

import pytest

import libreyolo_data as lyd

from ..cli.test_cli import run
from ..helpers import flat, needs_symlinks, noise, write, yolo
from .test_mending import named, row


def pooled(folder):
    """The class names of each image, in all splits."""
    datasets = [lyd.load(folder, split=path.stem) for path in folder.glob("*.txt")]
    found = [
        pair for dataset in datasets for pair in zip(map(os.path.basename, dataset.files), named(dataset))
    ]
    return sorted(found)


def stems(folder, split):
    return {os.path.basename(name).removesuffix(".png") for name in lyd.load(folder, split=split).files}


def with_splits(root, **splits):
    """A dataset whose splits map each stem to the seed of its pixels."""
    files = {"data.yaml": {split: f"images/{split}" for split in splits} | {"names": ["a"]}}
    for split, seeds in splits.items():
        for stem, seed in seeds.items():
            files[f"images/{split}/{stem}.png"] = noise(seed=seed)
            files[f"labels/{split}/{stem}.txt"] = row(0)
    return write(root, files)


def coco(root, name, count=10):
    images = [{"id": n, "file_name": f"{n}.png", "width": 64, "height": 48} for n in range(count)]
    boxes = [{"id": n + 1, "image_id": n, "category_id": 1, "bbox": [5, 5, 30, 30]} for n in range(count)]
    document = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": name}]}
    return (
        write(root, {f"{name}.json": document} | {f"{n}.png": flat() for n in range(count)}) / f"{name}.json"
    )


def test_trainval_is_pooled_and_an_image_in_two_splits_counts_once(tmp_path):
    source = with_splits(tmp_path / "in", trainval={n: n for n in range(12)}, test={"t": 99})
    keys = {"trainval": "images/trainval", "train": "train.txt", "test": "images/test", "names": ["a"]}
    write(source, {"data.yaml": keys, "train.txt": "./images/trainval/0.png"})
    assert run("split", source, "--out", tmp_path / "out", "--stratify") == 0
    assert pooled(tmp_path / "out") == sorted((f"{stem}.png", ["a"]) for stem in (*range(12), "t"))


def test_sources_that_label_the_same_images_are_joined(tmp_path):
    people = coco(tmp_path / "in", "person")
    cars = coco(tmp_path / "in", "car")
    assert run("split", people, cars, people, "--out", tmp_path / "out", "--stratify") == 0
    assert pooled(tmp_path / "out") == [(f"{n}.png", ["person", "car"]) for n in range(10)]


def test_two_masks_for_one_picture_are_refused(tmp_path):
    masks = {f"{folder}/{n}.png": flat(0)[..., 0] for folder in ("m1", "m2") for n in range(6)}
    write(tmp_path / "set", masks | {f"images/{n}.png": flat() for n in range(6)})
    for folder in ("m1", "m2"):
        write(tmp_path / "set", {f"{folder}.yaml": {"train": "images", "masks_dir": folder, "names": ["a"]}})
    sources = sorted((tmp_path / "set").glob("*.yaml"))
    assert "Split each source by itself" in run("split", *sources, "--out", tmp_path / "out")
    assert run("split", sources[0], "--out", tmp_path / "out", "--val", 0.5) == 0


def test_classes_of_one_name_stay_apart_when_sources_are_merged(tmp_path):
    cranes = lyd.load(yolo(tmp_path / "a", [row(0) + row(2)], names=["crane", "dog", "crane"]))
    merged = lyd.load(yolo(tmp_path / "b", [row(0)], names=["dog"])) + cranes
    assert merged.names == ["dog", "crane", "crane"] and merged[1][1]["labels"].tolist() == [1, 2]


def test_twins_of_the_kept_test_split_join_it(tmp_path, capsys):
    train = {n: n for n in range(12)} | {"photo_jpg.rf.aa": 50, "copy": 60}
    test = {"photo_jpg.rf.bb": 51, "copy": 60, 0: 70}  # the last is another picture, under the same number
    source = with_splits(tmp_path / "in", train=train, test=test)
    assert run("split", source, "--out", tmp_path / "out", "--stratify") == 0
    assert stems(tmp_path / "out", "train") | stems(tmp_path / "out", "val") == set(map(str, range(12)))
    assert len(lyd.load(tmp_path / "out", split="test")) == 5
    assert "2 of the test images came from other splits" in capsys.readouterr().out


def test_the_shares_are_reported(tmp_path, capsys):
    source = with_splits(tmp_path / "in", train={f"cam{n // 9}-{n}": n for n in range(10)})
    assert (
        run("split", source, "--out", tmp_path / "out", "--val", 0.5, "--group", r"cam\d", "--stratify") == 0
    )
    out = capsys.readouterr().out
    assert "9 images, 90% (asked for 50%)" in out and "far from those asked for" in out


@pytest.mark.parametrize("to", ["yolo", "coco", "tfrecord"])
def test_a_split_moves_with_its_source_and_can_be_split_again(shapes_yaml, tmp_path, to):
    lyd.convert(shapes_yaml, tmp_path / "old/set", to)
    assert run("split", tmp_path / "old/set", "--out", tmp_path / "old/split") == 0
    before = pooled(tmp_path / "old/split")
    (tmp_path / "old").rename(tmp_path / "new")
    assert run("split", tmp_path / "new/split", "--out", tmp_path / "again", "--seed", 1) == 0
    assert len(before) == 50 and pooled(tmp_path / "new/split") == pooled(tmp_path / "again") == before


def test_lists_that_read_back_otherwise_are_taken_away(shapes_yaml, tmp_path, monkeypatch):
    monkeypatch.setattr("libreyolo_data.converting.splitting._seen_from", lambda _, paths: list(paths)[1:])
    assert "does not read back" in run("split", shapes_yaml, "--out", tmp_path / "out")
    assert not list(tmp_path.iterdir())


VERSION_1 = """\
task: detect
train: train.txt
val: val.txt
nc: 3
names: [rook, pawn, car]
sources:
- source: {root}/chess/data.yaml
  splits: [train, val]
- source: {root}/street/car.json
  splits: [train]
"""


def test_a_split_of_version_1_opens_whole(tmp_path):
    yolo(tmp_path / "chess", [row(0), row(1) * 2], names=["rook", "pawn"])
    coco(tmp_path / "street", "car", 2)
    files = {
        "data.yaml": VERSION_1.format(root=tmp_path),
        "train.txt": f"{tmp_path}/chess/images/train/001.png\n{tmp_path}/street/0.png\n",
        "val.txt": f"{tmp_path}/chess/images/train/000.png\n{tmp_path}/street/1.png\n",
    }
    write(tmp_path / "out", files)
    assert named(lyd.load(tmp_path / "out")) == [["pawn", "pawn"], ["car"]]
    assert named(lyd.load(tmp_path / "out", split="val")) == [["rook"], ["car"]]
    write(tmp_path / "out", {"data.yaml": files["data.yaml"] + "version: 3\n"})
    with pytest.raises(lyd.ConfigError, match="`version` is 3"):
        lyd.load(tmp_path / "out")


def test_plain_lists_of_version_1_open_whole(tmp_path):
    yolo(tmp_path / "chess", [row(0), row(1) * 2], names=["rook", "pawn"])
    files = {
        "data.yaml": "task: detect\ntrain: train.txt\nval: val.txt\nnc: 2\nnames: [rook, pawn]\n",
        "train.txt": f"{tmp_path}/chess/images/train/001.png\n",
        "val.txt": "./../images/train/000.png\n",
    }
    found = pooled(write(tmp_path / "chess/resplit", files))
    assert Counter(name for _, names in found for name in names) == {"rook": 1, "pawn": 2}


def test_with_one_labelled_image_train_gets_it_or_the_advice_leads_there(tmp_path):
    source = yolo(tmp_path / "in", [row(0)] + [None] * 19)
    refused = 0
    for seed in range(6):
        arguments = ("split", source, "--out", tmp_path / str(seed), "--val", 0.4, "--seed", seed)
        if message := run(*arguments):
            refused += 1
            assert "--stratify" in message and run(*arguments, "--stratify") == 0
        assert ["a"] in named(lyd.load(tmp_path / str(seed))) and len(pooled(tmp_path / str(seed))) == 20
    assert refused


def test_folders_with_their_own_class_order_get_no_plain_lists(tmp_path):
    files = {"labels/a/classes.txt": "cat\ndog", "labels/b/classes.txt": "dog\ncat"}
    for stem in ("a/1", "a/2", "b/3", "b/4"):
        files |= {f"images/{stem}.png": flat(), f"labels/{stem}.txt": row(0)}
    assert (
        run("split", write(tmp_path / "in", files), "--out", tmp_path / "out", "--val", 0.5, "--stratify")
        == 0
    )
    assert [names for _, names in pooled(tmp_path / "out")] == [["cat"], ["cat"], ["dog"], ["dog"]]
    assert (tmp_path / "out/train.txt").read_text().startswith('"')


def test_two_masks_in_one_box_are_rival_labels(tmp_path):
    sources = [coco(tmp_path / "in", "car"), tmp_path / "in/other.json"]
    document = json.loads(sources[0].read_text())
    for source, apex in zip(sources, (10, 30)):
        for annotation in document["annotations"]:
            annotation["segmentation"] = [[5, 5, 35, 5, apex, 35]]
        source.write_text(json.dumps(document))
    assert "libreyolo-data update" in run("split", *sources, "--out", tmp_path / "out", "--stratify")


@needs_symlinks
def test_a_split_opens_through_a_link_to_its_folder(tmp_path):
    source = lyd.make_dataset(tmp_path / "work" / "set", train=10, val=2, size=64)
    assert run("split", source, "--out", tmp_path / "work" / "parts", "--val", "0.3") == 0
    (tmp_path / "link").symlink_to(tmp_path / "work" / "parts")
    assert (
        sum(len(lyd.load(tmp_path / "link" / "data.yaml", split=split)) for split in ("train", "val")) == 12
    )
