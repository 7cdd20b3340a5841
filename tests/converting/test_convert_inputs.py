"""What `convert` and `split` do with damaged images, open datasets, tiny sources and risky destinations."""

import io
import warnings

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import libreyolo_data as lyd
from libreyolo_data.integrations.common.validation_copy import export_validation

from ..cli.test_cli import run
from ..helpers import encode, flat, needs_symlinks, noise, write, yolo

ROW = "0 .5 .5 .2 .2\n"
JPEG = encode(noise(128, 128), "JPEG")


def photos(root, *contents):
    files = {"data.yaml": {"train": "images/all", "val": "images/all", "names": ["a"]}}
    for number, content in enumerate(contents):
        files[f"images/all/{number}.jpg"] = content
        files[f"labels/all/{number}.txt"] = ROW
    return write(root, files) / "data.yaml"


@pytest.mark.parametrize("to", ["yolo", "coco", "voc", "darknet", "tfrecord", "validation"])
def test_a_jpeg_without_its_end_is_written_so_that_strict_readers_take_it(tmp_path, to):
    with_trailer = JPEG + b"data of a phone's own"
    source = photos(tmp_path / "in", with_trailer, JPEG[:-2], JPEG[:-30], JPEG[:-2] + bytes(100))
    val = lyd.load(source, split="val")
    if to == "validation":
        written = export_validation(val, val.index.schema)
    else:
        written = lyd.convert(source, tmp_path / "out", to).yaml

    images = lyd.load(written, split="val").index.images
    assert len(images) == 4
    assert images.read(0) == with_trailer
    for row in range(4):
        data = images.read(row)
        assert np.array(Image.open(io.BytesIO(data))).shape == (128, 128, 3)
        tensor = torch.frombuffer(bytearray(data), dtype=torch.uint8)
        assert torchvision.io.decode_image(tensor).shape == (3, 128, 128)


@pytest.mark.parametrize("damaged", [b"no image", JPEG[:3000], encode(noise())[:3000]], ids=len)
def test_a_damaged_image_stops_a_conversion_until_it_is_skipped(tmp_path, capsys, damaged):
    command = ["convert", photos(tmp_path / "in", JPEG, damaged), tmp_path / "out", "--to", "coco"]
    message = run(*command)
    assert "1.jpg" in message and "--on-error skip" in message

    with warnings.catch_warnings():
        warnings.simplefilter("always")
        assert run(*command, "--on-error", "skip") == 0
    assert "1.jpg" in capsys.readouterr().err
    assert len(lyd.load(tmp_path / "out/data.yaml")) == 1


def test_the_result_of_split_converts(tmp_path):
    parts = lyd.split(lyd.load(yolo(tmp_path / "in", [ROW] * 8)), val=0.25, stratify=True)
    assert lyd.convert(parts, tmp_path / "a", "coco").images == {"train": 6, "val": 2}
    assert lyd.convert(parts.values(), tmp_path / "b", "coco").images == {"train": 6, "val": 2}
    swapped = {"train": parts["val"], "valid": parts["train"]}
    assert lyd.convert(swapped, tmp_path / "c", "coco").images == {"train": 2, "val": 6}
    with pytest.raises(lyd.ConfigError, match="train, val or test"):
        lyd.convert({"fold": parts["val"]}, tmp_path / "d", "coco")
    with pytest.raises(TypeError, match="got a TensorDataset"):
        lyd.convert(torch.utils.data.TensorDataset(torch.zeros(1)), tmp_path / "d", "coco")


@pytest.mark.parametrize("to", ["coco", "voc", "tfrecord", "tfds"])
def test_spaces_around_a_name_are_a_loss_only_if_names_then_agree(tmp_path, to):
    result = lyd.convert(yolo(tmp_path / "a", [ROW], names=["car ", " bus"]), tmp_path / "out", to)
    assert lyd.load(result.yaml).names == ["car", "bus"]
    with pytest.raises(lyd.LossError, match="1 class names"):
        lyd.convert(yolo(tmp_path / "b", [ROW], names=["car ", "car"]), tmp_path / "fused", to)


