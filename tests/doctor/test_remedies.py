"""Findings say what to do, copies show as pairs, and only copies look alike."""

import html
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance

import libreyolo_data as lyd
from libreyolo_data.doctor.page import box_heat_maps

from ..helpers import encode, noise, shared, write
from .test_doctor import IMAGE, KEYS, LABEL, ROW, planted

NEAR = ["images.near_duplicates", "splits.leakage_near"]


def look_alikes(root, train, val):
    """Return the stems of the pairs that look alike between splits of these encoded images."""
    files = {"d.yaml": KEYS}
    for split, images in (("train", train), ("val", val)):
        for stem, image in images.items():
            files |= {f"images/{split}/{stem}.jpg": image, f"labels/{split}/{stem}.txt": ROW}
    config = lyd.doctor.DoctorConfig(max_examples=1000)
    report = lyd.doctor.diagnose(write(root, files), only=["splits.leakage_near"], config=config)
    pairs = [pair for finding in report.findings for pair in finding.pairs]
    return {tuple(Path(copy.file).stem for copy in pair) for pair in pairs}


def test_a_leak_shows_as_a_pair_with_its_splits_and_its_remedy(tmp_path):
    twin = "images/val/&b.png"
    report = lyd.doctor.diagnose(planted(tmp_path, "detect", {twin: encode(noise())}), only=["splits"])
    (finding,) = report.to_dict()["findings"]
    first, second = str(tmp_path / IMAGE), str(tmp_path / twin)
    assert finding["pairs"] == [[{"file": first, "split": "train"}, {"file": second, "split": "val"}]]
    assert finding["paths"] == [first, second]
    assert f"- [train] {first}\n            [val] {second}\n" in report.render_human()
    page = report.render_html()
    assert page.count('class="pair"') == 1 and page.count("<img") == 2
    assert f"[val]</strong> {html.escape(second)}" in page and "&b.png" not in page
    for text in (finding["remedy"], report.render_human(), page):
        assert "libreyolo-data clean DATA --out DIR" in text


def test_the_chess_sets_fixed_camera_has_no_look_alikes():
    assert lyd.doctor.diagnose(shared("data", "roboflow-chess", "data.yaml"), only=NEAR).findings == []


def test_resized_recompressed_and_recoloured_copies_look_alike(tmp_path):
    paths = sorted(shared("data", "roboflow-chess", "train", "images").iterdir())[:4]
    train, val = {}, {}
    for number, path in enumerate(paths):
        image = Image.open(path)
        train[number] = path.read_bytes()
        val[f"{number}-small"] = encode(np.array(image.resize((250, 190))), "JPEG")
        val[f"{number}-coarse"] = encode(np.array(image), "JPEG", quality=30)
        val[f"{number}-bright"] = encode(np.array(ImageEnhance.Brightness(image).enhance(1.1)), "JPEG")
        val[f"{number}-warm"] = encode((np.array(image) * (1, 0.96, 0.9)).astype(np.uint8), "JPEG")
    assert look_alikes(tmp_path, train, val) == {(stem[0], stem) for stem in val}


@pytest.mark.parametrize("seed", range(2))
def test_among_frames_with_one_moving_object_only_the_copies_look_alike(tmp_path, seed):
    scene = np.array(Image.fromarray(noise(8, 8, seed=seed) // 2).resize((160, 160), Image.BICUBIC))

    def frame(number, quality):
        top, left = 16 * (number // 9) + 8, 16 * (number % 9) + 8
        pixels = scene.copy()
        pixels[top : top + 6, left : left + 6] = 255
        return encode(pixels, "JPEG", quality=quality)

    train = {number: frame(number, 90) for number in range(60)}
    val = {number: frame(number, 70) for number in range(55, 65)}
    assert look_alikes(tmp_path, train, val) == {(str(number), str(number)) for number in range(55, 60)}


def test_an_object_that_needs_tiles_is_reported_once(tmp_path):
    source = planted(tmp_path, "detect", {IMAGE: noise(2000, 48), LABEL: "0 0.5 0.5 0.004 0.5"})
    both = ["labels.needs_tiles", "labels.tiny_object"]
    for only, expected in ((both, both[:1]), (both[1:], both[1:])):
        assert [each.check_id for each in lyd.doctor.diagnose(source, only=only).findings] == expected


def test_a_count_of_nothing_has_no_colour_and_plots_have_ticks(tmp_path):
    page = lyd.doctor.diagnose(planted(tmp_path, "detect"), fast=True).render_html()
    assert '<b class="none">Errors: 0' in page
    assert re.findall(r">(\d+)%</text>", page)[:5] == ["0", "25", "50", "75", "100"]


def test_sizes_that_crowd_are_plotted_on_a_log_scale():
    _, small = box_heat_maps(np.array([[0.5, 0.5, 0.002, 0.002], [0.5, 0.5, 0.03, 0.03]]))
    assert [tick.text for tick in small.x_ticks] == ["100%", "10%", "1%", "0.1%"]
    assert [(cell.x, cell.y) for cell in small.cells] == [(3, 28), (15, 16)]  # 32 cells over three decades
    _, large = box_heat_maps(np.array([[0.5, 0.5, 0.5, 0.5]]))
    assert "log" in small.x_title and "log" not in large.x_title
