"""A command words its advice as options, and takes each option that it advises."""

import json
import shlex
import shutil

import numpy as np
import pytest

import libreyolo_data as lyd

from ..formats.test_other_formats import xml
from ..helpers import encode, noise, write, yolo
from .test_cli import run

ROW = "0 0.5 0.5 0.25 0.25\n"
COMMANDS = {
    "doctor": "",
    "show": "--imgsz 64 --out out.png",
    "bench": "--imgsz 64 --seconds 0 --workers 0",
    "clean": "--out out",
    "convert": "out --to coco",
    "split": "--out out --val 0.5 --stratify",
}


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command, and gives whether it succeeded and all that it said."""
    monkeypatch.chdir(tmp_path)

    def call(name, data, *options):
        code = run(name, data, *COMMANDS.get(name, "").split(), *options)
        printed = capsys.readouterr()
        return code == 0, " ".join(f"{printed.out} {printed.err} {code}".split())

    return call


def two_formats(root):
    for number, split in enumerate(["train", "train", "val", "val"]):
        stem = f"{split}/{number}"
        files = {f"images/{stem}.png": noise(seed=number), f"labels/{stem}.txt": ROW}
        write(root, files | {f"images/{stem}.xml": xml("nut", (2, 2, 40, 40))})
    return root


def only_crowds(root):
    for first, split in ((0, "train"), (2, "val")):
        numbers = (first, first + 1)
        crowd = {"category_id": 1, "bbox": [4, 4, 20, 20], "iscrowd": 1}
        document = {
            "images": [{"id": n, "file_name": f"{n}.png", "width": 64, "height": 48} for n in numbers],
            "annotations": [crowd | {"id": n + 1, "image_id": n} for n in numbers],
            "categories": [{"id": 1, "name": "a"}],
        }
        write(root / split, {f"{n}.png": noise(seed=n) for n in numbers})
        write(root / split, {"_annotations.coco.json": document})
    return root


def behind_a_script(root):
    ready = lyd.make_dataset(root / "ready", "detect", train=4, val=2, size=64).parent
    script = f"import shutil\nshutil.copytree({str(ready)!r}, {str(root / 'fetched')!r})\n"
    keys = {"path": str(root / "fetched"), "train": "images/train", "val": "images/val", "download": script}
    return write(root, {"d.yaml": keys | {"names": lyd.load(ready).names}}) / "d.yaml"


def one_bad_row(root):
    source = lyd.make_dataset(root, "detect", train=4, val=2, size=64)
    min((root / "labels/train").iterdir()).write_text("0 x")
    return source


@pytest.mark.filterwarnings("always")  # a script that was not run is only warned of
@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.parametrize(
    ("make", "advice", "options"),
    [
        (two_formats, "Pass --format to choose", "--format voc"),
        (only_crowds, "pass --crowds", "--crowds"),
        (behind_a_script, "with --allow-download-scripts", "--allow-download-scripts"),
        (one_bad_row, "--on-error skip", "--on-error skip"),
    ],
)
def test_following_the_advice_makes_a_command_succeed(tmp_path, command, name, make, advice, options):
    source = make(tmp_path / "set")
    first_options = ["--on-error", "raise"] + ["--download"] * (name == "doctor")
    succeeded, said = command(name, source, *first_options)
    assert not succeeded and advice in said
    succeeded, said = command(name, source, *options.split())
    assert succeeded, said


def test_a_split_remembers_the_format_that_was_chosen_wherever_it_moves(tmp_path, command):
    two_formats(tmp_path / "before/set")
    assert command("split", "before/set", "--format", "voc", "--out", "before/out")[0]
    shutil.move(tmp_path / "before", tmp_path / "after")
    dataset = lyd.load(tmp_path / "after/out")
    assert (len(dataset), dataset.names) == (2, ["nut"])


@pytest.mark.parametrize("name", COMMANDS)
def test_keys_that_an_error_offers_can_be_given_as_data(tmp_path, command, name):
    for number, split in enumerate(["train", "train", "val", "val"]):
        row = {"file_name": f"{number}.png", "objects": {"bbox": [[10, 10, 20, 20]], "category": ["a"]}}
        write(tmp_path / "set" / split, {f"{number}.png": noise(seed=number)})
        with (tmp_path / "set" / split / "metadata.jsonl").open("a") as file:
            print(json.dumps(row), file=file)
    succeeded, said = command(name, tmp_path / "set")
    assert not succeeded and "lyd.load" not in said
    (keys,) = shlex.split(said.partition(": give ")[2].partition(" as DATA")[0])
    succeeded, said = command(name, keys.replace("...", "xywh"))
    assert succeeded, said


@pytest.mark.parametrize("name", ["clean", "convert"])
def test_labels_drawn_on_the_stored_pixels_are_written_with_those(tmp_path, command, name):
    source = yolo(tmp_path / "set", [ROW], [encode(noise(), orientation=6)], val=None)
    assert command(name, source, "--exif", "ignore")[0]
    image, _ = lyd.load(tmp_path / "out")[0]
    assert np.array_equal(image.permute(1, 2, 0), noise())


@pytest.mark.parametrize("name", [*COMMANDS, "download"])
def test_storage_options_reach_the_store(tmp_path, command, monkeypatch, name):
    from libreyolo_data.io.routing import Access

    given = []
    start = Access.__init__
    monkeypatch.setattr(Access, "__init__", lambda self, *rest: given.append(rest[0]) or start(self, *rest))
    source = lyd.make_dataset(tmp_path / "set", "detect", train=4, val=2, size=64)
    assert command(name, source, "--storage-options", '{"anon": true}')[0]
    assert {"anon": True} in given
    succeeded, said = command(name, source, "--storage-options", "key=hidden")
    assert not succeeded and "not a JSON object" in said and "hidden" not in said


def test_python_keeps_its_own_form_and_paths_keep_theirs(tmp_path, command):
    source = one_bad_row(tmp_path / "task=1")
    assert 'on_error="skip"' in lyd.doctor.diagnose(source).errors[0].remedy
    _, said = command("show", source)
    assert str(tmp_path / "task=1/labels") in said and "on_error" not in said
