"""Deep images, extra bands, orientations in XMP, and JPEGs that end early."""

import io
import struct

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image
from PIL.PngImagePlugin import PngInfo

import libreyolo_data as lyd
from libreyolo_data.io.images import decode_rgb, read_header, turn_upright

from ..helpers import encode, noise, shared, write

ROW = "0 0.5 0.5 0.5 0.5\n"
RAMP = np.linspace(0, 1, 48 * 64).reshape(48, 64)
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


def with_opencv(values, extension):
    # OpenCV 4 would otherwise write float colours with a lossy compression.
    options = (
        [cv2.IMWRITE_TIFF_COMPRESSION, cv2.IMWRITE_TIFF_COMPRESSION_NONE] if values.dtype == "f4" else []
    )
    return cv2.imencode(extension, values[..., ::-1] if values.ndim == 3 else values, options)[1].tobytes()


def dataset_of(root, files, extension=".tif", split="train"):
    write(root, {f"images/{split}/{n:03d}{extension}": data for n, data in enumerate(files)})
    write(root, {f"labels/{split}/{n:03d}.txt": ROW for n in range(len(files))})
    splits = {path.name: f"images/{path.name}" for path in (root / "images").iterdir()}
    return write(root, {"d.yaml": splits | {"names": ["a"]}}) / "d.yaml"


def follow_advice(source, error):
    line = str(error).splitlines()[-1]
    source.write_text(f"{source.read_text()}{line}\n")
    return yaml.safe_load(line)["pixel_range"]


def pixels(dataset, row=0):
    return dataset[row][0].permute(1, 2, 0).numpy()


def decode(data):
    return decode_rgb(data, read_header(data, "it"), "it")


@pytest.mark.parametrize("seed", range(16))
def test_a_narrow_dataset_raises_and_its_advice_maps_every_image_alike(tmp_path, seed):
    rng = np.random.default_rng(seed)
    kinds = [(np.uint16, ".png"), (np.uint16, ".tif"), (np.float32, ".tif"), (np.float32, ".pfm")]
    dtype, extension = kinds[seed % 4]
    low = rng.uniform(300, 40_000)
    ramp = np.dstack([RAMP, RAMP[::-1], RAMP / 2]) if seed & 4 else RAMP
    images = [(low + ramp * width).astype(dtype) for width in rng.uniform(300, 4000, 3)]
    source = dataset_of(tmp_path, [with_opencv(image, extension) for image in images], extension)
    with pytest.raises(lyd.ConfigError, match="pixel_range") as caught:
        lyd.load(source)
    low, high = follow_advice(source, caught.value)
    assert [low, high] == pytest.approx([np.min(images), np.max(images)], rel=1e-5)
    dataset = lyd.load(source)
    for row, image in enumerate(images):
        expected = (np.atleast_3d(image) - float(low)) / (high - low) * 255
        assert np.abs(pixels(dataset, row) - expected).max() <= 0.6


@pytest.mark.parametrize(("dtype", "top"), [(np.uint16, 65535), (np.float32, 1), (np.float32, 255)])
def test_a_dataset_that_fills_its_type_needs_no_range_and_keeps_its_dark_images(tmp_path, dtype, top):
    files = [with_opencv((RAMP * top * gain).astype(dtype), ".tif") for gain in (1, 0.1)]
    dataset = lyd.load(dataset_of(tmp_path, files))
    assert np.abs(pixels(dataset)[..., 0] - RAMP * 255).max() <= 1
    assert pixels(dataset, 1).max() in (25, 26) and not dataset.problems


def test_all_splits_get_one_range(tmp_path):
    dataset_of(tmp_path, [with_opencv((RAMP * 4000).astype(np.uint16), ".tif")])
    source = dataset_of(tmp_path, [with_opencv((RAMP * 900).astype(np.uint16), ".tif")], split="val")
    with pytest.raises(lyd.ConfigError, match=r"pixel_range: \[0, 4000\]"):
        lyd.load(source, split="val")


def test_a_hot_pixel_does_not_hide_a_narrow_range(tmp_path):
    image = (RAMP * 4000).astype(np.uint16)
    image[3, 3] = 65535
    with pytest.raises(lyd.ConfigError, match=r"pixel_range: \[\d, 39\d\d\]"):
        lyd.load(dataset_of(tmp_path, [with_opencv(image, ".tif")]))


@pytest.mark.parametrize("usual", [RAMP.astype(np.float32), (RAMP * 255).astype(np.uint8)])
def test_an_image_that_contradicts_the_sample_raises_when_it_is_read(tmp_path, usual):
    files = [with_opencv(usual, ".tif")] * 60
    files[1] = with_opencv((RAMP * 30 + 280).astype(np.float32), ".tif")
    dataset = lyd.load(dataset_of(tmp_path, files))
    with pytest.raises(lyd.ImageError, match=r"(?s)001\.tif.*pixel_range: \[280, 310\]"):
        dataset[1]


def test_merged_datasets_keep_their_own_ranges(tmp_path):
    deep = dataset_of(tmp_path / "a", [with_opencv((RAMP * 1000).astype(np.uint16), ".tif")])
    deep.write_text(deep.read_text() + "pixel_range: [0, 1000]\n")
    merged = lyd.load(dataset_of(tmp_path / "b", [encode(noise())], ".png")) + lyd.load(deep)
    assert np.array_equal(pixels(merged), noise()) and pixels(merged, 1).max() == 255


@pytest.mark.parametrize(("ends", "brightest"), [([0, 100], 255), ([0, 4095], 100), ([0, 1.2], 100)])
def test_8_bit_images_are_mapped_only_by_a_range_of_their_own_values(tmp_path, ends, brightest):
    source = dataset_of(tmp_path, [encode((RAMP * 100).astype(np.uint8))], ".png")
    source.write_text(source.read_text() + f"pixel_range: {ends}\n")
    assert pixels(lyd.load(source)).max() == brightest


