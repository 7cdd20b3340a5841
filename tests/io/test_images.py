import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import libreyolo_data as lyd
from libreyolo_data.io.file_names import is_image
from libreyolo_data.io.images import decode_rgb, read_header, shrink

from ..helpers import box_row, encode, extent, flat, noise, shared_files, yolo

SAMPLES = [
    case
    for folder in ("exif-orientation", "image-formats", "pngsuite")
    for case in shared_files("data", folder)
    if is_image(case.id)
]


def decode(data):
    return decode_rgb(data, read_header(data, "it"), "it")


def as_pillow_shows(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize("path", SAMPLES)
def test_real_files_decode_as_pillow_shows_them(path):
    pixels, expected = decode(path.read_bytes()), as_pillow_shows(path.read_bytes())
    assert (pixels.dtype, pixels.shape) == (np.uint8, expected.shape)
    if "16" not in path.stem:
        assert np.array_equal(pixels, expected)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_every_orientation_is_applied_in_every_format(format, orientation):
    data = encode(noise(), format, orientation)
    assert np.array_equal(decode(data), as_pillow_shows(data))
    assert read_header(data, "it").stored == (64, 48)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_reduced_decode_stays_under_its_box_in_every_orientation(tmp_path, format, orientation):
    stored = flat(0, 1001, 809)  # one past a multiple of 8, the worst case for the last block
    stored[100:500, 200:900] = 255
    data = encode(stored, format, orientation)
    upright = as_pillow_shows(data)[..., 0] > 127
    dataset = lyd.DetectDataset(yolo(tmp_path, [box_row(0, extent(upright), *upright.shape[::-1])], [data]))
    batch = next(iter(lyd.Loader(dataset, 1, 120, augment=lyd.Augment.none(pad=0))))
    x1, y1, x2, y2 = batch.boxes[0].tolist()
    light, centres = batch.images[0, 0], torch.arange(120) + 0.5
    centre = [(light.sum(axis) * centres).sum() / light.sum() for axis in (0, 1)]
    assert centre == pytest.approx([(x1 + x2) / 2, (y1 + y2) / 2], abs=0.1)


def test_exif_can_be_ignored(tmp_path):
    source = yolo(tmp_path, [""], [encode(noise(), "PNG", 6)])
    assert lyd.DetectDataset(source)[0][0].shape == (3, 64, 48)
    assert np.array_equal(lyd.DetectDataset(source, exif="ignore")[0][0].permute(1, 2, 0), noise())


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF"])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.9])
def test_a_cut_off_file_raises(format, share):
    data = encode(noise(), format)
    with pytest.raises(lyd.ImageError, match=r"^it: "):
        decode(data[: int(len(data) * share)])


def test_a_cut_off_jpeg_raises_even_with_an_end_marker():
    data = encode(noise(), "JPEG")
    with pytest.raises(lyd.ImageError):
        decode(data[: len(data) // 2] + b"\xff\xd9")


def test_spare_bytes_in_a_jpeg_are_harmless():
    data = encode(noise(), "JPEG")
    at = data.index(b"\xff\xda")
    assert np.array_equal(decode(data[:at] + b"\0\0\0" + data[at:]), decode(data))


def test_an_absurd_size_is_refused_before_decoding():
    data = bytearray(encode(flat(), "JPEG"))
    at = data.index(b"\xff\xc0") + 5
    data[at : at + 4] = (30_000).to_bytes(2, "big") * 2
    with pytest.raises(lyd.ImageError, match="30000x30000 pixels is outside the limits"):
        decode(bytes(data))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(("across", "down"), [(2, 1), (1, 2), (2, 2), (8, 2), (1, 4)])
def test_shrinking_gives_the_mean_of_each_block(across, down, dtype):
    pixels = noise(64, 48).astype(dtype)
    means = pixels.reshape(48 // down, down, 64 // across, across, 3).mean(axis=(1, 3))
    halvings = np.log2(max(across, down))
    assert np.abs(shrink(pixels, across, down) - means).max() <= (halvings / 2 if dtype == np.uint8 else 1e-4)


@pytest.mark.parametrize("data", [b"", b"x", b"<html>not found</html>"])
def test_a_file_that_is_no_image_never_reaches_a_replaced_image_open(data, monkeypatch):
    monkeypatch.setattr(Image, "open", lambda *_: pytest.fail("Ultralytics' version would install a package"))
    with pytest.raises(lyd.ImageError, match="not an image"):
        read_header(data, "a.jpg")
