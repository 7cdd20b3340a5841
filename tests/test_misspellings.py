"""A mistyped option or YAML key names the nearest right one."""

import inspect
import re
from importlib.util import find_spec
from pathlib import Path

import pytest

import libreyolo_data as lyd
from libreyolo_data.config import yaml_file
from libreyolo_data.config.yaml_file import read_yaml
from libreyolo_data.io.option_names import option_names

from .helpers import yolo

PACKAGE = Path(lyd.__file__).parent


@pytest.mark.parametrize(
    ("written", "meant"),
    [("num_workers", "workers"), ("batch", "batch_size"), ("img_size", "imgsz"), ("Shuffle", "shuffle")],
)
def test_a_loaders_option(shapes, written, meant):
    with pytest.raises(TypeError, match=f"Loader has no option `{written}`. Did you mean `{meant}`"):
        lyd.Loader(shapes, **{written: 1})
    assert len(lyd.Loader(shapes, **{meant: 1}))


@pytest.mark.parametrize(
    ("written", "advice"),
    [
        ("pin_memory", "Leave it out: with device="),
        ("persistent_workers", "Leave it out"),
        ("fliplr", "`hflip` to lyd.Augment"),
        ("mosaic", "`mosaic` to lyd.Augment"),
        ("single_cls", "`single_cls` to lyd.load"),
        ("xyzzy", "Its options are dataset, batch_size"),
    ],
)
def test_an_option_that_is_not_the_loaders(shapes, written, advice):
    with pytest.raises(TypeError, match=advice):
        lyd.Loader(shapes, **{written: 1})


@pytest.mark.parametrize(
    "make", [lyd.Augment, lyd.Augment.none, lambda **o: lyd.Augment.for_task("pose", **o)]
)
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("fliplr", "hflip"),
        ("flipud", "vflip"),
        ("hsv_h", "hue"),
        ("hsv_s", "saturation"),
        ("hsv_v", "value"),
        ("bgr", "swap_rb"),
        ("grayscale", "greyscale"),
        ("color", "colour"),
        ("mosiac", "mosaic"),
    ],
)
def test_a_recipes_field(make, written, meant):
    with pytest.raises(TypeError, match=f"`{written}`. Did you mean `{meant}`"):
        make(**{written: 0.1})
    assert getattr(make(**{meant: 0.1}), meant) == 0.1


def test_the_options_of_datasets_and_samplers(shapes_yaml, shapes, generated):
    for call, meant in [
        (lambda: lyd.load("not even looked for", transform=None), "transforms"),
        (lambda: lyd.load(shapes_yaml, taks="detect"), "task"),
        (lambda: lyd.DetectDataset(shapes_yaml, single_class=True), "single_cls"),
        (lambda: lyd.DenseDataset(generated("depth"), on_errors="skip"), "on_error"),
        (lambda: shapes.remap(renames={}), "rename"),
        (lambda: lyd.RepeatFactorSampler(shapes, treshold=0.1), "threshold"),
    ]:
        with pytest.raises(TypeError, match=f"Did you mean `{meant}`"):
            call()


@pytest.mark.parametrize("function", [lyd.Loader, lyd.Augment, lyd.Dataset])
def test_signatures_stay_and_a_doubled_letter_is_traced_to_its_option(function):
    assert not any("*" in str(each) for each in inspect.signature(function).parameters.values())
    for name in option_names(function):
        with pytest.raises(TypeError, match=f"Did you mean `{name}`"):
            function(**{name[0] + name: None})


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("flip_index", "flip_idx"),
        ("flip_indices", "flip_idx"),
        ("flip-idx", "flip_idx"),
        ("kpts_shape", "kpt_shape"),
        ("keypoint_shape", "kpt_shape"),
        ("tset", "test"),
        ("ignore_label", "ignore_index"),
        ("reduce_zero_labels", "reduce_zero_label"),
        ("depth_dir", "depths_dir"),
        ("annotation", "annotations"),
    ],
)
def test_a_yaml_key(tmp_path, written, meant):
    source = Path(yolo(tmp_path, ["0 0.5 0.5 0.5 0.5"]))
    clean = source.read_text().rstrip() + "\n"
    source.write_text(f"{clean}{written}: [0]\n")
    line = clean.count("\n") + 1
    with pytest.raises(lyd.ConfigError, match=f"yaml:{line}: .*`{written}`. Did you mean `{meant}`"):
        lyd.load(source)
    with pytest.raises(lyd.ConfigError, match=f"Did you mean `{meant}`"):
        lyd.load({"train": str(tmp_path), written: [0]})


def test_keys_of_other_tools_are_no_alarm():
    others = """name source license url date description notes author roboflow classes images labels root
    patch sigma_range scales max_depth num_classes num_keypoints in_channels train_dir val_dir images_dir labels_dir
    label_names mask_ratio text value version dataset degradation albedo_dir bg_class_idx input_profile"""
    assert [key for key in others.split() if yaml_file.near_miss({key: "x"})] == []
    assert yaml_file.near_miss({"flip_idx": [0], "flip_index": [0], "valid": "a", "vall": "b"}) is None
    assert yaml_file.near_miss({"name": ["cat"]}) == ("name", "names")


@pytest.mark.parametrize(
    "credits", ["my camera", "[street, garden]", "[{name: street, images: 3}]", "{a: 1}"]
)
def test_a_note_of_where_the_images_came_from_is_no_alarm(tmp_path, credits):
    source = Path(yolo(tmp_path, ["0 0.5 0.5 0.5 0.5"]))
    files = lyd.load(source).files
    source.write_text(f"{source.read_text().rstrip()}\nsources: {credits}\n")
    assert list(lyd.load(source).files) == list(files)


def test_real_yamls_are_no_alarm():
    folders = [PACKAGE, PACKAGE.parents[1] / "shared" / "data", PACKAGE.parents[1] / "shared" / "cases"]
    for package, inside in (("ultralytics", "cfg/datasets"), ("libreyolo", "config/datasets")):
        if spec := find_spec(package):
            folders.append(Path(spec.origin).parent / inside)
    checked = 0
    for path in (path for folder in folders for path in folder.rglob("*.yaml")):
        try:
            found = read_yaml(path)
        except lyd.DataError:
            continue
        assert yaml_file.near_miss(found) is None, path
        checked += 1
    assert checked >= 13


def test_every_key_that_is_read_is_known():
    code = "".join(path.read_text() for path in PACKAGE.rglob("*.py"))
    read = set(re.findall(r'config\.(?:get|texts)\(\s*"(\w+)"', code))
    assert len(read) > 20 and read <= {*yaml_file._CHECKED, *yaml_file._SYNONYMS, *yaml_file._UNCHECKED}
