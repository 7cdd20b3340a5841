"""Datasets whose images have any number of bands, in each kind of file."""

import numpy as np
import pytest
from PIL import Image

from ..helpers import write


def band_pixels(channels, number=0):
    """Return (64, 64, C) pixels in which no two bands are alike."""
    ramp = np.arange(64)[:, None, None] // 4 + np.arange(64)[None, :, None] // 8
    return (ramp + 20 * np.arange(channels) + 5 + number).astype(np.uint8)


def save_bands(stem, pixels, kind):
    stem.parent.mkdir(parents=True, exist_ok=True)
    if kind == "png":
        Image.fromarray(pixels.squeeze()).save(stem.with_suffix(".png"))
    elif kind == "npy":
        np.save(stem.with_suffix(".npy"), pixels)
    elif kind == "pages":
        first, *others = [Image.fromarray(band) for band in np.moveaxis(pixels, 2, 0)]
        first.save(stem.with_suffix(".tiff"), save_all=True, append_images=others)
    else:
        values = pixels.astype(np.uint16) * 10 if kind == "deep" else pixels
        tifffile = pytest.importorskip("tifffile")
        tifffile.imwrite(stem.with_suffix(".tif"), values, photometric="minisblack", planarconfig="contig")


def band_dataset(root, channels, kind, val_kind=None):
    """Write four images to train on and two to score, and return the YAML."""
    keys = {"path": str(root), "train": "images/train", "val": "images/val", "names": ["a"]}
    keys["channels"] = channels
    if kind == "deep":
        keys["pixel_range"] = [[0, 2550]] * channels
    write(root, {"data.yaml": keys})
    for split, count, split_kind in (("train", 4, kind), ("val", 2, val_kind or kind)):
        for number in range(count):
            save_bands(root / f"images/{split}/{number}", band_pixels(channels, number), split_kind)
            write(root, {f"labels/{split}/{number}.txt": "0 0.25 0.25 0.25 0.25\n"})
    return root / "data.yaml"
