import pytest

from libreyolo_data.io.listing import Listing
from libreyolo_data.io.paths import YOLO, TargetLayout, find_targets

from ..helpers import native, needs_letter_case, needs_symlinks, write

DARKNET = TargetLayout(("images", "JPEGImages", "raw"), "labels", (".txt",), beside=True)
MASKS = TargetLayout(("images",), "masks", (".png",))
INSTANCES = TargetLayout(("images",), "masks", (".png",), ("_mask",), "_image")


@pytest.mark.parametrize(
    ("layout", "image", "target"),
    [
        (YOLO, "/d/images/train/a.jpg", "/d/labels/train/a.txt"),
        (YOLO, "/d/valid/images/a_jpg.rf.9f.jpg", "/d/valid/labels/a_jpg.rf.9f.txt"),
        (YOLO, "/images/d/images/val/a.jpg", "/images/d/labels/val/a.txt"),
        (YOLO, "/d/images/images/a.jpg", "/d/images/labels/a.txt"),
        (YOLO, "/d/images_old/a.jpg", "/d/images_old/a.txt"),
        (YOLO, "/d/Images/a.JPG", "/d/Images/a.txt"),
        (DARKNET, "/v/JPEGImages/1.jpg", "/v/labels/1.txt"),
        (DARKNET, "/d/obj/a.jpg", "/d/obj/a.txt"),
        (DARKNET, "/images/raw/a.png", "/images/labels/a.txt"),
        (DARKNET, "/d/images/strawberry.jpeg", "/d/labels/strawberry.txt"),
        (MASKS, "/d/images/train/images_01.jpg", "/d/masks/train/images_01.png"),
        (MASKS, "/d/x/a.png", None),
        (INSTANCES, "/my_images/images/7_image.png", "/my_images/masks/7_mask.png"),
    ],
)
def test_target_path(layout, image, target):
    assert layout.expected(native(image)) == (target and native(target))


def test_an_image_is_never_its_own_target(tmp_path):
    write(tmp_path, {"a.png": b""})
    assert find_targets(
        [str(tmp_path / "a.png")], TargetLayout((), "", (".png",), beside=True), Listing()
    ) == [()]


@needs_letter_case
def test_letter_case_pairs_only_files_that_no_other_image_owns(tmp_path):
    write(
        tmp_path,
        dict.fromkeys(["images/A.jpg", "images/a.jpg", "images/B.jpg", "labels/a.txt", "labels/b.TXT"], b""),
    )
    found = find_targets(
        [str(tmp_path / "images" / name) for name in ("A.jpg", "a.jpg", "B.jpg")], YOLO, Listing()
    )
    assert found == [(), (str(tmp_path / "labels/a.txt"),), (str(tmp_path / "labels/b.TXT"),)]


@needs_symlinks
def test_links_are_followed_but_loops_are_not(tmp_path):
    write(tmp_path, {"set/images/a.jpg": b"", "set/other.jpg": b"", "elsewhere/b.jpg": b""})
    images = tmp_path / "set/images"
    (images / "more").symlink_to(tmp_path / "elsewhere")
    (images / "again").symlink_to(images)
    (images / "up").symlink_to(tmp_path / "set")
    (images / "self").symlink_to(images / "self")
    assert Listing().images(str(images)) == [str(images / "a.jpg"), str(images / "more/b.jpg")]
