"""The format that CONTRIBUTING.md walks through works as it says."""

import re
import sys
import types
from pathlib import Path

import pytest

import libreyolo_data as lyd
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
    (code,) = re.findall(r"```python\n(.*?)```", page, re.S)
    module = types.ModuleType("libreyolo_data.formats.boxes")
    module.__package__ = "libreyolo_data.formats"
    exec(code, vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(FORMATS, "boxes", Format("boxes"))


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
