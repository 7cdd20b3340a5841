"""Images of any number of bands, and very large ones."""

import io
import json
import struct
import sys

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image
from torchvision.transforms import v2

import libreyolo_data as lyd
from libreyolo_data.doctor.scan import scan_images
from libreyolo_data.io.images import decode_image, decode_values, read_header
from libreyolo_data.io.images.pillow import open_image
from libreyolo_data.io.images.ranges import PixelRange
from libreyolo_data.loader.cache.pixels import sample_key
from libreyolo_data.viz.draw import draw_sample
from libreyolo_data.viz.thumbnails import thumbnail_url

from ..helpers import encode, write
from .test_pixel_values import dataset_of, follow_advice, pixels


def bands(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (24, 40, count), np.uint8)


def as_tiff(values, layout="contig", **options):
    tifffile = pytest.importorskip("tifffile")
    file = io.BytesIO()
    stored = values if layout == "contig" else values.transpose(2, 0, 1)
    planar = None if layout == "pages" else layout
    tifffile.imwrite(file, stored, planarconfig=planar, **({"photometric": "minisblack"} | options))
    return file.getvalue()


def as_npy(values):
    file = io.BytesIO()
    np.save(file, values)
    return file.getvalue()


def as_ultralytics_does(values):
    return cv2.imencodemulti(".tiff", list(values.transpose(2, 0, 1)))[1].tobytes()


def described(root, files, extension=".tif", **keys):
    source = dataset_of(root, files, extension)
    source.write_text(yaml.safe_dump(yaml.safe_load(source.read_text()) | keys))
    return source


def decode(data, channels, step=1, pixel_range=None):
    return decode_image(data, read_header(data, "it"), "it", channels, step, pixel_range)


COMMON_FILES = {
    "grey png": (1, ".png", lambda values: encode(values[..., 0], "PNG")),
    "grey and alpha": (2, ".png", lambda values: encode(values, "PNG")),
    "rgba png": (4, ".png", lambda values: encode(values, "PNG")),
    "rgba tiff": (4, ".tif", lambda values: encode(values, "TIFF")),
    "four pages": (4, ".tiff", as_ultralytics_does),
    "ten pages": (10, ".tiff", as_ultralytics_does),
    "bands last": (5, ".npy", as_npy),
    "bands first": (5, ".npy", lambda values: as_npy(values.transpose(2, 0, 1))),
    "plain array": (1, ".npy", lambda values: as_npy(values[..., 0])),
}


@pytest.mark.parametrize("kind", COMMON_FILES)
def test_common_files_keep_every_band_in_order_without_the_extra(tmp_path, monkeypatch, kind):
    monkeypatch.setitem(sys.modules, "tifffile", None)
    count, extension, save = COMMON_FILES[kind]
    dataset = lyd.load(described(tmp_path, [save(bands(count))], extension, channels=count))
    assert np.array_equal(pixels(dataset), bands(count))
    assert dataset[0][1]["boxes"].tolist() == [[10, 6, 30, 18]]
    assert scan_images(dataset.index, "", 1, False).is_decoded.all()
    assert thumbnail_url(dataset.index, 0)


def test_a_missing_extra_is_named(monkeypatch):
    data = as_tiff(bands(5))
    monkeypatch.setitem(sys.modules, "tifffile", None)
    with pytest.raises(ImportError, match=r"libreyolo-data\[tiff\]"):
        decode(data, 5)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", ">u2", "i2", "u4", "i4", "f2", "f4", ">f4", "f8"])
def test_every_layout_and_compression_of_a_tiff_gives_its_values(dtype):
    low, gain = {"u1": (0, 1), "i1": (-128, 1), "i2": (-900, 9), "u4": (0, 1 << 24)}.get(dtype, (0, 4))
    kinds = [(1, "pages", "minisblack"), (5, "pages", "minisblack")]
    for layout in ("contig", "separate"):
        kinds += [(3, layout, "rgb"), (4, layout, "rgb"), (5, layout, "minisblack")]
    for count, layout, photometric in kinds:
        values = (bands(count).astype(int) * gain + low).astype(dtype)
        for compression in (None, "lzw", "zstd"):
            data = as_tiff(values, layout, photometric=photometric, compression=compression)
            decoded = decode(data, count, pixel_range=PixelRange(low, low + 255 * gain))
            assert np.array_equal(decoded, bands(count)), (count, layout, compression)


