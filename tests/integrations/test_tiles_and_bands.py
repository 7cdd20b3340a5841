"""Both trainers on tiles, and Ultralytics' on any number of bands."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import libreyolo_data as lyd
from libreyolo_data.integrations.common.validation_copy import ULTRALYTICS, export_validation
from libreyolo_data.reading.reading import read_sample

from ..converting.band_files import band_dataset, band_pixels
from ..helpers import flat, slow, write
from .ultralytics_runs import NO_AUGMENTATION, set_up, train

pytestmark = pytest.mark.filterwarnings("ignore")


def skip_rgba_on_old_ultralytics(channels, kind):
    if (channels, kind) == (4, "png"):
        pytest.importorskip("ultralytics", minversion="8.4.175")


def images_by_stem(loader):
    return {Path(file).stem: image for batch in loader for file, image in zip(batch["im_file"], batch["img"])}


def copy_of(dataset):
    return export_validation(dataset, dataset.index.schema, rules=ULTRALYTICS).parent


@pytest.mark.parametrize(("task", "folder"), [("semantic", "masks"), ("depth", "depth")])
def test_the_copy_holds_the_tiles_of_images_and_of_their_targets(task, folder, generated):
    whole = lyd.load(generated(task), split="val")
    tiles = whole.tiled(64)
    copy = copy_of(tiles)

    images = sorted((copy / "images/val").iterdir())
    targets = sorted((copy / folder / "val").iterdir())
    assert len(images) == len(targets) == len(tiles) > len(whole)
    for row in range(0, len(tiles), 5):
        sample = read_sample(whole.index, tiles.index.whole_rows[row])
        left, top, right, bottom = tiles.index.regions[row]
        target = np.load(targets[row]) if task == "depth" else Image.open(targets[row])
        assert np.array_equal(Image.open(images[row]), sample.pixels[top:bottom, left:right])
        assert np.array_equal(target, sample.maps[0][top:bottom, left:right], equal_nan=True)


def test_each_tiling_has_a_copy_of_its_own(generated):
    whole = lyd.load(generated("detect"), split="val")
    copies = [copy_of(dataset) for dataset in (whole, whole.tiled(96), whole.tiled(64), whole.tiled(64, 0.5))]

    assert len(set(copies)) == 4
    assert copy_of(whole.tiled(64)) == copies[2]


def test_a_coco_box_that_a_tile_cuts_stays_cut_in_libreyolos_copy(tmp_path):
    coco = {
        "images": [{"id": 7, "file_name": "a.png", "width": 128, "height": 64}],
        "categories": [{"id": 3, "name": "a"}],
        "annotations": [{"id": 1, "image_id": 7, "category_id": 3, "bbox": [40, 8, 48, 16], "area": 768}],
    }
    keys = {"val": "images", "annotations": {"val": "val.json"}}
    write(tmp_path, {"images/a.png": flat(width=128, height=64), "val.json": coco, "data.yaml": keys})
    tiles = lyd.load(tmp_path / "data.yaml", split="val").tiled(64, overlap=0)

    (written,) = export_validation(tiles, tiles.index.schema).parent.rglob("*.json")
    annotations = json.loads(written.read_text())["annotations"]
    assert [each["bbox"] for each in annotations] == [[40, 8, 24, 16], [0, 8, 24, 16]]
    assert [each["area"] for each in annotations] == [384, 384]


def test_validation_images_are_cut_as_the_training_images_are(generated):
    source = generated("detect")
    val = lyd.load(source, split="val")
    feeds = [
        lyd.feed(source, tile=(48, 64), overlap=0.5),
        lyd.feed(lyd.load(source).tiled((48, 64), overlap=0.5), val=val),
        lyd.feed(lyd.load(source).tiled((48, 64), overlap=0.5), val=source),
    ]
    expected = val.tiled((48, 64), overlap=0.5).index.regions

    for feed in [*feeds, pickle.loads(pickle.dumps(feeds[0]))]:
        assert feed.splits.training("detect").index.tiling is not None
        assert np.array_equal(feed.splits.held_out("detect", "val").index.regions, expected)
        assert np.array_equal(feed.splits.scored("detect", "val").index.regions, expected)


def test_a_feed_does_not_tile_tiles(generated):
    with pytest.raises(lyd.ConfigError, match="tiled already"):
        lyd.feed(lyd.load(generated("detect")).tiled(64), tile=32)


@pytest.mark.parametrize("rect", [False, slow(True)])
def test_ultralytics_arguments_choose_among_tiles(rect, generated, tmp_path):
    source = generated("detect")
    arguments = {"fraction": 0.5, "classes": [1], "rect": rect}
    trainer = set_up("detect", lyd.feed(source, tile=64), tmp_path, **arguments)
    batches = list(trainer.train_loader)

    assert sum(len(batch["img"]) for batch in batches) == round(len(lyd.load(source).tiled(64)) / 2)
    assert torch.cat([batch["cls"] for batch in batches]).unique().tolist() == [1]
    assert len(trainer.test_loader.dataset) == len(lyd.load(source, split="val").tiled(64))


@pytest.mark.slow
@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb", "semantic", "depth"])
def test_ultralytics_trains_from_tiles_and_plots_them(task, generated, tmp_path):
    train_tiles, val_tiles = (lyd.load(generated(task), split=split).tiled(96) for split in ("train", "val"))
    model = train(task, lyd.feed(train_tiles, val=val_tiles), tmp_path, plots=True)

    assert model.trainer.validator.seen == len(lyd.load(generated(task), split="val")) or task == "depth"
    assert (model.trainer.save_dir / "labels.jpg").exists()
    assert (model.trainer.save_dir / "train_batch0.jpg").exists()


@pytest.mark.slow
def test_libreyolo_trains_from_tiles(generated, tmp_path):
    from . import libreyolo_models

    model = libreyolo_models.build("detect", "PICODET", "s")
    feed = lyd.feed(generated("detect"), tile=96)
    result = libreyolo_models.train(model, feed, tmp_path, imgsz=96)

    assert np.isfinite(result["final_loss"])
    assert model.val(data=feed, imgsz=96, workers=0)


def test_libreyolo_refuses_other_than_three_channels(tmp_path):
    from . import libreyolo_models

    model = libreyolo_models.build("detect", "PICODET", "s")
    feed = lyd.feed(band_dataset(tmp_path / "set", 4, "png"))
    with pytest.raises(lyd.ConfigError, match="take three channels, and this dataset has `channels: 4`"):
        libreyolo_models.train(model, feed, tmp_path, imgsz=96)
    with pytest.raises(lyd.ConfigError, match="take three channels"):
        model.val(data=feed, imgsz=96, workers=0)


@pytest.mark.parametrize(("channels", "kind"), [(1, "png"), (4, "png"), slow(4, "pages"), (10, "pages")])
def test_bands_come_as_the_stock_loader_gives_them(channels, kind, tmp_path):
    skip_rgba_on_old_ultralytics(channels, kind)
    data = band_dataset(tmp_path / "set", channels, kind)
    # These four change three channels only.
    arguments = NO_AUGMENTATION | {"hsv_h": 0.5, "hsv_s": 0.9, "hsv_v": 0.9, "bgr": 1.0}
    ours = set_up("detect", data, tmp_path, **arguments)
    stock = set_up("detect", data, tmp_path, is_stock=True, **arguments)

    assert next(ours.model.parameters()).shape[1] == channels
    assert ours.args.data == str(data)
    for loader in ("train_loader", "test_loader"):
        mine = images_by_stem(getattr(ours, loader))
        theirs = images_by_stem(getattr(stock, loader))
        assert mine.keys() == theirs.keys()
        assert all(torch.equal(mine[stem], theirs[stem]) for stem in theirs)


@pytest.mark.parametrize(
    ("kind", "val_kind", "order"),
    [
        ("png", "pages", [2, 1, 0, 3]),
        slow("pages", "png", [0, 1, 2, 3]),
        slow("npy", "npy", [0, 1, 2, 3]),
        slow("deep", "deep", [0, 1, 2, 3]),
    ],
)
def test_training_and_validation_have_one_band_order(kind, val_kind, order, tmp_path):
    skip_rgba_on_old_ultralytics(4, kind)
    feed = lyd.feed(band_dataset(tmp_path / "set", 4, kind, val_kind))
    trainer = set_up("detect", feed, tmp_path, **NO_AUGMENTATION)

    expected = band_pixels(4, 1)[..., order].transpose(2, 0, 1)
    assert np.array_equal(images_by_stem(trainer.train_loader)["1"], expected)
    # The validator pads each side by 16 pixels.
    assert np.array_equal(images_by_stem(trainer.test_loader)["1"][:, 16:80, 16:80], expected)


@pytest.mark.slow
@pytest.mark.parametrize(("channels", "kind"), [(1, "png"), (4, "png"), (10, "pages"), (10, "deep")])
@pytest.mark.parametrize("tile", [None, 48])
def test_ultralytics_trains_and_validates_with_any_bands(channels, kind, tile, tmp_path):
    skip_rgba_on_old_ultralytics(channels, kind)
    source = band_dataset(tmp_path / "set", channels, kind)
    model = train("detect", lyd.feed(source, tile=tile) if tile else source, tmp_path, plots=True)

    assert next(model.model.parameters()).shape[1] == channels
    assert model.val(data=model.ckpt["train_args"]["data"], project=str(tmp_path)).nt_per_class.sum() >= 2


def test_rgba_names_the_ultralytics_that_reads_it(tmp_path, monkeypatch):
    monkeypatch.setattr("ultralytics.__version__", "8.4.174")
    with pytest.raises(ImportError, match="RGBA images need Ultralytics 8.4.175"):
        set_up("detect", band_dataset(tmp_path / "set", 4, "png"), tmp_path)


def test_albumentations_that_ultralytics_would_skip_raise(tmp_path):
    skip_rgba_on_old_ultralytics(4, "png")
    albumentations = pytest.importorskip("albumentations")
    with pytest.raises(lyd.ConfigError, match="ignores `augmentations` for images of 4 channels"):
        set_up(
            "detect",
            band_dataset(tmp_path / "set", 4, "png"),
            tmp_path,
            augmentations=[albumentations.Blur()],
        )


def test_splits_with_different_channels_are_refused(tmp_path):
    feed = lyd.feed(band_dataset(tmp_path / "four", 4, "png"), val=band_dataset(tmp_path / "one", 1, "png"))
    with pytest.raises(lyd.ConfigError, match="have 4 channels, and the val images have 1"):
        feed.splits.held_out("detect", "val")


@pytest.mark.parametrize(
    ("channels", "kind", "count"),
    [(1, "png", 0), (3, "png", 0), (4, "png", 0), (4, "pages", 0), (3, "pages", 1), (4, "npy", 1)],
)
def test_files_that_predict_reads_differently_get_a_warning(channels, kind, count, tmp_path, monkeypatch):
    pytest.importorskip("ultralytics")
    from libreyolo_data.integrations.ultralytics import sources

    warnings = []
    monkeypatch.setattr(sources.LOGGER, "warning", warnings.append)
    sources.warn_if_read_differently(lyd.load(band_dataset(tmp_path, channels, kind)).index)
    assert len(warnings) == count
