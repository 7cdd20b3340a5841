import numpy as np
import pytest
import torch

import libreyolo_data as lyd
from libreyolo_data.converting.synthetic import make_dataset

from ..cli.test_cli import run
from ..helpers import encode, flat, noise, shared, write, yolo

HOLDS = {
    "detect": ["yolo", "coco", "voc", "darknet", "tfrecord", "tfds"],
    "segment": ["yolo", "coco", "tfrecord"],
    "pose": ["yolo", "coco", "tfrecord"],
    "obb": ["yolo", "coco"],
}


def assert_same(a, b):
    assert a.names == b.names and len(a) == len(b) and a.index.schema.task == b.index.schema.task
    for (image, target), (other_image, other) in zip(a, b):
        assert torch.equal(image, other_image) and target.keys() == other.keys()
        for key in target:
            if key == "masks":
                assert (target[key] != other[key]).sum() <= 0.01 * target[key].sum()
            elif key == "boxes" and "masks" in target:  # a mask that went through pixels is boxed on them
                assert torch.allclose(target[key], other[key], atol=1.5, rtol=0)
            else:
                assert torch.allclose(target[key], other[key], atol=0.01, rtol=0)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("task", HOLDS)
def test_labels_and_image_bytes_survive_any_chain_of_formats(tmp_path, task, seed):
    source = current = make_dataset(tmp_path / "sötce dir", task, train=5, val=2, size=160, seed=seed)
    for to in np.random.default_rng(seed).permutation(HOLDS[task]).tolist():
        current = lyd.convert(current, tmp_path / to, to, shards=1 + seed * to.startswith("tf")).yaml
        for split in ("train", "val"):
            assert_same(lyd.load(source, split=split), lyd.load(current, split=split))
    before, after = lyd.load(source).index, lyd.load(current).index
    assert after.images.read(4) == before.images.read(4)
    assert task != "pose" or after.schema.skeleton.flip_idx == (0, 2, 1)


@pytest.mark.parametrize("to", HOLDS["detect"][1:])
def test_output_is_recognised_without_its_yaml(shapes_yaml, tmp_path, to):
    lyd.convert(shapes_yaml, tmp_path / "out", to).yaml.unlink()
    assert_same(lyd.load(shapes_yaml, split="val"), lyd.load(tmp_path / "out", split="val"))


def test_a_loss_stops_the_conversion_with_counts(tmp_path):
    source = shared("data", "coco-tiny", "annotations", "instances_train2017.json")
    with pytest.raises(lyd.LossError, match="5 crowd regions") as caught:
        lyd.convert(source, tmp_path / "out", "voc")
    assert caught.value.counts == {"crowds": 5, "masks": 465} and not list(tmp_path.iterdir())
    assert lyd.convert(source, tmp_path / "out", "yolo", accept_loss=True).objects == 465
    assert not lyd.convert(source, tmp_path / "coco", "coco").lost
    assert_same(lyd.load(source, "segment", crowds=True), lyd.load(tmp_path / "coco", crowds=True))


def test_instance_masks_go_to_records_whole_and_to_yolo_with_their_holes_counted(tmp_path):
    values = np.zeros((48, 64), np.uint8)
    values[5:20, 5:20], values[9:12, 9:12], values[30:35, 5:9], values[30:35, 20:29] = 255, 0, 3, 3
    source = write(tmp_path / "in", {"images/a_image.png": flat(), "masks/a_mask.png": values})
    assert_same(lyd.load(source), lyd.load(lyd.convert(source, tmp_path / "out", "tfrecord").yaml))
    assert lyd.convert(source, tmp_path / "text", "yolo", accept_loss=True).lost == {"holes": 1, "parts": 1}
    (batch,) = lyd.Loader(lyd.load(tmp_path / "text"), 1, None, augment=False)
    assert batch.masks.flatten(1).sum(1).tolist() == [65, 225]


def test_only_what_a_reader_would_misread_is_encoded_again(tmp_path):
    images = [encode(noise(), "PNG", 6), encode(noise(), "WEBP", lossless=True), encode(noise(), "JPEG")]
    source = lyd.load(yolo(tmp_path / "in", ["0 0.25 0.5 0.5 0.25"] * 3, images))
    for to, count in (("tfds", 2), ("coco", 1)):
        result = lyd.convert(source, tmp_path / to, to)
        assert result.reencoded == count
        assert_same(source, lyd.load(result.yaml))


def test_images_of_one_name_stay_apart(tmp_path):
    files = {
        "images/x/a.png": flat(1),
        "images/y/A.jpg": flat(200),
        "labels/x/a.txt": "0 0.5 0.5 1 1",
        "labels/y/A.txt": "1 0.5 0.5 1 1",
    }
    result = lyd.load(lyd.convert(write(tmp_path / "in", files), tmp_path / "out", "yolo").yaml)
    assert sorted((image.max().item(), target["labels"].item()) for image, target in result) == [
        (1, 0),
        (200, 1),
    ]


def test_output_is_whole_or_absent_and_replaces_nothing_unasked(tmp_path):
    source = yolo(tmp_path / "in", ["", ""], [flat(), b"junk"])
    write(tmp_path, {"out/mine.txt": "keep"})
    with pytest.raises(FileExistsError):
        lyd.convert(source, tmp_path / "out", "coco")
    with pytest.raises(lyd.ImageError):
        lyd.convert(source, tmp_path / "out", "coco", overwrite=True)
    with pytest.raises(lyd.ConfigError, match="source's own files"):
        lyd.convert(source, tmp_path, "coco", overwrite=True)
    assert sorted(path.name for path in (*tmp_path.iterdir(), *(tmp_path / "out").iterdir())) == [
        "in",
        "mine.txt",
        "out",
    ]


def test_the_command(generated, tmp_path, capsys):
    assert "--accept-loss" in run("convert", generated("pose"), tmp_path / "out", "--to", "voc")
    assert run("convert", generated("pose"), tmp_path / "out", "--to", "voc", "--accept-loss") == 0
    assert "Lost: keypoints" in capsys.readouterr().out and lyd.load(tmp_path / "out").task == "detect"
