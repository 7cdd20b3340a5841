"""Four bands in multi-page TIFFs, with each side's default recipe, 640 px, batch 16, all cores, no cache."""

import shutil
from functools import partial

import cv2
import numpy as np
import pytest

from .contenders import ours, ultralytics
from .data import labelled, real, repeat
from .race import race

# Ultralytics' own converter to multispectral images writes LZW, which is OpenCV's default.
COMPRESSIONS = {"lzw": cv2.IMWRITE_TIFF_COMPRESSION_LZW, "raw": cv2.IMWRITE_TIFF_COMPRESSION_NONE}


@pytest.fixture(params=COMPRESSIONS)
def four_bands(request, tmp_path, monkeypatch):
    """The YAML of coco128's photos, with their grey as a fourth band."""
    monkeypatch.setenv("LIBREYOLO_DATA_CACHE", str(tmp_path / "cache"))
    options = [cv2.IMWRITE_TIFF_COMPRESSION, COMPRESSIONS[request.param]]
    samples = []
    for photo, text in labelled(real("coco128", "images"), real("coco128", "labels")):
        pixels = cv2.imread(str(photo))
        bands = np.dstack([pixels, cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)])
        path = tmp_path / f"{photo.stem}.tiff"
        assert cv2.imwritemulti(str(path), cv2.split(bands), options)
        samples.append((path, text))
    yield repeat(tmp_path / "data", samples, channels=4)
    shutil.rmtree(tmp_path)


def test_against_ultralytics(benchmark, four_bands):
    field = race(benchmark, partial(ours, four_bands), ultralytics=partial(ultralytics, four_bands))
    assert field["ours"].rate >= 2 * field["ultralytics"].rate
