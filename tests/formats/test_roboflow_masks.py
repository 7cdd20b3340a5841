"""Roboflow's PNG masks, and the layouts that have no reader."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import libreyolo_data as lyd
from libreyolo_data.errors import DataError
from libreyolo_data.formats.accounting.foreign import explain_foreign
from libreyolo_data.io.listing import Listing

EXPORTS = Path(__file__).parents[3] / "shared/data/exports"
needs_samples = pytest.mark.skipif(not EXPORTS.is_dir(), reason="needs ../shared")


def export(folder, legend, value):
    folder.mkdir()
    Image.new("RGB", (8, 6)).save(folder / "a.jpg")
    Image.new("L", (8, 6), value).save(folder / "a_mask.png")
    (folder / "_classes.csv").write_text(legend, "utf-8-sig")
    return folder


@needs_samples
def test_a_real_export_has_its_counted_pixels():
    dataset = lyd.load(EXPORTS / "roboflow-png-mask", split="val")
    road = list(dataset.names).index("road")
    assert [int((dataset[row][1] == road).sum()) for row in range(len(dataset))] == [227_629, 243_886]


def test_a_class_has_one_id_whatever_its_value_in_each_split(tmp_path):
    export(tmp_path / "train", "Pixel Value, Class\n0, background\n1, cat\n2, dog", 2)
    export(tmp_path / "valid", "CLASS;PIXEL VALUE\r\nbackground;0\r\n\r\ndog;9\r\n", 9)
    for split in ("train", "val"):
        dataset = lyd.load(tmp_path, split=split)
        assert list(dataset.names) == ["background", "cat", "dog"]
        assert np.unique(dataset[0][1]).tolist() == [2]


def test_an_image_without_its_mask_raises(tmp_path):
    folder = export(tmp_path / "train", "Pixel Value, Class\n0, background\n1, cat", 1)
    Image.new("RGB", (8, 6)).save(folder / "b.jpg")
    with pytest.raises(DataError, match="b_mask.png"):
        lyd.load(tmp_path)


@needs_samples
@pytest.mark.parametrize(
    ("sample", "tool"),
    [
        ("via-json", "VIA"),
        ("via-json/via_bbox.json", "VIA"),
        ("mot", "MOT"),
        ("mot/gt/gt.txt", "MOT"),
        ("widerface", "WIDER FACE"),
        ("widerface/WIDER_train", "WIDER FACE"),
        ("cityscapes", "Cityscapes"),
    ],
)
def test_a_layout_without_a_reader_is_named(sample, tool):
    message = explain_foreign(EXPORTS / sample, Listing())
    assert tool in message
    assert "lyd.from_records" in message
