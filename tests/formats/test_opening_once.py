"""Opening does no more than it must: it resolves its source once, and imports only the formats that it needs."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import libreyolo_data as lyd
from libreyolo_data.config import yaml_file
from libreyolo_data.formats import FORMATS, describing
from libreyolo_data.formats.registry import Format
from libreyolo_data.io.listing import Listing
from libreyolo_data.io.locations import Location

from ..helpers import flat, write

FILES = {"images/train/a.png": flat(), "labels/train/a.txt": "0 0.5 0.5 0.25 0.25\n"}
YAML = {"data.yaml": "train: images/train\nnames: [a]\n"}
OPEN = """
import json, sys
import torchvision  # what it and Pillow import is not ours
import libreyolo_data as lyd

theirs = set(sys.modules)
assert len(lyd.load(sys.argv[1])[0][1]["boxes"]) == 1
print(json.dumps(list(set(sys.modules) - theirs)))
"""


def modules_after_opening(source):
    repository = Path(lyd.__file__).parent.parent
    done = subprocess.run([sys.executable, "-c", OPEN, str(source)], capture_output=True, cwd=repository)
    assert done.returncode == 0, done.stderr.decode()
    return set(json.loads(done.stdout))


def test_a_yolo_yaml_imports_no_other_format(tmp_path):
    write(tmp_path, FILES | YAML)

    modules = modules_after_opening(tmp_path / "data.yaml")

    assert "libreyolo_data.formats.yolo.reader" in modules
    assert not modules & {f"libreyolo_data.formats.{name}" for name in ("coco", "voc", "tfrecord")}
    assert not modules & {"google.protobuf", "pycocotools", "defusedxml"}


def test_recognising_a_folder_imports_no_parser_of_another_format(tmp_path):
    write(tmp_path, FILES)

    modules = modules_after_opening(tmp_path)

    assert not modules & {f"libreyolo_data.formats.{name}.reader" for name in ("coco", "voc")}
    assert not modules & {"google.protobuf", "defusedxml"}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_has_the_code_that_its_line_names(tmp_path, name):
    assert FORMATS[name].reader.TASKS
    assert FORMATS[name].recognise(Location(tmp_path), Listing()) is None


@pytest.fixture
def calls(monkeypatch):
    """Count the steps of resolving a source."""
    counts = Counter()

    def count(owner, name):
        original = getattr(owner, name)

        def counted(*arguments):
            counts[name] += 1
            return original(*arguments)

        monkeypatch.setattr(owner, name, counted)

    count(describing, "find_source")
    count(yaml_file, "_compose")
    count(Format, "recognise")
    return counts


@pytest.mark.parametrize("open_dataset", [lyd.load, lyd.DetectDataset])
@pytest.mark.parametrize("source", ["data.yaml", "."])
def test_a_yaml_is_found_and_parsed_once(tmp_path, calls, open_dataset, source):
    write(tmp_path, FILES | YAML)

    assert len(open_dataset(tmp_path / source)) == 1
    assert calls == {"find_source": 1, "_compose": 1}


def test_each_format_looks_at_a_folder_once(tmp_path, calls):
    write(tmp_path, FILES)

    assert len(lyd.load(tmp_path)) == 1
    # Class folders are tried only if no other format fits.
    assert calls == {"find_source": 1, "recognise": len(FORMATS) - 1}


def test_the_need_for_a_download_is_checked_once(tmp_path, monkeypatch):
    write(tmp_path, FILES | {"data.yaml": YAML["data.yaml"] + "download: |\n  pass\n"})
    checked = []
    monkeypatch.setattr(
        "libreyolo_data.config.download.ensure", lambda config, split, _: checked.append(split)
    )

    lyd.load(tmp_path)

    assert checked == ["train"]
