import gzip
import tracemalloc
import zlib

import numpy as np
import pytest

import libreyolo_data as lyd
from libreyolo_data.formats.tfrecord.framing import frame, masked_crc
from libreyolo_data.formats.tfrecord.protos import serialise_example

from ..helpers import encode, flat, noise, write

SIDES = ("xmin", "ymin", "xmax", "ymax")


def api(box=(0.125, 0.125, 0.375, 0.375), label=5, image=None, **blobs):
    return frame(
        serialise_example(
            bytes_list={
                "image/encoded": [encode(noise() if image is None else image)],
                **{f"image/object/{k.replace('_', '/')}": v for k, v in blobs.items()},
            },
            float_list={f"image/object/bbox/{side}": [value] for side, value in zip(SIDES, box)},
            int64_list={"image/object/class/label": [label]},
        )
    )


def tfds(*keys):
    integers = {"objects/label": [1], **{key: [1] for key in keys}}
    return frame(
        serialise_example(
            bytes_list={"image": [encode(noise())]},
            float_list={"objects/bbox": [0, 0.25, 0.5, 1]},
            int64_list=integers,
        )
    )


def test_the_bytes_are_tensorflows():
    assert masked_crc(b"123456789") == 0xC78AB0E5
    assert (
        frame(serialise_example(int64_list={"a": [1]})).hex()
        == "0e00000000000000c5e5693f0a0c0a0a0a016112051a030a010139e87850"
    )


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
def test_records_are_read_at_random_whatever_the_compression(tmp_path, pack):
    path = write(tmp_path, {"a.record": pack(b"".join(api(image=flat(n)) for n in range(5)))}) / "a.record"
    assert [lyd.load(path)[n][0].max() for n in (3, 0, 4)] == [3, 0, 4]
    write(tmp_path, {"a.record": pack(b"".join(api(image=flat(n + 9)) for n in range(5)))})
    assert lyd.load(path)[0][0].max() == 9


def test_a_label_map_goes_by_text_and_then_by_number(tmp_path):
    text = "# map\nitem: {id: 9, name: '/m/1' display_name: \"cat\"}\r\nitem { name: 'dog' id: 5 frequency: RARE }"
    dataset = lyd.load(
        write(tmp_path, {"m.pbtxt": text, "a.record": api() + api(class_text=[b"/m/1"]) + api(label=9)})
    )
    assert dataset.names == ["dog", "cat"] and [target["labels"].item() for _, target in dataset] == [0, 1, 1]
    with pytest.raises(lyd.LabelError, match="class 2 is not"):
        lyd.load(write(tmp_path, {"a.record": api(label=2)}))
    with pytest.raises(lyd.ConfigError, match="m.pbtxt:2"):
        lyd.load(write(tmp_path, {"m.pbtxt": "item {\n id: x }"}))


@pytest.mark.parametrize(("keys", "label"), [(["objects/id"], 1), (["image/height", "image/width"], 0)])
def test_tfds_labels_count_from_what_the_keys_say(tmp_path, keys, label):
    target = lyd.load(write(tmp_path, {"a.tfrecord": tfds(*keys)}))[0][1]
    assert (target["labels"].item(), target["boxes"].tolist()) == (label, [[16, 0, 64, 24]])


def test_an_unknown_offset_is_asked_for_and_swapped_channels_can_be_undone(tmp_path):
    with pytest.raises(lyd.ConfigError, match="label_offset"):
        lyd.load(write(tmp_path, {"a.tfrecord": tfds()}))
    image, target = lyd.load({"train": tmp_path / "a.tfrecord", "label_offset": 1, "swap_rb": True})[0]
    assert target["labels"] == 0 and np.array_equal(image.permute(1, 2, 0), noise()[..., ::-1])


def test_a_box_that_ends_on_its_masks_last_pixel_is_extended(tmp_path):
    mask = np.zeros((48, 64), np.uint8)
    mask[6:18, 8] = 1
    dataset = lyd.load(
        write(tmp_path, {"a.record": api((8 / 64, 6 / 48, 8 / 64, 17 / 48), mask=[encode(mask)])}), "segment"
    )
    assert dataset[0][1]["boxes"].tolist() == [[8, 6, 9, 18]] and np.array_equal(
        dataset[0][1]["masks"][0], mask
    )
    assert [problem.kind for problem in dataset.problems] == ["labels.inclusive_box"]