@pytest.mark.parametrize("extra", ["unspecified", "assocalpha", "unassalpha"])
def test_a_fourth_band_changes_no_colour(extra):
    assert np.array_equal(decode(as_tiff(bands(4), photometric="rgb", extrasamples=[extra]), 4), bands(4))


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF"])
def test_one_channel_of_a_colour_image_is_its_brightness(format):
    data = encode(np.full((24, 40, 3), (200, 100, 50), np.uint8), format)
    assert np.abs(decode(data, 1) - np.full((24, 40, 1), 0.299 * 200 + 0.587 * 100 + 0.114 * 50)).max() < 1.5


@pytest.mark.parametrize("count", [1, 2, 4, 7, 130])
def test_bands_are_turned_and_reduced_alike(count):
    values = bands(count)
    means = values.reshape(12, 2, 20, 2, count).mean(axis=(1, 3))
    for orientation, turns in {1: 0, 3: 2, 6: -1, 8: 1}.items():
        for layout in ["pages"] if count == 1 else ["contig"] if count > 7 else ["pages", "contig"]:
            data = as_tiff(values, layout, extratags=[(274, "H", 1, orientation, False)])
            assert np.array_equal(decode(data, count), np.rot90(values, turns))
            assert np.abs(decode(data, count, step=2) - np.rot90(means, turns)).max() <= 1


def test_another_number_of_bands_raises_with_the_file(tmp_path):
    dataset = lyd.load(described(tmp_path, [as_tiff(bands(4)), as_tiff(bands(5))], channels=4))
    with pytest.raises(lyd.DataError, match=r"001\.tif.* 5, but `channels` is 4"):
        dataset[1]


@pytest.mark.parametrize(("extension", "save"), [(".tif", as_tiff), (".npy", as_npy)])
def test_without_channels_the_error_gives_the_line(tmp_path, extension, save):
    with pytest.raises(lyd.DataError, match="channels: 6"):
        lyd.load(described(tmp_path, [save(bands(6))], extension))


def test_arrays_beside_pictures_are_no_samples(tmp_path):
    source = described(tmp_path, [encode(bands(3), "JPEG")], ".jpg", channels=1)
    write(tmp_path, {f"images/train/{name}.npy": as_npy(bands(1)) for name in ("000", "000_depth", "stale")})
    assert len(lyd.load(source)) == 1


@pytest.mark.parametrize("values", [np.zeros((4, 9, 4), np.uint8), np.zeros((8, 9, 4), object), np.zeros(9)])
def test_an_array_that_is_ambiguous_or_no_image_is_refused(values):
    with pytest.raises(lyd.DataError, match=r"it: .*(could be|array of numbers)"):
        decode(as_npy(values), 4)


def test_arrays_open_in_other_formats_and_tasks(tmp_path):
    image = {"id": 1, "file_name": "a.npy", "width": 40, "height": 24}
    box = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 2, 9, 9]}
    coco = {"images": [image], "annotations": [box], "categories": [{"id": 1, "name": "a"}]}
    array = as_npy(bands(5))
    cases = {
        "detect": ({"train.json": json.dumps(coco)}, {"annotations": {"train": "train.json"}}),
        "semantic": (
            {"masks/train/a.png": encode(bands(1)[..., 0] % 2, "PNG")},
            {"nc": 2, "masks_dir": "masks"},
        ),
        "depth": ({"depths/train/a.npy": as_npy(np.ones((24, 40), np.float32))}, {}),
        "classify": ({"train/x/a.npy": array, "train/y/b.npy": array}, {"train": "train"}),
    }
    for task, (files, keys) in cases.items():
        root = write(tmp_path / task, files if task == "classify" else files | {"images/train/a.npy": array})
        dataset = lyd.load({"path": root, "train": "images/train", "channels": 5} | keys, task)
        assert np.array_equal(pixels(dataset), bands(5))