def test_writing_needs_no_cache_folder(tmp_path, monkeypatch):
    source = yolo(tmp_path / "in", [ROW] * 4)
    monkeypatch.setenv("LIBREYOLO_DATA_CACHE", str(source / "unwritable"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert lyd.convert(source, tmp_path / "out", "coco").objects == 8
    assert run("split", source, "--out", tmp_path / "lists", "--stratify") == 0


@pytest.mark.parametrize("given_as", ["yaml", "dataset", "split"])
def test_copies_join_no_folder_of_labels_and_replace_no_description(tmp_path, given_as):
    root = yolo(tmp_path / "in", [ROW] * 4).parent
    keys = {"path": str(root), "train": "images/train", "names": ["a"]}
    description = write(tmp_path, {"configs/a.yaml": keys}) / "configs/a.yaml"
    source = lyd.load(description) if given_as == "dataset" else description
    if given_as == "split":
        other = yolo(tmp_path / "other", [ROW])
        assert run("split", description, other, "--out", tmp_path / "lists", "--stratify") == 0
        source = tmp_path / "lists/data.yaml"

    with pytest.raises(lyd.ConfigError, match="Choose a folder outside"):
        lyd.convert(source, root / "labels/train/out", "yolo")
    with pytest.raises(lyd.ConfigError, match="source's own files"):
        lyd.convert(source, description.parent, "yolo", overwrite=True)
    assert not lyd.load(description).problems
    assert lyd.convert(source, root / "copy", "yolo").yaml.exists()


@pytest.mark.parametrize("count", [3, 4, 7])
def test_stratifying_leaves_no_split_empty(tmp_path, count):
    dataset = lyd.load(yolo(tmp_path, [ROW] * count))
    with pytest.raises(lyd.ConfigError, match="Stratify"):
        lyd.split(dataset, val=0.001, test=0.001)
    parts = lyd.split(dataset, val=0.001, test=0.001, stratify=True)
    assert [len(part) for part in parts.values()] == [count - 2, 1, 1]


def test_stratifying_is_not_advised_where_it_cannot_help(tmp_path):
    with pytest.raises(lyd.ConfigError, match="too few for 2 splits"):
        lyd.split(lyd.load(yolo(tmp_path / "one", [ROW])))
    files = {f"{folder}/train/{stem}.png": flat() for folder in ("inputs", "targets") for stem in "ab"}
    with pytest.raises(lyd.ConfigError, match=r"no image\. Try another seed"):
        lyd.split(lyd.load(write(tmp_path / "pairs", files)), val=0.001)


def test_an_empty_test_folder_is_left_out(tmp_path):
    source = yolo(tmp_path / "in", [ROW] * 4, test="images/test")
    write(source.parent, {"images/test/.gitkeep": ""})
    assert lyd.convert(source, tmp_path / "out", "coco").images == {"train": 4, "val": 4}
    assert run("split", source, "--out", source.parent / "one", "--stratify") == 0
    assert run("split", source, tmp_path / "out", "--out", tmp_path / "two", "--stratify") == 0


def test_a_test_split_that_holds_every_image_can_be_made_anew(tmp_path):
    source = yolo(tmp_path / "in", [ROW] * 4, test="images/train")
    command = ["split", source, "--out", tmp_path / "out", "--stratify"]
    assert "Pass --test" in run(*command)
    assert run(*command, "--test", 0.2) == 0


def test_output_joins_no_dataset_other_than_its_source(tmp_path):
    source = yolo(tmp_path / "in", [ROW] * 4)
    among_labels = yolo(tmp_path / "other", [ROW]).parent / "labels/train/out"
    assert "Choose a folder outside" in run("convert", source, among_labels, "--to", "yolo")
    assert "Choose a folder outside" in run("split", source, "--out", among_labels, "--stratify")

    folder = write(tmp_path / "flat", {"a.jpg": flat(), "a.txt": ROW})
    assert run("convert", source, folder / "beside a note", "--to", "darknet") == 0
    write(folder, {"b.jpg": flat(), "b.txt": ROW, "c.jpg": flat(), "c.txt": ROW})
    assert "Choose a folder outside" in run("convert", source, folder / "out", "--to", "darknet")


@needs_symlinks
def test_a_split_of_several_sources_opens_through_a_link(tmp_path):
    sources = [yolo(tmp_path / "data" / name, [ROW] * 4) for name in "ab"]
    assert run("split", *sources, "--out", tmp_path / "data/lists", "--val", 0.25, "--stratify") == 0
    link = tmp_path / "current"
    link.symlink_to(tmp_path / "data/lists")
    assert lyd.convert(link / "data.yaml", tmp_path / "out", "coco").images == {"train": 6, "val": 2}
    assert run("split", link, "--out", tmp_path / "again", "--stratify") == 0


def test_a_picture_needs_a_picture_s_name(tmp_path):
    assert "in .jpg or .png" in run("show", yolo(tmp_path / "in", [ROW]), "--out", tmp_path / "look")
