"""The format that CONTRIBUTING.md walks through works as it says."""

import re
import sys
import types
from pathlib import Path

import pytest

import libreyolo_data as lyd
from libreyolo_data.converting import convert
from libreyolo_data.formats.registry import FORMATS, Format

from .helpers import flat, write

FILES = {
    "images/train/a.png": flat(),
    "images/val/b.png": flat(),
    "boxes/train/a.boxes": "\ufeffcone 4 6 20 30\r\n",
    "boxes/val/b.boxes": "ball 1 2 3 4\ncone 8 8 16 16\n",
}


@pytest.fixture(autouse=True)
def _boxes_format(monkeypatch):
    page = (Path(__file__).parents[1] / "CONTRIBUTING.md").read_text()
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.S))
    module = types.ModuleType("libreyolo_data.formats.boxes")
    module.__package__ = "libreyolo_data.formats"
    exec(code, vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(FORMATS, "boxes", Format("boxes"))
    monkeypatch.setitem(convert._LOCATIONS, "boxes", "boxes:")


def test_it_opens_and_converts(tmp_path):
    source = write(tmp_path / "set", FILES)
    for dataset in (lyd.load(source), lyd.load(lyd.convert(source, tmp_path / "out", "coco").yaml)):
        _, target = dataset[0]
        assert list(dataset.names) == ["ball", "cone"] and target["labels"].tolist() == [1]
        assert target["boxes"][0].tolist() == pytest.approx([4, 6, 20, 30])


def test_a_bad_line_is_named(tmp_path):
    source = write(tmp_path, FILES | {"boxes/train/a.boxes": "cone 4 6 20 30\ncone 1 2\n"})
    with pytest.raises(lyd.LabelError, match=r"a\.boxes:2"):
        lyd.load(source)


def test_a_file_that_is_not_text_can_be_skipped(tmp_path):
    source = write(tmp_path, FILES | {"images/train/c.png": flat()})
    (source / "boxes/train/c.boxes").write_bytes(b"caf\xe9 1 2 3 4\n")
    with pytest.warns(lyd.DataWarning, match="not UTF-8"):
        dataset = lyd.load(source, on_error="skip")
    assert [Path(file).name for file in dataset.files] == ["a.png"]


def test_it_is_written(tmp_path):
    lyd.convert(write(tmp_path / "set", FILES), tmp_path / "out", "boxes")
    assert (tmp_path / "out/boxes/train/a.boxes").read_text() == "cone 4.0 6.0 20.0 30.0\n"


def test_a_name_that_it_cannot_write_stops_the_conversion(tmp_path):
    files = {
        "images/train/a.png": flat(),
        "labels/train/a.txt": "0 0.5 0.5 0.2 0.2\n",
        "data.yaml": "train: images/train\nnames: [traffic cone]\n",
    }
    with pytest.raises(lyd.DataError):
        lyd.convert(write(tmp_path / "set", files), tmp_path / "out", "boxes")
    assert not (tmp_path / "out/data.yaml").exists()
