"""A loader over a tiled dataset."""

from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import libreyolo_data as lyd
from libreyolo_data.loader.order import Order
from libreyolo_data.loader.tiles import order as tile_order
from libreyolo_data.loader.tiles.order import TileGroups

from ..helpers import box_row, flat, linux_only, noise, same_batches, write, yolo

SIZES = [(200, 150), (130, 170), (30, 20), (160, 160), (190, 70), (120, 140), (150, 110)]
IMAGES = [noise(*size, seed=number) for number, size in enumerate(SIZES)]
BOX = (8, 4, 18, 16)


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Only two or three of its images are mixed at a time, as if they were large."""
    monkeypatch.setattr(tile_order, "MIXED_BYTES", 180_000)
    return yolo(tmp_path, [box_row(0, BOX, *size) for size in SIZES], IMAGES)


def loader_of(source, split="train", on_error="raise", **options):
    tiles = lyd.load(source, split=split, on_error=on_error).tiled(32)
    return lyd.Loader(tiles, 8, 32, **{"dtype": torch.uint8, "workers": 0} | options)


def assert_shows_its_regions(batches):
    for batch in batches:
        for sample, (x1, y1, x2, y2) in enumerate(batch.regions.tolist()):
            whole = IMAGES[int(batch.files[sample][-7:-4])]
            assert batch.original_sizes[sample].tolist() == list(whole.shape[:2])
            if (x2 - x1, y2 - y1) == (32, 32):
                assert np.array_equal(batch.images[sample].permute(1, 2, 0), whole[y1:y2, x1:x2])


def test_evaluation_covers_every_pixel_and_leads_back_to_whole_images(source):
    loader = loader_of(source, "val", fit="native")
    batches = list(loader)
    assert_shows_its_regions(batches)
    assert torch.cat([batch.indices for batch in batches]).tolist() == list(range(len(loader.dataset)))
    assert loader.stats.decodes == len(IMAGES)
    rebuilt = [np.zeros_like(image) for image in IMAGES]
    found = set()
    for batch in batches:
        for sample, file in enumerate(batch.files):
            back = batch.map_to_original(batch.images[sample], sample).permute(1, 2, 0).numpy()
            np.maximum(rebuilt[int(file[-7:-4])], back, out=rebuilt[int(file[-7:-4])])
        boxes = batch.boxes_to_original(batch.boxes, batch.batch_index).round().tolist()
        found |= {batch.files[sample] for sample, box in zip(batch.batch_index, boxes) if tuple(box) == BOX}
    assert all(np.array_equal(ours, image) for ours, image in zip(rebuilt, IMAGES))
    assert len(found) == len(IMAGES)


def test_a_tiles_padding_does_not_reach_its_neighbours(source):
    batch = lyd.Loader(lyd.load(source, split="val").tiled(32), 4, (32, 64)).batch_at(0, 0)
    x1, y1, x2, y2 = batch.regions[2].tolist()
    back = batch.map_to_original(torch.ones(8, 16), 2)
    assert back.sum() == back[y1:y2, x1:x2].sum() == pytest.approx(32 * 32)
    assert batch.boxes_to_original(torch.tensor([[0.0, 0, 64, 32]]), 2).tolist() == [[x1, y1, x2, y2]]


def test_training_moves_the_tiles_and_mixes_images(source):
    loader = loader_of(source, augment=False)
    epochs = [list(loader), list(loader)]
    places = []
    for batches in epochs:
        assert_shows_its_regions(batches)
        assert np.mean([len(set(batch.files)) > 1 for batch in batches]) > 0.9
        indices = torch.cat([batch.indices for batch in batches])
        assert sorted(indices.tolist()) == list(range(len(loader.dataset)))
        places.append(torch.cat([batch.regions for batch in batches])[indices.argsort()])
    assert (places[0] != places[1]).any(dim=1).float().mean() > 0.5
    assert loader.stats.decodes == 2 * len(IMAGES)


@pytest.mark.parametrize("processes", [False, True])
def test_workers_give_the_same_batches_and_decode_each_image_once(source, processes):
    plain = loader_of(source)
    with loader_of(source, workers=3, processes=processes) as loader:
        for epoch in range(2):
            assert same_batches(list(loader), list(plain))
            assert loader.stats.decodes == (epoch + 1) * len(IMAGES)

        # A pass that is given up leaves nothing behind for the next, which resumes it.
        for _ in zip(range(19), loader):
            state = loader.state_dict()
        loader.load_state_dict(state)
        expected = list(plain)
        assert same_batches(list(loader), expected[19:])
        assert same_batches([loader.batch_at(2, 20)], expected[20:21])

        loader.augment = plain.augment = False
        assert same_batches(list(loader), list(plain))


@pytest.mark.parametrize(("cache", "processes"), [("ram", True), ("disk", False)])
def test_a_cache_keeps_whole_images_for_tiles_at_other_places(source, cache, processes):
    plain = loader_of(source)
    with loader_of(source, cache=cache, workers=2, processes=processes) as loader:
        for _ in range(2):
            assert same_batches(list(loader), list(plain))
            assert loader.stats.decodes == len(IMAGES)


@pytest.mark.cuda
def test_the_devices_cache_never_serves_the_place_of_another_epoch(tmp_path):
    pytest.importorskip("libreyolo_data.device.kernels", reason="needs Triton")
    source = yolo(tmp_path, [box_row(0, BOX, 60, 50)] * 2, [noise(60, 50), noise(60, 50, 1)])
    plain = loader_of(source, augment=False)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with loader_of(source, augment=False, cache="device", device=device) as loader:
        for _ in range(2):
            assert same_batches([batch.to("cpu") for batch in loader], list(plain))
        assert (loader.stats.route.render, loader.stats.decodes) == ("device", 2)


def test_a_sampler_may_give_tiles_in_any_order(source):
    rows = np.random.default_rng(0).integers(0, len(loader_of(source).dataset), 100).tolist()
    batches = list(loader_of(source, augment=False, sampler=rows, workers=2))
    assert torch.cat([batch.indices for batch in batches]).tolist() == rows
    assert_shows_its_regions(batches)


def test_the_tiles_of_a_broken_image_are_skipped_and_reported(source):
    loaders = [loader_of(source, split, "skip", augment=False, workers=2) for split in ("train", "val")]
    strict = loader_of(source)
    broken = source.parent / "images/train/003.png"
    write(source.parent, {"images/train/003.png": broken.read_bytes()[:2000]})
    with pytest.raises(lyd.ImageError, match=r"003\.png"):
        list(strict)
    for loader, is_replaced in zip(loaders, (True, False)):
        with pytest.warns(lyd.DataWarning, match=r"003\.png"):
            batches = list(loader)
        assert_shows_its_regions(batches)
        files = [file for batch in batches for file in batch.files]
        assert str(broken) not in files
        assert len(files) == sum(is_replaced or file != str(broken) for file in loader.dataset.files)


@linux_only
def test_workers_keep_no_whole_image_after_a_pass(tmp_path):
    sides = [900, 1500, 600, 1200]
    images = [np.zeros((side, side, 3), np.uint8) for side in sides]
    tiles = lyd.load(yolo(tmp_path, [""] * len(sides), images), split="val").tiled(200, overlap=0)
    others = set(psutil.Process().children(recursive=True))
    with lyd.Loader(tiles, 4, 32, workers=2, processes=True) as loader:
        assert sum(len(batch) for batch in loader) == len(tiles)
        processes = set(psutil.Process().children(recursive=True)) - others
        files = [file for process in processes for file in Path(f"/proc/{process.pid}/fd").iterdir()]
        blocks = [file.stat().st_blocks for file in files if "memfd:" in str(file.readlink())]
        assert 0 < 512 * max(blocks) < min(image.nbytes for image in images)


def test_a_map_is_cut_with_its_image(tmp_path):
    files = {"data.yaml": {"train": "images/train", "masks_dir": "masks", "names": ["a", "b", "c"]}}
    for number, image in enumerate(IMAGES[:2]):
        files[f"images/train/{number:03d}.png"] = image
        files[f"masks/train/{number:03d}.png"] = image[..., 0] % 3
    tiles = lyd.load(write(tmp_path, files) / "data.yaml", "semantic").tiled(32)
    with lyd.Loader(tiles, 8, 32, augment=False, dtype=torch.uint8, workers=2, processes=True) as loader:
        for batch in loader:
            assert torch.equal(batch.masks, batch.images[:, 0].long() % 3)
        assert loader.stats.decodes == 2


@pytest.mark.parametrize("seed", range(20))
def test_ranks_share_tiles_out_by_image_and_hold_few_at_a_time(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 40, rng.integers(1, 30))
    groups = TileGroups(np.arange(len(counts)).repeat(counts), np.full(len(counts), 8000 * 8000 * 3))
    total = counts.sum()
    world_size = int(rng.integers(1, 6))
    for is_training in (True, False):
        order = Order(total, 1, seed, is_training, False, None, is_training, groups)
        shares = [order.of_rank(order.draw(0), rank, world_size) for rank in range(world_size)]
        assert [len(share) for share in shares] == [order.length(r, world_size) for r in range(world_size)]
        rows = np.concatenate(shares)
        assert set(rows.tolist()) == set(range(total))
        assert len(rows) == (-(-total // world_size) * world_size if is_training else total)
        assert sum(len(set(groups.images[share])) for share in shares) < len(counts) + world_size
        for images in (groups.images[share].tolist() for share in shares):
            assert all(len(set(images[: at + 1]) & set(images[at:])) <= 4 for at in range(len(images)))


@pytest.mark.parametrize(("channels", "cache"), [(1, "ram"), (5, "disk")])
def test_caches_and_pictures_take_any_number_of_bands(tmp_path, channels, cache):
    bands = np.random.default_rng(0).integers(0, 256, (64, 64, channels), np.uint8)
    files = {"data.yaml": {"train": "images", "names": ["a"], "channels": channels}}
    write(tmp_path, files | {"images/0.npy": bands, "labels/0.txt": box_row(0, BOX, 64, 64)})
    whole = lyd.load(tmp_path / "data.yaml")
    for dataset, side in ((whole, 64), (whole.tiled(32), 32)):
        options = {"augment": False, "shuffle": False, "dtype": torch.uint8, "workers": 0, "cache": cache}
        with lyd.Loader(dataset, 1, side, **options) as loader:
            for _ in range(2):
                batch, *_ = loader
                assert np.array_equal(batch.images[0].permute(1, 2, 0), bands[:side, :side])
            assert loader.stats.decodes == 1
            assert batch.pictures()[0].mode == "RGB"


@pytest.mark.parametrize("recipe", [False, lyd.Augment.none(rot90=1.0)], ids=["plain", "turned"])
def test_an_image_smaller_than_a_tile_keeps_its_scale(tmp_path, recipe):
    source = yolo(tmp_path, [box_row(0, (2, 2, 12, 12), 40, 30)], [flat(9, 40, 30)])
    (batch,) = lyd.Loader(lyd.load(source).tiled(64), imgsz=64, augment=recipe, workers=0)
    x1, y1, x2, y2 = batch.boxes[0].tolist()
    assert (x2 - x1, y2 - y1) == pytest.approx((10, 10), abs=1e-3)


def test_a_tiles_size_is_given_as_imgsz_is(tmp_path):
    source = yolo(tmp_path, [box_row(0, (2, 2, 22, 22), 96, 48)], [flat(9, 96, 48)])
    (batch,) = lyd.Loader(lyd.load(source).tiled((48, 96)), imgsz=(48, 96), augment=False, workers=0)
    assert batch.boxes.tolist() == [pytest.approx([2, 2, 22, 22], abs=1e-3)]


def test_a_state_of_another_tiling_is_refused_mid_epoch(shapes):
    first = lyd.Loader(shapes.tiled(64), 4, 64, workers=0)
    next(iter(first))
    with pytest.raises(ValueError, match="tiling was .*empty=None and is .*empty=0.5"):
        lyd.Loader(shapes.tiled(64, empty=0.5), 4, 64).load_state_dict(first.state_dict())
