"""A folder of images beside one of masks, with no YAML to say what the masks mean."""

import re

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_mask

import libreyolo_data as lyd
from libreyolo_data.reading.masks import connected_regions

from ..helpers import encode, extent, flat, noise, shared, write

YS, XS = np.mgrid[:120, :160]
RADII = np.hypot(XS - 45, YS - 40)
RING = (RADII < 30) & (RADII > 12)
CORNER = (XS > 130) & (YS > 90)  # it has the image's last pixel
SHOWN = RING | CORNER
WHITE = SHOWN.astype(np.uint8) * 255
PHOTO = noise(160, 120)
TWO_VALUED = {
    "0-255": (".png", WHITE),
    "0-1": (".png", SHOWN.astype(np.uint8)),
    "0-65535": (".png", SHOWN.astype(np.uint16) * 65535),
    "16-bit-0-255": (".tif", WHITE.astype(np.uint16)),
    "1-bit": (".png", encode(SHOWN)),
    "rgb": (".png", np.dstack([WHITE] * 3)),
    "jpeg": (".jpg", encode(WHITE, "JPEG", quality=75)),
    "rgb-jpeg": (".jpeg", encode(np.dstack([WHITE] * 3), "JPEG", quality=75)),
}
two_valued = pytest.mark.parametrize(("extension", "mask"), TWO_VALUED.values(), ids=TWO_VALUED)


def folder(root, mask, extension=".png", images="images", masks="masks", ending=""):
    for stem in "abc":
        write(root, {f"{images}/{stem}.jpg": PHOTO, f"{masks}/{stem}{ending}{extension}": mask})
    return root


def with_values(ring, corner, dtype=np.uint8):
    return (RING * ring + CORNER * corner).astype(dtype)


def assert_two_classes(dataset):
    assert (dataset.task, len(dataset.names), len(dataset), dataset.problems) == ("semantic", 2, 3, [])
    assert all(np.array_equal(target, SHOWN) for _, target in dataset)


@two_valued
def test_two_valued_masks_are_a_background_and_one_class(tmp_path, extension, mask):
    dataset = lyd.load(folder(tmp_path, mask, extension))

    assert dataset.names == ["background", "object"]
    assert_two_classes(dataset)


@two_valued
def test_each_connected_region_is_an_object(tmp_path, extension, mask):
    root = folder(tmp_path, mask, extension)

    assert np.array_equal(lyd.load(root, "segment")[0][1]["masks"], [RING, CORNER])
    assert np.allclose(lyd.load(root, "detect")[0][1]["boxes"], [extent(RING), extent(CORNER)])


@pytest.mark.parametrize("seed", range(4))
def test_the_regions_of_any_mask_cover_it_once(seed):
    is_set = np.random.default_rng(seed).random((17, 23)) < seed / 3 - 0.02 * (seed == 1)

    boxes, rles = connected_regions(is_set)

    regions = [coco_mask.decode({"counts": rle, "size": [17, 23]}) for rle in rles]
    assert np.array_equal(sum(regions, np.zeros((17, 23))), is_set)
    assert boxes.tolist() == [extent(region).tolist() for region in regions]


def test_regions_reach_the_loader_an_export_and_the_evaluator(tmp_path):
    root = folder(tmp_path / "set", TWO_VALUED["jpeg"][1], ".jpg")
    dataset = lyd.load(root, "segment")
    regions = torch.tensor(np.stack([RING, CORNER]))

    (batch,) = lyd.Loader(dataset, 3, None, augment=False, workers=0)
    exported = lyd.load(lyd.convert(root, tmp_path / "out", "coco", task="segment").yaml, "segment")
    evaluator = lyd.Evaluator(dataset)
    boxes = torch.tensor(np.float32([extent(RING), extent(CORNER)]))
    found = {"boxes": boxes, "masks": regions, "labels": torch.zeros(2).long(), "scores": torch.ones(2)}
    evaluator.add(batch, [found] * 3)

    assert torch.equal(batch.masks.bool(), regions.repeat(3, 1, 1))
    assert torch.equal(exported[0][1]["masks"].bool(), regions)
    scores = [score for name, score in evaluator.compute().items() if name.endswith("mAP")]
    assert scores == pytest.approx([1, 1])


@pytest.mark.parametrize(
    ("images", "masks", "ending"),
    [
        ("images/{}", "masks/{}", "_mask"),
        ("{}/images", "{}/masks", "_segmentation"),
        ("Images/{}", "Masks/{}", ""),
        ("image/{}", "label/{}", ""),
        ("{}/image", "{}/mask", "-gt"),
        ("imgs/{}", "masks/{}", ""),
        ("images/{}", "labels/{}", ""),
        ("{}/img", "{}/GT", ""),
    ],
)
def test_usual_folders_and_endings_pair_up(tmp_path, images, masks, ending):
    for split in ("train", "val"):
        folder(tmp_path, WHITE, ".png", images.format(split), masks.format(split), ending)

    for split in ("train", "val"):
        assert_two_classes(lyd.load(tmp_path, split=split))


