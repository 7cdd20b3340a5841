"""Rectangular batches, and the ways of mixing that leave a sample's targets in view. Pixels are the judge."""

import numpy as np
import pytest
import torch

import libreyolo_data as lyd

from ..helpers import extent, flat, random_geometry, write, yolo


def polygon_row(label, box, width, height):
    x1, y1, x2, y2 = np.divide(box, (width, height, width, height))
    return f"{label} {x1} {y1} {x2} {y1} {x2} {y2} {x1} {y2}\n"


def rectangles(folder, boxes, width=96, height=64, count=8):
    """A segment dataset of equal black images, in which the rectangle of class k fills channel k."""
    image = flat(0, width, height)
    for label, (x1, y1, x2, y2) in enumerate(boxes):
        image[y1:y2, x1:x2, label] = 255
    rows = "".join(polygon_row(label, box, width, height) for label, box in enumerate(boxes))
    return lyd.SegmentDataset(yolo(folder, [rows] * count, [image] * count))


def batches(dataset, recipe, imgsz=96, **options):
    return list(lyd.Loader(dataset, 8, imgsz, augment=recipe, workers=0, dtype=torch.uint8, **options))


def assert_masks_are_the_coloured_pixels(batch):
    labelled = torch.zeros_like(batch.images, dtype=torch.bool)
    for sample, label, mask in zip(batch.batch_index, batch.labels, batch.masks):
        labelled[sample, label] |= mask.bool()
    is_wrong = labelled != (batch.images > 127)
    # Edges may differ by a pixel, so only whole blocks of wrong pixels count.
    assert torch.nn.functional.avg_pool2d(is_wrong.float(), 3, stride=1).max() < 1


@pytest.mark.parametrize(
    ("size", "imgsz", "shape"),
    [((200, 90), 128, (64, 128)), ((50, 200), 128, (128, 32)), ((90, 90), 100, (100, 100))],
)
def test_a_batch_shrinks_to_whole_strides_around_its_images(tmp_path, size, imgsz, shape):
    width, height = size
    dataset = rectangles(tmp_path, [(10, 10, 40, 70)], width, height)
    (batch,) = batches(dataset, lyd.Augment.none(rect_stride=32, pad=0), imgsz)
    assert batch.images.shape[2:] == shape
    assert np.allclose(batch.boxes[0], extent(batch.images[0, 0].numpy() > 127), atol=1)
    assert batch.boxes[0, 3] - batch.boxes[0, 1] == pytest.approx(60 * imgsz / max(size), abs=0.5)


@pytest.mark.parametrize("steps", [{"mosaic": 0.5}, {"fit": "stretch"}])
def test_rectangular_batches_refuse_what_fills_the_whole_output(steps):
    with pytest.raises(ValueError, match="rect_stride"):
        lyd.Augment.none(rect_stride=32, **steps)


@pytest.mark.parametrize(
    ("share", "pasted"),
    [(0.2, []), (0.5, [[76, 20, 92, 30]]), (1.0, [[62, 60, 86, 76], [76, 20, 92, 30]])],
)
def test_mirroring_pastes_a_share_of_the_instances_that_hide_little(tmp_path, share, pasted):
    # Mirrored, the first hides a little of the third, the second hides nothing, and the third hides itself.
    dataset = rectangles(tmp_path, [(10, 44, 34, 60), (4, 4, 20, 14), (32, 30, 66, 48)])
    recipe = lyd.Augment.none(copy_paste=1, copy_paste_mode="mirror", copy_paste_share=share, pad=0)
    (batch,) = batches(dataset, recipe)
    assert batch.boxes[3 : batch.counts[0]].round().tolist() == pasted


def test_a_mosaic_is_mirrored_as_a_whole(tmp_path):
    dataset = rectangles(tmp_path, [(4, 4, 24, 16)], 96, 96)
    whole_mosaic = {"mosaic": 1, "mosaic_shift": 0, "scale": (0.5, 0.5)}
    recipe = lyd.Augment.none(copy_paste=1, copy_paste_mode="mirror", copy_paste_share=1, **whole_mosaic)
    (batch,) = batches(dataset, recipe)
    assert batch.counts == [8] * 8
    assert torch.equal(batch.images, batch.images.flip(3))


