"""Labels stay on their pixels, and the renderer agrees with a slow twin."""

import cv2
import numpy as np
import pytest
import torch

import libreyolo_data as lyd

from ..helpers import box_row, extent, flat, random_geometry, yolo


@pytest.mark.parametrize("rotate", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_boxes_enclose_exactly_their_pixels(bricks, seed, rotate):
    rng = np.random.default_rng(seed)
    size = rng.integers(90, 200, 2).tolist()
    checked = 0
    for batch in lyd.Loader(bricks, 8, size, augment=random_geometry(rng, rotate, iou_crop=0.3), seed=seed):
        for sample, label in np.ndindex(len(batch), 3):
            lit = batch.images[sample, label].numpy() > 0.5
            boxes = batch.boxes[(batch.batch_index == sample) & (batch.labels == label)].numpy()
            covered = np.zeros_like(lit)
            for x1, y1, x2, y2 in (boxes + np.array([-1, -1, 1, 1])).round().clip(0).astype(int):
                covered[y1:y2, x1:x2] = True
            assert not (lit & ~covered).any()
            if len(boxes) == 1 and (boxes[0, 2:] - boxes[0, :2]).min() > (12 if rotate else 2):
                # A turned corner ends in a point, which fades out before the box does.
                assert boxes[0] == pytest.approx(extent(lit), abs=6 if rotate else 1)
                checked += 1
    assert checked >= 3


def test_mixup_keeps_the_labels_of_both_samples(bricks):
    batch = next(iter(lyd.Loader(bricks, 24, 128, augment=lyd.Augment.none(mixup=1, pad=0))))
    assert batch.batch_index.tolist() == [sample for sample in range(24) for _ in range(2)]
    for image, labels, boxes in zip(
        batch.images.numpy(), batch.labels.view(-1, 2), batch.boxes.view(-1, 2, 4)
    ):
        if labels[0] != labels[1]:
            assert image[labels].max(axis=(1, 2)).sum() == pytest.approx(1, abs=0.01)
            for channel, box in zip(image[labels], boxes):
                assert box.tolist() == pytest.approx(extent(channel > channel.max() / 2), abs=1)


@pytest.mark.parametrize("turn", [{}, {"degrees": 180, "shear": 5}, {"perspective": 0.0005}])
def test_tiles_meet_without_a_seam(tmp_path, turn):
    dataset = lyd.DetectDataset(yolo(tmp_path, [""] * 64, [flat(200, 50 + n, 111 - n) for n in range(64)]))
    # Stretched tiles reach half a canvas past the centre, and this zoom sees no further than that.
    recipe = lyd.Augment.none(mosaic=1, fit="stretch", scale=(1.8, 2.5), hflip=0.5, pad=0, **turn)
    for batch in lyd.Loader(dataset, 16, 101, augment=recipe, dtype=torch.uint8):
        assert batch.images.unique().tolist() == [200]


@pytest.mark.parametrize("seed", range(4))
def test_the_renderer_agrees_with_step_by_step_augmentation(shapes, seed):
    from libreyolo_data.augment.picks import draw_picks
    from libreyolo_data.augment.placement import draw_plan
    from libreyolo_data.reading.reading import Sample
    from libreyolo_data.render.pixels import compose, pixel_grids

    rng, side = np.random.default_rng(seed), 128
    recipe = lyd.Augment.none(mosaic=1, scale=(0.6, 1.5), translate=0.1, degrees=30 * (seed % 2), hflip=0.5)
    sizes = rng.integers(80, 200, (4, 2))
    images = [
        cv2.resize(rng.integers(0, 256, (6, 6, 3), np.uint8), size, interpolation=cv2.INTER_CUBIC)
        for size in sizes
    ]
    picks = draw_picks(recipe, np.arange(1), range(4), rng)
    sources = [Sample(0, "", tuple(size), pixels=image) for size, image in zip(sizes, images)]
    plan = draw_plan(recipe, picks, sources, shapes.index, (side, side), np.random.default_rng(seed))
    (fast,) = compose(plan, pixel_grids(sources), images, recipe, {})

    # The same draws, taken again in order, and applied one picture at a time.
    rng = np.random.default_rng(seed)
    mirrored, _, (cx, cy) = (
        rng.random(2)[0] < 0.5,
        rng.random(),
        (rng.uniform(0.5, 1.5, 2) * side).astype(int),
    )
    draws, zoom = rng.uniform(-1, 1, 7), rng.uniform(0.6, 1.5)
    canvas = np.full((4 * side, 4 * side, 3), 114, np.uint8)
    for image, size, quadrant in zip(images, sizes, picks.quadrants):
        w, h = np.round(size * side / size.max()).astype(int)
        x, y = side + cx - w * (quadrant in (0, 2)), side + cy - h * (quadrant in (0, 1))
        canvas[y : y + h, x : x + w] = cv2.resize(image, (w, h))
    warp = cv2.getRotationMatrix2D((side - 0.5, side - 0.5), draws[2] * recipe.degrees, zoom)
    warp[:, 2] += draws[5:] * 0.1 * side - side / 2
    slow = cv2.warpAffine(canvas[side:-side, side:-side], warp, (side, side), borderValue=(114,) * 3)
    difference = np.abs(fast[..., :3].astype(int) - (slow[:, ::-1] if mirrored else slow))
    assert np.percentile(difference, 92) <= 2  # the rest is the edges of tiles, which the slow way blurs


@pytest.mark.parametrize(
    "recipe", [{}, {"scale": (0.3, 0.3)}, {"fit": "stretch"}, {"scale": (0.3, 0.3), "degrees": 9}]
)
@pytest.mark.parametrize("width", [250, 333, 1111])
def test_shrinking_does_not_alias(tmp_path, recipe, width):
    stripes = flat(0, width - width % 2, 90)
    stripes[:, ::2] = 255
    loader = lyd.Loader(
        lyd.DetectDataset(yolo(tmp_path, [""], [stripes])),
        1,
        100,
        augment=lyd.Augment.none(pad=128, **recipe),
    )
    assert (next(iter(loader)).images - 0.5).abs().max() < 0.02


@pytest.mark.parametrize(
    ("fit", "box"),
    [("letterbox", [10, 0, 50, 30]), ("top-left", [0, 0, 40, 30]), ("stretch", [0, 0, 60, 30])],
)
def test_fit_places_the_image(tmp_path, fit, box):
    dataset = lyd.DetectDataset(yolo(tmp_path, ["0 0.5 0.5 1 1"]))
    (batch,) = lyd.Loader(dataset, 1, (30, 60), augment=False, fit=fit, dtype=torch.uint8)
    assert batch.boxes.tolist() == [box] and extent(batch.images[0, 0].numpy() != 114).tolist() == box


def test_only_boxes_that_are_cut_can_be_dropped(tmp_path):
    boxes = [(50, 50, 50.2, 50.2), (0, 30, 26, 60), (0, 30, 40, 60), (24.9, 30, 25.5, 60), (0, 0, 10, 10)]
    rows = "".join(box_row(label, box, 100, 100) for label, box in enumerate(boxes))
    dataset = lyd.DetectDataset(yolo(tmp_path, [rows], [flat(0, 100, 100)], names=list("abcde")))
    (zoomed,) = lyd.Loader(dataset, 1, 100, augment=lyd.Augment.none(scale=(2, 2)))
    assert zoomed.labels.tolist() == [0, 2]
    (plain,) = lyd.Loader(dataset, 1, 10, augment=False)
    assert plain.labels.tolist() == [0, 1, 2, 3, 4]