def test_a_real_pair_of_folders_opens():
    root = shared("data", "exports", "binary-masks")

    assert np.array_equal(lyd.load(root)[0][1], np.array(Image.open(root / "label/0.png")) > 0)


def test_a_guessed_folder_must_hold_masks_and_gives_way_to_other_labels(tmp_path):
    with pytest.raises(lyd.ConfigError, match="not in a known layout"):
        lyd.load(folder(tmp_path / "photos", flat(90, 160, 120), images="image", masks="label"))

    root = folder(tmp_path / "boxes", WHITE, masks="gt")
    assert lyd.load(write(root, {"labels/a.txt": "0 0.5 0.5 0.2 0.2"})).task == "detect"


def test_one_of_several_masks_of_an_image_never_stands_for_all(tmp_path):
    folder(tmp_path, RING.astype(np.uint8), ending="_1")
    folder(tmp_path, CORNER.astype(np.uint8), ending="_2")

    with pytest.raises(lyd.DatasetNotFoundError, match="has a target"):
        lyd.load(tmp_path)


def test_a_declared_ending_is_never_replaced_by_a_guess(tmp_path):
    keys = {"path": folder(tmp_path, WHITE, ending="_ids"), "train": "images", "nc": 2}

    with pytest.raises(lyd.DatasetNotFoundError, match="a_train.png"):
        lyd.load(keys | {"mask_stem_suffix": "_train"}, "semantic")


def test_files_of_one_bit_and_of_eight_mean_the_same(tmp_path):
    assert_two_classes(lyd.load(write(folder(tmp_path, WHITE), {"masks/b.png": encode(SHOWN)})))


@pytest.mark.parametrize("keys", [{}, {"masks_dir": "masks"}])
def test_jpeg_masks_open_with_two_names(tmp_path, keys):
    root = folder(tmp_path, TWO_VALUED["jpeg"][1], ".jpg")

    assert_two_classes(lyd.load({"path": root, "train": "images", "names": ["skin", "spot"], **keys}))


@pytest.mark.parametrize("quality", [30, 60, 90])
def test_the_ringing_of_fine_lines_is_no_third_value(tmp_path, quality):
    lines = (np.sin(RADII / 1.5) > 0.3) & (RADII < 60)

    _, target = lyd.load(folder(tmp_path, encode(np.uint8(lines * 255), "JPEG", quality=quality), ".jpg"))[0]

    assert (target.numpy() != lines).mean() < 0.002


@pytest.mark.parametrize("values", [(1, 1), (1, 2), (128, 255), (2, 255), (60, 60)])
@pytest.mark.parametrize("task", [None, "segment"])
def test_jpeg_masks_of_other_values_are_refused(tmp_path, values, task):
    with pytest.raises(lyd.LabelError, match=r"a\.jpg: a JPEG mask can only be black and white.*PNG"):
        lyd.load(folder(tmp_path, encode(with_values(*values), "JPEG", quality=90), ".jpg"), task)


@pytest.mark.parametrize(
    ("ring", "corner", "offered"),
    [(1, 2, {"segment", "semantic"}), (1, 255, {"segment", "semantic"}), (128, 255, {"segment"})],
)
def test_every_task_that_is_offered_opens(tmp_path, ring, corner, offered):
    mask = with_values(ring, corner)
    with pytest.raises(lyd.ConfigError) as caught:
        lyd.load(folder(tmp_path, mask))

    assert set(re.findall("segment|semantic", str(caught.value).replace(str(tmp_path), ""))) == offered
    assert np.array_equal(lyd.load(tmp_path, "segment")[0][1]["masks"], [RING, CORNER])
    if "semantic" in offered:
        assert np.array_equal(lyd.load(tmp_path, "semantic")[0][1], mask)


def test_the_yaml_that_is_advised_for_shades_of_grey_opens(tmp_path):
    with pytest.raises(lyd.ConfigError) as caught:
        lyd.load(folder(tmp_path, with_values(128, 255)))
    advice, *lines = str(caught.value).splitlines()
    lines.append(re.search("`(label_mapping[^`]*)`", advice)[1])

    dataset = lyd.load(write(tmp_path, {"data.yaml": "\n".join(map(str.strip, lines))}))

    assert np.array_equal(dataset[0][1], with_values(1, 2))


def test_a_rare_second_object_shows_that_the_masks_number_theirs(tmp_path, monkeypatch):
    monkeypatch.setattr("libreyolo_data.formats.instance_masks.MASKS_SAMPLED", 2)
    root = write(folder(tmp_path, with_values(1, 1)), {"masks/b.png": with_values(1, 2)})

    assert np.array_equal(lyd.load(root, "segment")[0][1]["masks"], [SHOWN])
