"""Writing tiles, and images of any number of bands."""

from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image
from torch.utils.data import Subset

import libreyolo_data as lyd
from libreyolo_data.converting.splitting import write_splits
from libreyolo_data.loader.inputs import unwrap
from libreyolo_data.reading import reading

from ..helpers import box_row, noise, yolo
from .band_files import band_dataset, band_pixels


def pixels_of(dataset, row):
    return reading.read_sample(dataset.index, row).pixels


@pytest.fixture
def wide(tmp_path):
    """Two images of 96x64. The first has a box that crosses x = 64, and the second one left of x = 32."""
    labels = [box_row(1, (40, 8, 80, 24), 96, 64), box_row(2, (4, 4, 20, 20), 96, 64)]
    return yolo(tmp_path / "set", labels, [noise(96, 64, seed) for seed in range(2)])


@pytest.mark.parametrize("to", ["yolo", "coco", "voc", "darknet", "tfrecord", "tfds"])
def test_tiles_are_written_with_their_own_pixels_and_boxes(to, wide, tmp_path):
    result = lyd.convert(wide, tmp_path / "out", to, tile=64, overlap=0.5)
    found = lyd.load(result.yaml)

    expected = {
        "000_0_0_64_64": (noise(96, 64, 0)[:, :64], [[40, 8, 64, 24]]),
        "000_32_0_96_64": (noise(96, 64, 0)[:, 32:], [[8, 8, 48, 24]]),
        "001_0_0_64_64": (noise(96, 64, 1)[:, :64], [[4, 4, 20, 20]]),
        "001_32_0_96_64": (noise(96, 64, 1)[:, 32:], []),
    }
    assert result.images == {"train": 4, "val": 4}
    for row, (stem, (pixels, boxes)) in enumerate(expected.items()):
        assert f"{stem}." in found.files[row]
        assert np.array_equal(pixels_of(found, row), pixels)
        assert np.allclose(found.index.objects[row].boxes * 64, np.reshape(boxes, (-1, 4)), atol=0.01)


@pytest.mark.parametrize("to", ["yolo", "coco"])
@pytest.mark.parametrize("task", ["segment", "pose", "obb"])
def test_tiles_of_every_task_are_written_with_no_loss(task, to, generated, tmp_path):
    tiles = lyd.load(generated(task), split="val").tiled(64)
    result = lyd.convert(tiles, tmp_path / "out", to)

    assert not result.lost
    assert len(lyd.load(result.yaml, split="val").index.objects.values) == len(tiles.index.objects.values)


def test_each_image_is_decoded_once_whatever_the_order_of_its_tiles(wide, tmp_path, monkeypatch):
    _, tiles = unwrap(Subset(lyd.load(wide).tiled(64, overlap=0.5), [0, 2, 1, 3]))
    decoded = Counter()
    decode = reading.decode_pixels

    def counting(index, row, *arguments, **keywords):
        decoded[index.images.name(row)] += 1
        return decode(index, row, *arguments, **keywords)

    monkeypatch.setattr(reading, "decode_pixels", counting)
    lyd.convert(tiles, tmp_path / "out", "yolo")

    assert list(decoded.values()) == [1, 1]


def test_skipping_leaves_out_the_tiles_of_a_broken_image(wide, tmp_path):
    tiles = lyd.load(wide).tiled(64, overlap=0.5)
    broken = wide.parent / "images/train/001.png"
    broken.write_bytes(broken.read_bytes()[:200])

    with pytest.warns(lyd.DataWarning, match="cannot be read: 1"):
        result = lyd.convert(tiles, tmp_path / "out", "yolo", on_error="skip")
    assert result.images == {"train": 2}


@pytest.mark.parametrize("to", ["yolo", "coco"])
@pytest.mark.parametrize(
    ("channels", "kind", "is_copied"),
    [
        (1, "png", True),
        (4, "png", True),
        (10, "pages", True),
        (1, "npy", False),
        (2, "npy", False),
        (4, "npy", False),
        (4, "interleaved", False),
        (5, "deep", False),
    ],
)
def test_every_band_is_kept_in_a_file_that_opencv_reads(channels, kind, is_copied, to, tmp_path):
    result = lyd.convert(band_dataset(tmp_path / "set", channels, kind), tmp_path / "out", to)
    found = lyd.load(result.yaml)

    assert result.reencoded == (0 if is_copied else 6)
    assert Path(found.files[1]).stem == "1"
    assert np.array_equal(pixels_of(found, 1), band_pixels(channels, 1))
    if found.files[1].endswith(".png"):
        theirs = np.atleast_3d(Image.open(found.files[1]))
    else:
        theirs = np.dstack(cv2.imreadmulti(found.files[1], flags=cv2.IMREAD_UNCHANGED)[1])
    assert np.array_equal(theirs, band_pixels(channels, 1))


@pytest.mark.parametrize(("kind", "suffix"), [("png", ".png"), ("pages", ".tiff")])
def test_tiles_of_four_bands_keep_their_kind_of_file(kind, suffix, tmp_path):
    source = band_dataset(tmp_path / "set", 4, kind)
    found = lyd.load(lyd.convert(source, tmp_path / "out", "yolo", tile=32, overlap=0).yaml)

    (row,) = [row for row, file in enumerate(found.files) if file.endswith(f"1_32_0_64_32{suffix}")]
    assert np.array_equal(pixels_of(found, row), band_pixels(4, 1)[:32, 32:])


@pytest.mark.parametrize("to", ["voc", "darknet", "tfrecord", "tfds"])
def test_formats_of_ordinary_pictures_take_grey_and_refuse_more_bands(to, tmp_path):
    grey = lyd.convert(band_dataset(tmp_path / "grey", 1, "png"), tmp_path / "one", to)
    assert np.array_equal(pixels_of(lyd.load(grey.yaml), 0), band_pixels(1))

    with pytest.raises(lyd.ConfigError, match=r"4 bands\. Convert to yolo or coco"):
        lyd.convert(band_dataset(tmp_path / "set", 4, "png"), tmp_path / "four", to, accept_loss=True)
    assert not (tmp_path / "four").exists()


@pytest.mark.parametrize("source_count", [1, 2])
def test_new_splits_keep_the_bands_and_their_ranges(source_count, tmp_path):
    sources = [band_dataset(tmp_path / f"set{number}", 5, "deep") for number in range(source_count)]
    write_splits(sources, tmp_path / "out", val=0.4, group="none")
    found = lyd.load(tmp_path / "out/data.yaml")

    assert yaml.safe_load((tmp_path / "out/data.yaml").read_text())["channels"] == 5
    assert np.array_equal(pixels_of(found, 0), band_pixels(5, int(found.files[0][-5])))