@pytest.mark.parametrize("ends", ["[5, 5]", "[9, 1]", "[0, .inf]", "4095", "[5000, 6000]"])
def test_a_useless_range_is_refused(tmp_path, ends):
    source = dataset_of(tmp_path, [with_opencv((RAMP * 1000).astype(np.uint16), ".tif")])
    source.write_text(source.read_text() + f"pixel_range: {ends}\n")
    with pytest.raises(lyd.ConfigError, match="pixel_range"):
        lyd.load(source)


def test_clean_targets_are_mapped_as_their_inputs(tmp_path):
    image = with_opencv((RAMP * 1000).astype(np.uint16), ".png")
    write(tmp_path, {"inputs/a.png": image, "targets/a.png": image})
    degraded, clean = lyd.load({"path": tmp_path, "train": "inputs", "pixel_range": [0, 1000]}, "restore")[0]
    assert clean.max() == 255 and np.array_equal(degraded, clean)


def tiff(values, tags):
    """An uncompressed TIFF of (H, W, C) `values`, which Pillow could not write."""
    height, width, bands = values.shape
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 259: 1, 273: 8, 277: bands} | tags
    tags |= {278: height, 279: values.nbytes}
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in sorted(tags.items()))
    start = b"II*\0" + struct.pack("<I", 8 + values.nbytes)
    return start + values.tobytes() + struct.pack("<H", len(tags)) + entries + bytes(4)


def pages(*images):
    buffer = io.BytesIO()
    first, *others = map(Image.fromarray, images)
    first.save(buffer, "TIFF", save_all=True, append_images=others)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "data",
    [
        pages(*[noise()[..., 0]] * 10),
        tiff(np.zeros((48, 64, 8), np.uint16), {262: 1}),
        tiff(np.zeros((48, 64, 4), np.uint8), {262: 2, 338: 0}),
    ],
    ids=["pages", "bands", "infrared"],
)
def test_extra_bands_are_refused(tmp_path, data):
    with pytest.raises(lyd.DataError, match=r"000\.tif.*`channels`"):
        lyd.load(dataset_of(tmp_path, [data]))


def test_alpha_and_previews_are_no_bands():
    assert np.array_equal(decode(pages(noise(), noise(16, 12))), noise())
    assert np.array_equal(decode(encode(np.dstack([noise(), noise()[..., 0]]), "TIFF")), noise())


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_colour_tiff_is_turned_once(orientation):
    data = tiff(noise().astype(np.uint16) * 257, {262: 2, 274: orientation})
    assert np.array_equal(decode(data), turn_upright(noise(), orientation))


@pytest.mark.parametrize("folder", ["pngsuite", "image-formats"])
def test_a_collection_of_every_kind_of_file_opens(tmp_path, folder):
    paths = sorted(shared("data", folder).glob("[!x]*.*"))
    images = [path for path in paths if path.suffix in Image.registered_extensions()]
    write(tmp_path, {f"train/a/{path.name}": path.read_bytes() for path in images})
    assert len(list(lyd.load({"path": tmp_path, "train": "train"}, "classify"))) == len(images)


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "TIFF", "PNG"])
def test_an_orientation_in_xmp_alone_turns_nothing(format):
    info = PngInfo()
    info.add_itxt("XML:com.adobe.xmp", XMP.decode())
    options = {"PNG": {"pnginfo": info}, "TIFF": {"tiffinfo": {700: XMP}}}.get(format, {"xmp": XMP})
    assert np.array_equal(decode(encode(noise(), format, **options)), decode(encode(noise(), format)))


JPEG_KINDS = [{}, {"subsampling": 0}, {"progressive": True}, {"restart_marker_rows": 1}, {"optimize": True}]


@pytest.mark.parametrize("options", JPEG_KINDS, ids=str)
@pytest.mark.parametrize("seed", range(4))
def test_a_jpeg_opens_only_if_no_more_than_its_last_row_of_blocks_is_short(options, seed):
    rng = np.random.default_rng(seed)
    width, height = rng.integers(200, 300, 2).tolist()
    data = encode(noise(width, height, seed), "JPEG", orientation=1, **options)
    whole = decode(data)
    assert np.array_equal(decode(data[:-2]), whole)
    for end in (b"", b"\xff\xd9"):
        short = decode(data[: -int(rng.integers(4, 60))] + end)
        assert np.array_equal(short[:-18], whole[:-18])
        for share in rng.uniform(0.1, 0.85, 5):
            with pytest.raises(lyd.ImageError):
                decode(data[: int(len(data) * share)] + end)


def test_a_jpeg_whose_rest_is_zeros_raises():
    data = encode(noise(256, 256), "JPEG")
    with pytest.raises(lyd.ImageError):
        decode(data[: len(data) // 2].ljust(len(data), b"\0"))


def test_a_progressive_jpeg_without_its_last_scans_raises():
    data = encode(noise(), "JPEG", progressive=True)
    with pytest.raises(lyd.ImageError):
        decode(data[: data.rindex(b"\xff\xc4")])


def test_a_gap_in_the_middle_of_a_jpeg_raises():
    data = encode(noise(256, 256), "JPEG", restart_marker_rows=1)
    at = data.index(b"\xff\xd3", data.index(b"\xff\xda"))
    with pytest.raises(lyd.ImageError):
        decode(data[: at - 200] + data[at:])


def test_a_cmyk_jpeg_needs_no_end_marker():
    buffer = io.BytesIO()
    Image.fromarray(noise()).convert("CMYK").save(buffer, "JPEG")
    assert np.array_equal(decode(buffer.getvalue()[:-2]), decode(buffer.getvalue()))