def test_bands_of_unlike_values_are_advised_a_range_each_without_their_missing_pixels(tmp_path):
    levels = bands(4)
    levels[0, :2] = [[0], [255]]
    values = (levels * [1, 2, 4, 8] + [0, 100, 7000, -500]).astype(np.float32)
    for row, missing in enumerate([np.nan, -9999, np.finfo(np.float32).min, 123456], 1):
        values[row] = missing
    levels[1:5] = 0
    source = described(tmp_path, [as_tiff(values, extratags=[(42113, "s", 0, "123456", True)])], channels=4)
    with pytest.raises(lyd.DataError) as error:
        lyd.load(source)
    assert follow_advice(source, error.value) == [[0, 255], [100, 610], [7000, 8020], [-500, 1540]]
    assert np.array_equal(pixels(lyd.load(source)), levels)


@pytest.mark.parametrize(
    "keys",
    [
        {"channels": 0},
        {"pixel_range": [[0, 1], [0, 2]]},
        {"pixel_range": [[0, 1], 2]},
        {"pixel_range": [2, 1]},
    ],
)
def test_unusable_keys_are_refused(tmp_path, keys):
    with pytest.raises(lyd.DataError, match=f"`{next(iter(keys))}`"):
        lyd.load(described(tmp_path, [as_tiff(bands(4))], **({"channels": 4} | keys)))


def test_cache_keys_differ_by_channels_and_ranges(tmp_path):
    dataset_of(tmp_path, [encode(bands(4), "PNG")], ".png")
    description = {"path": tmp_path, "train": "images/train", "names": ["a"]}
    choices = [{"channels": count} for count in (1, 3, 4)]
    choices += [{"channels": 4, "pixel_range": [[0, 255]] * 3 + [[0, top]]} for top in (99, 100, 255)]
    assert len({sample_key(lyd.load(description | keys).index, 0) for keys in choices}) == len(choices)


@pytest.mark.parametrize("count", [1, 2, 4, 6])
def test_records_and_transforms_take_any_bands(count):
    values = bands(count)
    images = [values, values.transpose(2, 0, 1), as_npy(values)]
    records = [{"image": number, "boxes": [[0, 0, 10, 9]], "labels": ["a"]} for number in range(3)]
    flip = v2.RandomHorizontalFlip(1)
    options = {"channels": count, "box_format": "xyxy", "transforms": flip}
    dataset = lyd.from_records(records, read=images.__getitem__, **options)
    for row in range(3):
        assert np.array_equal(pixels(dataset, row), values[:, ::-1])
        assert dataset[row][1]["boxes"].tolist() == [[30, 0, 40, 9]]


@pytest.mark.parametrize(("count", "shown"), [(1, [0, 0, 0]), (2, [0, 0, 0]), (5, [0, 1, 2])])
def test_pictures_show_the_first_three_bands(tmp_path, count, shown):
    schema = lyd.load(described(tmp_path, [as_npy(bands(count))], ".npy", channels=count)).index.schema
    picture = draw_sample(bands(count), {"boxes": np.zeros((0, 4)), "labels": np.zeros(0, int)}, schema)
    assert np.array_equal(picture, bands(count)[..., shown])


def test_restoration_refuses_other_channels(tmp_path):
    files = {f"{folder}/train/a.png": encode(bands(4), "PNG") for folder in ("inputs", "targets")}
    with pytest.raises(lyd.DataError, match="only RGB"):
        lyd.load({"path": write(tmp_path, files), "train": "inputs/train", "channels": 4}, "restore")


def test_too_many_values_are_refused_from_the_header():
    tags = {256: 20_000, 257: 20_000, 258: 8, 262: 1, 277: 6}
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    with pytest.raises(lyd.DataError, match="6 bands is past the limit of 2,000,000,000"):
        read_header(b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4), "it")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