def test_one_shard_opens_the_set_and_a_missing_one_raises(tmp_path):
    write(tmp_path, {"t-00000-of-00002.record": api(), "t-00001-of-00002.record": api() * 2})
    assert len(lyd.load(tmp_path / "t-00001-of-00002.record")) == 3
    (tmp_path / "t-00000-of-00002.record").unlink()
    with pytest.raises(FileNotFoundError, match="00000-of-00002.record is missing"):
        lyd.load(tmp_path)


def claiming(length):
    return (
        length.to_bytes(8, "little") + masked_crc(length.to_bytes(8, "little")).to_bytes(4, "little") + b"abc"
    )


@pytest.mark.parametrize(
    ("tail", "cause"),
    [
        (api()[:-9], "is cut off"),
        (api()[:5], "is cut off"),
        (api()[:99] + b"!!" + api()[101:], "checksum"),
        (b"\1" * 40, "corrupt length"),
        (claiming(2**60), "over the limit"),
        (claiming(2**30), "is cut off"),
        (frame(b"\xff\xff"), "[Pp]ars"),
        (api(class_text=[b"a", b"b"]), "1 boxes, but 2 values"),
        (api((8, 6, 24, 18)), "not pixels"),
    ],
    ids=range(9),
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_bad_record_gives_its_file_and_offset_in_little_memory(tmp_path, tail, cause, pack):
    write(tmp_path, {"a.record": pack(api() + tail)})
    tracemalloc.start()
    try:
        with pytest.raises(
            lyd.LabelError,
            match=f"a.record.*record 2, at byte {len(api())}.*{cause}",
        ):
            lyd.load(tmp_path, "detect")
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("to", ["tfrecord", "tfds"])
def test_tensorflow_parses_what_is_written(generated, tmp_path, to):
    tf = pytest.importorskip("tensorflow")
    dataset = lyd.load(generated("segment"))
    lyd.convert(dataset, tmp_path / "out", to, accept_loss=True)
    one, many = (lambda dtype: tf.io.FixedLenFeature((), dtype)), tf.io.VarLenFeature
    spec = {"image/filename": one(tf.string), "image/height": one(tf.int64), "image/width": one(tf.int64)}
    if to == "tfds":
        spec |= {"image": one(tf.string), "image/id": one(tf.int64), "objects/bbox": many(tf.float32)}
        spec |= {f"objects/{key}": many(tf.int64) for key in ("label", "area", "is_crowd")}
    else:
        spec |= {f"image/{key}": one(tf.string) for key in ("encoded", "format", "source_id", "key/sha256")}
        spec |= {
            f"image/object/{key}": many(tf.float32) for key in ("area", *(f"bbox/{side}" for side in SIDES))
        }
        spec |= {f"image/object/{key}": many(tf.int64) for key in ("class/label", "is_crowd", "difficult")}
        spec |= {f"image/object/{key}": many(tf.string) for key in ("class/text", "mask")}
    for record, (image, target) in zip(
        tf.data.TFRecordDataset(str(tmp_path / "out/train.tfrecord")), dataset, strict=True
    ):
        assert set(tf.train.Example.FromString(record.numpy()).features.feature) == set(spec)
        found = {
            key: getattr(value, "values", value).numpy()
            for key, value in tf.io.parse_single_example(record, spec).items()
        }
        assert tf.io.decode_jpeg(found.get("image", found.get("image/encoded"))).shape == (
            *image.shape[1:],
            3,
        )
        boxes = (
            found["objects/bbox"].reshape(-1, 4)[:, [1, 0, 3, 2]]
            if to == "tfds"
            else np.column_stack([found[f"image/object/bbox/{side}"] for side in SIDES])
        )
        assert boxes * (image.shape[:0:-1] * 2) == pytest.approx(target["boxes"].numpy(), abs=0.01)
        assert (
            found.get("objects/label", found.get("image/object/class/label")).tolist()
            == (target["labels"] + 1).tolist()
        )
        for png, mask in zip(found.get("image/object/mask", ()), target["masks"]):
            assert np.array_equal(tf.io.decode_png(png)[..., 0], mask)
