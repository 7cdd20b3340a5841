"""`show` draws the recipe, the class or the file that was asked for, and hides no small object."""

import numpy as np
import pytest
from PIL import Image

from libreyolo_data.viz.draw import Tag, draw_tags, short_name

from ..helpers import flat, write
from .test_cli import run

GREYS = {"cat": 30, "dog": 200}


@pytest.fixture
def pets(tmp_path):
    files = {"d.yaml": {"train": "images/train", "val": "images/train", "names": [*GREYS, "fox"]}}
    for label, (name, grey) in enumerate(GREYS.items()):
        files[f"images/train/{name}_1.png"] = flat(grey, 64, 64)
        files[f"labels/train/{name}_1.txt"] = f"{label} 0.25 0.5 0.3 0.3"
    return write(tmp_path / "set", files)


def shown(source, *options):
    out = source.parent / "p.png"
    assert run("show", source, "--imgsz", 64, "--out", out, *options) == 0
    return np.array(Image.open(out))


@pytest.mark.parametrize(
    "options",
    ["--class dog", "--class 1", "--file dog_1", "--file train/dog_1.png", "--file dog_1.txt"],
)
def test_only_the_chosen_image_is_drawn_as_it_is(pets, options):
    picture = shown(pets, *options.split())
    assert picture.shape[1] == 64 + 8 and (picture[60, 60] == GREYS["dog"]).all()


@pytest.mark.filterwarnings("ignore::libreyolo_data.DataWarning")
def test_only_the_bad_rows_of_a_chosen_file_stop_it_from_being_drawn(pets):
    write(pets, {"labels/train/cat_1.txt": "0 0.5"})
    assert (shown(pets, "--file", "dog_1")[60, 60] == GREYS["dog"]).all()
    message = run("show", pets, "--out", pets.parent / "p.png", "--file", "cat_1")
    assert "cat_1.txt:1: 2 fields" in message and "confidence" not in message


def test_a_recipe_changes_the_picture_as_it_says(pets):
    options = ["--file", "dog_1", "--no-augment"]
    plain = shown(pets, *options)[40, 4:68]  # a line through the box, below its tag
    mirrored = shown(pets, *options, "--recipe", "hflip=1,scale=(1,1),fit=top-left")[40, 4:68]
    assert (plain[:32] != GREYS["dog"]).any() and (plain[32:] == GREYS["dog"]).all()
    assert (mirrored[32:] != GREYS["dog"]).any() and (mirrored[:32] == GREYS["dog"]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--recipe degres=10", "`degrees`"),
        ("--recipe degrees", "name=value"),
        ("--recipe mixup=lots", "mixup"),
        ("--class cow", "'cat', 'dog', 'fox'"),
        ("--class fox", "No image of the split train shows fox"),
        ("--file og_1.png", "--split"),
    ],
)
def test_what_cannot_be_shown_is_a_message(pets, options, message):
    assert message in run("show", pets, "--out", pets.parent / "p.png", *options.split())


@pytest.mark.parametrize("seed", range(5))
def test_no_tag_covers_a_small_object(seed):
    corners = np.random.default_rng(seed).integers(0, 300, (80, 2)).tolist()
    sides = [12] * 70 + [90] * 10
    boxes = [(x, y, x + side, y + side) for (x, y), side in zip(corners, sides)]
    picture = Image.new("RGB", (320, 320))
    draw_tags(picture, [Tag(box[0], box[1], 0, box=box) for box in boxes], ["small vehicle"])
    pixels = np.array(picture)
    assert pixels.any()
    assert not any(pixels[top:bottom, left:right].any() for left, top, right, bottom in boxes[:70])


@pytest.mark.parametrize(
    ("name", "spelled"), [("Plättchen", "Plattchen"), ("кошка", "koshka"), ("猫", "Mao"), ("\ue000", "0")]
)
def test_a_name_in_any_script_is_drawn_in_letters_that_the_font_has(name, spelled):
    pictures = [Image.new("RGB", (100, 40)) for _ in range(2)]
    draw_tags(pictures[0], [Tag(0, 20, 0)], [name])
    draw_tags(pictures[1], [Tag(0, 20, 0)], [spelled])
    assert pictures[0] == pictures[1]


def test_names_that_sound_alike_are_told_apart_by_their_ids():
    assert [short_name(label, ["鸡", "机", "猫"]) for label in range(3)] == ["Ji 0", "Ji 1", "Mao"]


def test_a_class_of_masks_is_found_in_their_pixels(tmp_path):
    files = {"d.yaml": {"train": "images/train", "val": "images/train", "names": list(GREYS)}}
    for label, (name, grey) in enumerate(GREYS.items()):
        files[f"images/train/{name}.png"] = flat(grey, 64, 64)
        files[f"masks/train/{name}.png"] = np.full((64, 64), label, np.uint8)
    source = write(tmp_path / "set", files)
    assert np.array_equal(shown(source, "--class", "dog"), shown(source, "--file", "dog"))