def test_pillows_limit_does_not_refuse_a_large_header(format):
    file = io.BytesIO()
    Image.new("L", (14_000, 14_000)).save(file, format)
    assert open_image(file.getvalue()).size == (14_000, 14_000)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
def test_images_and_masks_of_20000_pixels_a_side_decode(format):
    limit = Image.MAX_IMAGE_PIXELS
    image = Image.new("L", (20_000, 20_000))
    image.paste(200, (19_200, 19_200, 20_000, 20_000))
    exif = Image.Exif()
    exif[274] = 3  # upside down
    file = io.BytesIO()
    image.save(file, format, exif=exif, compress_level=1)
    del image
    for values in (decode(file.getvalue(), 3)[..., 0], decode_values(file.getvalue(), "it")):
        assert values.shape == (20_000, 20_000)
        assert (values[0, 0], values[-1, -1]) == (200, 0)
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
def test_the_end_of_a_cube_that_equals_channels_is_its_bands(tmp_path, axes):
    dataset = lyd.load(described(tmp_path, [as_npy(bands(60).transpose(axes))], ".npy", channels=60))
    assert np.array_equal(pixels(dataset), bands(60))
    assert dataset[0][1]["boxes"].tolist() == [[10, 6, 30, 18]]


def test_each_band_of_an_8_bit_image_is_mapped_by_its_own_range():
    ranges = PixelRange.given([[0, 51], [0, 3000], [0, 1], [0, 255]], 4)
    values = np.full((8, 8, 4), 20, np.uint8)
    assert decode(encode(values, "PNG"), 4, pixel_range=ranges)[0, 0].tolist() == [100, 20, 20, 20]


def test_a_stack_that_an_older_tifffile_wrote_is_refused():
    older = b'{"truncated": true, "shape": [5, 24, 40]}'
    data = as_tiff(bands(5), "pages", truncate=True)
    data = data.replace(b'{"shape": [5, 24, 40], "truncated": true}', older)
    assert older in data
    with pytest.raises(lyd.DataError, match="first page only"):
        decode(data, 1)


@pytest.mark.parametrize("imagej", [True, False])
def test_a_stack_with_tags_for_one_page_is_refused(imagej):
    with pytest.raises(lyd.DataError, match="first page only"):
        decode(as_tiff(bands(5), "pages", imagej=imagej, truncate=True), 1)


def test_three_bands_in_an_array_file_are_not_flattened(tmp_path):
    with pytest.raises(lyd.DataError, match="is 3, but `channels` is 1"):
        lyd.load(described(tmp_path, [as_npy(bands(3))], ".npy", channels=1))


def test_the_doctor_sees_every_band(tmp_path):
    images = [bands(4, seed) * np.uint8([0, 0, 0, 1]) for seed in range(3)]
    files = [as_ultralytics_does(images[0]), *(encode(image, "TIFF") for image in images[1:])]
    source = described(tmp_path, files, channels=4)
    assert not lyd.doctor.diagnose(source, only=["images.uniform", "images.odd_mode"]).findings
    assert len(np.unique(scan_images(lyd.load(source).index, "", 1, False).thumbnails, axis=0)) == 3


def test_an_8_bit_band_is_advised_to_keep_its_levels(tmp_path):
    values = np.tile(np.uint16([[[30, 1000]], [[90, 4000]]]), (12, 40, 1))
    source = described(tmp_path, [as_npy(values)], ".npy", channels=2)
    with pytest.raises(lyd.DataError) as error:
        lyd.load(source)
    assert follow_advice(source, error.value) == [[0, 255], [1000, 4000]]


def test_labels_in_pixels_are_never_scaled_by_the_wrong_axes_of_a_cube(tmp_path):
    files = {"images/train/a.npy": as_npy(bands(60)), "labelTxt/train/a.txt": "2 2 9 2 9 9 2 9 a 0\n"}
    keys = {"path": write(tmp_path, files), "train": "images/train", "format": "dota", "channels": 60}
    with pytest.raises(lyd.DataError, match="cannot tell the size"):
        lyd.load(keys, "obb")
