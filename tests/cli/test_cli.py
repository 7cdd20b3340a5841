import json
import re
import subprocess
import sys
import time

import pytest
from PIL import Image

from libreyolo_data.cli import main
from libreyolo_data.structures.object_kinds import KIND_OF_TASK

from ..helpers import needs_any_name, shared, write, yolo


def run(*arguments):
    with pytest.raises(SystemExit) as caught:
        main([str(argument) for argument in arguments])
    return caught.value.code


@pytest.mark.parametrize("data", [None, pytest.param("coco128", marks=pytest.mark.slow)])
def test_demo_learns_and_says_where_its_picture_is(tmp_path, capsys, monkeypatch, data):
    monkeypatch.chdir(tmp_path)
    assert run("demo", *([shared("data", data)] if data else [])) == 0
    out = capsys.readouterr().out
    before, after = map(float, re.search(r"from (\d+\.\d+) to (\d+\.\d+)", out).groups())
    assert after < 0.61 * before and "images/s" in out
    assert Image.open(re.search("Picture: (.*)", out)[1]).width > 400


def test_show_draws_each_class_in_its_colour(tmp_path):
    from libreyolo_data.viz.draw import class_colour

    source = yolo(tmp_path, ["2 0.5 0.5 0.5 0.5"])
    assert run("show", source, "--split", "val", "--imgsz", 64, "--out", tmp_path / "p.png") == 0
    assert Image.open(tmp_path / "p.png").getpixel((4 + 16, 4 + 40)) == class_colour(2)


def test_bench_prints_speed_and_stages(shapes_yaml, capsys):
    assert run("bench", shapes_yaml, "--seconds", 0.1, "--imgsz", 64) == 0
    assert re.search(r"(?s)\d images/s.*decode +\d.*render +\d.*takes? longest", capsys.readouterr().out)


@needs_any_name
def test_bad_data_is_a_message_whose_names_stay_text(tmp_path):
    yolo(tmp_path, [""])
    write(tmp_path, {"images/train/\x1b[2J.png": b"", "labels/train/\x1b[2J.txt": "0 1"})
    message = run("show", tmp_path)
    assert r"\x1b[2J.txt:1" in message and "\x1b" not in message and "--on-error skip" in message


OTHER_TASKS = [task for task in KIND_OF_TASK if task != "detect"]


@pytest.mark.parametrize("task", OTHER_TASKS)
def test_every_task_is_shown_and_timed(generated, tmp_path, monkeypatch, task):
    monkeypatch.setattr("libreyolo_data.cli.commands.bench.perf_counter", lambda: time.perf_counter() * 20)
    assert run("show", generated(task), "--out", tmp_path / "p.png", "--imgsz", 64) == 0
    assert run("bench", generated(task), "--imgsz", 64) == 0


@pytest.mark.slow
@pytest.mark.parametrize("task", OTHER_TASKS)
def test_every_task_is_learnt(generated, tmp_path, task):
    assert run("demo", "--task", task, "--out", tmp_path / "d.png") == 0


@pytest.mark.parametrize(
    ("arguments", "code", "error"),
    [
        (["a=b", "fast", "--no-strict"], 0, None),
        (["--data=a=b", "--fast=YES", "no_strict", "--html", "quiet"], 0, None),
        (["a=b", "--colour", "red"], 2, "config_unknown_key"),
        (["a=b", "fast=maybe"], 2, "config_type_error"),
        (["a=b", "--imgsz"], 2, "config_type_error"),
        (["a=b", "other"], 2, "config_conflict"),
        (["data="], 2, "config_required_key"),
    ],
)
def test_the_doctor_tells_options_from_values_and_paths(
    tmp_path, capsys, monkeypatch, arguments, code, error
):
    yolo(tmp_path / "a=b", ["0 0.5 0.5 0.5 0.5"])
    monkeypatch.chdir(tmp_path)
    assert run("doctor", "json=true", "only=labels", *arguments) == code
    assert json.loads(capsys.readouterr().out).get("error") == error
    assert (tmp_path / "quiet").exists() == ("--html" in arguments)


def test_the_doctor_lists_its_options_as_json(capsys):
    assert run("doctor", "help_json") == 0
    types = {option["name"]: option["type"] for option in json.loads(capsys.readouterr().out)["parameters"]}
    assert types.items() >= {"data": "str", "imgsz": "int", "json": "bool", "help-json": "bool"}.items()


def test_help_imports_nothing_heavy():
    code = "import sys, libreyolo_data.cli as cli\ntry: cli.main(['--help'])\nfinally: print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert {"torch", "numpy", "cv2"}.isdisjoint(done.stdout.splitlines()[-1].split())