@pytest.mark.parametrize("mode", ["mirror", "sample"])
@pytest.mark.parametrize("seed", range(6))
def test_masks_follow_the_pixels_through_pasting_and_cutting(tmp_path, mode, seed):
    dataset = rectangles(tmp_path, [(6, 40, 30, 60), (50, 4, 70, 24)])
    steps = {"copy_paste": 0.8, "copy_paste_mode": mode, "copy_paste_share": 0.8, "clear_cutmix": 0.8}
    recipe = random_geometry(np.random.default_rng(seed), rotate=seed % 2, **steps)
    (batch,) = batches(dataset, recipe, seed=seed)
    assert_masks_are_the_coloured_pixels(batch)


@pytest.mark.parametrize("mixup", [0, 1])
def test_a_clear_cut_out_brings_an_object_and_hides_none(tmp_path, mixup):
    dataset = rectangles(tmp_path, [(6, 6, 30, 30)], count=64)
    recipe = lyd.Augment.none(clear_cutmix=1, mixup=mixup, hflip=0.5, vflip=0.5, pad=0)
    cut_samples = 0
    for batch in batches(dataset, recipe):
        for sample, image in enumerate(batch.images):
            masks = batch.masks[batch.batch_index == sample].bool()
            assert masks[: 1 + mixup].sum(dim=(1, 2)).tolist() == [24 * 24] * (1 + mixup)
            assert torch.equal(masks.any(dim=0), image[0] > 0)
            cut_samples += len(masks) > 1 + mixup
    assert cut_samples > 4


@pytest.fixture
def colours(tmp_path):
    """Images of one colour, whose class is that colour's channel."""
    files = {"data.yaml": {"train": "images/train", "masks_dir": "masks", "names": ["a", "b", "c"]}}
    for number in range(32):
        image = flat(0, 32, 32)
        image[..., number % 3] = 255
        files[f"images/train/{number}.png"] = image
        files[f"masks/train/{number}.png"] = np.full((32, 32), number % 3, np.uint8)
    return lyd.SemanticDataset(write(tmp_path, files) / "data.yaml")


@pytest.mark.parametrize("degrees", [0, 30])
def test_a_clear_cut_out_brings_its_part_of_the_class_map(colours, degrees):
    recipe = lyd.Augment.none(clear_cutmix=1, degrees=degrees, translate=0.3, pad=0)
    for batch in batches(colours, recipe, 32):
        brightest, channels = batch.images.max(dim=1)
        assert torch.equal(torch.where(brightest > 0, channels, 255), batch.masks)
        assert any(len(mask[mask != 255].unique()) == 2 for mask in batch.masks)


def test_a_faint_mixup_keeps_the_map_of_the_image_that_shows_most(colours):
    blended = batches(colours, lyd.Augment.none(faint_mixup=1, mixup_alpha=1), 32)

    images = torch.cat([batch.images for batch in blended])
    assert torch.equal(images.argmax(dim=1), torch.cat([batch.masks for batch in blended]))
    assert (images.amax(dim=(1, 2, 3)) < 255).sum() > 8


def test_both_renderers_paste_and_cut_alike(tmp_path):
    pytest.importorskip("triton")
    dataset = rectangles(tmp_path, [(6, 40, 30, 60), (50, 4, 70, 24)])
    recipe = lyd.Augment(copy_paste=1, copy_paste_mode="mirror", clear_cutmix=1, mixup=0.5)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    (host,) = batches(dataset, recipe, 32, render="host")
    (other,) = batches(dataset, recipe, 32, render="device", decode="host", device=device)
    assert (host.images.float() - other.images.cpu().float()).abs().mean() < 0.5


def test_clear_cutmix_needs_boxes(generated):
    with pytest.raises(ValueError, match="cannot take clear_cutmix"):
        lyd.Loader(lyd.load(generated("classify")), augment=lyd.Augment.none(clear_cutmix=0.5))
