"""Draw the pictures of docs/augmentation.md. Run it as `python scripts/draw_augmentations.py`.

Each picture shows a generated image as it is, and then three draws of one step with every other step off.
"""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image, ImageDraw
from torch.utils.data import SequentialSampler

import libreyolo_data as lyd

FOLDER = Path(__file__).parents[1] / "docs" / "augmentation"
SIDE = 160  # of one sample, in pixels
GAP = 6
DRAWS = 3
GRID_SPACING = 24
SEED = 2


class Example(NamedTuple):
    """The fields of one recipe, and the task whose labels show its effect."""

    fields: dict[str, Any]
    task: str = "detect"


EXAMPLES = {
    "crop": Example({"crop": 1, "crop_area": (0.3, 0.6)}),
    "zoom_out": Example({"zoom_out": 1, "zoom_out_side": 2.5}),
    "iou_crop": Example({"iou_crop": 1}),
    "resize": Example({"resize": (0.5, 2)}),
    "random_place": Example({"fit": "native", "random_place": True}),
    "max_class_share": Example({"fit": "native", "random_place": True, "max_class_share": 0.75}, "semantic"),
    "multi_scale": Example({"multi_scale": (96, 128, 160)}),
    "mosaic": Example({"mosaic": 1}),
    "mixup": Example({"mixup": 1}),
    "faint_mixup": Example({"faint_mixup": 1, "mixup_alpha": 2}),
    "cutmix": Example({"cutmix": 1}, "classify"),
    "clear_cutmix": Example({"clear_cutmix": 1}),
    "copy_paste": Example({"copy_paste": 1}, "segment"),
    "scale": Example({"scale": (0.5, 1.5)}),
    "translate": Example({"translate": 0.3}),
    "degrees": Example({"degrees": 45}, "obb"),
    "shear": Example({"shear": 20}),
    "perspective": Example({"perspective": 0.002}),
    "warp_offset": Example({"degrees": 10, "warp_offset": (30, 0, 0)}, "obb"),
    "hflip": Example({"hflip": 0.5}, "pose"),
    "vflip": Example({"vflip": 0.5}),
    "rot90": Example({"rot90": 1}),
    "hue": Example({"hue": 0.3}),
    "saturation": Example({"saturation": 0.9}),
    "value": Example({"value": 0.7}),
    "contrast": Example({"contrast": 0.8}),
    "brightness": Example({"brightness": 0.3}),
    "hsv_shift": Example({"hsv_shift": (30, 90, 90)}),
    "channel_swap": Example({"channel_swap": 1}),
    "swap_rb": Example({"swap_rb": 0.5}),
    "greyscale": Example({"greyscale": 0.5}),
    "blur": Example({"blur": 1, "blur_sigma": (0.5, 3)}),
    "noise": Example({"noise": 1, "noise_std": 0.15}),
    "erasing": Example({"erasing": 1}),
    "randaugment": Example({"randaugment": 2, "magnitude": 15}, "classify"),
}
FITS = ("letterbox", "top-left", "stretch", "cover", "native")


def make_shapes(folder: Path, task: str) -> lyd.Dataset:
    """Return generated shapes under a grid of lines, which makes warps and blur easy to see."""
    source = lyd.make_dataset(folder / task, task, train=12, val=3, size=256, seed=SEED)
    for path in source.parent.glob("images/train/**/*.jpg"):
        image = Image.open(path).convert("RGB")
        pen = ImageDraw.Draw(image, "RGBA")
        for place in range(0, max(image.size), GRID_SPACING):
            pen.line([(place, 0), (place, image.height)], fill=(255, 255, 255, 60), width=2)
            pen.line([(0, place), (image.width, place)], fill=(255, 255, 255, 60), width=2)
        image.save(path, quality=95)
    return lyd.load(source)


def draw(dataset: lyd.Dataset, fields: dict[str, Any], seed: int = 0) -> Image.Image:
    """Return the first image with its labels, after a recipe that has only `fields`."""
    recipe = lyd.Augment.none(**fields)
    # With a sampler the loader trains, so it may cut objects even if the recipe has no random step.
    in_order = SequentialSampler(dataset)
    with lyd.Loader(dataset, 1, SIDE, augment=recipe, sampler=in_order, seed=seed, workers=0) as loader:
        return next(iter(loader)).pictures()[0]


def changed_draws(dataset: lyd.Dataset, fields: dict[str, Any], plain: Image.Image) -> list[Image.Image]:
    """Return draws from the first seeds that change the image, since a step may leave it as it is."""
    pictures = (draw(dataset, fields, seed) for seed in range(200))
    changed = (picture for picture in pictures if picture != plain)
    return [next(changed) for _ in range(DRAWS)]


def save_row(pictures: list[Image.Image], name: str) -> None:
    """Write `pictures` side by side."""
    row = Image.new("RGB", (len(pictures) * (SIDE + GAP) - GAP, SIDE), "white")
    for position, picture in enumerate(pictures):
        row.paste(picture, (position * (SIDE + GAP), 0))
    row.save(FOLDER / f"{name}.jpg", quality=60, optimize=True)


def main() -> None:
    """Write every picture."""
    with tempfile.TemporaryDirectory() as folder:
        tasks = {example.task for example in EXAMPLES.values()}
        datasets = {task: make_shapes(Path(folder), task) for task in tasks}
        for name, example in EXAMPLES.items():
            dataset = datasets[example.task]
            plain = draw(dataset, {})
            draws = changed_draws(dataset, example.fields, plain)
            if all(picture == draws[0] for picture in draws):  # a flip has only one outcome
                draws = draws[:1]
            save_row([plain, *draws], name)
        save_row([draw(datasets["detect"], {"fit": fit}) for fit in FITS], "fit")


if __name__ == "__main__":
    main()
